"""An output folder. It keeps finished work for the next run, and never overwrites a file that cooplab did not write."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from learners.storage import atomic, load_arrays, save_arrays

if TYPE_CHECKING:
    from cooplab.cases import Case

HIDDEN = ".cooplab"


class Folder:
    """Files are known as cooplab's by their digests, so one that a user has edited is safe too."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        """Refuse at once, before any work, if one of the files to be written is someone else's."""
        self.path, self._written = path, path / HIDDEN / "written"
        for name in names:
            self._claim(name)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a temporary path, which takes this name if the block ends well."""
        self._written.mkdir(parents=True, exist_ok=True)
        with atomic(self.path / name) as draft:
            yield draft
            (self._written / digest_of(draft)).touch()  # before the file appears, whenever a crash comes
            self._claim(name)

    def remove(self, name: str) -> None:
        self._claim(name)
        (self.path / name).unlink(missing_ok=True)

    def _claim(self, name: str) -> None:
        path = self.path / name
        if path.exists() and not (path.is_file() and (self._written / digest_of(path)).exists()):
            raise FileExistsError(
                f"{path} was not written by cooplab, or was edited since; move it, or use another --out"
            )


class Store:
    """Each job's outcome, under a key made of everything on which it depends."""

    def __init__(self, path: Path, digests: Callable[[str], list[str]], software: list[str]) -> None:
        """`digests(text)` covers the files that a text in a study may name."""
        self._work, self._digests, self._software = path / HIDDEN / "work", digests, software

    def key(self, problem: Any, learner: Any, settings: Any) -> str:
        parts = [
            self._software,
            problem,
            learner,
            settings,
            [self._digests(text) for text in _texts([problem, learner])],
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]

    def kept(self, case: "Case") -> list[dict[str, np.ndarray]]:
        outcomes = []
        for path in sorted((self._work / case.key).glob("*.npz")):
            with suppress(ValueError):  # damaged, so that work is done again
                outcomes.append(load_arrays(path, "job"))
        return outcomes

    def keep(self, case: "Case", outcome: dict[str, np.ndarray]) -> None:
        (self._work / case.key).mkdir(parents=True, exist_ok=True)
        seeds = hashlib.sha256(outcome["seed"].tobytes()).hexdigest()[:16]
        save_arrays(self._work / case.key / f"{seeds}.npz", "job", outcome)


def _texts(table: Any) -> Iterator[str]:
    if isinstance(table, str):
        yield table
    elif isinstance(table, dict | list):
        for value in table.values() if isinstance(table, dict) else table:
            yield from _texts(value)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
