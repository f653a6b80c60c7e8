"""The tables within log files. Files of one layout are parsed together, which is many times faster than one by one."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ilc_env.logs.columns import MISSING, NUMBER_START, PLAIN_NUMBER, Column
from ilc_env.logs.formats import load
from ilc_env.logs.header import Header, check_header, find_header, first_lines, split_line
from ilc_env.logs.headings import key, tidy, unit

NUMBER_OR_CLOCK = re.compile(rf"{PLAIN_NUMBER}|\d.*:\d.*")
DECIMAL_COMMA = re.compile(rb"(\b0|\d{4}),\d|\d,(\d{1,2}|\d{4,})\b")  # where it cannot separate thousands
HALF_A_NUMBER = re.compile(rb"(\W-|\d[eE][-+]?)\Z")


class Layout(NamedTuple):
    """How a file writes its table. A format that is not text has no separator."""

    headings: tuple[str, ...]
    units: tuple[str, ...] = ()
    separator: str = ""
    decimal: str = "."


class Part(NamedTuple):
    """The rows of one file or sheet, as text or as columns, and how many lines stand above them."""

    source: str
    layout: Layout
    rows: Any
    n_skipped: int = 0


class Table:
    """The rows of parts with one layout, as `columns` by their keys. Those with the keys `labels` stay text."""

    def __init__(self, parts: Sequence[Part], labels: Sequence[str] = ()) -> None:
        self.parts = parts
        self.layout = layout = parts[0].layout
        if layout.separator:
            self.starts = np.cumsum([0, *(part.rows.count(b"\n") for part in parts[:-1])])
            rows = self._parse(labels)
        else:
            self.starts = np.cumsum([0, *(len(part.rows) for part in parts[:-1])])
            rows = pd.concat([part.rows for part in parts], ignore_index=True)
        self.index = rows.index
        units = dict(enumerate(layout.units))
        self.columns = {
            key(name): Column(name, rows.iloc[:, place], unit(name) or units.get(place, ""), layout.decimal, self.where)
            for place, name in enumerate(layout.headings)
            if name
        }

    def part_of(self, lines: Any) -> Any:
        """Return the index of the part that a line, or each of several, came from."""
        return np.searchsorted(self.starts, lines, side="right") - 1

    def where(self, line: int) -> str:
        """Return the file that a line came from, and its row there."""
        index = self.part_of(line)
        part = self.parts[index]
        return f"{part.source}, row {line - self.starts[index] + part.n_skipped + 1}"

    def _parse(self, labels: Sequence[str]) -> pd.DataFrame:
        headings, _, separator, decimal = self.layout
        text = b"".join(part.rows for part in self.parts)
        words = [place for place, name in enumerate(headings) if key(name) in labels]
        places = range(max(len(headings), len(split_line(first_lines(text)[0], separator))) + 1)
        try:
            rows = _read_csv(
                text,
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal,
                names=places,
                dtype=dict.fromkeys(words, "category"),
                keep_default_na=False,
                # Between spaces, only a word tells a missing sample from a row that is short of a cell.
                na_values={place: [""] if place in words or separator == " " else MISSING for place in places},
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError as error:
            line = re.search(r"(line|row) (\d+)", str(error))
            place = self.where(int(line[2]) - (line[1] == "line")) if line else self.parts[0].source
            raise ValueError(f"{place} has too many cells or an open quote; check its separators") from None
        return self._data_rows(rows)

    def _data_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows that are neither blank nor a remark. Refuse one whose cells do not fit the headings."""
        named = [place for place, name in enumerate(self.layout.headings) if name]
        filled = rows.notna().to_numpy()
        used = filled[:, 1:].any(axis=1)
        lone = filled[:, 0] & ~used
        used[lone] = [bool(re.match(NUMBER_START, str(cell))) for cell in rows[0][lone]]

        unnamed = np.delete(filled, [0, *named], axis=1).any(axis=1)  # the first may number the rows, as pandas does
        if unnamed.any():
            raise ValueError(
                f"{self.where(unnamed.argmax())} has a cell under no heading; name its column or, "
                "if the numbers have decimal commas or the names have spaces, save the file with semicolons"
            )
        short = used & ~filled[:, named].all(axis=1)
        if self.layout.separator == " " and short.any():
            raise ValueError(f"{self.where(short.argmax())} has too few cells; between spaces, write NaN for a gap")
        return rows[used]


def read_parts(path: Path, needed: Mapping[str, str], left_out: list[str]) -> Iterator[Part]:
    """Yield a file's table, or one for each sheet that has the `needed` columns, which are keys by role."""
    content = load(path, left_out)
    if isinstance(content, pd.DataFrame):
        headings = tuple(tidy(str(name)) for name in content)
        check_header(str(path), headings, needed)
        yield Part(str(path), Layout(headings), content)
        return

    headers = [find_header(first_lines(text), needed) for text in content.values()]
    for (source, text), header in zip(content.items(), headers, strict=True):
        if header.found < max(headers).found:
            left_out.append(f"{source}, which lacks the columns")
            continue
        check_header(source, header.names, needed)
        yield below_header(source, text, header, left_out)


def below_header(source: str, text: bytes, header: Header, left_out: list[str]) -> Part:
    """Return the whole lines of a text that follow its header and any row of units."""
    lines = first_lines(text)
    separator = header.separator
    units = _row_of_units(lines[header.line + 1], header)
    n_skipped = header.line + 1 + bool(units)
    rows = text[sum(map(len, lines[:n_skipped])) :].rstrip(b"\0")
    if b"\r" in rows:
        rows = rows.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # Files that were joined repeat their header. It is blanked, not cut, so that the rows keep their numbers.
    for line in lines[header.line : n_skipped]:
        if line.rstrip(b"\r\n") in rows:
            rows = re.sub(b"(\xef\xbb\xbf)?" + re.escape(line.rstrip(b"\r\n")) + rb"(?![^\n])", b"", rows)

    if rows and not rows.endswith(b"\n"):
        whole, _, last = rows.rpartition(b"\n")
        if HALF_A_NUMBER.search(last) or len(split_line(last, separator)) < len(
            split_line(lines[n_skipped], separator)
        ):
            left_out.append(f"the last line of {source}, which was cut off")
            rows = whole
        rows += b"\n"
    decimal = "," if separator != "," and DECIMAL_COMMA.search(rows, 0, 10_000) else "."
    return Part(source, Layout(tuple(header.names), units, separator, decimal), rows, n_skipped)


def _read_csv(text: bytes, **options: object) -> pd.DataFrame:
    """Parse in chunks, which takes less time and memory, and all at once if they disagree on a column's type."""
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):
            return pd.read_csv(io.BytesIO(text), **options)
    except (pd.errors.DtypeWarning, TypeError):
        return pd.read_csv(io.BytesIO(text), low_memory=False, **options)


def _row_of_units(line: bytes, header: Header) -> tuple[str, ...]:
    """Return each column's unit if this line, the one below the header, holds only words."""
    cells = split_line(line, header.separator)
    if not any(cells) or any(map(NUMBER_OR_CLOCK.fullmatch, cells)) or line.count(b'"') % 2:
        return ()
    if header.separator == " ":  # the labels, which come first, have no unit to hold their place
        cells = [""] * (len(header.names) - len(cells)) + cells
    return tuple(unit(f"({cell.strip('()[]-')})") for cell in cells)
