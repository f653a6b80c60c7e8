"""Values, fixed points and Bellman errors of the mean reward. Equation numbers are those of Lee, Lim and Kim."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mamdp_env import validation
from mamdp_env.chains import Chain
from mamdp_env.markov import Passage
from mamdp_env.oracle.projection import Coordinates
from mamdp_env.oracle.projection import Projection as _Projection
from mamdp_env.process import Process


def stationary_distribution(problem: Process, agent: int | None = None) -> np.ndarray:
    """Return the weights `d`: the long-run visit frequencies, with episodes restarting from `start`.

    Parameters
    ----------
    problem : Problem
    agent : int, optional
        The agent whose own weights are wanted. By default they are the honest agents' mean, which weighs the errors.

    Returns
    -------
    (states,)

    Examples
    --------
    >>> from mamdp_env import problems
    >>> 9 * stationary_distribution(problems.random_walk([[0]]))
    array([1., 2., 3., 2., 1., 0.])
    """
    return (problem if agent is None else problem.chain_of(agent)).visit_frequencies.copy()


def value_function(problem: Process, agent: int | None = None) -> np.ndarray:
    """Return the true value of the policy.

    Parameters
    ----------
    problem : Problem
    agent : int, optional
        The agent whose own reward, in its own chain, is valued. By default this is the honest agents' mean of those
        values, which in one chain is the value of their mean reward.

    Returns
    -------
    (states,)
        NaN where an undiscounted return never ends.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> 6 * value_function(problems.random_walk([[0]]))
    array([1., 2., 3., 4., 5., 0.])
    """
    if agent is not None:
        return _values(problem.chain_of(agent), problem.rewards[int(agent)], problem.discount)
    walked = _walked_chains(problem)
    return np.mean([_values(chain, rewards, problem.discount) for chain, rewards in walked], axis=0)


def fixed_point(problem: Process, trace_decay: float = 0.0) -> np.ndarray:
    """Return θ* of (6), which solves mean(A)θ + mean(b) = 0 over the honest agents.

    Parameters
    ----------
    problem : Problem
    trace_decay : float
        The λ of TD(λ), which has a fixed point of its own.

    Returns
    -------
    (features,)
        The shortest solution, if there are several.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> fixed_point(problems.boyan_chain([[0]])).round(9) + 0
    array([-24., -16.,  -8.,   0.])
    """
    return _Projection.of(problem, validation.fraction("trace_decay", trace_decay)).fixed_point


def msbe_minimizer(problem: Process) -> np.ndarray:
    """Return the θ that minimises the mean-square Bellman error (1). In general it is not `fixed_point`.

    Parameters
    ----------
    problem : Problem
        On unlike chains, the error is the honest agents' mean of each one's own.

    Returns
    -------
    (features,)
        The shortest minimiser, if there are several.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> msbe_minimizer(problems.boyan_chain([[0]])).round(9) + 0
    array([-24., -16.,  -8.,   0.])
    """
    _, unwhiten, phi = Coordinates.of(problem.features, problem.visit_frequencies, problem.feature_precision)
    rank = phi.shape[1]
    triangle = np.zeros((0, rank + 1))  # all the chains' equations so far, compressed by QR
    for chain, rewards in _walked_chains(problem):
        slopes = phi - problem.discount * (chain.transitions @ phi)
        equations = np.sqrt(chain.visit_frequencies[:, None]) * np.column_stack([slopes, rewards])
        triangle = np.linalg.qr(np.vstack([triangle, equations]), mode="r")
    return np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank]) @ unwhiten


def mspbe(problem: Process, theta: ArrayLike) -> np.ndarray:
    """Return the mean-square projected Bellman error (3) of the averaged system, with its factor ½.

    Parameters
    ----------
    problem : Problem
    theta : (..., features)

    Returns
    -------
    (...)

    Examples
    --------
    >>> from mamdp_env import problems
    >>> float(mspbe(problems.boyan_chain([[0]]), [-24, -16, -8, 0]).round(9))
    0.0
    """
    theta = validation.finite("theta", theta)
    if theta.shape[-1:] != (problem.n_features,):
        raise ValueError(f"theta: expected shape (..., {problem.n_features}), got {theta.shape}")
    projection = _Projection.of(problem)
    residual = theta @ projection.whiten @ projection.drift.T + projection.mean_forcing
    return np.sum(residual**2, axis=-1) / 2


def _walked_chains(problem: Process) -> list[tuple[Chain, np.ndarray]]:
    """Return each chain that honest agents walk, with their mean reward in it."""
    honest = problem.network.honest
    walked = [chain for chain in problem.chains if honest[chain.agents].any()]
    return [(chain, chain.rewards[honest[chain.agents]].mean(axis=0)) for chain in walked]


def _values(chain: Chain, rewards: np.ndarray, discount: float) -> np.ndarray:
    undefined = chain.endless if discount == 1 else np.zeros(len(rewards), bool)
    running = ~chain.terminal & ~undefined
    values = np.where(undefined, np.nan, 0.0)
    values[running] = Passage(chain.transitions, running, discount).total(rewards[running])
    return values


# What follows goes once cooplab has moved to oracle.projection.


class Projection(NamedTuple):
    """The Bellman equation, in coordinates `y = theta @ basis * scales` in which the D-norm is the plain one.

    Directions that change no visited state's value are left out, so `drift` is regular even where A is singular.
    """

    basis: np.ndarray  # (features, rank), orthonormal
    scales: np.ndarray  # (rank,)
    drift: np.ndarray  # A in these coordinates, (rank, rank)
    forcing: np.ndarray  # each agent's b in these coordinates, (agents, rank)

    @classmethod
    def of(cls, problem: Process, trace_decay: float = 0.0) -> "Projection":
        """For TD(λ), A = ΦᵀD(I − λγP)⁻¹(γP − I)Φ and b = ΦᵀD(I − λγP)⁻¹R."""
        phi, d = problem.features, problem.visit_frequencies
        visited = d > 0
        basis, scales = principal_axes(phi[visited], d[visited])
        white = (phi @ (basis / scales))[visited]
        step, traces = discounted(problem)[visited][:, visited], d[visited, None] * white
        if trace_decay:
            traces = Passage(problem.transitions, visited, trace_decay * problem.discount).visits(traces)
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


def discounted(problem: Process) -> sparse.csr_array:
    """Return γP, without the transitions that end an episode."""
    return problem.transitions @ sparse.diags_array(problem.discount * ~problem.terminal)
