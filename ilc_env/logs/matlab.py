"""The vectors of a MATLAB file, as the columns of a table."""

import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ilc_env.logs.headings import key
from ilc_env.logs.text import MAX_BYTES, check_size

HEADER_BYTES = 128
TAG_BYTES = 8
COMPRESSED = 15


def read_matlab(path: Path, labels: Collection[str], left_out: list[str]) -> pd.DataFrame:
    """Return the longest vectors, and any of the `labels` beside them. Add the others to `left_out`."""
    from scipy.io import loadmat

    _check_unpacked_size(path.read_bytes())
    arrays = dict(_fields("", loadmat(path, simplify_cells=True)))
    check_size(8 * sum(map(np.size, arrays.values())))  # MATLAB packs whole numbers into bytes
    length = max((array.size for array in arrays.values() if array.ndim == 1), default=0)
    if not length:
        raise ValueError("it holds no vectors; save each column as a variable, not in a matrix or a table")

    columns: dict[str, Any] = {}
    for name, array in arrays.items():
        if array.ndim == 2 and length in array.shape:
            channels = array.T if len(array) == length else array
            columns |= {f"{name}_{number}": channel for number, channel in enumerate(channels, start=1)}
        elif array.shape == (length,) or key(_field(name)) in labels:
            columns[name] = array
        elif array.size > 1:  # a single value is a setting
            left_out.append(f"{path}, variable {name!r}, which does not have {length} rows")
            columns[name] = np.nan  # so that an input is not taken to be absent

    # A column is named without its structs, unless another of that name has other values.
    table = pd.DataFrame(columns)
    last = {_field(name): table[name] for name in table}
    shared = {_field(name) for name in table if not table[name].equals(last[_field(name)])}
    return pd.DataFrame({name if _field(name) in shared else _field(name): table[name] for name in table})


def _check_unpacked_size(content: bytes) -> None:
    position = HEADER_BYTES
    unpacked = 0
    while content.startswith(b"MATLAB 5") and position < len(content):
        kind, size = struct.unpack_from("<II", content, position)  # each variable's tag
        position += TAG_BYTES + size
        if kind == COMPRESSED:
            unpacked += len(zlib.decompressobj().decompress(content[position - size : position], MAX_BYTES + 1))
            check_size(unpacked)


def _fields(prefix: str, fields: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield every array, at any depth, under a name such as `out.time`."""
    for name, value in fields.items():
        if isinstance(value, list):
            value = {f"{name}_{number}": entry for number, entry in enumerate(value, start=1)}
        if not isinstance(value, dict):
            yield prefix + name, np.asarray(value)
        elif "values" in value:  # one of Simulink's signals, which is named by its label, or else by its variable
            label = value["label"] if len(value.get("label", "")) else name
            yield (prefix + label).removesuffix(".signals"), np.asarray(value["values"])
        else:
            yield from _fields(f"{prefix}{name}.", value)


def _field(name: str) -> str:
    return name.rpartition(".")[2]
