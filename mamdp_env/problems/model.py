"""The dynamics and rewards of a networked MDP, in a form whose size does not grow with the joint action space."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A sparse table of outcomes, with a row for each chain, state and *summary* of the actions.

    On a shared state there is one chain, and the summary is `strides @ actions`: the joint action's index in a full
    table, or the number of agents at work. Otherwise each agent acts alone, in the one chain or in its own, and the
    summary is its action. An outcome pays `rewards[reward_row, agent]`, plus `action_rewards[agent, state, action]`.
    """

    row_starts: np.ndarray  # (chains * states * summaries + 1,), into the three arrays over outcomes
    probability: np.ndarray
    next_state: np.ndarray
    reward_row: np.ndarray
    rewards: np.ndarray  # (reward rows, agents)
    n_actions: np.ndarray  # (agents,)
    strides: np.ndarray  # (agents,)
    action_rewards: np.ndarray | None = None  # (agents, states or 1, actions); only on a shared state
    shared_state: bool = True
    n_chains: int = 1

    @classmethod
    def from_rows(
        cls,
        table: sparse.csr_array,
        rewards: np.ndarray,
        reward_row: np.ndarray | None = None,
        *,
        n_actions: np.ndarray | int = 1,
        strides: np.ndarray | int = 1,
        **others: Any,
    ) -> "Model":
        """Take a table `(rows, next states)`. By default each of its stored entries has a row of `rewards`."""
        n_agents = rewards.shape[1]
        return cls(
            row_starts=table.indptr.astype(np.int64),
            probability=table.data,
            next_state=table.indices.astype(np.int64),
            reward_row=np.arange(table.nnz) if reward_row is None else reward_row.astype(np.int64),
            rewards=np.ascontiguousarray(rewards, np.float64),
            n_actions=np.full(n_agents, n_actions, np.int64),
            strides=np.full(n_agents, strides, np.int64),
            **others,
        )

    @cached_property
    def n_summaries(self) -> int:
        """The rows that each state has."""
        return int(self.strides @ (self.n_actions - 1) + 1 if self.shared_state else self.n_actions[0])

    @property
    def n_states(self) -> int:
        """The states of one chain."""
        return (len(self.row_starts) - 1) // (self.n_chains * self.n_summaries)

    @cached_property
    def row(self) -> np.ndarray:
        """The row of each outcome, which is `(chain * n_states + state) * n_summaries + summary`."""
        return rows_of(self.row_starts)

    @cached_property
    def state(self) -> np.ndarray:
        """The state that each outcome leaves."""
        return self.row // self.n_summaries % self.n_states

    @cached_property
    def cumulative(self) -> np.ndarray:
        """The running total of `probability` within each row, which ends on exactly 1."""
        totals = np.cumsum(self.probability)
        totals -= np.append(0.0, totals)[self.row_starts[self.row]]
        return totals / totals[self.row_starts[self.row + 1] - 1]

    def of_agent(self, agent: int) -> "Model":
        """Return the model with only the chain that this agent walks."""
        if self.n_chains == 1:
            return self
        n_rows = self.n_states * self.n_summaries
        row_starts = self.row_starts[agent * n_rows : (agent + 1) * n_rows + 1]
        outcomes = slice(row_starts[0], row_starts[-1])
        return dataclasses.replace(
            self,
            row_starts=row_starts - row_starts[0],
            probability=self.probability[outcomes],
            next_state=self.next_state[outcomes],
            reward_row=self.reward_row[outcomes],
            n_chains=1,
        )

    def probabilities(self, policies: np.ndarray) -> np.ndarray:
        """Return each outcome's probability given its state alone, for a model of one chain.

        `policies` is `(agents, states or 1, actions)` on a shared state, and else has the one agent's table.
        """
        summaries = self.by_summary(policies, np.add, np.multiply, 0)
        return self.probability * np.broadcast_to(summaries, (self.n_states, self.n_summaries)).ravel()[self.row]

    def by_summary(self, tables: np.ndarray, gather: np.ufunc, join: np.ufunc, nothing: float) -> np.ndarray:
        """`join` the agents' entries for each joint action, and `gather` those with one summary, by a convolution.

        `tables` is `(agents, states, actions)`, and the result `(states, summaries)`.
        """
        result = np.full((tables.shape[1], self.n_summaries), nothing, np.float64)
        result[:, 0] = join.identity
        for agent in np.flatnonzero(self.n_actions[: len(tables)] > 1):
            before = result
            result = np.full_like(before, nothing)
            for action in range(self.n_actions[agent]):
                shift = action * self.strides[agent]
                joined = join(before[:, : self.n_summaries - shift], tables[agent, :, action, None])
                result[:, shift:] = gather(result[:, shift:], joined)
        return result

    def expected_action_rewards(self, policies: np.ndarray) -> np.ndarray:
        """Return what the actions themselves pay under these policies, as `(agents, states)`."""
        expected = 0.0 if self.action_rewards is None else np.vecdot(policies, self.action_rewards)
        return np.broadcast_to(expected, (len(self.n_actions), self.n_states))

    def folded(self, policies: np.ndarray, shared_state: bool) -> "Model":
        """Return the chain that these policies make of a model of one chain. No agent has a choice in it."""
        probability = self.probabilities(policies)
        occurs = probability > 0
        rewards = self.rewards
        reward_row = self.reward_row[occurs]
        if self.action_rewards is not None:
            pairs, reward_row = np.unique(self.state[occurs] * len(rewards) + reward_row, return_inverse=True)
            states, old_rows = np.divmod(pairs, len(rewards))
            rewards = rewards[old_rows] + self.expected_action_rewards(policies).T[states]
        row_starts = np.searchsorted(self.state[occurs], np.arange(self.n_states + 1))
        table = sparse.csr_array((probability[occurs], self.next_state[occurs], row_starts))
        return Model.from_rows(table, rewards, reward_row, shared_state=shared_state)


def rows_of(row_starts: np.ndarray) -> np.ndarray:
    """Return the row of each stored entry of a sparse matrix."""
    return np.repeat(np.arange(len(row_starts) - 1), np.diff(row_starts))
