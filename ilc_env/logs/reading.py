"""From log files to `Trials`."""

import glob
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from ilc_env.logs import cells, clock
from ilc_env.logs.alignment import align
from ilc_env.logs.headings import key, tidy
from ilc_env.logs.roles import assign_roles, references_among
from ilc_env.logs.screening import screen
from ilc_env.logs.tables import Table, read_tables
from ilc_env.logs.trials import Trials

MAX_VALUES = 50_000_000
TRIAL_NUMBER = re.compile(r"[^\d.,-]*(?:\w-)?(\d+)(?:[.,]0*)?")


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
    """Read a fleet's logs, and leave out the samples of faulty sensors.

    Parameters
    ----------
    path
        One table of all trials, or a pattern such as ``"logs/{agent}/run{trial}.csv"``. Text, ``.gz``, ``.xlsx``,
        ``.parquet`` and ``.mat`` files are read.
    agent, trial, time
        The headings of these columns, in any letter case and with or without a unit in brackets.
    outputs
        The columns of errors or of measurements. By default, every column of numbers that has no other role.
    inputs
        The columns of applied inputs. By default, those with the word u, ff, input or feedforward.
    reference
        A column to subtract from each output, or ``[]`` for none. By default, those with the word ref, reference,
        desired, setpoint, target or goal.

    Returns
    -------
    Trials
        Signals `(agent, trial, time, channel)`, as `screen` leaves them.

    Examples
    --------
    >>> trials = read_trials("logs/{agent}/run{trial}.csv", time="t", outputs=["pos"])  # doctest: +SKIP
    """
    keys = {"agent": key(agent), "trial": key(trial), "time": key(time)}
    if len({*keys.values()}) < len(keys):
        raise ValueError(f"agent, trial and time must be three different columns, not {agent!r}, {trial!r}, {time!r}")
    log = _Log(str(path), keys)
    signals = log.signal_names()
    roles = assign_roles(signals, log.units(), outputs, inputs, reference)
    names = [*roles.outputs, *roles.inputs, *roles.reference]
    log.check_columns([time, *names])
    if reference is None and not roles.reference and (empty := references_among(log.empty_names())):
        raise ValueError(f"{path}: the column {empty[0]!r} is empty; fill it in, or say --reference none")

    values = [log.numbers(name) for name in names]
    if all(np.isnan(column).all() for column in values[: len(roles.outputs)]):
        raise ValueError(f"{path} has no measurements in {roles.outputs}")
    agents, numbers, moments, grid = log.arrange(values, guides=slice(-len(roles.reference), None))
    measured, applied, desired = (
        np.moveaxis(signals, 0, -1) for signals in np.split(grid, np.cumsum([len(roles.outputs), len(roles.inputs)]))
    )

    first = log.tables[0]
    trials = Trials(
        agents=agents,
        numbers=numbers,
        time=moments,
        outputs=measured - desired if roles.reference else measured,
        inputs=applied if roles.inputs else None,
        output_names=roles.outputs,
        input_names=roles.inputs,
        reference_names=roles.reference,
        unused_names=[name for name in signals if name not in names],
        time_name=str(_column(first, time).name).lstrip("#% "),
        separator=first.separator,
        decimal=first.decimal,
        measured=measured,
        reference=desired if roles.reference else None,
        time_unit=log.units().get(keys["time"], ""),
    )
    return screen(trials)


