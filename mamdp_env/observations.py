"""The layout of an observation: `[ features | for each neighbour: last action, message | link mask ]`."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from mamdp_env import inputs
from mamdp_env.briefing import Observations
from mamdp_env.problem import Problem
from mamdp_env.sampling import cumulative_policies

NO_ACTION = -1.0
MAX_MESSAGE = 1e30  # trainers need a finite Box


class Parts(NamedTuple):
    """An observation's parts. There is a slot for each neighbour, in the graph's order, and then unused ones."""

    features: np.ndarray  # (features,)
    actions: np.ndarray  # (slots,), -1 where none arrived
    messages: np.ndarray  # (slots, message_size), 0 where none arrived
    mask: np.ndarray  # (slots,), true where something arrived


class Layout:
    """Writes and reads all agents' observations, and follows the problem's policy from them.

    Where states with the same features call for different actions, one more entry at the end tells the state, as its
    number over the number of states.
    """

    def __init__(self, problem: Problem, message_size: int, dtype: Any) -> None:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype: expected float32 or float64, got {dtype}")
        network, self.n_features = problem.network, problem.n_features
        self._n_slots, self._slot_size = int(network.degrees.max()), 1 + message_size
        self._mask_start = self.n_features + self._n_slots * self._slot_size
        self._features = problem.features.astype(dtype)
        self._policies = cumulative_policies(problem.policies)
        self._agents = [f"agent_{agent}" for agent in range(problem.n_agents)]

        follows_state = problem.policies.shape[1] > 1
        self._state_of = {row.tobytes(): state for state, row in enumerate(self._features)} if follows_state else {}
        twins = [self._state_of[row.tobytes()] for row in self._features] if follows_state else [0]
        self._tells_state = not np.array_equal(problem.policies[:, twins], problem.policies)
        size = self._mask_start + self._n_slots + self._tells_state
        inputs.refuse_huge("observations", (problem.n_agents, size), "use a graph without hubs, or shorter messages")

        slot = np.arange(len(network.senders)) - network.incoming.indptr[network.receivers]
        self._senders = network.senders.astype(np.intp)
        self._action_places = network.receivers * size + self.n_features + slot * self._slot_size
        self._message_places = self._action_places[:, None] + np.arange(1, self._slot_size)
        self._mask_places = network.receivers * size + self._mask_start + slot
        self._blank = np.zeros((problem.n_agents, size), dtype)
        self._blank[:, self.n_features : self._mask_start : self._slot_size] = NO_ACTION
        self._blank.flat[self._mask_places] = 1

        largest = np.abs(self._features).max() or 1.0
        low, high = np.zeros(size, dtype), np.ones(size, dtype)
        for bound, sign, action in ((low, -1, NO_ACTION), (high, 1, problem.model.n_actions.max() - 1)):
            features, actions, messages, _ = self.unpack(bound)
            features[:], actions[:], messages[:] = sign * largest, action, sign * MAX_MESSAGE
        self.space = Box(low, high, dtype=np.dtype(dtype).type)

    def write(
        self,
        state: int,
        actions: np.ndarray | None = None,
        messages: np.ndarray | None = None,
        delivered: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return fresh observations `(agents, size)`. By default the slots are blank and every link is up."""
        observations = self._blank.copy()
        entries = observations.ravel()
        observations[:, : self.n_features] = self._features[state]
        if actions is not None:
            entries[self._action_places] = actions[self._senders]
        if messages is not None:
            entries[self._message_places] = messages[self._senders]
        if delivered is not None:
            entries[self._action_places[~delivered]] = NO_ACTION
            entries[self._message_places[~delivered]] = entries[self._mask_places[~delivered]] = 0
        if self._tells_state:
            observations[:, -1] = state / len(self._features)
        return observations

    def unpack(self, observation: np.ndarray) -> Parts:
        """Name the parts of one agent's observation."""
        if np.shape(observation) != self._blank.shape[1:]:
            raise ValueError(f"observation: expected shape {self._blank.shape[1:]}, got {np.shape(observation)}")
        slots = observation[self.n_features : self._mask_start].reshape(self._n_slots, self._slot_size)
        mask = observation[self._mask_start : self._mask_start + self._n_slots] > 0
        return Parts(observation[: self.n_features], slots[:, 0], slots[:, 1:], mask)

    def features(self, observations: Observations) -> np.ndarray:
        """Return the features of the state, which all agents see alike."""
        return next(iter(observations.values()))[: self.n_features]

    def act(self, observations: Observations, rng: np.random.Generator) -> dict[str, int]:
        """Draw every agent's action from the problem's policy."""
        state = 0
        if self._tells_state:
            state = round(float(next(iter(observations.values()))[-1]) * len(self._features))
        elif self._state_of:
            state = self._state_of[np.asarray(self.features(observations), self._features.dtype).tobytes()]
        actions = (self._policies[:, state] <= rng.random((len(self._agents), 1))).sum(axis=1)
        return dict(zip(self._agents, actions.tolist(), strict=True))
