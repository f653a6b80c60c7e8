"""Logs of repeated trials, as arrays."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from ilc_env.tables import key, numbers, read_table

MAX_VALUES = 50_000_000
CLOCK_TOLERANCE = 0.1  # of a sampling period
INPUT = re.compile(r"(?<![a-z])(u|ff|inputs?|feedforward)(?![a-z])")
REFERENCE = re.compile(r"(?<![a-z])(ref|reference|desired|setpoint)(?![a-z])")


@dataclass(frozen=True, eq=False)
class Trials:
    """A fleet's logged trials. Signals are `(agent, trial, time, channel)`, with NaN where a sample is missing."""

    agents: list[str]
    numbers: list[int]
    """The number that the log gives to each trial."""
    time: np.ndarray = field(repr=False)
    outputs: np.ndarray = field(repr=False)
    """Measured minus desired."""
    inputs: np.ndarray | None = field(repr=False)
    """The learned inputs that were applied, or None if the log has none."""
    output_names: list[str]
    input_names: list[str]


def read_trials(
    path: str | PathLike[str],
    *,
    agent: str = "agent",
    trial: str = "trial",
    time: str = "time",
    outputs: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    reference: Sequence[str] | None = None,
) -> Trials:
    """Read one table of all trials, or a file for each, named by a pattern such as `"logs/{agent}/run{trial}.csv"`.

    The other arguments name columns, in any letter case. `reference` gives one column for each output, to subtract
    from it. By default, a column with the word u, ff, input or feedforward in its name is an input, one with ref,
    reference, desired or setpoint is a reference, and every other column of numbers is an output.
    """
    files = _files(str(path))
    keys = {"agent": key(agent), "trial": key(trial), "time": key(time)}
    parts, roles = [], None
    for number, (file, labels) in enumerate(files):
        table = read_table(file, [keys[name] for name in ("agent", "trial") if name not in labels], keys["time"])
        columns = {key(name): table[name] for name in table}
        others = [name for name in table if key(name) not in keys.values() and not _is_remark(table[name])]
        found = _roles(others, outputs, inputs, reference)
        roles = roles or found
        wanted = list(chain(*roles))
        if absent := [name for name in wanted if key(name) not in columns]:
            raise ValueError(f"{file} has no column {absent[0]!r}; it has {list(table)}")
        if extra := {*map(key, chain(*found))} - {*map(key, wanted)}:
            raise ValueError(f"{files[0][0]} has no column {extra.pop()!r}, as {file} has; add it, or name the columns")
        part: dict = {name: labels.get(name) or _tidy(columns[keys[name]]) for name in ("agent", "trial")}
        part |= {"time": numbers(file, columns[keys["time"]]), "file": number, "row": table.index}
        signals = {index: numbers(file, columns[key(name)]) for index, name in enumerate(wanted)}
        parts.append(pd.DataFrame({**part, **signals}, index=table.index))
    assert roles
    return _Rows(pd.concat(parts, ignore_index=True), [file for file, _ in files]).as_trials(*roles)


def _is_remark(column: pd.Series) -> bool:
    """Tell whether a column has text, and no cell that starts like a number."""
    return column.dtype.kind not in "iuf" and len(column) > 0 and not column.astype(str).str.match(r"\W*\d").any()


def _tidy(labels: pd.Series) -> pd.Series:
    """Make one plain space of any run of spaces, so that what looks like one name is one."""
    return labels.map({label: " ".join(label.split()) for label in labels.dropna().unique()})


def _files(pattern: str) -> list[tuple[Path, dict[str, str]]]:
    """Return each file with the agent and the trial that its name gives."""
    if Path(pattern).is_dir():
        raise ValueError(f"{pattern} is a folder; name its files, as in '{Path(pattern, '{agent}', 'run{trial}.csv')}'")
    pieces = re.split(r"\{(agent|trial)\}", str(Path(pattern)))
    if len(pieces) == 1:
        return [(Path(pattern), {})]
    expression = re.escape(pieces[0])
    for name, text in zip(pieces[1::2], pieces[2::2], strict=True):
        group = rf"(?P<{name}>.+?)" if name == "agent" else r"(?P<trial>\d+)"
        expression += (f"(?P={name})" if f"<{name}>" in expression else group) + re.escape(text)
    names = sorted(glob.glob("*".join(map(glob.escape, pieces[::2]))))  # noqa: PTH207
    if not names:
        raise FileNotFoundError(f"no file matches {pattern}")
    matches = {name: re.fullmatch(expression, name) for name in names}
    if strays := [name for name, match in matches.items() if not match]:
        raise ValueError(f"{strays[0]} nearly fits {pattern}, where a trial is a number; rename or move it")
    return [(Path(name), match.groupdict()) for name, match in matches.items() if match]


