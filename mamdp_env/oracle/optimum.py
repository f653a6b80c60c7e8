"""The value of the best policy."""

import numpy as np
from scipy import sparse

from mamdp_env import markov
from mamdp_env.oracle import local
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.problems.model import Model
from mamdp_env.problems.process import Process

TIE = 64 * np.finfo(float).eps  # a gain this small, against the terms that make it up, is rounding error


def optimal_value(problem: Process | LocalProblem) -> np.ndarray:
    """Return each state's value of the honest agents' mean reward, under the best joint policy that sees the state.

    This is policy iteration over the summaries of the joint action, so it takes any team that a `Problem` can hold.
    With a discount of 1, it is the best of the policies under which every episode ends.

    Parameters
    ----------
    problem : Problem or LocalProblem
        Where agents act alone, each takes the policy that is best for its own reward.

    Returns
    -------
    (states,)

    Examples
    --------
    >>> from mamdp_env import problems
    >>> optimal_value(problems.server_farm([[0]], capacity=1, delay=0)) + 0  # waiting is free, so never work
    array([0., 0.])
    """
    return best_values(problem).mean(axis=0)


def best_values(problem: Process | LocalProblem) -> np.ndarray:
    """Return the optimal values `(1, states)` of a team with one state, or else `(honest agents, states)`."""
    if isinstance(problem, LocalProblem):
        return local.best_values(problem)[None]
    model = problem.model
    if model.n_summaries == 1:
        raise ValueError(
            "problem: no agent has a choice, since its policy is part of the chain; build it with Problem.from_tables "
            "or Problem.from_mdp, and leave `shared_state` as it is"
        )
    if problem.shared_state:
        shares = problem.network.shares
        rewards = _expected(model, model.rewards @ shares)
        if model.action_rewards is not None:  # the most that the actions themselves can add
            rewards += model.by_summary(shares[:, None, None] * model.action_rewards, np.maximum, np.add, -np.inf)
        return _iterate(problem, model, rewards)[None]
    values = []
    for agent in np.flatnonzero(problem.network.honest).tolist():
        own = model.of_agent(agent)
        values.append(_iterate(problem, own, _expected(own, own.rewards[:, agent])))
    return np.array(values)


def _iterate(problem: Process, model: Model, rewards: np.ndarray) -> np.ndarray:
    """Run policy iteration, given the expected `rewards` `(states, summaries)`."""
    n_states, n_summaries = shape = rewards.shape
    moves = sparse.csr_array((model.probability, (model.row, model.next_state)), shape=(rewards.size, n_states))
    running = ~problem.terminal
    policy = np.full(shape, 1 / n_summaries)  # it ends an episode wherever any policy can
    tried = set()
    while True:
        states, summaries = policy.nonzero()
        choices = sparse.csr_array(
            (policy[states, summaries], (states, states * n_summaries + summaries)), moves.T.shape
        )
        chain = choices @ moves
        if problem.discount == 1 and not markov.reachable(chain.T, problem.terminal).all():
            raise ValueError("discount: at 1 there is no best value, since the team may never end an episode; lower it")
        # The value of the rewards' sizes bounds the rounding error of each state's value, and of no other state's.
        expected = np.column_stack([np.vecdot(policy, rewards), np.vecdot(policy, np.abs(rewards))])
        totals = np.zeros((n_states, 2))
        totals[running] = markov.AbsorbingChain(chain, running, problem.discount).total(expected[running])
        values, sizes = totals.T
        returns = rewards + problem.discount * (moves @ values).reshape(shape)
        rounding = TIE * (np.abs(rewards) + (moves @ sizes).reshape(shape) + sizes[:, None])
        gains = returns - rounding - values[:, None]
        better = running & (gains.max(axis=1) > 0)
        tried.add(hash(policy.tobytes()))
        policy[better] = np.arange(n_summaries) == gains[better].argmax(axis=1, keepdims=True)
        if hash(policy.tobytes()) in tried:
            return values.copy()


def _expected(model: Model, rewards: np.ndarray) -> np.ndarray:
    """Return the expectation of a reward for each of the model's reward rows, as `(states, summaries)`."""
    return np.bincount(model.row, model.probability * rewards[model.reward_row]).reshape(-1, model.n_summaries)
