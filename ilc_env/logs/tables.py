"""The table within a log file, as its columns by their keys."""

import codecs
import io
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ilc_env.logs.columns import MISSING, NUMBER_START, PLAIN_NUMBER, Column
from ilc_env.logs.formats import load
from ilc_env.logs.header import Header, check_header, find_header, split_line
from ilc_env.logs.headings import key, tidy, unit

NUMBER_OR_CLOCK = re.compile(rf"{PLAIN_NUMBER}|\d.*:\d.*")
DECIMAL_COMMA = re.compile(rb"(\b0|\d{4}),\d|\d,(\d{1,2}|\d{4,})\b")  # where it cannot separate thousands


def read_tables(path: Path, needed: Mapping[str, str]) -> Iterator[dict[str, Column]]:
    """Yield a file's table, or one for each sheet that has the `needed` columns, which are keys by role."""
    content = load(path)
    if isinstance(content, pd.DataFrame):
        names = [tidy(str(name)) for name in content]
        check_header(path, names, needed)
        content.columns = names
        content.index += 1
        yield {key(name): Column(path, name, cells, unit(name)) for name, cells in content.items()}
        return

    headers = [find_header(_first_lines(text), needed) for text in content]
    for text, header in zip(content, headers, strict=True):
        if header.found == max(headers).found:  # other sheets hold notes and charts
            check_header(path, header.names, needed)
            yield _parse(path, text, header, needed)


def _first_lines(text: bytes) -> list[bytes]:
    """Return enough lines to hold a header, and blank ones after them."""
    return [*text[: 2**17].splitlines(keepends=True), b"", b""]


def _parse(path: Path, text: bytes, header: Header, needed: Mapping[str, str]) -> dict[str, Column]:
    lines = _first_lines(text)
    separator = header.separator
    units = _row_of_units(lines[header.line + 1], header)
    n_skipped = header.line + 1 + bool(units)
    start = sum(map(len, lines[:n_skipped]))
    # Files that were joined repeat their header. It is blanked, not cut, so that the rows keep their numbers.
    for line in lines[header.line : n_skipped]:
        line = line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
        if text.find(line, start) >= 0:
            text = re.sub(re.escape(line) + rb"(?![^\r\n])", b"", text[start:])
            start = 0

    decimal = "," if separator != "," and DECIMAL_COMMA.search(text, start, start + 10_000) else "."
    label_keys = {*needed.values()} - {needed["time"]}
    labels = [index for index, name in enumerate(header.names) if key(name) in label_keys]
    positions = range(max(len(header.names), len(split_line(lines[n_skipped], separator))) + 1)
    # Between spaces, only a word tells a missing sample from a row that is short of a cell.
    missing = {index: [""] if index in labels or separator == " " else MISSING for index in positions}
    try:
        rows = _read_csv(
            text,
            start,
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal,
            names=positions,
            dtype=dict.fromkeys(labels, "category"),
            keep_default_na=False,
            na_values=missing,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = re.sub(r"(?<=line )\d+", lambda number: str(int(number[0]) + n_skipped), str(error).strip())
        raise ValueError(f"{path}: {cause}; check that row's separators and quotes") from None
    rows.index += n_skipped + 1
    headings = {index: name for index, name in enumerate(header.names) if name}
    rows = _data_rows(path, rows, [*headings], separator)
    return {
        key(name): Column(path, name, rows[index], unit(name) or units.get(name, ""), separator, decimal)
        for index, name in headings.items()
    }


def _read_csv(text: bytes, start: int, **options: object) -> pd.DataFrame:
    """Parse in chunks, which takes less time and memory, and all at once if they disagree on a column's type."""
    stream = io.BytesIO(text)
    try:
        stream.seek(start)
        with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):
            return pd.read_csv(stream, **options)
    except (pd.errors.DtypeWarning, TypeError):
        stream.seek(start)
        return pd.read_csv(stream, low_memory=False, **options)


def _row_of_units(line: bytes, header: Header) -> dict[str, str]:
    """Return each column's unit if this line, the one below the header, holds only words."""
    cells = split_line(line, header.separator)
    if not any(cells) or any(map(NUMBER_OR_CLOCK.fullmatch, cells)) or line.count(b'"') % 2:
        return {}
    if header.separator == " ":  # the labels, which come first, have no unit to hold their place
        cells = [""] * (len(header.names) - len(cells)) + cells
    return {name: unit(f"({cell.strip('()[]-')})") for name, cell in zip(header.names, cells, strict=False)}


def _data_rows(path: Path, rows: pd.DataFrame, named: list[int], separator: str) -> pd.DataFrame:
    """Return the rows that are neither blank nor a remark. Refuse one whose cells do not fit the `named` columns."""
    filled = rows.notna().to_numpy()
    used = filled[:, 1:].any(axis=1)
    lone = filled[:, 0] & ~used
    used[lone] = [bool(re.match(NUMBER_START, str(cell))) for cell in rows[0][lone]]

    unnamed = np.delete(filled, [0, *named], axis=1).any(axis=1)  # the first may number the rows, as pandas does
    if unnamed.any():
        raise ValueError(
            f"{path}, row {rows.index[unnamed][0]} has a cell under no heading; name its column or, "
            "if the numbers have decimal commas or the names have spaces, save the file with semicolons"
        )
    short = used & ~filled[:, named].all(axis=1)
    if separator == " " and short.any():
        row = rows.index[short][0]
        raise ValueError(f"{path}, row {row} has too few cells; between spaces, write NaN for an empty one")
    return rows[used]
