"""The bytes of a log file, decoded by the library for its format."""

import csv
import gzip
import io
import zipfile
import zlib
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from ilc_env.logs.matlab import read_matlab
from ilc_env.logs.text import MAX_BYTES, check_size, decode

WORKBOOKS = (".xlsx", ".xlsm")


def load(path: Path, left_out: list[str]) -> dict[str, bytes] | pd.DataFrame:
    """Return UTF-8 text by the name of its file or sheet, or the columns of a format that names them.

    Parts of the file that are not read are added to `left_out`.
    """
    suffix = path.suffix.casefold()
    check_size(path, path.stat().st_size)
    try:
        if suffix == ".parquet":
            return _parquet(path)
        if suffix == ".mat":
            return read_matlab(path, left_out)
        if suffix in WORKBOOKS:
            return _sheets(path, left_out)
        content = _unzipped(path) if suffix == ".gz" else path.read_bytes()
    except (EOFError, KeyError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is no {suffix} file: {error}") from None
    return {str(path): content if content.isascii() else decode(content).encode()}  # decoding a large log takes time


def _unzipped(path: Path) -> bytes:
    with gzip.open(path) as file:
        content = file.read(MAX_BYTES + 1)
    check_size(path, len(content))
    return content


def _sheets(path: Path, left_out: list[str]) -> dict[str, bytes]:
    _require(path, "openpyxl", extra="excel")
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
        # A program that writes formulas leaves their values empty or 0, and asks Excel to calculate them.
        calculated = b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
    book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=calculated)
    book._date_formats = set()  # or openpyxl rounds times to milliseconds

    def value(cell: Any) -> object:
        if cell.data_type == "f":
            raise ValueError(f"{name}, cell {cell.coordinate}: its formula has no value; open and save it in Excel")
        if cell.value is not None and cell.data_type == "n" and cell.is_date:
            moment = book.epoch + timedelta(days=cell.value)
            return moment.time() if cell.value < 1 else moment
        return cell.value

    texts = {}
    for sheet in book.worksheets:
        name = f"{path}, sheet {sheet.title!r}"
        if sheet.sheet_state != "visible":
            left_out.append(f"{name}, which is hidden")
            continue
        sheet.reset_dimensions()  # or one stray cell pads every row
        text = io.StringIO()
        table = csv.writer(text)
        n_cells = 0
        for row in sheet.rows:
            n_cells += len(row)
            check_size(path, 8 * n_cells)
            cells = [value(cell) for cell in row]
            while cells and cells[-1] is None:  # cells that only have a format
                cells.pop()
            table.writerow(cells)
        texts[name] = text.getvalue().encode()
    return texts


def _parquet(path: Path) -> pd.DataFrame:
    _require(path, "pyarrow", extra="parquet")
    from pyarrow import ArrowException, parquet

    try:
        metadata = parquet.read_metadata(path)
        check_size(path, 4 * metadata.num_rows * metadata.num_columns)
        columns = pd.read_parquet(path, engine="pyarrow")
    except ArrowException as error:
        raise ValueError(f"{path} is damaged, or is no .parquet file: {error}") from None
    levels = {name or "index": columns.index.get_level_values(k) for k, name in enumerate(columns.index.names)}
    return pd.DataFrame(levels | dict(columns.reset_index(drop=True).items()))


def _require(path: Path, library: str, extra: str) -> None:
    if not find_spec(library):
        raise ImportError(f'reading {path} needs {library}; in cooplab\'s folder, run: pip install ".[{extra}]"')
