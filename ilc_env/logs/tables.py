"""The table within a log file: where its header is, and what separates its cells."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ilc_env.logs.cells import MISSING, NUMBER_START
from ilc_env.logs.formats import load
from ilc_env.logs.headings import key, tidy, unit

MAX_TITLE_LINES = 200
SEPARATORS = ",;\t| "
SPACED_CELL = re.compile(r'"([^"]*)"|([^\s#%]\S*(?:\s[(\[][^)\]]*[)\]])?)')
DECIMAL_COMMA = re.compile(r"(\b0|\d{4}),\d|\d,(\d{1,2}|\d{4,})\b")  # where it cannot separate thousands


@dataclass(frozen=True)
class Table:
    """The rows below a header, indexed by their number in the file, and how they were written."""

    path: Path
    rows: pd.DataFrame
    separator: str = ","
    decimal: str = "."
    units_row: Mapping[str, str] = field(default_factory=dict)

    @property
    def units(self) -> dict[str, str]:
        """The unit of each column that states one, by its key."""
        units = {key(name): unit(name) or self.units_row.get(name, "") for name in self.rows}
        return {name: stated for name, stated in units.items() if stated}


class Header(NamedTuple):
    """A line that may be the header. Of two, the one with more of the needed columns sorts last."""

    found: int
    width: int
    line: int
    separator: str
    names: list[str]


def read_tables(path: Path, needed: Mapping[str, str]) -> list[Table]:
    """Return a file's table, or one for each sheet that has the `needed` columns, which are keys by role."""
    content = load(path)
    if isinstance(content, pd.DataFrame):
        names = [tidy(str(name)) for name in content]
        _check_header(path, names, needed)
        return [Table(path, content.set_axis(names, axis=1).set_axis(range(1, len(content) + 1)))]

    headers = [_find_header(text, needed) for text in content]
    tables = []
    for text, header in zip(content, headers, strict=True):
        if header.found == max(headers).found:  # other sheets hold notes and charts
            _check_header(path, header.names, needed)
            tables.append(_parse(path, text, header, needed))
    return tables


def _first_lines(text: bytes) -> list[bytes]:
    return text[: 2**17].splitlines(keepends=True)


def _decoded(line: bytes) -> str:
    return line.decode("utf-8-sig", errors="replace").rstrip("\r\n")


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [quoted or plain for quoted, plain in SPACED_CELL.findall(line)]
    reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [tidy(cell) for cell in next(reader, [])]


def _find_header(text: bytes, needed: Mapping[str, str]) -> Header:
    """Return the first line with the needed columns and one more, or else the nearest to it."""
    lines = [_decoded(line) for line in _first_lines(text)[:MAX_TITLE_LINES]] or [""]
    candidates = []
    # A title in plain words may hold the needed names too, so spaces are tried last.
    for separators in (SEPARATORS[:-1], " "):
        for number, line in enumerate(lines, start=1):
            for separator in separators:
                names = _cells(line, separator)
                found = len({*needed.values()} & {*map(key, names)})
                header = Header(found, len(names), number, separator, names)
                if found == len(needed) and len(names) > found:
                    return header
                candidates.append(header)
    return max(candidates, key=lambda header: (header.found, header.separator != " ", header.width))


def _check_header(path: Path, names: list[str], needed: Mapping[str, str]) -> None:
    keys = [key(name) for name in names]
    missing = {role: name for role, name in needed.items() if name not in keys}
    if not missing and len(names) > len(needed):
        if repeated := [name for name in names if name and keys.count(key(name)) > 1]:
            raise ValueError(f"{path}: the columns {repeated} have the same name; rename one")
        return

    lack = " or ".join(map(repr, missing.values())) or "for an output"
    message = f"{path} has no column {lack}; the nearest to a header row is {str(names)[:200]}."
    stems = Counter(re.sub(r"\d+", "", name) for name in keys if re.search(r"\d", name))
    if missing and max(stems.values(), default=0) > 1:
        message += " If that is a column for each run or sample, stack them, so that each sample has a row of its own."
    if {"agent", "trial"} & {*missing}:
        message += " With a file for each run, give a pattern such as 'logs/{agent}/run{trial}.csv'."
    if missing:
        message += f" Name a column that has another heading with {', '.join(f'--{role} NAME' for role in missing)}."
    raise ValueError(message)


