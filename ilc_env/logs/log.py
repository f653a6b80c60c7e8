"""The tables of all files that match a pattern, read as one in which each row knows where it came from."""

import glob
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from ilc_env.logs.columns import Column
from ilc_env.logs.headings import key
from ilc_env.logs.tables import read_tables


class Log:
    """The rows of all files, one after the other. `keys` names the columns of the agent, the trial and the time."""

    def __init__(self, pattern: str, keys: Mapping[str, str]) -> None:
        self.keys = keys
        self.tables = []
        for path, labels in _matching_files(pattern):
            needed = {role: name for role, name in keys.items() if role not in labels}
            for table in read_tables(path, needed):
                rows = table[keys["time"]].cells.index
                for role, label in labels.items():
                    table[keys[role]] = Column(path, role, pd.Series(label, rows, "category"))
                self.tables.append(table)
        self.units = {name: column.unit for table in self.tables for name, column in table.items() if column.unit}
        self.clocks = self.columns(keys["time"])
        self._ends = np.cumsum([len(clock.cells) for clock in self.clocks])
        if not self._ends[-1]:
            raise ValueError(f"{pattern} has no measurements below its header")

    def signals(self) -> dict[str, str]:
        """Return the headings under which any file has numbers, by their keys."""
        headings: dict[str, str] = {}
        for table in self.tables:
            for name, column in table.items():
                if name not in (*self.keys.values(), *headings) and column.is_signal():
                    headings[name] = column.heading
        return headings

    def columns(self, heading: str) -> list[Column]:
        """Return this column of each table. Refuse a file that lacks it, or has it in another unit."""
        name = key(heading)
        for table in self.tables:
            if name not in table:
                headings = [column.heading for column in table.values()]
                raise ValueError(f"{table[self.keys['time']].path} has no column {heading!r}; it has {headings}")
        columns = [table[name] for table in self.tables]
        files = {column.unit: column.path for column in columns if column.unit}
        if len(files) > 1:
            places = " and ".join(f"{unit} in {file}" for unit, file in files.items())
            raise ValueError(f"the unit of {name!r} is {places}; convert them to one unit")
        return columns

    def numbers(self, heading: str) -> np.ndarray:
        """Return a column's numbers, `(rows,)`."""
        return np.concatenate([column.numbers() for column in self.columns(heading)])

    def labels(self, role: str) -> tuple[np.ndarray, pd.Categorical]:
        """Return each row's index among the distinct labels of the agent or the trial, and those labels."""
        labels = union_categoricals([column.labels() for column in self.columns(self.keys[role])])
        self.refuse(labels == "", f"the {role} is empty; fill it in on every row")
        return pd.factorize(labels)

    def where(self, row: int | np.integer) -> str:
        """Return the file that a row came from, and its number there."""
        table = np.searchsorted(self._ends, row, side="right")
        clock = self.clocks[table]
        return f"{clock.path}, row {clock.cells.index[row - self._ends[table]]}"

    def refuse(self, wrong: np.ndarray, cause: str) -> None:
        """Raise an error that names the first of the rows in a mask, if it has any."""
        if wrong.any():
            raise ValueError(f"{self.where(wrong.argmax())}: {cause}")


def _matching_files(pattern: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield each file with the agent and the trial that its name gives."""
    path = Path(pattern)
    if path.is_dir():
        raise ValueError(f"{pattern} is a folder; name its files, as in '{path / '{agent}/run{trial}.csv'}'")
    pieces = re.split(r"\{(agent|trial)\}", str(path))
    names = glob.glob("*".join(map(glob.escape, pieces[::2])))  # noqa: PTH207
    if not names:
        raise FileNotFoundError(f"no file matches {pattern}")

    expression = re.escape(str(path))
    for role, label in {"agent": ".+?", "trial": r"\d+"}.items():
        field = re.escape(f"{{{role}}}")
        expression = expression.replace(field, f"(?P<{role}>{label})", 1).replace(field, f"(?P={role})")
    for name in sorted(names):
        match = re.fullmatch(expression, name)
        if not match:
            raise ValueError(f"{name} nearly fits {pattern}, where a trial is a number; rename or move it")
        yield Path(name), match.groupdict()
