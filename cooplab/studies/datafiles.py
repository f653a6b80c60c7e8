"""Reads users' text files, and their arrays from NumPy or MATLAB."""

import difflib
import json
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from mamdp_env import inputs


def read_text(path: Path) -> str:
    raw = path.read_bytes()
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_arrays(path: Path, wanted: Collection[str]) -> dict[str, Any]:
    """Return those of the wanted arrays that an `.npz` or `.mat` file holds. Nothing is ever unpickled."""
    if path.suffix.lower() not in (".npz", ".mat"):
        raise ValueError(f"{path}: expected an .npz or a .mat file")
    with path.open("rb") as file:
        try:
            arrays = (_read_numpy if path.suffix.lower() == ".npz" else _read_matlab)(file, wanted)
        except NotImplementedError:
            raise ValueError(f"{path} is in MATLAB's format 7.3; save it with save(..., '-v7')") from None
        except (
            ValueError,
            OSError,
            EOFError,
            IndexError,
            zlib.error,
            zipfile.BadZipFile,
            scipy.io.matlab.MatReadError,
        ) as error:
            raise ValueError(f"{path}: {error}") from error
    return {name: x.item() if name in ("discount", "start") and x.size == 1 else x for name, x in arrays.items()}


def _wanted(names: list[str], wanted: Collection[str]) -> list[str]:
    """Other arrays are passed over, unless one looks like a slip for an array that is absent."""
    absent = sorted(set(wanted) - set(names))
    for name in set(names) - set(wanted):
        begun = [meant for meant in absent if name.lower().startswith(meant[:5])]  # such as terminal_states
        for meant in difflib.get_close_matches(name.lower(), absent, n=1, cutoff=0.8) or begun:
            raise ValueError(f"the array {name!r} is unknown; did you mean {meant!r}?")
    return [name for name in names if name in wanted]


def _read_numpy(file: Any, wanted: Collection[str]) -> dict[str, Any]:
    archive: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
    names, arrays = _wanted(archive.files, wanted), {}
    for name in names:
        inputs.refuse_huge(name, (archive.zip.getinfo(f"{name}.npy").file_size // 8,))
    for name in names:
        try:
            arrays[name] = archive[name]
        except ValueError as error:
            raise ValueError(f"{name} must be a dense array of numbers, and not sparse or ragged ({error})") from None
    return arrays


def _read_matlab(file: Any, wanted: Collection[str]) -> dict[str, Any]:
    listed = scipy.io.whosmat(file)
    wanted = _wanted([name for name, _, _ in listed], wanted)
    for name, shape, kind in listed:
        if name in wanted and kind != "sparse":
            inputs.refuse_huge(name, shape)
    arrays = {
        name: x
        for name, x in scipy.io.loadmat(file, variable_names=list(wanted), spmatrix=False).items()
        if name in wanted
    }
    if "policies" in arrays and arrays["policies"].dtype == object:  # a cell array
        arrays["policies"] = list(arrays["policies"].ravel())
    for name in {"start", "terminal"} & arrays.keys():
        arrays[name] = x = inputs.finite(name, arrays[name]).ravel()
        if x.size and (x.size == 1 or x.max() > 1):
            raise ValueError(
                f"{name}: MATLAB counts from 1 and cooplab from 0, so give an entry for each state instead"
            )
    if "terminal" in arrays and arrays["terminal"].size:
        arrays["terminal"] = arrays["terminal"].astype(bool)
    return arrays
