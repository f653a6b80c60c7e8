"""The vectors of a MATLAB file, as the columns of a table."""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ilc_env.logs.text import MAX_BYTES, check_size

HEADER_BYTES = 128
TAG = struct.Struct("<II")  # each variable's type and size
COMPRESSED = 15


def read_matlab(path: Path, left_out: list[str]) -> pd.DataFrame:
    """Return the longest vectors, with each single value repeated beside them, and add the others to `left_out`."""
    from scipy.io import matlab

    content = path.read_bytes()
    _check_unpacked_size(path, content)
    try:
        variables = matlab.loadmat(io.BytesIO(content), simplify_cells=True)
    except (NotImplementedError, ValueError, IndexError, OSError, matlab.MatReadError):
        raise ValueError(f"{path} is damaged, or is a version 7.3 file; in MATLAB, save it with '-v7'") from None
    arrays = dict(_fields("", variables))
    check_size(path, 8 * sum(array.size for array in arrays.values()))  # MATLAB packs whole numbers into bytes
    length = max((array.size for array in arrays.values() if array.ndim == 1), default=0)
    if not length:
        raise ValueError(f"{path} holds no vectors; save each column as a variable, not in a matrix or a table")

    labels = {}
    columns: dict[str, Any] = {}
    for name, array in arrays.items():
        if array.ndim == 0:  # as a category it can name the machine or the trial, and is never taken for a signal
            labels[name] = pd.Categorical([str(array)]).repeat(length)
        elif array.ndim == 2 and length in array.shape:
            channels = array.T if len(array) == length else array
            columns |= {f"{name}_{number}": channel for number, channel in enumerate(channels, start=1)}
        elif array.shape == (length,):
            columns[name] = array
        else:
            left_out.append(f"{path}, variable {name!r}, which does not have {length} rows")
            columns[name] = np.full(length, np.nan)  # so that an input is not taken to be absent
    return pd.DataFrame(_shortened(labels) | _shortened(columns))


def _check_unpacked_size(path: Path, content: bytes) -> None:
    position = HEADER_BYTES
    unpacked = 0
    while content.startswith(b"MATLAB 5") and position + TAG.size < len(content):
        kind, size = TAG.unpack_from(content, position)
        position += TAG.size + size
        if kind == COMPRESSED:
            unpacked += len(zlib.decompressobj().decompress(content[position - size : position], MAX_BYTES + 1))
            check_size(path, unpacked)


def _fields(prefix: str, fields: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield every array, at any depth, under a name such as `out.time`."""
    for name, value in fields.items():
        if name.startswith("__"):
            continue
        if isinstance(value, list):
            value = {f"{name}_{number}": entry for number, entry in enumerate(value, start=1)}
        if not isinstance(value, dict):
            yield prefix + name, np.asarray(value)
        elif "values" in value:  # one of Simulink's signals, which is named by its label, or else by its variable
            label = value["label"] if len(value.get("label", "")) else name
            yield (prefix + label).removesuffix(".signals"), np.asarray(value["values"])
        else:
            yield from _fields(f"{prefix}{name}.", value)


def _shortened(columns: dict[str, Any]) -> dict[str, Any]:
    """Name each column without its structs, unless another column of that name has other values."""
    fields = {name: name.rpartition(".")[2] for name in columns}
    last = {fields[name]: pd.Series(column) for name, column in columns.items()}
    shared = {fields[name] for name, column in columns.items() if not last[fields[name]].equals(pd.Series(column))}
    return {name if fields[name] in shared else fields[name]: column for name, column in columns.items()}
