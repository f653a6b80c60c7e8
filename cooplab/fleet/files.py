"""The files that `cooplab fleet` writes."""

import codecs
import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cooplab.fleet.analysis import Analysis
from cooplab.fleet.report import input_names, sections
from cooplab.fleet.summary import headline
from cooplab.folder import Folder
from cooplab.reporting.formats import spreadsheet_text
from cooplab.reporting.page import render
from ilc_env import Trials


def write_results(analysis: Analysis, folder: Path) -> None:
    """Write the estimates, the report and the next inputs in place of the older ones: all of them, or none."""
    trials, team = analysis.trials, analysis.learned.team
    time = [f"{moment:.12g}".replace(".", trials.decimal) for moment in trials.time.round(12)]
    names = np.repeat([spreadsheet_text(name) for name in trials.agents], len(time))
    estimates = {"agent": names, trials.time_name: np.tile(time, len(trials.agents))}
    signals = (signal.reshape(len(names), -1).T for signal in (team.estimate, team.uncertainty))
    for name, estimate, deviation in zip(trials.output_names, *signals, strict=True):
        estimates |= {f"{name} estimate": estimate, f"{name} uncertainty": deviation}
    # Excel needs the mark to read the names as UTF-8. A machine's loader may trip on it, so the inputs have none.
    files = {"estimates.csv": codecs.BOM_UTF8 + _csv(estimates, trials)}

    input_files = []
    if analysis.next_inputs is not None:
        input_files = _file_names(trials.agents)
        for name, inputs in zip(input_files, analysis.next_inputs, strict=True):
            channels = dict(zip(input_names(analysis), inputs.T, strict=True))
            files[name] = _csv({trials.time_name: time} | channels, trials)
    files["report.html"] = render("Fleet report", sections(analysis, input_files), headline(analysis)).encode()
    Folder(folder, files).write(files, replacing=["next_input_*.csv"])


def _file_names(agents: list[str]) -> list[str]:
    """Return names that are safe and distinct on any file system, also one that ignores letter case."""
    stems = [re.sub(r"[^\w-]+", "_", agent)[:50] for agent in agents]
    uses = Counter(stem.casefold() for stem in stems)
    names = []
    for agent, stem in zip(agents, stems, strict=True):
        digest = hashlib.sha256(agent.encode()).hexdigest()[:8]
        names.append(f"next_input_{stem}.csv" if uses[stem.casefold()] == 1 else f"next_input_{stem}.{digest}.csv")
    return names


def _csv(columns: Mapping[str, ArrayLike], log: Trials) -> bytes:
    table = pd.DataFrame(columns).rename(columns=spreadsheet_text)
    return table.to_csv(index=False, sep=log.separator, decimal=log.decimal, lineterminator="\n").encode()
