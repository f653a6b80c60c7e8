"""Reads users' arrays from NumPy or MATLAB."""

import difflib
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

import numpy as np
import scipy.io

from cooplab.studies.toml_tables import TomlTable
from mamdp_env import validation

DAMAGE = (ValueError, OSError, EOFError, IndexError, zlib.error, zipfile.BadZipFile, scipy.io.matlab.MatReadError)
SCALARS = ("discount", "start", "shared_state")  # a file holds even these as arrays


def read_arrays(path: Path, wanted: Collection[str]) -> TomlTable:
    """Return those of the wanted arrays that an `.npz` or `.mat` file holds. Nothing is ever unpickled."""
    read = {".npz": _read_numpy, ".mat": _read_matlab}.get(path.suffix.lower())
    if read is None:
        raise ValueError(f"{path}: expected an .npz or a .mat file")
    with path.open("rb") as file:
        try:
            arrays = read(file, wanted)
        except NotImplementedError:
            raise ValueError(f"{path} is in MATLAB's format 7.3; save it with save(..., '-v7')") from None
        except DAMAGE as error:
            raise ValueError(f"{path}: {error}") from error
    return {name: array.item() if name in SCALARS and array.size == 1 else array for name, array in arrays.items()}


def _to_read(names: list[str], wanted: Collection[str]) -> list[str]:
    """Return the wanted names. Others are passed over, unless one looks like a slip for an array that is absent."""
    absent = sorted(set(wanted) - set(names))
    for name in sorted(set(names) - set(wanted)):
        similar = difflib.get_close_matches(name.lower(), absent, n=1, cutoff=0.8)
        similar += [meant for meant in absent if name.lower().startswith(meant[:5])]  # such as terminal_states
        if similar:
            raise ValueError(f"the array {name!r} is unknown; did you mean {similar[0]!r}?")
    return [name for name in names if name in wanted]


def _read_numpy(file: BinaryIO, wanted: Collection[str]) -> TomlTable:
    archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
    arrays = {}
    for name in _to_read(archive.files, wanted):
        n_bytes = archive.zip.getinfo(f"{name}.npy").file_size  # type: ignore[union-attr]
        validation.refuse_huge(name, (n_bytes // 8,))
        try:
            arrays[name] = archive[name]
        except ValueError as error:
            raise ValueError(f"{name} must be a dense array of numbers, and not sparse or ragged ({error})") from None
    return arrays


def _read_matlab(file: BinaryIO, wanted: Collection[str]) -> TomlTable:
    listed = scipy.io.whosmat(file)
    names = _to_read([name for name, _, _ in listed], wanted)
    for name, shape, kind in listed:
        if name in names and kind != "sparse":
            validation.refuse_huge(name, shape)
    loaded = scipy.io.loadmat(file, variable_names=names, spmatrix=False)
    arrays = {name: loaded[name] for name in names}
    if "policies" in arrays and arrays["policies"].dtype == object:  # a cell array
        arrays["policies"] = list(arrays["policies"].ravel())
    for name in {"start", "terminal"} & arrays.keys():
        entries = validation.finite(name, arrays[name]).ravel()
        if entries.size == 1 or (entries > 1).any():
            raise ValueError(f"{name}: MATLAB counts from 1 and cooplab from 0, so give an entry for each state")
        arrays[name] = entries.astype(bool) if name == "terminal" and entries.size else entries
    return arrays
