"""The files that `cooplab fleet` writes."""

import codecs
import csv
import hashlib
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cooplab.fleet.analysis import FleetAnalysis
from cooplab.fleet.progress import task_length
from cooplab.fleet.report import input_names, sections
from cooplab.fleet.summary import headline
from cooplab.folder import Folder
from cooplab.reporting.page import render
from cooplab.reporting.spreadsheet import spreadsheet_text
from ilc_env import Trials

DIGITS = 12  # of a time or an estimate; an input keeps all of its own


def write_results(analysis: FleetAnalysis, folder: Path) -> None:
    """Write the estimates, the report and the next inputs in place of the older ones: all of them, or none."""
    trials = analysis.trials
    team = analysis.learned.team
    time = _cells(trials.time.round(DIGITS), trials, DIGITS)
    names = [cell for name in trials.agents for cell in [_text_cell(name, trials)] * len(time)]
    estimates = {"agent": names, trials.time_name: time * len(trials.agents)}
    signals = (signal.reshape(len(names), -1).T for signal in (team.estimate, team.uncertainty))
    for name, estimate, deviation in zip(trials.output_names, *signals, strict=True):
        estimates[f"{name} estimate"] = _cells(estimate, trials, DIGITS)
        estimates[f"{name} uncertainty"] = _cells(deviation, trials, DIGITS)
    # Excel needs the mark to read the names as UTF-8. A machine's loader may trip on it, so the inputs have none.
    files = {"estimates.csv": codecs.BOM_UTF8 + _csv(estimates, trials)}

    input_files = []
    if analysis.next_inputs is not None:
        input_files = _file_names(trials.agents)
        length = len(time) if analysis.starting else task_length(trials)
        for name, inputs in zip(input_files, analysis.next_inputs[:, :length], strict=True):
            channels = {key: _cells(u, trials) for key, u in zip(input_names(analysis), inputs.T, strict=True)}
            files[name] = _csv({trials.time_name: time[:length]} | channels, trials)
    files["report.html"] = render("Fleet report", sections(analysis, input_files), headline(analysis)).encode()
    # The report goes first and comes last, so a folder that has one is complete.
    Folder(folder, files).write(files, replacing=["report.html", "estimates.csv", "next_input_*.csv"])


def _file_names(agents: list[str]) -> list[str]:
    """Return names that are safe and distinct on any file system, also one that ignores letter case."""
    stems = [re.sub(r"[^\w-]+", "_", agent)[:50] for agent in agents]
    uses = Counter(stem.casefold() for stem in stems)
    names = []
    for agent, stem in zip(agents, stems, strict=True):
        if uses[stem.casefold()] > 1:
            stem += "." + hashlib.sha256(agent.encode()).hexdigest()[:8]
        names.append(f"next_input_{stem}.csv")
    return names


def _cells(numbers: np.ndarray, log: Trials, digits: int | None = None) -> list[str]:
    """Return numbers as text with the log's decimal mark, by default with every digit."""
    text = "\n".join(map(f"%.{digits}g".__mod__ if digits else repr, numbers.tolist()))
    return text.replace(".", log.decimal).split("\n")


def _text_cell(text: str, log: Trials) -> str:
    """Return a name as a cell that stays text, in quotes where it needs them."""
    line = io.StringIO()
    csv.writer(line, delimiter=log.separator).writerow([spreadsheet_text(text)])
    return line.getvalue().removesuffix("\r\n")


def _csv(columns: Mapping[str, Sequence[str]], log: Trials) -> bytes:
    header = log.separator.join(_text_cell(name, log) for name in columns)
    rows = map(log.separator.join, zip(*columns.values(), strict=True))
    return "\n".join([header, *rows, ""]).encode()
