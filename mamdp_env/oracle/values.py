"""Values, fixed points and Bellman errors of the mean reward. Equation numbers are those of Lee, Lim and Kim."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from mamdp_env import validation
from mamdp_env.markov import AbsorbingChain
from mamdp_env.oracle import local
from mamdp_env.oracle.projection import Coordinates, Projection
from mamdp_env.problems.chains import Chain
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.problems.process import Process


def stationary_distribution(problem: Process | LocalProblem, agent: int | None = None) -> np.ndarray:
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
    problem = problem.as_chain()
    return (problem if agent is None else problem.chain_of(agent)).visit_frequencies.copy()


def value_function(problem: Process | LocalProblem, agent: int | None = None) -> np.ndarray:
    """Return the true value of the policy.

    Parameters
    ----------
    problem : Problem or LocalProblem
    agent : int, optional
        The agent whose own reward, in its own chain, is valued. By default this is the honest agents' mean of those
        values, which in one chain is the value of their mean reward.

    Returns
    -------
    (states,)
        NaN where an undiscounted return never ends. A `LocalProblem` has joint states, with agent 0 the slowest axis.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> 6 * value_function(problems.random_walk([[0]]))
    array([1., 2., 3., 4., 5., 0.])
    """
    if isinstance(problem, LocalProblem):
        return local.policy_values(problem, agent).values
    if agent is not None:
        return _values(problem.chain_of(agent), problem.rewards[int(agent)], problem.discount)
    return chain_values(problem).mean(axis=0)


def chain_values(problem: Process) -> np.ndarray:
    """Return the true values `(1, states)` where all walk one chain, or else `(honest agents, states)`."""
    return np.array([_values(chain, rewards, problem.discount) for chain, rewards in _walked_chains(problem)])


def fixed_point(problem: Process | LocalProblem, trace_decay: float = 0.0) -> np.ndarray:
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
    return Projection.of(problem.as_chain(), validation.fraction("trace_decay", trace_decay)).fixed_point


def msbe_minimizer(problem: Process | LocalProblem) -> np.ndarray:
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
    problem = problem.as_chain()
    _, unwhiten, phi = Coordinates.of(problem.features, problem.visit_frequencies, problem.feature_precision)
    rank = phi.shape[1]
    triangle = np.zeros((0, rank + 1))  # all the chains' equations so far, compressed by QR
    for chain, rewards in _walked_chains(problem):
        slopes = phi - problem.discount * (chain.transitions @ phi)
        equations = np.sqrt(chain.visit_frequencies[:, None]) * np.column_stack([slopes, rewards])
        triangle = linalg.qr(np.vstack([triangle, equations]), mode="r")[0][: rank + 1]
    return np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank]) @ unwhiten


def mspbe(problem: Process | LocalProblem, theta: ArrayLike) -> np.ndarray:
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
    problem = problem.as_chain()
    theta = validation.finite("theta", theta)
    if theta.shape[-1:] != (problem.n_features,):
        raise ValueError(f"theta: expected shape (..., {problem.n_features}), got {theta.shape}")
    projection = Projection.of(problem)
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
    values[running] = AbsorbingChain(chain.transitions, running, discount).total(rewards[running])
    return values