def _parse(path: Path, text: bytes, header: Header, needed: Mapping[str, str]) -> Table:
    lines = [*_first_lines(text), b"", b""]
    header_line, below = lines[header.line - 1 : header.line + 1]
    units_row = _units_row(_decoded(below), header)
    skipped = header.line + bool(units_row)
    start = sum(map(len, lines[:skipped]))
    # Files that were joined repeat their header. It is blanked, not cut, so that the rows keep their numbers.
    for line in [header_line.removeprefix(codecs.BOM_UTF8), below][: 1 + bool(units_row)]:
        line = line.rstrip(b"\r\n")
        if text.find(line, start) >= 0:
            text, start = re.sub(re.escape(line) + rb"(?![^\r\n])", b"", text[start:]), 0

    separator = header.separator
    decimal = "," if separator != "," and DECIMAL_COMMA.search(_decoded(text[start : start + 10_000])) else "."
    labels = [name for role, name in needed.items() if role != "time"]
    label_columns = [index for index, name in enumerate(header.names) if key(name) in labels]
    columns = range(max(len(header.names), len(_cells(_decoded(lines[skipped]), separator))) + 1)
    # Between spaces, only a word tells a missing sample from a row that is short of a cell.
    no_value = {index: [""] if index in label_columns or separator == " " else MISSING for index in columns}

    def read(in_chunks: bool) -> pd.DataFrame:
        stream = io.BytesIO(text)
        stream.seek(start)
        return pd.read_csv(
            stream,
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal,
            header=None,
            names=columns,
            dtype=dict.fromkeys(label_columns, "category"),
            keep_default_na=False,
            na_values=no_value,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=in_chunks,
        )

    try:
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):
                rows = read(in_chunks=True)
        except (pd.errors.DtypeWarning, TypeError):  # chunks are twice as fast, but may disagree on a column's type
            rows = read(in_chunks=False)
    except pd.errors.ParserError as error:
        cause = re.sub(r"(?<=line )\d+", lambda number: str(int(number[0]) + skipped), str(error).strip())
        raise ValueError(f"{path}: {cause}; check that row's separators and quotes") from None
    rows.index += skipped + 1
    return Table(path, _named_rows(path, rows, header), separator, decimal, units_row)


def _units_row(line: str, header: Header) -> dict[str, str]:
    """Return each column's unit if this line, the one below the header, holds only words."""
    cells = _cells(line, header.separator)
    if any(re.fullmatch(r"[-+\d.,eE]*\d|\d.*:\d.*", cell) for cell in cells) or line.count('"') % 2:
        return {}
    if not any(cells):
        return {}
    if header.separator == " ":  # the labels, which come first, have no unit to hold their place
        cells = [""] * (len(header.names) - len(cells)) + cells
    return {name: unit(f"({cell.strip('()[]-')})") for name, cell in zip(header.names, cells, strict=False)}


def _named_rows(path: Path, rows: pd.DataFrame, header: Header) -> pd.DataFrame:
    """Return the columns that have a heading, without blank rows and lines of remarks."""
    filled = rows.notna()
    first = rows[0][filled[0] & ~filled.iloc[:, 1:].any(axis=1)].astype(str)
    remarks = first.index[~first.str.match(NUMBER_START)]
    filled.loc[remarks] = False
    used = filled.any(axis=1)

    named = {index: name for index, name in enumerate(header.names) if name}
    unnamed = filled.drop(columns=[0, *named]).any(axis=1)  # the first may be the rows' numbers, as pandas saves them
    if unnamed.any():
        raise ValueError(
            f"{path}, row {unnamed.idxmax()} has a cell under no heading; name its column or, "
            "if the numbers have decimal commas or the names have spaces, save the file with semicolons"
        )
    short = used & ~filled[[*named]].all(axis=1)
    if header.separator == " " and short.any():
        raise ValueError(f"{path}, row {short.idxmax()} has too few cells; between spaces, write NaN for an empty one")
    return rows.loc[used, [*named]].rename(columns=named)
