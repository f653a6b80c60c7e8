"""How estimates of values are scored."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from cooplab.tasks.task import Arrays
from mamdp_env import Problem, oracle
from mamdp_env.oracle.values import Projection


class TrueValues(NamedTuple):
    """The visited states' features `(states, features)`, and their weights `d` and true values `(states,)`."""

    features: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    n_agents: int

    @classmethod
    def of(cls, problem: Problem) -> Self:
        weights = oracle.stationary_distribution(problem)
        visited = weights > 0
        values = oracle.value_function(problem)
        return cls(problem.features[visited], weights[visited], values[visited], problem.n_agents)

    def score(self, values_of: Callable[[np.ndarray], ArrayLike]) -> Arrays:
        """Return the error of one team, whose function gives each agent's values for a batch of features."""
        values = np.asarray(values_of(self.features.copy()), np.float64)
        n_states = len(self.values)
        if values.shape not in ((n_states, self.n_agents), (n_states, 1), (n_states,)):
            raise ValueError(
                f"values: for features of shape {self.features.shape}, expected shape (states, agents) = "
                f"{(n_states, self.n_agents)}, or one value for each state; got {values.shape}"
            )
        misses = values.reshape(n_states, -1) - self.values[:, None]
        return {"true_value_error": np.mean(self.weights @ misses**2, keepdims=True)}


class ValueErrors(NamedTuple):
    """The errors of linear estimates. Each is the squared length of an affine function of θ.

    Attributes
    ----------
    target : ndarray (features,)
    whiten : ndarray (features, rank)
        `θ @ whiten` is Φθ, in coordinates in which the norm weighted by `d` is the plain one.
    slope, offset : ndarray (features, rank) and (rank,)
        The MSPBE is the squared length of `θ @ slope + offset`.
    truth : ndarray (rank,) or None
        The projection of the true values, in the same coordinates, if they are known.
    floor : float
        The squared distance from the true values to that projection, which no θ removes.
    """

    target: np.ndarray
    whiten: np.ndarray
    slope: np.ndarray
    offset: np.ndarray
    truth: np.ndarray | None = None
    floor: float = 0.0

    @classmethod
    def of(cls, projection: Projection, target: np.ndarray, truth: TrueValues | None = None) -> Self:
        whiten = projection.basis * projection.scales
        root_half = np.sqrt(0.5)  # the MSPBE has a factor of ½
        errors = cls(
            target, whiten, root_half * whiten @ projection.drift.T, root_half * projection.forcing.mean(axis=0)
        )
        if truth is None:
            return errors
        white = truth.features @ (projection.basis / projection.scales)
        nearest = (truth.weights * truth.values) @ white
        return errors._replace(truth=nearest, floor=float(truth.weights @ (white @ nearest - truth.values) ** 2))

    def score(self, estimates: np.ndarray) -> Arrays:
        """Return each error as a mean over the agents, `(seeds,)`, for estimates `(seeds, agents, features)`."""
        n_agents = estimates.shape[1]
        miss = estimates - self.target
        value_miss = miss @ self.whiten
        mean_miss = np.full((1, n_agents), 1 / n_agents) @ miss  # faster than a mean over the middle axis
        errors = {
            "value_error": _mean_square(value_miss),
            "parameter_error": _mean_square(miss),
            "consensus_error": _mean_square(miss - mean_miss),
            "mspbe": _mean_square(estimates @ self.slope + self.offset),
        }
        if self.truth is not None:
            errors["true_value_error"] = (
                _mean_square(value_miss + (self.target @ self.whiten - self.truth)) + self.floor
            )
        return errors


def _mean_square(x: np.ndarray) -> np.ndarray:
    rows = x.reshape(len(x), -1)
    return np.vecdot(rows, rows) / x.shape[1]
