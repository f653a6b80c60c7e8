"""Values, fixed points and Bellman errors of the mean reward. Equation numbers are those of Lee, Lim and Kim."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mamdp_env import chains, inputs
from mamdp_env.problem import Problem


class Projection(NamedTuple):
    """The Bellman equation, in coordinates `y = theta @ basis * scales` in which the D-norm is the plain one.

    Directions that change no visited state's value are left out, so `drift` is regular even where A is singular.
    """

    basis: np.ndarray  # (features, rank), orthonormal
    scales: np.ndarray  # (rank,)
    drift: np.ndarray  # A in these coordinates, (rank, rank)
    forcing: np.ndarray  # each agent's b in these coordinates, (agents, rank)

    @classmethod
    def of(cls, problem: Problem, trace_decay: float = 0.0) -> "Projection":
        """For TD(λ), A = ΦᵀD(I − λγP)⁻¹(γP − I)Φ and b = ΦᵀD(I − λγP)⁻¹R."""
        phi, d = problem.features, problem.visit_frequencies
        visited = d > 0
        basis, scales = principal_axes(phi[visited], d[visited])
        white = (phi @ (basis / scales))[visited]
        step, traces = discounted(problem)[visited][:, visited], d[visited, None] * white
        if trace_decay:
            decay = (sparse.eye_array(len(white)) - trace_decay * step).T
            traces = np.column_stack([chains.solve(decay, column) for column in traces.T])
        return cls(basis, scales, traces.T @ (step @ white - white), problem.rewards[:, visited] @ traces)

    def solve(self, forcing: np.ndarray) -> np.ndarray:
        """Return the shortest θ with Aθ + b = 0, for each `b` in `(..., rank)`."""
        return (np.linalg.solve(self.drift, -forcing.T).T / self.scales) @ self.basis.T


def principal_axes(features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the orthonormal directions of θ that change some value, and the D-norm of each."""
    weighted, rounding = np.sqrt(weights[:, None]) * features, max(features.shape) * np.finfo(float).eps
    triangle = np.linalg.qr(weighted, mode="r")
    # Features that are dependent but were rounded to float32 are still dependent, whatever each one's unit.
    coarse = np.array_equal(features, features.astype(np.float32))
    lengths = np.linalg.norm(triangle, axis=0)
    _, singular, directions = np.linalg.svd(triangle / np.where(lengths > 0, lengths, 1), full_matrices=False)
    independent = directions[singular > singular[0] * (4 * np.finfo(np.float32).eps if coarse else rounding)]
    span = np.linalg.qr((independent * lengths).T)[0]
    _, scales, directions = np.linalg.svd(triangle @ span, full_matrices=False)
    kept = scales > scales.max(initial=0) * rounding
    return span @ directions[kept].T, scales[kept]


def discounted(problem: Problem) -> sparse.csr_array:
    """Return γP, without the transitions that end an episode."""
    return problem.transitions @ sparse.diags_array(problem.discount * ~problem.terminal)


def stationary_distribution(problem: Problem) -> np.ndarray:
    """Return the weights `d`, `(states,)`: the long-run visit frequencies, with episodes restarting from `start`."""
    return problem.visit_frequencies.copy()


def value_function(problem: Problem) -> np.ndarray:
    """Return the true value of the mean reward, `(states,)`. It is NaN where an undiscounted return never ends."""
    defined = ~problem.endless if problem.discount == 1 else np.ones(problem.n_states, bool)
    bellman = sparse.eye_array(defined.sum()) - discounted(problem)[defined][:, defined]
    values = np.full(problem.n_states, np.nan)
    values[defined] = chains.solve(bellman, problem.rewards.mean(axis=0)[defined])
    return values


def fixed_point(problem: Problem, trace_decay: float = 0.0) -> np.ndarray:
    """Return θ* of (6), which TD(λ) finds for λ = `trace_decay`; the shortest one if there are several.

    >>> from mamdp_env import problems
    >>> fixed_point(problems.boyan_chain([[0]])).round(9) + 0
    array([-24., -16.,  -8.,   0.])
    """
    projection = Projection.of(problem, inputs.fraction("trace_decay", trace_decay))
    return projection.solve(projection.forcing.mean(axis=0))


def msbe_minimizer(problem: Problem) -> np.ndarray:
    """Return the shortest θ that minimises the mean-square Bellman error (1). In general it is not `fixed_point`."""
    root = np.sqrt(problem.visit_frequencies)
    basis, _ = principal_axes(problem.features, problem.visit_frequencies)
    slope = (problem.features - discounted(problem) @ problem.features) @ basis
    return basis @ np.linalg.lstsq(root[:, None] * slope, root * problem.rewards.mean(axis=0))[0]


def mspbe(problem: Problem, theta: Any) -> np.ndarray:
    """Return the mean-square projected Bellman error (3), with its factor ½, for each θ in `(..., features)`."""
    theta = inputs.finite("theta", theta)
    if theta.shape[-1:] != (problem.n_features,):
        raise ValueError(f"theta: expected shape (..., {problem.n_features}), got {theta.shape}")
    basis, scales, drift, forcing = Projection.of(problem)
    return np.sum(((theta @ basis * scales) @ drift.T + forcing.mean(axis=0)) ** 2, axis=-1) / 2
