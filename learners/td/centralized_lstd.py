"""Least-squares TD: the statistical limit for a given set of samples."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from learners.td.learner import TDLearner
from learners.td.operations import outer, ridge_solve

LEAST_RIDGE = 1e-7  # its square must stay above rounding error


@dataclass(frozen=True, kw_only=True)
class LSTD(TDLearner):
    """Solves `matrix @ θ = moment`, the running means of φ(φ − γφ′)ᵀ and of φr. It takes no step size.

    At first the matrix is singular. So each feature is scaled by its root mean square, and the solution has a ridge
    worth one sample, whose bias fades as 1/steps².
    """

    variables: ClassVar[tuple[str, ...]] = ("moment", "matrix", "energy", "newest")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is not None:
            raise ValueError(f"step_size: {type(self).__name__} takes none, since it weighs all samples alike")

    def initial(self, n_features: int) -> Any:
        return {"matrix": np.broadcast_to(0.0, (n_features, n_features)), "newest": 1.0}

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        newest, phi = 1 / (sample.step + 1), sample.phi
        older, weighted = 1 - newest, newest * phi
        matrix = older * own.matrix + outer(weighted, phi - sample.discount * sample.next_phi)
        return older * own.moment + sample.reward * weighted, matrix, older * own.energy + weighted * phi, newest

    def estimate(self, own: Any) -> Any:
        scale = 1 / np.sqrt(np.where(own.energy > 0, own.energy, np.inf))
        ridge = len(scale) * np.maximum(own.newest, LEAST_RIDGE)
        return scale * ridge_solve(own.matrix * outer(scale, scale), scale * own.moment, ridge)


@dataclass(frozen=True, kw_only=True)
class CentralizedLSTD(LSTD):
    """Least-squares TD by one agent that sees the mean reward."""

    centralized = True
