"""What a run of one learner on one task measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Result:
    """One learner's scores on one task. But for `checkpoints`, every array has a leading axis of seeds.

    Attributes
    ----------
    checkpoints : tuple of int
    seeds : ndarray of int
    diverged : ndarray of bool
    notes : ndarray of str
        What each seed's team had to say, a line for each note.
    metrics : dict of ndarray (seeds, checkpoints)
        The main one comes first.
    costs : dict of ndarray (seeds, checkpoints)
        `floats_sent` and `bits_sent`.
    recorded : dict of ndarray (seeds, checkpoints, ...)
    estimate : ndarray (seeds, agents, width) or None
        At the last checkpoint.
    """

    checkpoints: tuple[int, ...]
    seeds: np.ndarray
    diverged: np.ndarray
    notes: np.ndarray
    metrics: Mapping[str, np.ndarray]
    costs: Mapping[str, np.ndarray]
    recorded: Mapping[str, np.ndarray]
    estimate: np.ndarray | None = None

    @property
    def error(self) -> np.ndarray:
        """The main metric, `(seeds, checkpoints)`."""
        return next(iter(self.metrics.values()))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays in one flat dict, with keys such as "metrics/mspbe"."""
        arrays: dict[str, np.ndarray] = {}
        for field, value in vars(self).items():
            if isinstance(value, Mapping):
                arrays |= {f"{field}/{name}": x for name, x in value.items()}
            elif isinstance(value, np.ndarray):
                arrays[field] = value
        return arrays

    @classmethod
    def from_arrays(cls, checkpoints: tuple[int, ...], arrays: Mapping[str, np.ndarray]) -> Self:
        """Undo `to_arrays`."""
        fields: dict = {"metrics": {}, "costs": {}, "recorded": {}}
        for key, x in arrays.items():
            field, _, name = key.partition("/")
            if name:
                fields[field][name] = x
            else:
                fields[field] = x
        return cls(checkpoints, **fields)

    @classmethod
    def join(cls, parts: Sequence[Self], seeds: Sequence[int]) -> Self:
        """Return these seeds, in this order, from results that hold them all between them."""
        tables = [part.to_arrays() for part in parts]
        whole = {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
        row_of = {seed: row for row, seed in enumerate(whole["seeds"].tolist())}
        rows = np.array([row_of[seed] for seed in seeds])
        return cls.from_arrays(parts[0].checkpoints, {key: x[rows] for key, x in whole.items()})
