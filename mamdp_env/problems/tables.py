"""Models from the kinds of table that users bring."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mamdp_env import validation
from mamdp_env.labels import Labels, arranged
from mamdp_env.problems.model import Model, rows_of
from mamdp_env.validation import Table


def each_agents(name: str, tables: Table | Sequence[Table], ndim: int) -> dict[str, Table]:
    """Split one table of `ndim` axes for all agents, or one for each, and name the parts for messages."""
    validation.refuse_huge(name, () if sparse.issparse(tables) else getattr(tables, "shape", ()))
    if depth(tables) <= ndim:
        return {name: tables}
    parts = {f"{name} of agent {agent}": table for agent, table in enumerate(cast(Sequence[Table], tables))}
    if not parts:
        raise ValueError(f"{name}: expected a table for each agent, got none")
    return parts


def chain_model(
    transitions: dict[str, Table], rewards: Table, terminal: ArrayLike, states: Labels, agents: Labels
) -> Model:
    """Take `each_agents` transitions `(S, S)`, and rewards `(N, S)` or `(N, S, S)`."""
    tables = [_matrix(name, arranged(name, table, states, states)) for name, table in transitions.items()]
    n_states = tables[0].shape[0]
    for name, table in zip(transitions, tables, strict=True):
        if table.shape != (n_states, n_states) or not n_states:
            raise ValueError(f"{name}: expected shape (states, states) = {(n_states, n_states)}, got {table.shape}")
    ends = validation.terminal_mask(terminal, n_states)
    table, n_chains = _stacked([transition_rows(*pair, ends) for pair in zip(transitions, tables, strict=True)])
    state = rows_of(table.indptr) % n_states

    if depth(rewards) < 3:
        reward_row = state
        by_agent = _state_rewards(rewards, n_states, states, agents)
    else:
        pairs, reward_row = np.unique(state * n_states + table.indices, return_inverse=True)
        by_agent = _transition_rewards(arranged("rewards", rewards, agents, states, states), pairs, n_states, states)
    _check_one_each(len(tables), len(by_agent))
    return Model.from_rows(table, by_agent.T, reward_row, shared_state=len(tables) == 1, n_chains=n_chains)


def mdp_model(
    transitions: dict[str, Table], rewards: Table, terminal: ArrayLike, states: Labels, actions: Labels
) -> Model:
    """Take `each_agents` transitions `(S, A, S)` and rewards `(N, S, A)`, for agents that act alone."""
    if depth(rewards) != 3:
        raise ValueError(f"rewards: expected shape (agents, states, actions), got {np.shape(rewards)}")
    shape = validation.finite(*next(iter(transitions.items()))).shape
    if len(shape) != 3:
        raise ValueError(f"transitions: expected shape (states, actions, states), or one for each agent; got {shape}")
    n_states, n_actions, _ = shape
    by_agent = [
        validation.shaped(name, arranged(name, table, states, actions), shape[:2], "(states, actions)")
        for name, table in each_agents("rewards", rewards, 2).items()
    ]
    ends = validation.terminal_mask(terminal, n_states)
    tables = []
    for name, given in transitions.items():
        given = arranged(name, given, states, actions, states)
        rows = validation.shaped(name, given, (n_states, n_actions, n_states), "(states, actions, states)")
        tables.append(transition_rows(name, sparse.csr_array(rows.reshape(-1, n_states)), ends, (n_actions,)))
    _check_one_each(len(tables), len(by_agent))
    return own_model(tables, np.array(by_agent))


def own_model(tables: Sequence[sparse.csr_array], rewards: np.ndarray) -> Model:
    """Take checked tables `(S * A, S)`, one or one for each agent, and rewards `(N, S, A)`."""
    n_agents, n_states, n_actions = rewards.shape
    table, n_chains = _stacked(tables)
    reward_row = rows_of(table.indptr) % (n_states * n_actions)
    by_row = rewards.reshape(n_agents, -1).T
    return Model.from_rows(table, by_row, reward_row, n_actions=n_actions, shared_state=False, n_chains=n_chains)


def joint_action_model(transitions: Table, rewards: Table, policies: Sequence[Table], terminal: ArrayLike) -> Model:
    """Take transitions `(S, A1, ..., AN, S)` and rewards `(N, S, A1, ..., AN, S)`; the policies tell the sizes."""
    shapes = [np.shape(policy) for policy in policies]
    if not shapes or any(len(shape) != 2 for shape in shapes):
        raise ValueError(f"policies: expected one (states, actions) table for each agent, got shapes {shapes}")
    n_agents = len(shapes)
    n_states = shapes[0][0]
    actions = tuple(shape[1] for shape in shapes)
    shape = (n_states, *actions, n_states)
    remedy = "average over the policy and use Problem.from_chain"
    validation.refuse_huge(f"rewards: a full table for {n_agents} agents", (n_agents, *shape), remedy)
    moves = validation.shaped("transitions", transitions, shape, "(states, each agent's actions, states)")
    by_agent = validation.shaped(
        "rewards", rewards, (n_agents, *shape), "(agents, states, each agent's actions, states)"
    )
    rows = sparse.csr_array(moves.reshape(-1, n_states))
    table = transition_rows("transitions", rows, validation.terminal_mask(terminal, n_states), actions)
    by_outcome = by_agent.reshape(n_agents, -1, n_states)[:, rows_of(table.indptr), table.indices].T
    strides = np.array([math.prod(actions[agent + 1 :]) for agent in range(n_agents)])
    return Model.from_rows(table, by_outcome, n_actions=np.array(actions), strides=strides)


def action_tables(
    name: str, given: Table | Sequence[Table] | None, shape: tuple[int, int], states: Labels, actions: Labels
) -> list[np.ndarray] | None:
    """Check one table of action probabilities `(S, A)`, or one for each agent."""
    if given is None:
        return None
    checked = []
    for place, table in each_agents(name, given, 2).items():
        array = validation.shaped(place, arranged(place, table, states, actions), shape, "(states, actions)")
        checked.append(validation.distributions(place, array))
    return checked


def transition_rows(
    name: str, table: sparse.csr_array, terminal: np.ndarray, actions: tuple[int, ...] = ()
) -> sparse.csr_array:
    """Check rows over `(states, *actions)` as probabilities. A terminal state's rows, never used, become self-loops."""
    n_rows, n_states = table.shape
    state = np.arange(n_rows) // (n_rows // n_states)
    unused = terminal[state]
    loops = sparse.csr_array((1.0 * unused, state, np.arange(n_rows + 1)), shape=table.shape)
    table = sparse.csr_array(sparse.diags_array(1.0 * ~unused) @ table + loops)
    table.eliminate_zeros()
    table.sort_indices()
    totals = table.sum(axis=1)
    negative = (table < 0).sum(axis=1) > 0
    wrong = negative | ~validation.sums_to_one(totals, np.diff(table.indptr))
    if wrong.any():
        row = wrong.argmax()
        place = np.unravel_index(row, (n_states, *actions))
        action = f" (state {place[0]}, action {', '.join(map(str, place[1:]))})" if actions else ""
        fault = "has a negative entry" if negative[row] else f"sums to {totals[row]:.9g}, not 1"
        transposed = not actions and np.allclose(table.sum(axis=0), 1)
        remedy = "its columns sum to 1, so transpose it" if transposed else "list terminal states in `terminal=`"
        raise ValueError(f"{name}: row {', '.join(map(str, place))}{action} {fault}; {remedy}")
    table.data /= totals[rows_of(table.indptr)]
    return table


