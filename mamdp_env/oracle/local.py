"""Exact values on a problem with local states, each with a proved bound on its error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from mamdp_env import validation
from mamdp_env.oracle.contraction import Contraction
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.problems.policies import NoExactValue

MAX_STATES = 2**22
MAX_TABLE = 2**25
TOLERANCE = 1e-10  # times the largest reward over 1 − γ
KRYLOV_NUMBERS = 2**24  # that GMRES may keep
MAX_ROUNDS = 200


class Values(NamedTuple):
    """A value for each joint state, none of which is further than `error` from the true one, but for rounding."""

    values: np.ndarray
    error: float


def plan(problem: LocalProblem, optimum: bool = False) -> Contraction:
    """Return the plan for a policy's value or for the optimum, or refuse one that is out of reach."""
    if problem.n_states <= MAX_STATES and (contraction := Contraction(problem, optimum)).size <= MAX_TABLE:
        return contraction
    wanted, reach = ("the optimum", 12) if optimum else ("an exact value", 22)
    raise NoExactValue(
        f"problem: {wanted} is out of reach for these {problem.n_agents} agents. It can be had for {reach} with two "
        "states on a ring, and for fewer on a denser graph. mamdp_env.evaluate scores a policy at any size."
    )


def policy_values(problem: LocalProblem, agent: int | None = None) -> Values:
    """Return the policy's values of one agent's reward, or of the honest agents' mean."""
    if agent is not None and validation.count("agent", agent, least=0) >= problem.n_agents:
        raise ValueError(f"agent: expected a number from 0 to {problem.n_agents - 1}, got {agent}")
    contraction = plan(problem)
    moves, rewards = zip(*map(problem.under_policy, range(problem.n_agents)), strict=True)
    shares = _shares(problem) if agent is None else np.arange(problem.n_agents) == agent
    paid = contraction.total(share * table for share, table in zip(shares, rewards, strict=True))
    return _solve(contraction.expectation(moves), paid, problem.discount, np.zeros(len(paid)))


def best_values(problem: LocalProblem) -> Values:
    """Return the values of the best controller that sees every state and picks every action, by policy iteration."""
    contraction = plan(problem, optimum=True)
    expectation = contraction.expectation(problem.transitions)
    rewards = (share * table for share, table in zip(_shares(problem), problem.rewards, strict=True))
    paid = contraction.total(rewards).reshape(problem.n_states, -1)
    states = np.arange(problem.n_states)
    values = np.zeros(problem.n_states)
    for _ in range(MAX_ROUNDS):
        returns = expectation(problem.discount * values).reshape(paid.shape)
        returns += paid
        best = returns.argmax(axis=1)
        bounded = _bounded(values, returns[states, best], problem.discount)
        # Twice a policy's own tolerance, which must not keep this loop going.
        if bounded.error <= 2 * _tolerance(paid[states, best], problem.discount):
            return bounded
        del returns
        values = _solve(_expectation_under(problem, best), paid[states, best], problem.discount, values).values
    raise _unproved()


def _expectation_under(problem: LocalProblem, joint_actions: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return V ↦ E[V(s′) | s] under a joint action for each state, from the next states of each half of the team."""
    rows = np.arange(problem.n_states)
    states = np.array(np.unravel_index(rows, problem.shape))
    actions = np.unravel_index(joint_actions, problem.n_actions)
    halves = [np.ones((len(rows), 1))] * 2
    for scope, table, action in zip(problem.scopes, problem.transitions, actions, strict=True):
        half = int(halves[0].shape[1] ** 2 >= len(rows))
        moves = table[(*states[scope], action)]
        halves[half] = (halves[half][:, :, None] * moves[:, None]).reshape(len(rows), -1)
    first, second = halves
    return lambda values: np.vecdot(first @ values.reshape(first.shape[1], -1), second)


def _solve(
    expectation: Callable[[np.ndarray], np.ndarray], paid: np.ndarray, discount: float, values: np.ndarray
) -> Values:
    """Solve V = paid + γ E[V] by GMRES, from a first guess."""
    system = LinearOperator((len(paid),) * 2, lambda v: v - discount * expectation(v), dtype=float)
    tolerance = _tolerance(paid, discount)
    restart = int(np.clip(KRYLOV_NUMBERS // len(paid), 10, 200))
    for _ in range(MAX_ROUNDS):
        following = paid + discount * expectation(values)
        bounded = _bounded(values, following, discount)
        if bounded.error <= tolerance:
            return bounded
        # GMRES shrinks the residual's length, and the bound goes by its largest entries, so it aims lower.
        shrink = 0.1 * tolerance / bounded.error
        residual = following - values
        shift = residual.mean()  # a constant is its own expectation, so that part needs no iteration
        correction, _ = gmres(system, residual - shift, rtol=shrink, restart=restart, maxiter=1)
        values = values + shift / (1 - discount) + correction
    raise _unproved()


def _bounded(values: np.ndarray, following: np.ndarray, discount: float) -> Values:
    """Return the middle of MacQueen's bounds, given any values and their Bellman backup."""
    change = following - values
    horizon = discount / (1 - discount)
    return Values(following + horizon * (change.max() + change.min()) / 2, float(horizon * np.ptp(change) / 2))


def _tolerance(paid: np.ndarray, discount: float) -> float:
    rounding = 64 * np.finfo(float).eps / (1 - discount)  # which the bounds magnify
    return max(TOLERANCE, rounding) * np.abs(paid).max() / (1 - discount)


def _shares(problem: LocalProblem) -> np.ndarray:
    return problem.network.honest / problem.network.honest.sum()


def _unproved() -> NoExactValue:
    return NoExactValue("discount: the values did not settle, since the team mixes too slowly for it; lower it")
