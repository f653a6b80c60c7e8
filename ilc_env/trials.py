"""Logs of repeated trials, as arrays."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from ilc_env.roles import roles_of
from ilc_env.tables import key, numbers, read_table, unit

MAX_VALUES = 50_000_000
CLOCK_TOLERANCE = 0.1  # of a sampling period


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
    reference_names: Sequence[str] = ()
    unused_names: Sequence[str] = ()
    """The columns of numbers that were given no role."""
    time_name: str = "time"
    separator: str = ","
    decimal: str = "."
    measured: np.ndarray | None = field(default=None, repr=False)
    """The outputs as they were logged, before any reference was subtracted."""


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
    from it, and `[]` says that there is none. By default, a column with the word u, ff, input or feedforward in its
    name is an input, one with ref, reference, desired, setpoint, target or goal is a reference, and every other column
    of numbers is an output.
    """
    files = _files(str(path))
    keys = {"agent": key(agent), "trial": key(trial), "time": key(time)}
    if len({*keys.values()}) < len(keys):
        raise ValueError(f"agent, trial and time must be three different columns, not {agent!r}, {trial!r}, {time!r}")
    parts, roles, decimal = [], None, "."
    unused: dict[str, str] = {}
    with_units: dict[str, tuple[str, Path]] = {}
    for number, (file, labels) in enumerate(files):
        table, separator = read_table(file, {role: name for role, name in keys.items() if role not in labels})
        columns = {key(name): table[name] for name in table}
        others = [name for name in table if key(name) not in keys.values() and not _is_remark(table[name])]
        found = roles_of(others, outputs, inputs, reference)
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
        used = [columns[key(name)] for name in (time, *wanted)]
        for name in filter(unit, (str(column.name) for column in used)):
            first, first_file = with_units.setdefault(key(name), (name, file))
            if unit(name) != unit(first):
                raise ValueError(f"{file} has {name!r} where {first_file} has {first!r}; convert them to one unit")
        unused |= {key(name): name for name in others if table[name].notna().any()}
        if any(x.dtype.kind not in "iuf" and x.astype(str).str.contains(",").any() for x in used):
            decimal = ","
    assert roles
    return replace(
        _Rows(pd.concat(parts, ignore_index=True), [file for file, _ in files]).as_trials(*roles),
        reference_names=roles[2],
        unused_names=[name for name in unused.values() if key(name) not in map(key, wanted)],
        time_name=str(used[0].name).lstrip("# "),
        separator=separator,
        decimal=decimal,
    )


def _is_remark(column: pd.Series) -> bool:
    """Tell whether a column has text, and no cell that starts like a number."""
    return column.dtype.kind not in "iuf" and len(column) > 0 and not column.astype(str).str.match(r"\W*\d").any()


def _tidy(labels: pd.Series) -> pd.Series:
    """Even out spaces, NUL padding and the spelling of accents, so that what looks like one name is one."""
    return labels.map({x: " ".join(normalize("NFC", x).replace("\0", " ").split()) for x in labels.dropna().unique()})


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
        rows["agent"] = _one_spelling(rows)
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
        given = applied if inputs else None
        return Trials(agents, trial_numbers.tolist(), time, errors, given, outputs, inputs, measured=measured)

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
        longest = self.rows["time"].groupby(run).nunique().max()  # most runs may have stopped early
        ticks, length = (times - start) / step, max(round((end - start) / step), longest - 1)
        sample = np.round(ticks)
        late = np.round((spans.loc[run, "min"].to_numpy() - start) / step) > 0
        self._refuse(
            (np.abs(ticks - sample) > CLOCK_TOLERANCE)
            | (sample < 0)
            | (sample > np.where(late, length, 5 * length + 1)),
            f"its time is off the clock of the other rows, which runs from {start:g} to {end:g} in steps of {step:g}; "
            "resample the runs to one clock that starts anew with each trial",
        )
        return sample.astype(int), start + step * np.arange(sample.max() + 1)

    def _where(self, index: int) -> str:
        return f"{self.files[self.rows['file'][index]]}, row {self.rows['row'][index]}"

    def _refuse(self, wrong: np.ndarray | pd.Series, cause: str) -> None:
        if wrong.any():
            raise ValueError(f"{self._where(int(wrong.argmax()))}: {cause}")


def _one_spelling(rows: pd.DataFrame) -> pd.Series:
    """Take Press1 and press1 for one machine, under its commonest spelling, unless both logged the same moment."""
    names = rows["agent"].value_counts().index
    plain = {name: normalize("NFKC", name).casefold().rstrip(".") for name in names}
    if len({*plain.values()}) == len(names):
        return rows["agent"]
    moments = rows[["agent", "trial", "time"]].drop_duplicates().assign(agent=lambda x: x["agent"].map(plain))
    distinct, usual = {*moments["agent"][moments.duplicated()]}, {plain[name]: name for name in names[::-1]}
    return rows["agent"].map({name: name if plain[name] in distinct else usual[plain[name]] for name in names})


def _natural(name: str) -> tuple[str, str]:
    """Sort 'press 2' before 'press 10'."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name.casefold()), name
