"""The tables of all files that match a pattern, read as one in which each row knows where it came from."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from ilc_env.logs.columns import Column
from ilc_env.logs.headings import key
from ilc_env.logs.tables import Table, read_parts

ONLY_MACHINE = "machine"
BREAK_IN_QUOTES = re.compile(rb'^[^"\n]*("[^"\n]*"[^"\n]*)*"[^"\n]*$', re.MULTILINE)


class Log:
    """The rows of all files, one after the other. `keys` names the columns of the agent, the trial and the time.

    `notes` gathers sentences on what reading did, and `left_out` the parts of files that were not read.
    """

    def __init__(self, pattern: str, keys: Mapping[str, str]) -> None:
        self.pattern = pattern
        self.keys = keys
        self.notes: list[str] = []
        self.left_out: list[str] = []
        files = _matching_files(pattern)
        in_names = [*files[0][1]]
        optional = [*in_names, "agent"] if keys["agent"] in ("agent", "none") else in_names
        needed = {role: name for role, name in keys.items() if role not in optional}
        alike = defaultdict(list)
        for path, labels in files:
            for part in read_parts(path, needed, self.left_out):
                # Lines tell joined files apart, so one with a line break within a cell is parsed alone.
                alone = part.layout.separator and b'"' in part.rows and BREAK_IN_QUOTES.search(part.rows)
                alike[part.layout, alone].append((part, labels))

        self.tables = []
        for members in alike.values():
            parts, names = zip(*members, strict=True)
            table = Table(parts, [keys["agent"], keys["trial"]])
            for role in in_names:
                self._label(table, role, [labels[role] for labels in names])
            self.tables.append(table)
        if not any(keys["agent"] in table.columns for table in self.tables):
            self._name_only_machine()

        self.units = {name: column.unit for name, column in self.all_columns() if column.unit}
        self._ends = np.cumsum([len(table.index) for table in self.tables])
        if not self._ends[-1]:
            raise ValueError(f"{pattern} has no measurements below its header")

    def all_columns(self) -> Iterator[tuple[str, Column]]:
        """Yield the key and the column for each column of each table."""
        for table in self.tables:
            yield from table.columns.items()

    def signals(self) -> dict[str, str]:
        """Return the headings under which any file has numbers, by their keys."""
        columns = [(name, column) for name, column in self.all_columns() if name not in self.keys.values()]
        return {name: column.heading for name, column in columns if column.is_signal()}

    def columns(self, heading: str) -> list[Column]:
        """Return this column of each table. Refuse a file that lacks it, or has it in another unit."""
        name = key(heading)
        files = {}
        for table in self.tables:
            source = table.parts[0].source
            if name not in table.columns:
                raise ValueError(f"{source} has no column {heading!r}; it has {list(table.layout.headings)}")
            files[table.columns[name].unit] = source
        places = [f"{unit} in {file}" for unit, file in files.items() if unit]
        if len(places) > 1:
            raise ValueError(f"the unit of {name!r} is {' and '.join(places)}; convert them to one unit")
        return [table.columns[name] for table in self.tables]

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
        index = np.searchsorted(self._ends, row, side="right")
        table = self.tables[index]
        return table.where(table.index[row - self._ends[index]])

    def refuse(self, wrong: np.ndarray, cause: str) -> None:
        """Raise an error that names the first of the rows in a mask, if it has any."""
        if wrong.any():
            raise ValueError(f"{self.where(wrong.argmax())}: {cause}")

    def _label(self, table: Table, role: str, labels: list[str]) -> None:
        """Give a table a column for the agent or the trial, from the label of each of its parts."""
        cells = pd.Series(pd.Categorical(labels)[table.part_of(table.index)], table.index)
        table.columns[self.keys[role]] = Column(role, cells, "", ".", table.where)

    def _name_only_machine(self) -> None:
        for name, column in self.all_columns():
            if self.keys["agent"] != "none" and name not in self.keys.values() and column.has_names():
                raise ValueError(
                    f"{self.pattern} has no column 'agent'. If {column.heading!r} names the machines, "
                    "give it with --agent NAME; for a log of one machine, say --agent none"
                )
        for table in self.tables:
            self._label(table, "agent", [ONLY_MACHINE] * len(table.parts))


def _matching_files(pattern: str) -> list[tuple[Path, dict[str, str]]]:
    """Return each file with the agent and the trial that its name gives."""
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
    files = []
    for name in sorted(names):
        match = re.fullmatch(expression, name)
        if not match:
            raise ValueError(f"{name} nearly fits {pattern}, where a trial is a number; rename or move it")
        files.append((Path(name), match.groupdict()))
    return files
