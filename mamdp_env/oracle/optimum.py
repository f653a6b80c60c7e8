"""The value of the best joint policy."""

import numpy as np
from scipy import sparse

from mamdp_env import chains
from mamdp_env.model import Model
from mamdp_env.problem import Problem

TIE = 1e-12  # a relative gain this small is rounding error


def optimal_value(problem: Problem) -> np.ndarray:
    """Return each state's value of the mean reward under the best joint policy that sees the state, `(states,)`.

    This is policy iteration over the summaries of the joint action, so it takes any team that the problem can hold.
    With a discount of 1, it is the best of the policies under which every episode ends.
    """
    model, ended = problem.model, problem.terminal
    if model.n_summaries == 1:
        raise ValueError(
            "problem: its policy is part of the chain, so no other can be compared; build it with Problem.from_tables"
        )
    shape = (problem.n_states, model.n_summaries)
    moves = sparse.csr_array((model.probability, (model.row, model.next_state)), shape=(np.prod(shape), shape[0]))
    paid = np.bincount(model.row, model.probability * model.rewards.mean(axis=1)[model.reward_row]).reshape(shape)
    paid = (paid + _best_action_rewards(model)) * ~ended[:, None]
    onward = sparse.diags_array(problem.discount * ~ended)

    policy = np.full(shape, 1 / model.n_summaries)  # it ends an episode wherever any policy can
    while True:
        states, summaries = policy.nonzero()
        chain = sparse.csr_array((policy[states, summaries], (states, states * shape[1] + summaries)), moves.T.shape)
        chain = chain @ moves
        if problem.discount == 1 and not chains.reachable(chain.T, ended).all():
            raise ValueError("discount: at 1 there is no best value, since the team may never end an episode; lower it")
        values = chains.solve(sparse.eye_array(shape[0]) - chain @ onward, np.sum(policy * paid, axis=1))
        returns = paid + (moves @ (onward @ values)).reshape(shape)
        better = returns.max(axis=1) > values + TIE * np.abs(returns).max()
        if not better.any():
            return values
        policy[better] = np.arange(shape[1]) == returns[better].argmax(axis=1, keepdims=True)


def _best_action_rewards(model: Model) -> np.ndarray:
    """Return the most that the actions themselves can add to the mean reward, for each summary."""
    if model.action_rewards is None:
        return np.zeros(model.n_summaries)
    best = np.append(0.0, np.full(model.n_summaries - 1, -np.inf))
    for rewards, n_actions, stride in zip(model.action_rewards, model.n_actions, model.strides, strict=True):
        before, best = best, np.full_like(best, -np.inf)  # a max-plus convolution, one agent at a time
        for action in range(n_actions):
            shift = action * stride
            best[shift:] = np.maximum(best[shift:], before[: len(best) - shift] + rewards[action])
    return best / len(model.n_actions)
