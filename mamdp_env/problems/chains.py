"""The Markov chain that a policy makes of a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mamdp_env import markov
from mamdp_env.problems.model import Model


class Outcomes(NamedTuple):
    """All that one independent sample can be, as flat arrays. It pays `model.rewards[reward_row]`."""

    probability: np.ndarray
    state: np.ndarray
    next_state: np.ndarray
    ratio: np.ndarray
    reward_row: np.ndarray


@dataclass(frozen=True, eq=False)
class Chain:
    """What some `agents` walk by following `behavior`, while they evaluate `policies`."""

    model: Model
    agents: slice
    policies: np.ndarray
    behavior: np.ndarray
    start: np.ndarray  # (states,)
    terminal: np.ndarray  # (states,)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """The probability of each of the model's outcomes under the policy, given its state."""
        return self.model.probabilities(self.policies)

    @cached_property
    def transitions(self) -> sparse.csr_array:
        """The chain under the policy, `(states, states)`."""
        return self._by_state(self.probabilities, self.model.next_state, self.model.n_states)

    @cached_property
    def rewards(self) -> np.ndarray:
        """Each of the agents' expected reward under the policy on leaving each state, `(agents, states)`."""
        model = self.model
        by_row = self._by_state(self.probabilities, model.reward_row, len(model.rewards))
        expected = (by_row @ model.rewards[:, self.agents]).T + model.expected_action_rewards(self.policies)[
            self.agents
        ]
        expected[:, self.terminal] = 0
        return expected

    @cached_property
    def visit_frequencies(self) -> np.ndarray:
        """The long-run share of steps that the behaviour takes from each state, when episodes start again."""
        frequencies = markov.long_run_frequencies(self._restarting, np.append(self.start, 0.0), self.closed_classes)
        frequencies = frequencies[:-1] * ~self.terminal
        return frequencies / frequencies.sum()

    @cached_property
    def closed_classes(self) -> np.ndarray:
        """The number of the class, if any, that a trajectory never leaves once it is in each state; else -1."""
        return markov.closed_classes(self._restarting, np.append(self.start > 0, False))

    @cached_property
    def endless(self) -> np.ndarray:
        """The mask of states from which an episode under the policy may go on for ever."""
        backwards = self.transitions.T
        return markov.reachable(backwards, ~markov.reachable(backwards, self.terminal))

    @property
    def meets_endless(self) -> bool:
        """Whether an episode starts in such a state, or the behaviour leads to one."""
        reached = markov.reachable(self._restarting, np.append(self.start > 0, False))
        return bool((self.endless & reached[:-1]).any())

    @cached_property
    def outcomes(self) -> Outcomes:
        """The outcomes that occur when a state is drawn from the visit frequencies, and the behaviour acts."""
        model = self.model
        probability = self.visit_frequencies[model.state] * self._followed
        occurs = probability > 0
        ratio = self.probabilities[occurs] / self._followed[occurs]
        return Outcomes(
            probability[occurs], model.state[occurs], model.next_state[occurs], ratio, model.reward_row[occurs]
        )

    @cached_property
    def _followed(self) -> np.ndarray:
        """The probability of each outcome under the behaviour."""
        on_policy = np.array_equal(self.behavior, self.policies)
        return self.probabilities if on_policy else self.model.probabilities(self.behavior)

    @cached_property
    def _restarting(self) -> sparse.csr_array:
        followed = self._by_state(self._followed, self.model.next_state, self.model.n_states)
        return markov.restarting(followed, self.start, self.terminal)

    def _by_state(self, probabilities: np.ndarray, column: np.ndarray, n_columns: int) -> sparse.csr_array:
        matrix = sparse.csr_array((probabilities, (self.model.state, column)), shape=(self.model.n_states, n_columns))
        matrix.eliminate_zeros()
        return matrix
