"""The projected Bellman equation, in coordinates in which it is well conditioned whatever the features' units."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mamdp_env.markov import AbsorbingChain
from mamdp_env.problems.process import Process

EPSILON = float(np.finfo(np.float64).eps)
MANY_FEATURES = 512  # from here on, pivoted QR takes longer than a short run
WORST_CONDITION = 1e5  # for Cholesky's method, which loses its square in the norm


class Coordinates(NamedTuple):
    """Coordinates `y = theta @ whiten` in which the weighted norm of the values is the plain length of `y`.

    Directions of θ that change no weighted state's value are left out, and `y @ unwhiten` is the shortest θ for `y`.
    """

    whiten: np.ndarray  # (features, rank)
    unwhiten: np.ndarray  # (rank, features)
    features: np.ndarray  # (states, rank): the values are `features @ y`; zeros where a state has no weight

    @classmethod
    def of(cls, features: np.ndarray, weights: np.ndarray, precision: float = EPSILON) -> "Coordinates":
        """Take features `(states, features)`, whose relative rounding error is `precision`, and weights `(states,)`."""
        if features.shape[1] >= MANY_FEATURES and (quick := _by_cholesky(features, weights)):
            return quick
        # Householder's method is accurate in light rows too, if the heavy ones come first and the columns pivot.
        rows = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        units = np.abs(features[rows]).max(axis=0)
        units[units == 0] = 1
        scaled = features[rows] / units
        root = np.sqrt(weights[rows, None])
        basic, combinations = _independent_columns(scaled, precision)
        orthogonal, triangle, order = linalg.qr(root * scaled[:, basic], mode="economic", pivoting=True)
        basic = basic[order]
        combinations = combinations[order]

        unwhiten = np.zeros(combinations.shape)
        unwhiten[:, basic] = linalg.solve_triangular(triangle, np.eye(len(basic))).T / units[basic]
        if len(basic) < len(units):
            null = np.eye(len(units))
            null[basic] -= combinations
            null = np.delete(null, basic, axis=1) / units[:, None]
            null /= np.linalg.norm(null, axis=0)
            unwhiten -= (null @ np.linalg.lstsq(null, unwhiten.T)[0]).T
        white = np.zeros((len(features), len(basic)))
        white[rows] = orthogonal / root
        return cls((triangle @ combinations * units).T, unwhiten, white)


@dataclass(frozen=True, eq=False)
class Projection:
    """The system Aθ + b = 0 in `Coordinates`, where A is regular even if the features are dependent."""

    coordinates: Coordinates
    drift: np.ndarray  # the honest agents' mean A, (rank, rank)
    mean_forcing: np.ndarray  # their mean b, (rank,)
    drifts: np.ndarray  # each chain's A, (1 or agents, rank, rank)
    forcing: np.ndarray  # each agent's b, (agents, rank)

    @classmethod
    def of(cls, problem: Process, trace_decay: float = 0.0) -> "Projection":
        """For TD(λ), A = ΦᵀD(I − λγP)⁻¹(γP − I)Φ and b = ΦᵀD(I − λγP)⁻¹R, with P the policy's and D the behaviour's."""
        coordinates = Coordinates.of(problem.features, problem.visit_frequencies, problem.feature_precision)
        phi = coordinates.features
        drifts = np.empty((len(problem.chains), phi.shape[1], phi.shape[1]))
        forcings = []
        for chain, drift in zip(problem.chains, drifts, strict=True):
            traces = chain.visit_frequencies[:, None] * phi
            visited = chain.visit_frequencies > 0
            if trace_decay:
                absorbing = AbsorbingChain(chain.transitions, visited, trace_decay * problem.discount)
                traces[visited] = absorbing.visits(traces[visited])
            # A terminal state has no weight, so its features here are zeros, as its value is.
            np.matmul(traces.T, problem.discount * (chain.transitions @ phi) - phi, out=drift)
            forcings.append(chain.rewards @ traces)
        forcing = np.vstack(forcings)
        drift = drifts[0] if len(drifts) == 1 else np.tensordot(problem.chain_shares, drifts, 1)
        if problem.off_policy:
            _refuse_singular(drift)
        return cls(coordinates, drift, forcing[problem.network.honest].mean(axis=0), drifts, forcing)

    @property
    def whiten(self) -> np.ndarray:
        """The matrix `(features, rank)` that takes θ to these coordinates."""
        return self.coordinates.whiten

    @property
    def fixed_point(self) -> np.ndarray:
        """The shortest θ that solves the averaged system."""
        return self.solve(self.mean_forcing)

    def solve(self, forcing: np.ndarray) -> np.ndarray:
        """Return the shortest θ with Aθ + b = 0, for each `b` in `(..., rank)`."""
        return linalg.lu_solve(self._factors, -forcing.T, trans=1, check_finite=False).T @ self.coordinates.unwhiten

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        return linalg.lu_factor(self.drift.T, check_finite=False)  # transposed, as LAPACK counts by columns


def _by_cholesky(features: np.ndarray, weights: np.ndarray) -> Coordinates | None:
    """Return the coordinates from the features' covariance, in a tenth of the time, if that is well conditioned."""
    weighted = np.sqrt(weights)[:, None] * features
    covariance = weighted.T @ weighted
    lower, failed = linalg.lapack.dpotrf(covariance.T, lower=True)
    if failed:
        return None
    unwhiten, _ = linalg.lapack.dtrtri(lower, lower=True)
    if not np.vecdot(unwhiten.T, unwhiten.T) @ covariance.diagonal() < WORST_CONDITION**2:  # in any units
        return None
    white = linalg.blas.dtrmm(1.0, unwhiten, features.T, lower=True).T
    white[weights == 0] = 0
    return Coordinates(lower, unwhiten, white)


def _independent_columns(matrix: np.ndarray, precision: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a largest set of independent columns, and every column as a combination of them, `(rank, columns)`.

    A column depends on the others if rounding could account for the difference. Neither the states' weights nor the
    features' units take part in that decision.
    """
    triangle, order = linalg.qr(matrix, mode="r", pivoting=True)
    lengths = np.abs(triangle.diagonal())
    rounding = lengths[0] * 4 * max(precision, EPSILON * np.sqrt(sum(matrix.shape)))
    rank = int(np.count_nonzero(lengths > rounding))
    dependent = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    # Mere rounding must not tie a large feature to a tiny one, or the shortest θ would make use of it.
    dependent[np.abs(dependent) * lengths[:rank, None] < rounding] = 0
    return order[:rank], np.hstack([np.eye(rank), dependent])[:, np.argsort(order)]


def _refuse_singular(drift: np.ndarray) -> None:
    """On policy A is negative definite. Off policy it is the difference of two terms of size 1, which may cancel."""
    singular_values = np.linalg.svd(drift, compute_uv=False)
    if singular_values.size and singular_values[-1] < 100 * len(drift) * EPSILON * (1 + singular_values[0]):
        raise ValueError(
            "behavior: the agents' averaged system is singular under it, so TD has no fixed point to be scored "
            "against; change the behaviour, the features or the discount a little"
        )
