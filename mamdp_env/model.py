"""The dynamics and rewards of a networked MDP, in a form whose size does not grow with the joint action space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mamdp_env import inputs


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A sparse table of outcomes, with a row for each state and each *summary* of the joint action.

    The summary is `strides @ actions`: the joint action's index in a full table, or the number of agents at work.
    An outcome pays the agents `rewards[reward_row]`, plus `action_rewards[agent, action]` where that is given.
    """

    row_starts: np.ndarray  # (states * summaries + 1,), into the three arrays over outcomes
    probability: np.ndarray
    next_state: np.ndarray
    reward_row: np.ndarray
    rewards: np.ndarray  # (reward rows, agents)
    n_actions: np.ndarray  # (agents,)
    strides: np.ndarray  # (agents,)
    action_rewards: np.ndarray | None = None  # (agents, actions)

    @classmethod
    def from_rows(
        cls,
        table: sparse.csr_array,
        rewards: np.ndarray,
        reward_row: np.ndarray | None = None,
        n_actions: np.ndarray | None = None,
        strides: np.ndarray | None = None,
        action_rewards: np.ndarray | None = None,
    ) -> "Model":
        """By default each stored entry of `table` has a row of `rewards`, and no agent has a choice."""
        n_agents = rewards.shape[1]
        return cls(
            row_starts=table.indptr.astype(np.int64),
            probability=table.data,
            next_state=table.indices.astype(np.int64),
            reward_row=np.arange(table.nnz) if reward_row is None else reward_row.astype(np.int64),
            rewards=np.ascontiguousarray(rewards),
            n_actions=np.ones(n_agents, np.int64) if n_actions is None else n_actions,
            strides=np.ones(n_agents, np.int64) if strides is None else strides,
            action_rewards=action_rewards,
        )

    @cached_property
    def n_summaries(self) -> int:
        return int(self.strides @ (self.n_actions - 1)) + 1

    @property
    def n_states(self) -> int:
        return (len(self.row_starts) - 1) // self.n_summaries

    @cached_property
    def row(self) -> np.ndarray:
        """The row of each outcome, which is `state * n_summaries + summary`."""
        return rows_of(self.row_starts)

    @cached_property
    def cumulative(self) -> np.ndarray:
        """The running total of `probability` within each row."""
        totals = np.cumsum(self.probability)
        return totals - np.append(0.0, totals)[self.row_starts[self.row]]

    def chances(self, policies: np.ndarray) -> np.ndarray:
        """Return each outcome's probability given its state alone, under policies `(agents, states or 1, actions)`."""
        summaries = np.zeros((policies.shape[1], self.n_summaries))
        summaries[:, 0] = 1
        for agent in np.flatnonzero(self.n_actions > 1):  # a convolution, one agent at a time
            before, summaries = summaries, np.zeros_like(summaries)
            for action in range(self.n_actions[agent]):
                shift = action * self.strides[agent]
                summaries[:, shift:] += before[:, : self.n_summaries - shift] * policies[agent, :, action, None]
        return self.probability * np.broadcast_to(summaries, (self.n_states, self.n_summaries)).ravel()[self.row]


def rows_of(row_starts: np.ndarray) -> np.ndarray:
    """Return the row of each stored entry of a sparse matrix."""
    return np.repeat(np.arange(len(row_starts) - 1), np.diff(row_starts))


def transition_rows(table: sparse.csr_array, terminal: np.ndarray, actions: tuple[int, ...] = ()) -> sparse.csr_array:
    """Check rows over `(states, *actions)` as probabilities. A terminal state's rows, never used, become self-loops."""
    n_rows, n_states = table.shape
    state = np.arange(n_rows) // (n_rows // n_states)
    unused = terminal[state]
    loops = sparse.csr_array((1.0 * unused, state, np.arange(n_rows + 1)), shape=table.shape)
    table = sparse.csr_array(sparse.diags_array(1.0 * ~unused) @ table + loops)
    table.eliminate_zeros()
    table.sort_indices()
    totals, negative = table.sum(axis=1), (table < 0).sum(axis=1) > 0
    for row in np.flatnonzero(negative | ~(np.abs(totals - 1) <= inputs.ROW_TOLERANCE))[:1]:
        place = ", ".join(map(str, np.unravel_index(row, (n_states, *actions))))
        fault = "has a negative entry" if negative[row] else f"sums to {totals[row]:.9g}, not 1"
        remedy = "list terminal states in `terminal=`"
        if not actions and np.allclose(table.sum(axis=0), 1):
            remedy = "its columns sum to 1, so transpose it"
        raise ValueError(f"transitions: row {place} {fault}; {remedy}")
    table.data /= totals[rows_of(table.indptr)]
    return table
