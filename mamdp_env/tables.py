"""Models from the three kinds of table that users bring."""

import math
from typing import Any

import gymnasium
import numpy as np
from scipy import sparse

from mamdp_env import inputs
from mamdp_env.model import Model, rows_of, transition_rows


def chain_model(transitions: Any, rewards: Any, terminal: Any) -> Model:
    """Take transitions `(S, S)` and rewards `(N, S)` or `(N, S, S)`."""
    if not sparse.issparse(transitions):
        transitions = inputs.finite("transitions", transitions)
    if transitions.ndim != 2 or transitions.shape[0] != transitions.shape[1] or not transitions.shape[0]:
        raise ValueError(f"transitions: expected shape (states, states), got {transitions.shape}")
    n_states = transitions.shape[0]
    table = transition_rows(sparse.csr_array(transitions), inputs.terminal_mask(terminal, n_states))
    rewards, state = inputs.finite("rewards", rewards), rows_of(table.indptr)
    if rewards.shape[1:] == (n_states,):
        return Model.from_rows(table, rewards.T, reward_row=state)
    if rewards.shape[1:] == (n_states, n_states):
        return Model.from_rows(table, rewards[:, state, table.indices].T)
    raise ValueError(
        f"rewards: expected shape (agents, {n_states}) or (agents, {n_states}, {n_states}), got {rewards.shape}"
    )


def joint_action_model(transitions: Any, rewards: Any, policies: Any, terminal: Any) -> Model:
    """Take transitions `(S, A1, ..., AN, S)` and rewards `(N, S, A1, ..., AN, S)`; the policies tell the sizes."""
    shapes = [np.shape(policy) for policy in policies]
    if not shapes or any(len(shape) != 2 for shape in shapes):
        raise ValueError(f"policies: expected one (states, actions) table for each agent, got shapes {shapes}")
    n_agents, n_states, actions = len(shapes), shapes[0][0], tuple(shape[1] for shape in shapes)
    shape = (n_states, *actions, n_states)
    remedy = "average over the policy and use Problem.from_chain"
    inputs.refuse_huge(f"rewards: a full table for {n_agents} agents", (n_agents, *shape), remedy)
    transitions = inputs.shaped("transitions", transitions, shape, "(states, each agent's actions, states)")
    rewards = inputs.shaped("rewards", rewards, (n_agents, *shape), "(agents, states, each agent's actions, states)")
    rows = sparse.csr_array(transitions.reshape(-1, n_states))
    table = transition_rows(rows, inputs.terminal_mask(terminal, n_states), actions)
    paid = rewards.reshape(n_agents, -1, n_states)[:, rows_of(table.indptr), table.indices].T
    strides = np.array([math.prod(actions[agent + 1 :]) for agent in range(n_agents)])
    return Model.from_rows(table, paid, n_actions=np.array(actions), strides=strides)


def toy_text_model(env: Any, policy: Any, shares: np.ndarray) -> tuple[Model, np.ndarray]:
    """Return the chain that `policy` makes of a Gymnasium table, with one added terminal state, and its start."""
    if not isinstance(env, str | gymnasium.Env):
        raise ValueError(f"env: expected a Gymnasium environment or its id, got {env!r}")
    try:
        env = gymnasium.make(env) if isinstance(env, str) else env
    except gymnasium.error.Error as error:
        raise ValueError(f"env: {error}") from error
    while isinstance(env, gymnasium.Wrapper):
        if type(env).__module__ not in ("gymnasium.wrappers.common", "gymnasium.wrappers.rendering"):
            raise ValueError(
                f"env: its table `P` knows nothing of the wrapper {type(env).__name__}; pass env.unwrapped to do "
                "without it, or build the changed table with Problem.from_chain"
            )
        env = env.env
    if not hasattr(env, "P") or getattr(env, "fickle_passenger", False):
        raise ValueError(f"env: {env} has no complete transition table `P`, as FrozenLake, CliffWalking and Taxi have")
    n_states, n_actions = int(env.observation_space.n), int(env.action_space.n)
    if policy is None:
        policy = np.full((n_states, n_actions), 1 / n_actions)
    policy = inputs.distributions("policy", inputs.shaped("policy", policy, (n_states, n_actions), "(states, actions)"))
    outcomes = [
        (state, policy[state, action] * chance, n_states if ends else following, reward)
        for state in range(n_states)
        for action in range(n_actions)
        for chance, following, reward, ends in env.P[state][action]
        if policy[state, action] * chance > 0
    ]
    state, chance, following, reward = inputs.finite("env.P", [*outcomes, (n_states, 1, n_states, 0)]).T.copy()
    # Outcomes stay apart even where they lead to one state: a fall off the cliff pays less than a step into the wall.
    row_starts = np.searchsorted(state, np.arange(n_states + 2))
    inputs.distributions("env.P", np.add.reduceat(chance, row_starts[:-1])[:, None])
    table = sparse.csr_array((chance, following.astype(np.int64), row_starts), shape=(n_states + 1, n_states + 1))
    levels, level = np.unique(reward, return_inverse=True)
    start = getattr(env, "initial_state_distrib", np.full(n_states, 1 / n_states))
    return Model.from_rows(table, np.outer(levels, shares), reward_row=level), np.append(start, 0.0)
