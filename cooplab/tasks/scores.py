"""How estimates of values are scored."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from cooplab.tasks.task import Arrays
from mamdp_env import Problem, oracle
from mamdp_env.oracle.projection import Coordinates, Projection


class TrueValues:
    """Scores any function of the features against a problem's true values, on the states that have weight."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.visited = problem.visit_frequencies > 0
        self.weights = problem.visit_frequencies[self.visited]
        self.values = oracle.value_function(problem)[self.visited]

    def project(self, coordinates: Coordinates) -> tuple[np.ndarray, float]:
        """Return the nearest linear values in these coordinates, `(rank,)`, and their squared distance."""
        weighted = np.zeros(len(self.visited))
        weighted[self.visited] = self.weights * self.values
        nearest = weighted @ coordinates.features
        misses = (coordinates.features @ nearest)[self.visited] - self.values
        return nearest, float(self.weights @ misses**2)

    def score(self, values_of: Callable[[np.ndarray], ArrayLike]) -> Arrays:
        """Return the error of one team, whose function gives each agent's values for a batch of features."""
        features = self.problem.features[self.visited]
        values = np.asarray(values_of(features), np.float64)
        shape = n_states, _ = len(features), self.problem.n_agents
        if values.shape not in (shape, (n_states, 1), (n_states,)):
            raise ValueError(
                f"values: for features of shape {features.shape}, expected shape (states, agents) = {shape}, "
                f"or one value for each state; got {values.shape}"
            )
        misses = np.broadcast_to(values.reshape(n_states, -1) - self.values[:, None], shape)
        return {"true_value_error": np.mean(self.weights @ misses[:, self.problem.network.honest] ** 2, keepdims=True)}


class ValueErrors(NamedTuple):
    """The errors of linear estimates. Each is the squared length of an affine function of θ.

    Attributes
    ----------
    target : ndarray (features,) or (agents, features)
    whiten : ndarray (features, rank)
        `θ @ whiten` is Φθ, in coordinates in which the norm weighted by `d` is the plain one.
    white_target : ndarray (rank,) or (agents, rank)
        The target in those coordinates.
    slope, offset : ndarray (rank, rank) and (rank,)
        The MSPBE is half the squared length of `θ @ whiten @ slope + offset`.
    truth : ndarray (rank,) or None
        The projection of the true values, in the same coordinates, if they are known.
    floor : float
        The squared distance from the true values to that projection, which no θ removes.
    honest : ndarray (agents,) of bool, optional
        The agents whose estimates are scored, where each has its own target.
    """

    target: np.ndarray
    whiten: np.ndarray
    white_target: np.ndarray
    slope: np.ndarray
    offset: np.ndarray
    truth: np.ndarray | None = None
    floor: float = 0.0
    honest: np.ndarray | None = None

    @classmethod
    def of(cls, projection: Projection, target: np.ndarray, truth: TrueValues | None = None) -> Self:
        whiten = projection.whiten
        nearest = truth.project(projection.coordinates) if truth else ()
        return cls(target, whiten, target @ whiten, projection.drift.T, projection.mean_forcing, *nearest)

    def score(self, estimates: np.ndarray) -> Arrays:
        """Return each error as a mean over the agents, `(seeds,)`, for estimates `(seeds, agents, features)`."""
        n_agents = estimates.shape[1]
        scored = ... if self.target.ndim == 1 else self.honest
        miss = estimates - self.target[scored]
        spread = miss if self.target.ndim == 1 else estimates
        mean = np.full((1, n_agents), 1 / n_agents) @ spread  # faster than a mean over the middle axis
        white_miss = miss @ self.whiten
        values = white_miss + self.white_target[scored]
        errors = {
            "value_error": _mean_square(white_miss),
            "parameter_error": _mean_square(miss),
            "consensus_error": _mean_square(spread - mean),
            "mspbe": _mean_square(values @ self.slope + self.offset) / 2,
        }
        if self.truth is not None:
            errors["true_value_error"] = _mean_square(values - self.truth) + self.floor
        return errors


def _mean_square(x: np.ndarray) -> np.ndarray:
    rows = x.reshape(len(x), -1)
    return np.vecdot(rows, rows) / x.shape[1]
