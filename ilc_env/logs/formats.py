"""The bytes of a log file, decoded by the library for its format."""

import csv
import gzip
import io
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from ilc_env.logs.columns import DAY
from ilc_env.logs.matlab import read_matlab
from ilc_env.logs.text import MAX_BYTES, check_size, decode


def load(path: Path, labels: Collection[str], left_out: list[str]) -> dict[str, bytes] | pd.DataFrame:
    """Return UTF-8 text by the name of its file or sheet, or the columns of a format that names them.

    A single value counts as a column if its key is among the `labels`. What is not read is added to `left_out`.
    """
    try:
        check_size(path.stat().st_size)
        match path.suffix.casefold():
            case ".parquet":
                return _parquet(path)
            case ".mat":
                return read_matlab(path, labels, left_out)
            case ".xlsx" | ".xlsm":
                return dict(_sheets(path, left_out))
            case ".gz":
                with gzip.open(path) as file:
                    text = file.read(MAX_BYTES + 1)
                check_size(len(text))
            case _:
                text = path.read_bytes()
    except ImportError as error:
        raise ImportError(f'{path}: {error}. In cooplab\'s folder, run: pip install ".[excel,parquet]"') from None
    except Exception as error:  # each library has errors of its own for a damaged file
        raise ValueError(f"{path} cannot be read: {error}") from error
    if not text.isascii():  # decoding a large log takes time
        text = decode(text).encode()
    return {str(path): text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")}


def _sheets(path: Path, left_out: list[str]) -> Iterator[tuple[str, bytes]]:
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.filelist))
        # A program that writes formulas leaves their values empty or 0, and asks Excel to calculate them.
        calculated = b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
    book = load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=calculated)
    book._date_formats = ()  # or openpyxl rounds times to milliseconds
    n_cells = 0
    for sheet in book:
        name = f"{path}, sheet {sheet.title!r}"
        if sheet.sheet_state != "visible":
            left_out.append(f"{name}, which is hidden")
            continue
        sheet.reset_dimensions()  # or one stray cell pads every row
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        for row in sheet.rows:
            n_cells += len(row)
            check_size(8 * n_cells)
            cells = [*map(_value, row)]
            while cells[-1:] == [None]:  # cells that only have a format
                cells.pop()
            table.writerow(cells)
        yield name, text.getvalue().encode()


def _value(cell: Any) -> object:
    """Return what a cell holds. A date is a count of days, and since when does not matter to a clock."""
    is_time = isinstance(cell.value, int | float) and cell.is_date
    return datetime.fromtimestamp(cell.value * DAY, UTC) if is_time else cell.value


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    metadata = read_metadata(path)
    check_size(4 * metadata.num_rows * metadata.num_columns)
    table = pd.read_parquet(path).reset_index(allow_duplicates=True)
    return table.loc[:, ~table.columns.duplicated("last")]  # an index may be a column too
