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
TOLERANCE = 1e-9  # of a value, against the sizes of the values that it depends on
ROUNDING = 64 * np.finfo(float).eps
NEGLIGIBLE = 1e-12  # of the largest value: a state worth 0 cannot be solved to a share of its own size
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
    shares = problem.network.shares if agent is None else validation.members("agent", agent, problem.n_agents, "agents")
    contraction = plan(problem)
    moves, rewards = zip(*map(problem.under_policy, range(problem.n_agents)), strict=True)
    paid = contraction.total(share * table for share, table in zip(shares, rewards, strict=True))
    return _solve(contraction.expectation(moves), paid, problem.discount, np.zeros(len(paid)))


def best_values(problem: LocalProblem) -> np.ndarray:
    """Return the values of the best controller that sees every state and picks every action, by policy iteration."""
    contraction = plan(problem, optimum=True)
    expectation = contraction.expectation(problem.transitions)
    rewards = (share * table for share, table in zip(problem.network.shares, problem.rewards, strict=True))
    paid = contraction.total(rewards).reshape(problem.n_states, -1)
    states = np.arange(problem.n_states)
    values = np.zeros(problem.n_states)
    for _ in range(MAX_ROUNDS):
        returns = expectation(problem.discount * values).reshape(paid.shape)
        returns += paid
        best = returns.argmax(axis=1)
        del returns
        solved = _solve(_expectation_under(problem, best), paid[states, best], problem.discount, values).values
        if solved is values:  # they needed no correction, so they solve Bellman's equation
            return values
        values = solved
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
    """Solve V = paid + γ E[V] by GMRES, from a first guess.

    Each state's residual is judged against that state's own terms, so a huge penalty elsewhere costs it no digits.
    """
    system = LinearOperator((len(paid),) * 2, lambda v: v - discount * expectation(v), dtype=float)
    tolerance = max(TOLERANCE * (1 - discount), ROUNDING)
    restart = int(np.clip(KRYLOV_NUMBERS // len(paid), 10, 200))
    for _ in range(MAX_ROUNDS):
        residual = paid - system @ values
        sizes = np.abs(paid) + np.abs(values) + expectation(np.abs(values))
        relative = np.abs(residual) / (sizes + (NEGLIGIBLE * sizes.max() or 1))
        if relative.max() <= tolerance:
            return Values(values, float(np.abs(residual).max() / (1 - discount)))
        residual[relative <= ROUNDING / 8] = 0  # or one state's rounding error would drown another's residual
        shift = residual.mean()  # a constant is its own expectation, so that part needs no iteration
        # GMRES shrinks the residual's length, and the test goes by its largest entries, so it aims lower.
        shrink = 0.1 * tolerance / relative.max()
        correction, _ = gmres(system, residual - shift, rtol=shrink, restart=restart, maxiter=1)
        values = values + shift / (1 - discount) + correction
    raise _unproved()


def _unproved() -> NoExactValue:
    return NoExactValue("discount: the values did not settle, since the team mixes too slowly for it; lower it")
