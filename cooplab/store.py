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

    def _claim(self, name: str) -> None:
        path = self.path / name
        if path.exists() and not (path.is_file() and (self._written / digest_of(path)).exists()):
            raise FileExistsError(
                f"{path} was not written by cooplab, or was edited since; move it, or use another --out"
            )


class Store:
    """Each job's outcome, under a key made of everything on which it depends."""

    def __init__(self, path: Path, sources: Callable[[Any], list[str]], context: str) -> None:
        """`sources(table)` gives the digests of the files that a table names, and `context` covers the software."""
        self._work, self._sources, self._context = path / HIDDEN / "work", sources, context

    def key(self, problem: Any, learner: Any, settings: Any) -> str:
        parts = [self._context, problem, learner, settings, self._sources(problem), self._sources(learner)]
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


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