def _stacked(tables: Sequence[sparse.csr_array]) -> tuple[sparse.csr_array, int]:
    """Return the agents' tables one below the other, and their number. Equal tables are stored once."""
    if all((table != tables[0]).nnz == 0 for table in tables[1:]):
        return tables[0], 1
    return sparse.vstack(tables, format="csr"), len(tables)


def depth(table: object) -> int:
    """Return the number of axes of an array, or of nested lists of arrays, which may be sparse or ragged."""
    if isinstance(table, list | tuple):
        return 1 + (depth(table[0]) if table else 0)
    return getattr(table, "ndim", 0)


def _matrix(name: str, table: Table) -> sparse.csr_array:
    given = table if isinstance(table, sparse.sparray | sparse.spmatrix) else validation.finite(name, table)
    if given.ndim != 2:
        raise ValueError(f"{name}: expected shape (states, states), got {given.shape}")
    return sparse.csr_array(given, dtype=np.float64)


def _state_rewards(rewards: Table, n_states: int, states: Labels, agents: Labels) -> np.ndarray:
    if isinstance(rewards, list | tuple):
        rewards = [arranged("rewards", row, states) for row in rewards]
    by_agent = validation.finite("rewards", arranged("rewards", rewards, agents, states))
    if by_agent.shape[1:] != (n_states,):
        raise ValueError(
            f"rewards: expected shape (agents, {n_states}) or (agents, {n_states}, {n_states}), got {by_agent.shape}"
        )
    return by_agent


def _transition_rewards(rewards: Table, pairs: np.ndarray, n_states: int, states: Labels) -> np.ndarray:
    """Return each agent's reward for the transitions numbered `state * n_states + next_state`."""
    tables = each_agents("rewards", rewards, 2)
    validation.refuse_huge("rewards", (len(tables), len(pairs)))
    by_agent = []
    for name, given in tables.items():
        table = _matrix(name, arranged(name, given, states, states))
        if table.shape != (n_states, n_states):
            raise ValueError(f"{name}: expected shape (states, states) = {(n_states, n_states)}, got {table.shape}")
        validation.finite(name, table.data)
        by_agent.append(table[np.divmod(pairs, n_states)])
    return np.array(by_agent)


def _check_one_each(n_tables: int, n_agents: int) -> None:
    if n_tables not in (1, n_agents):
        raise ValueError(f"transitions: it has tables for {n_tables} agents, but rewards has {n_agents}")
