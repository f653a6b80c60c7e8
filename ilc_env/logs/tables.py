"""Parts of files as one table. Those of one layout are parsed together, which is many times faster than one by one."""

import io
import re
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any
from warnings import catch_warnings

import numpy as np
import pandas as pd

from ilc_env.logs.columns import MISSING, NUMBER_START, Column
from ilc_env.logs.headings import key
from ilc_env.logs.parts import Part


class Table:
    """The `cells` of all parts, under their headings' keys. Those under the keys `labels` stay text.

    Their index counts the lines of all parts, so that each row knows where it came from.
    """

    def __init__(self, parts: Sequence[Part], labels: Collection[str] = ()) -> None:
        self.parts = parts
        n_lines = [part.rows.count(b"\n") if part.layout.separator else len(part.rows) for part in parts[:-1]]
        self._starts = np.cumsum([0, *n_lines])
        frames = []
        for layout, members in groupby(zip(parts, self._starts, strict=True), lambda member: member[0].layout):
            alike, (start, *_) = zip(*members, strict=True)
            rows = self._parse(alike, start, labels) if layout.separator else alike[0].rows
            rows.index += start
            rows.columns = [key(name) for name in layout.headings if name]
            frames.append(rows)
        self.cells = pd.concat(frames)
        self.headings = {key(name): name for part in parts for name in part.layout.headings}

    def column(self, heading: str) -> Column:
        """Return a column. Refuse a file that lacks it, or has it in another unit."""
        name = key(heading)
        files = {}
        for part in self.parts:
            if name not in part.units:
                raise ValueError(f"{part.source} has no column {heading!r}; it has {part.layout.headings}")
            files[part.units[name]] = part.source
        files.pop("", None)
        if len(files) > 1:
            raise ValueError(f"the unit of {name!r} differs between files, {files}; convert them to one unit")
        return Column(self.headings[name], self.cells[name], "".join(files), part.layout.decimal, self.where)

    def part_of(self, lines: pd.Index | int) -> Any:
        """Return the index of the part that a line, or each of several, came from."""
        return self._starts.searchsorted(lines, "right") - 1

    def where(self, line: int) -> str:
        """Return the file that a line came from, and its row there."""
        index = self.part_of(line)
        part = self.parts[index]
        return f"{part.source}, row {line - self._starts[index] + part.first_row}"

    def _parse(self, alike: Sequence[Part], start: int, labels: Collection[str]) -> pd.DataFrame:
        """Return the rows that are neither blank nor a remark. Refuse one whose cells do not fit the headings."""
        headings, _, separator, decimal = alike[0].layout
        places = range(len(headings) + 1)
        words = {place: "category" for place, name in enumerate(headings) if key(name) in labels}
        try:
            with catch_warnings(action="ignore"):  # of text among numbers, which `Column` names
                rows = pd.read_csv(
                    io.BytesIO(b"".join(part.rows for part in alike)),
                    sep=r"\s+" if separator == " " else separator,
                    decimal=decimal,
                    names=places,
                    dtype=words,
                    keep_default_na=False,
                    # Between spaces, only a word tells a missing sample from a row that is short of a cell.
                    na_values={place: [""] if place in words or separator == " " else MISSING for place in places},
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
        except pd.errors.ParserError as error:
            line = re.search(r"(?<=line )\d+", str(error))
            place = self.where(start + int(line[0]) - 1) if line else alike[0].source
            raise ValueError(f"{place} has too many cells or an open quote; check its separators") from None

        named = np.flatnonzero(headings)
        filled = rows.notna().to_numpy()
        used = filled[:, 1:].any(axis=1)
        used[~used] = rows[0][~used].astype(str).str.match(NUMBER_START)

        wrong = np.delete(filled, [0, *named], axis=1).any(axis=1)  # the first may number the rows, as pandas does
        if separator == " ":
            wrong |= used & ~filled[:, named].all(axis=1)
        if wrong.any():
            raise ValueError(
                f"{self.where(start + wrong.argmax())} does not have a cell for each heading. Name every column. "
                "With decimal commas, empty cells or spaces in names, save the file with semicolons"
            )
        return rows.loc[used, named]
