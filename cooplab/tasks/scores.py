"""How estimates are scored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mamdp_env.oracle.values import Projection

Scores = dict[str, np.ndarray]


class Scorer(NamedTuple):
    """`score(estimates, env)` gives each error for each seed. An error far past `scale` means divergence."""

    score: Callable[[np.ndarray, Any], Scores]
    scale: float


class ValueErrors(NamedTuple):
    """Each error is a squared length: of `(θ - target) @ whiten` for values, of `θ @ slope + offset` for MSPBE."""

    target: np.ndarray
    whiten: np.ndarray
    slope: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(cls, projection: Projection, target: np.ndarray) -> "ValueErrors":
        whiten, root_half = projection.basis * projection.scales, np.sqrt(0.5)
        return cls(target, whiten, root_half * whiten @ projection.drift.T, root_half * projection.forcing.mean(axis=0))

    def score(self, estimates: np.ndarray, _: Any = None) -> Scores:
        miss, n_agents = estimates - self.target, estimates.shape[1]
        parts = {
            "value_error": miss @ self.whiten,
            "parameter_error": miss,
            "consensus_error": miss - np.full((1, n_agents), 1 / n_agents) @ miss,
            "mspbe": estimates @ self.slope + self.offset,
        }
        return {name: np.einsum("sif,sif->s", x, x) / n_agents for name, x in parts.items()}
