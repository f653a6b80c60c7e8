"""Finished work, kept in an output folder for the next run."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cooplab.folder import HIDDEN
from learners.storage import load_arrays, save_arrays

if TYPE_CHECKING:
    from cooplab.running.cases import Case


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