def _roles(names: list[str], *given: Sequence[str] | None) -> tuple[list[str], list[str], list[str]]:
    """Return the columns of the outputs, the inputs and the references."""
    outputs, inputs, reference = (None if x is None else [x] if isinstance(x, str) else list(x) for x in given)
    taken = {key(name) for role in (outputs, inputs, reference) for name in role or ()}
    free = [name for name in names if key(name) not in taken]
    found = [name for name in free if REFERENCE.search(key(name))] if reference is None else []
    if inputs is None:
        inputs = [name for name in free if INPUT.search(key(name)) and name not in found]
    outputs = outputs or [name for name in free if name not in inputs + found]
    if not outputs:
        raise ValueError(f"outputs: none of the columns {names} looks like an output; name them")
    if reference is None:
        owners = {REFERENCE.sub("", key(name)).strip("_-. "): name for name in found}
        reference = [owners[key(name)] for name in outputs if key(name) in owners]
        if len(found) == len(outputs) == 1:
            reference = found
    if (reference or found) and len(reference) != len(outputs):
        raise ValueError(f"reference: name one column for each of the outputs {outputs}, or name other outputs")
    return outputs, inputs, reference


class _Rows:
    """The rows of all files, each of which knows where it came from."""

    def __init__(self, rows: pd.DataFrame, files: list[Path]) -> None:
        self.rows, self.files = rows, files

    def as_trials(self, outputs: list[str], inputs: list[str], reference: list[str]) -> Trials:
        rows, channels = self.rows, list(range(len(outputs + inputs + reference)))
        if rows[channels[: len(outputs)]].isna().all(axis=None):
            raise ValueError(f"{self.files[0]} has no measurements below its header")
        for name in ("agent", "trial", "time"):
            self._refuse(rows[name].isna() | (rows[name] == ""), f"the {name} is empty; fill it in on every row")
        agents = sorted(rows["agent"].unique(), key=_natural)
        digits = {label: re.fullmatch(r"[^\d.,-]*(?:\w-)?(\d+)(?:[.,]0*)?", label) for label in rows["trial"].unique()}
        trial = rows["trial"].map({label: int(match[1]) for label, match in digits.items() if match})
        self._refuse(trial.isna(), "the trial is not a whole number; number each machine's trials in order")
        trial_index, trial_numbers = pd.factorize(trial, sort=True)
        run = pd.Index(agents).get_indexer(rows["agent"]) * len(trial_numbers) + trial_index
        sample, time = self._clock(run)

        shape = len(agents), len(trial_numbers), len(time), len(channels)
        if np.prod(shape, dtype=float) > MAX_VALUES:
            raise ValueError(f"(agents, trials, samples, columns) = {shape} is past the limit of {MAX_VALUES:,} values")
        values, place = rows[channels].to_numpy(), run * len(time) + sample
        signals = np.full((np.prod(shape[:3]), len(channels)), np.nan)
        row, column = np.nonzero(~np.isnan(values))
        signals[place[row], column] = values[row, column]
        if (clash := np.any((signals[place] != values) & ~np.isnan(values), axis=1)).any():
            twin = self._where(np.flatnonzero(place == place[clash.argmax()])[-1])
            self._refuse(clash, f"it has the same agent, trial and time as {twin}, but other values; remove one")
        measured, applied, desired = np.split(signals.reshape(shape), np.cumsum([len(outputs), len(inputs)]), axis=-1)
        errors = measured - desired if reference else measured
        return Trials(agents, trial_numbers.tolist(), time, errors, applied if inputs else None, outputs, inputs)

    def _clock(self, run: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's place on the one even clock that most runs keep, and that clock's times."""
        times = self.rows["time"].to_numpy()
        order = np.lexsort((times, run))
        gaps = np.diff(times[order])[np.diff(run[order]) == 0]
        gaps = gaps[gaps > 0]
        step = np.quantile(gaps, 0.5, method="lower") if len(gaps) else 1e-9
        spans = self.rows["time"].groupby(run).agg(["min", "max"])
        start, end = spans.quantile(0.5, interpolation="lower")
        if len(gaps):  # printed times are rounded, so the period is taken from many steps
            step = np.mean(gaps[np.abs(gaps / step - 1) < 3 * CLOCK_TOLERANCE])
            step = (end - start) / round((end - start) / step) if end - start > step else step
        ticks, length = (times - start) / step, round((end - start) / step)
        sample = np.round(ticks)
        first, last = (np.round((spans.loc[run, side].to_numpy() - start) / step) for side in ("min", "max"))
        shifted = ((first > 0) & (sample > length)) | ((last < length) & (sample < 0))
        self._refuse(
            (np.abs(ticks - sample) > CLOCK_TOLERANCE) | shifted | (np.abs(sample - length / 2) > 5 * length + 1),
            f"its time is off the clock of the other rows, which runs from {start:g} to {end:g} in steps of {step:g}; "
            "resample the runs to one clock that starts anew with each trial",
        )
        time = start + step * np.arange(sample.min(), sample.max() + 1)
        return (sample - sample.min()).astype(int), time

    def _where(self, index: int) -> str:
        return f"{self.files[self.rows['file'][index]]}, row {self.rows['row'][index]}"

    def _refuse(self, wrong: np.ndarray | pd.Series, cause: str) -> None:
        if wrong.any():
            raise ValueError(f"{self._where(int(wrong.argmax()))}: {cause}")


def _natural(name: str) -> tuple[str, str]:
    """Sort 'press 2' before 'press 10'."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name.casefold()), name