class _Log:
    """The tables of all files, read as one in which each row knows where it came from."""

    def __init__(self, pattern: str, keys: Mapping[str, str]) -> None:
        self.keys = keys
        self.tables: list[Table] = []
        self.file_labels: list[dict[str, str]] = []
        for file, labels in _files(pattern):
            needed = {role: name for role, name in keys.items() if role not in labels}
            tables = read_tables(file, needed)
            self.tables += tables
            self.file_labels += [labels] * len(tables)
        if not any(len(table.rows) for table in self.tables):
            raise ValueError(f"{pattern} has no measurements below its header")

    def signal_names(self) -> list[str]:
        """Return the headings under which any file has numbers."""
        names: dict[str, str] = {}
        for table in self.tables:
            for name, column in table.rows.items():
                if key(name) not in (*self.keys.values(), *names) and cells.is_signal(column):
                    names[key(name)] = name
        return list(names.values())

    def empty_names(self) -> list[str]:
        return [name for name, column in self.tables[0].rows.items() if column.isna().all()]

    def units(self) -> dict[str, str]:
        return {name: unit for table in self.tables for name, unit in table.units.items()}

    def check_columns(self, names: list[str]) -> None:
        """Refuse a file that lacks one of these columns, or has it in another unit."""
        for name in names:
            files: dict[str, Path] = {}
            for table in self.tables:
                _column(table, name)
                if key(name) in table.units:
                    files.setdefault(table.units[key(name)], table.path)
            if len(files) > 1:
                places = " and ".join(f"{unit} in {file}" for unit, file in files.items())
                raise ValueError(f"the unit of {key(name)!r} is {places}; convert them to one unit")

    def numbers(self, name: str) -> np.ndarray:
        return np.concatenate([cells.numbers(table.path, _column(table, name), table.decimal) for table in self.tables])

    def arrange(self, values: list[np.ndarray], guides: slice) -> tuple[list[str], list[int], np.ndarray, np.ndarray]:
        """Return the machines, the trials' numbers, the clock, and the values as `(column, agent, trial, time)`.

        The columns `guides`, which are the references or else all, tell where a run starts if its clock does not.
        """
        times = self._times()
        trial, numbers = self._trials()
        agent, agents = self._agents(trial, times)
        n_rows = np.bincount(agent)
        if n_rows.max() > len(numbers):
            self._refuse(n_rows[agent] == 1, "no other row names this machine; remove a row of totals, or correct it")
        run = agent * len(numbers) + trial
        try:
            sample, moments, adrift = clock.sample_numbers(times, run, len(numbers))
        except clock.OffClock as error:
            raise ValueError(f"{self._where(error.row)}: {error}") from None

        shape = len(agents), len(numbers), len(moments), len(values)
        if np.prod(shape, dtype=float) > MAX_VALUES:
            raise ValueError(f"(agents, trials, samples, columns) = {shape} is past the limit of {MAX_VALUES:,} values")
        place = run * len(moments) + sample
        grid = np.full((len(values), *shape[:3]), np.nan)
        for column, signal in zip(values, grid.reshape(len(values), -1), strict=True):
            filled = ~np.isnan(column)
            signal[place[filled]] = column[filled]
            clash = filled & (signal[place] != column)
            if clash.any():
                twin = self._where(np.flatnonzero(place == place[clash.argmax()])[-1])
                self._refuse(clash, f"it has the same agent, trial and time as {twin}, but other values; remove one")
        if len(adrift):
            grid = align(grid.reshape(len(values), -1, len(moments)), adrift, guides).reshape(*grid.shape[:3], -1)
        return agents, numbers, moments[: grid.shape[3]], grid

    def _times(self) -> np.ndarray:
        name = self.keys["time"]
        times = np.concatenate([cells.times(table.path, _column(table, name), table.decimal) for table in self.tables])
        self._refuse(np.isnan(times), "the time is empty; fill it in on every row")
        has_unit = name in self.units() or clock.TIME_UNIT.search(name)
        return times if has_unit else clock.in_seconds(times)

    def _labels(self, role: str) -> pd.Categorical:
        parts = []
        for table, labels in zip(self.tables, self.file_labels, strict=True):
            if role in labels:
                parts.append(pd.Categorical([tidy(labels[role])]).repeat(len(table.rows)))
            else:
                parts.append(cells.labels(_column(table, self.keys[role])))
        labels = union_categoricals(parts)
        self._refuse(labels == "", f"the {role} is empty; fill it in on every row")
        return labels

    def _trials(self) -> tuple[np.ndarray, list[int]]:
        """Return the index of each row's trial, and the trials' numbers."""
        codes, labels = pd.factorize(self._labels("trial"))
        matches = [TRIAL_NUMBER.fullmatch(label) for label in labels]
        unmatched = np.array([match is None for match in matches])
        self._refuse(unmatched[codes], "the trial is not a whole number; number each machine's trials in order")
        numbers, index = np.unique([int(match[1]) for match in matches if match], return_inverse=True)
        return index[codes], numbers.tolist()

    def _agents(self, trial: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Return the index of each row's machine, and the machines' names."""
        codes, spellings = pd.factorize(self._labels("agent"))
        names = _one_spelling(list(spellings), codes, trial, times)
        agents = sorted({*names}, key=_natural_order)
        return pd.Index(agents).get_indexer(names)[codes], agents

    def _where(self, index: int) -> str:
        ends = np.cumsum([len(table.rows) for table in self.tables])
        number = np.searchsorted(ends, index, side="right")
        table = self.tables[number]
        return f"{table.path}, row {table.rows.index[index - ends[number]]}"

    def _refuse(self, wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            raise ValueError(f"{self._where(int(wrong.argmax()))}: {cause}")


def _column(table: Table, name: str) -> pd.Series:
    for heading in table.rows.columns:
        if key(heading) == key(name):
            return table.rows[heading]
    raise ValueError(f"{table.path} has no column {name!r}; it has {list(table.rows)}")


def _files(pattern: str) -> list[tuple[Path, dict[str, str]]]:
    """Return each file with the agent and the trial that its name gives."""
    if Path(pattern).is_dir():
        raise ValueError(f"{pattern} is a folder; name its files, as in '{Path(pattern, '{agent}', 'run{trial}.csv')}'")
    pieces = re.split(r"\{(agent|trial)\}", str(Path(pattern)))
    if len(pieces) == 1:
        return [(Path(pattern), {})]
    expression = re.escape(pieces[0])
    for name, text in zip(pieces[1::2], pieces[2::2], strict=True):
        group = r"(?P<agent>.+?)" if name == "agent" else r"(?P<trial>\d+)"
        expression += f"(?P={name})" if f"<{name}>" in expression else group
        expression += re.escape(text)

    files = []
    for name in sorted(glob.glob("*".join(map(glob.escape, pieces[::2])))):  # noqa: PTH207
        match = re.fullmatch(expression, name)
        if not match:
            raise ValueError(f"{name} nearly fits {pattern}, where a trial is a number; rename or move it")
        files.append((Path(name), match.groupdict()))
    if not files:
        raise FileNotFoundError(f"no file matches {pattern}")
    return files


def _one_spelling(spellings: list[str], codes: np.ndarray, trial: np.ndarray, times: np.ndarray) -> list[str]:
    """Take Press1 and press1 for one machine, under its commonest spelling, unless both logged the same moment."""
    plain = np.array([normalize("NFKC", name).casefold().rstrip(".") for name in spellings])
    if len({*plain}) == len(plain):
        return spellings
    moments = pd.DataFrame({"agent": codes, "trial": trial, "time": times}).drop_duplicates()
    moments["agent"] = plain[moments["agent"]]
    distinct = {*moments["agent"][moments.duplicated()]}
    commonest = {plain[code]: spellings[code] for code in np.argsort(np.bincount(codes))}
    return [name if folded in distinct else commonest[folded] for name, folded in zip(spellings, plain, strict=True)]


def _natural_order(name: str) -> tuple[str, str]:
    """Sort 'press 2' before 'press 10'."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name.casefold()), name
