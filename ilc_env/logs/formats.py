"""The bytes of a log file, decoded by the library for its format."""

import gzip
import zipfile
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from ilc_env.logs.text import decode

MAX_BYTES = 256 * 2**20
WORKBOOKS = (".xlsx", ".xlsm")


def load(path: Path) -> list[bytes] | pd.DataFrame:
    """Return a file's text as UTF-8, such a text for each sheet, or the columns of a format that names them."""
    suffix = path.suffix.casefold()
    _check_bytes(path, path.stat().st_size)
    try:
        if suffix == ".parquet":
            return _parquet(path)
        if suffix == ".mat":
            return _matlab(path)
        if suffix in WORKBOOKS:
            return _sheets(path)
        return [_as_utf8(_unzipped(path) if suffix == ".gz" else path.read_bytes())]
    except (EOFError, KeyError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is no {suffix} file: {error}") from None


def _unzipped(path: Path) -> bytes:
    with gzip.open(path) as file:
        content = file.read(MAX_BYTES + 1)
    _check_bytes(path, len(content))
    return content


def _as_utf8(content: bytes) -> bytes:
    return content if content.isascii() else decode(content).encode()  # decoding a large log takes time


def _sheets(path: Path) -> list[bytes]:
    _require(path, "openpyxl", extra="excel")
    with zipfile.ZipFile(path) as archive:
        _check_bytes(path, sum(member.file_size for member in archive.infolist()))
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    return [sheet.to_csv(header=False, index=False).encode() for sheet in sheets.values()]


def _parquet(path: Path) -> pd.DataFrame:
    _require(path, "pyarrow", extra="parquet")
    from pyarrow import ArrowException, parquet

    try:
        metadata = parquet.read_metadata(path)
        _check_bytes(path, 4 * metadata.num_rows * metadata.num_columns)
        columns = pd.read_parquet(path, engine="pyarrow")
    except ArrowException as error:
        raise ValueError(f"{path} is damaged, or is no .parquet file: {error}") from None
    return columns.reset_index(drop=not any(columns.index.names))


def _matlab(path: Path) -> pd.DataFrame:
    """Return the longest vectors, also from within structs, with each single value repeated beside them."""
    from scipy.io import matlab

    try:
        variables = matlab.loadmat(path, simplify_cells=True)
    except (NotImplementedError, ValueError, IndexError, OSError, matlab.MatReadError):
        raise ValueError(f"{path} is damaged, or is a version 7.3 file; in MATLAB, save it with '-v7'") from None
    for name, value in list(variables.items()):
        if isinstance(value, dict):
            variables |= variables.pop(name)
    arrays = {name: np.asarray(value) for name, value in variables.items() if not name.startswith("__")}
    length = max((array.size for array in arrays.values() if array.ndim == 1), default=0)
    if not length:
        raise ValueError(f"{path} holds no vectors; save each column as a variable, not in a matrix or a table")
    columns: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        if array.ndim == 2 and length in array.shape:
            channels = array.T if len(array) == length else array
            columns |= {f"{name}_{number}": channel for number, channel in enumerate(channels, start=1)}
        elif array.shape == (length,):
            columns[name] = array
        elif array.ndim == 0:  # as a category it can name the machine or the trial, and is never taken for a signal
            columns[name] = pd.Categorical([str(array)]).repeat(length)
    return pd.DataFrame(columns)


def _require(path: Path, library: str, extra: str) -> None:
    if not find_spec(library):
        raise ImportError(f'reading {path} needs {library}; in cooplab\'s folder, run: pip install ".[{extra}]"')


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB; split it into a file for each machine")
