"""The files that `cooplab fleet` writes."""

import codecs
import hashlib
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from cooplab.fleet.analysis import Analysis
from cooplab.fleet.report import input_names, sections
from cooplab.folder import Folder
from cooplab.reporting.page import write_page
from ilc_env import Trials


def write_results(analysis: Analysis, folder: Path) -> int:
    """Write the estimates, the report and the next inputs, remove older inputs, and return the number of inputs."""
    trials, team = analysis.trials, analysis.team
    names = np.repeat([_text(name) for name in trials.agents], len(trials.time))
    time = [f"{moment:.12g}".replace(".", trials.decimal) for moment in trials.time.round(12)]
    clock = _text(trials.time_name)
    estimates = {"agent": names, clock: np.tile(time, len(trials.agents))}
    signals = (x.reshape(len(names), -1).T for x in (team.estimate, team.uncertainty))
    for name, estimate, deviation in zip(trials.output_names, *signals, strict=True):
        estimates |= {_text(f"{name} estimate"): estimate, _text(f"{name} uncertainty"): deviation}
    # Excel needs the mark to read the names as UTF-8. A machine's loader may trip on it, so the inputs have none.
    tables, input_files = {"estimates.csv": codecs.BOM_UTF8 + _csv(estimates, trials)}, {}
    if analysis.next_inputs is not None:
        input_files = {k: name for k, name in enumerate(_file_names(trials.agents)) if not analysis.refused[k]}
        headings = [_text(name) for name in input_names(analysis)]
        for agent, name in input_files.items():
            columns = {clock: time} | dict(zip(headings, analysis.next_inputs[agent].T, strict=True))
            tables[name] = _csv(columns, trials)
    page = sections(analysis, input_files)

    out = Folder(folder, [*tables, "report.html"])
    out.remove_ours("next_input_*.csv")
    for name, content in tables.items():
        with out.writing(name) as draft:
            draft.write_bytes(content)
    with out.writing("report.html") as draft:
        write_page(draft, "Fleet report", page)
    return len(input_files)


def _text(name: str) -> str:
    """Put a quote before a name that a spreadsheet would turn into a formula, a date or another number."""
    return name if re.match(r"[^\W\d]|(0|[1-9]\d{0,10})$", name) else f"'{name}"


def _file_names(agents: list[str]) -> list[str]:
    """Return names that are safe and distinct on any file system, also one that ignores letter case."""
    stems = [re.sub(r"[^\w-]+", "_", agent)[:50] for agent in agents]
    uses = Counter(stem.casefold() for stem in stems)
    return [
        f"next_input_{stem}.csv" if uses[stem.casefold()] == 1 else f"next_input_{stem}.{_digest(agent)}.csv"
        for agent, stem in zip(agents, stems, strict=True)
    ]


def _csv(columns: dict, log: Trials) -> bytes:
    return (
        pd.DataFrame(columns).to_csv(index=False, sep=log.separator, decimal=log.decimal, lineterminator="\n").encode()
    )


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]
