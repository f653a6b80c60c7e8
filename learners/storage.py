"""Files that are either whole or absent, and hold nothing but arrays."""

import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 3


@contextmanager
def atomic(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block ends well."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: the folder {target.parent} does not exist")
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def save_arrays(path: str | PathLike[str], kind: str, arrays: Mapping[str, Any]) -> None:
    """Write named arrays as an `.npz` file, marked with their `kind` and the format's version."""
    with atomic(path) as draft, draft.open("wb") as file:
        np.savez(file, __format__=FORMAT_VERSION, __kind__=kind, **arrays)


def load_arrays(path: str | PathLike[str], kind: str) -> dict[str, np.ndarray]:
    """Read what `save_arrays` wrote, and refuse any other file."""
    with Path(path).open("rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            version = int(arrays.pop("__format__"))
            found = str(arrays.pop("__kind__"))
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is damaged, or was not saved by cooplab") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}; upgrade cooplab to read it")
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}")
    return arrays
