"""One log file as a table, however it was saved."""

import csv
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

MAX_BYTES = 256 * 2**20
MAX_TITLE_LINES = 200
MISSING = ("", "nan", "na", "n/a", "#n/a", "null")
UNIT = re.compile(r"\s*[(\[]([^()\[\]]*[^()\[\]\d])[)\]]$")


def key(name: str) -> str:
    """Return a column's name without its letter case, its padding and a unit in brackets."""
    return UNIT.sub("", name.strip().lstrip("# ")).casefold()


def unit(name: str) -> str:
    """Return the unit in brackets that ends a column's name, or ""."""
    return normalize("NFKC", match[1]).strip() if (match := UNIT.search(name)) else ""


def read_table(path: Path, needed: Mapping[str, str]) -> tuple[pd.DataFrame, str]:
    """Return the rows below the header, indexed by line number, and the separator.

    The header is the first line with the `needed` columns, which are keys by role. All but the time stay text.
    """
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB; split it into a file for each machine")
    raw = path.read_bytes()
    try:
        lines = io.StringIO(raw.decode(json.detect_encoding(raw)), newline=None)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 or UTF-16 text; save it as 'CSV UTF-8'") from None
    line, separator, names = _header(path, lines, needed)
    keys = [key(name) for name in names]
    if repeated := [name for name in names if name and keys.count(key(name)) > 1]:
        raise ValueError(f"{path}, row {line}: the columns {repeated} have the same name; rename one")
    width = len(names) + 8  # room to see cells beyond the header
    labels = [name for role, name in needed.items() if role != "time"]
    text = [index for index, name in enumerate(keys) if name in labels]
    try:
        table = pd.read_csv(
            io.BytesIO(("\n" * (line - 1) + separator * (width - 1) + "\n" + lines.read()).encode()),
            sep=separator,
            header=line - 1,
            names=range(width),
            dtype=dict.fromkeys(text, str),
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{path}: {str(error).strip()}; check that row's separators and quotes") from None
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError(f"{path}, row {line + 1} has more cells than the header")
    table.index += line + 1
    unnamed = [index for index in range(width) if index >= len(names) or (index and not names[index])]
    if (extra := table[unnamed].notna().any(axis=1)).any():
        raise ValueError(
            f"{path}, row {extra.idxmax()} has a cell under no heading; name its column or, "
            "if the numbers have decimal commas, save the file with semicolons"
        )
    table = table.rename(columns=dict(enumerate(names)))[[name for name in names if name]]
    return table.dropna(how="all"), separator


def numbers(path: Path, column: pd.Series) -> np.ndarray:
    """Return a column as floats, with NaN for an empty cell."""
    values = column
    if column.dtype.kind not in "iuf":
        text = column.fillna("").astype(str).str.strip().str.replace("−", "-")
        commas = text.str.contains(",")
        if commas.any() and text[commas].str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?").all():
            _refuse(path, column, commas, "may hold a decimal comma or a thousands separator; use decimal points")
        if commas.any() and (points := text.str.contains(".", regex=False)).any():
            _refuse(path, column, points, "has a point, in a column with decimal commas; use one of the two")
        values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
        _refuse(path, column, values.isna() & ~text.str.lower().isin(MISSING), "is not a number; correct or empty it")
    _refuse(path, column, values.abs() > 1e100, "is not a finite number; correct or empty it")
    return values.to_numpy(dtype=float, na_value=np.nan)


def _refuse(path: Path, column: pd.Series, wrong: pd.Series, cause: str) -> None:
    if wrong.any():
        row = wrong.idxmax()
        raise ValueError(f"{path}, row {row}, column {column.name!r}: {str(column[row])!r} {cause}")


def _header(path: Path, lines: io.StringIO, needed: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """Read up to the header, and return its line number, its separator and its names."""
    nearest: tuple[int, list[str]] = (0, [])
    for number in range(1, MAX_TITLE_LINES + 1):
        line = lines.readline()[: csv.field_size_limit()]
        for separator in ",;\t|":
            names = [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
            found = len({*needed.values()} & {*map(key, names)})
            if found == len(needed) and len(names) > found:
                return number, separator, names
            if (found, len(names)) > (nearest[0], len(nearest[1])):
                nearest = found, names
    missing = {role: name for role, name in needed.items() if name not in map(key, nearest[1])}
    lack = f"no column {' or '.join(map(repr, missing.values()))}" if missing else "no column for an output"
    remedy = f" Say which to use with {', '.join(f'--{role} NAME' for role in missing)}." if missing else ""
    raise ValueError(f"{path} has {lack}; the nearest to a header row is {str(nearest[1])[:200]}.{remedy}")
