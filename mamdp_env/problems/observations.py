"""The layout of an observation: `[ features | for each neighbour: last action, message | link mask ]`."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import DTypeLike

from mamdp_env import validation
from mamdp_env.adapters import Observations
from mamdp_env.briefing import Briefing
from mamdp_env.compiling import compiled
from mamdp_env.problems.process import Process

NO_ACTION = -1.0
MAX_MESSAGE = 1e30  # trainers need a finite Box
MAX_TEMPLATES = 2**17  # numbers, which must stay in the cache


class Parts(NamedTuple):
    """An observation's parts. There is a slot for each neighbour, in the graph's order, and then unused ones."""

    features: np.ndarray  # (..., features)
    actions: np.ndarray  # (..., slots), -1 where none arrived
    messages: np.ndarray  # (..., slots, message_size), 0 where none arrived
    mask: np.ndarray  # (..., slots), true where something arrived


class Received(NamedTuple):
    """What the last step brought, in each copy. An empty part leaves the observation as it is after a reset."""

    actions: np.ndarray = np.empty((0, 0), np.int64)  # (copies, senders)
    messages: np.ndarray = np.empty((0, 0, 0))  # (copies, senders, message_size)
    arrived: np.ndarray = np.empty((0, 0), bool)  # (copies, links)
    episodes: np.ndarray = np.empty((0, 0, 0))  # (copies, agents, 2), on own trajectories
    cycles: np.ndarray = np.empty(0, np.int64)  # (copies,), 0 where a copy was just reset and has heard nothing


class ObservationLayout(ABC):
    """Where each part of an observation stands, for any kind of problem. `n_extras` entries follow the mask.

    It is also the problem's `Lookup`.
    """

    #: Where observations tell how an agent's own episode went, the most that those two entries can be.
    largest_episodes: tuple[bool, float] | None = None

    def __init__(
        self, briefing: Briefing, n_features: int, largest: float, n_extras: int, message_size: int, dtype: DTypeLike
    ) -> None:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype: expected float32 or float64, got {dtype}")
        network = briefing.network
        self.n_features = n_features
        self.agents = briefing.agents
        self.message_size = message_size = validation.count("message_size", message_size, least=0)
        self._sights = np.zeros((2, 0), np.uintp)  # the states that are shown one-hot, and where
        self._n_slots = int(network.degrees.max())
        self._slot_size = 1 + message_size
        self._mask_start = self.n_features + self._n_slots * self._slot_size
        self._state_place = self._mask_start + self._n_slots

        size = self._state_place + n_extras
        validation.refuse_huge(
            "observations", (network.n_agents, size), "use a graph without hubs, or shorter messages"
        )

        #: Each link's slot in its receiver's observation.
        self.slots = np.arange(len(network.senders)) - network.incoming.indptr[network.receivers]
        slot_places = network.receivers * size + self.n_features + self.slots * self._slot_size
        mask_places = network.receivers * size + self._mask_start + self.slots
        self._links = np.array([network.senders, slot_places, mask_places], np.uintp)
        self._blank = np.zeros((network.n_agents, size), dtype)
        self._blank[:, self.n_features : self._mask_start : self._slot_size] = NO_ACTION
        self._blank.flat[mask_places] = 1

        low = np.zeros_like(self._blank[0])
        high = np.ones_like(self._blank[0])
        for bound, sign, action in ((low, -1, NO_ACTION), (high, 1, max(briefing.n_actions) - 1)):
            features, actions, messages, _ = self.unpack(bound)
            features[:] = sign * largest
            actions[:] = action
            messages[:] = sign * MAX_MESSAGE
        self.space = Box(low, high, dtype=low.dtype.type)

    @property
    @abstractmethod
    def table_rows(self) -> list[np.ndarray]:
        """As in `Lookup`."""

    @abstractmethod
    def rows(self, features: np.ndarray) -> np.ndarray:
        """As in `Lookup`."""

    @abstractmethod
    def features(self, observations: Observations) -> np.ndarray:
        """Return the features `(..., features)` of a shared state, and else each agent's `(..., agents, features)`."""

    def entries(self, observations: Observations) -> np.ndarray:
        """Return the entry of each agent's table of behaviour that applies, `(..., 1 or agents)`."""
        return self.rows(self.features(observations))

    def episodes(self, observations: Observations) -> np.ndarray:
        """Return whether each agent's own episode ended, and the ratio of its last action, as `(..., agents, 2)`."""
        return self.stacked(observations)[..., -2:]

    @abstractmethod
    def write_entries(self, entries: np.ndarray, received: Received) -> np.ndarray:
        """Return observations in which each agent sees these entries `(copies,)` of its policy's table, cyclically."""

    def write(self, states: np.ndarray, received: Received) -> np.ndarray:
        """Return fresh observations `(copies, agents, size)`, given the states `(copies, 1 or agents)`."""
        observations = np.empty((len(states), *self._blank.shape), self._blank.dtype)
        entries = observations.reshape(len(states), -1)
        compiled(_write)(entries, *self._templates, len(self._blank), states, self._sights, self._links, *received)
        return observations

    def stacked(self, observations: Observations) -> np.ndarray:
        """Return a dict of observations, or an array of any kind, as `(..., agents, size)`."""
        if _by_agent(observations):
            return np.array([observations[agent] for agent in self.agents])
        return self.checked(np.asarray(observations))

    def unpack(self, observation: np.ndarray) -> Parts:
        """Name the parts of observations `(..., size)`."""
        if np.shape(observation)[-1:] != self._blank.shape[1:]:
            raise ValueError(f"observation: expected shape (..., {self._blank.shape[1]}), got {np.shape(observation)}")
        slots = observation[..., self.n_features : self._mask_start]
        slots = slots.reshape(*slots.shape[:-1], self._n_slots, self._slot_size)
        mask = observation[..., self._mask_start : self._state_place] > 0
        return Parts(observation[..., : self.n_features], slots[..., 0], slots[..., 1:], mask)

    def checked(self, observations: np.ndarray) -> np.ndarray:
        """Refuse an array that is not `(..., agents, size)`."""
        if observations.shape[-2:] != self._blank.shape:
            raise ValueError(
                f"observations: expected a dict by agent, or shape (envs, agents, size) = (envs, {len(self._blank)}, "
                f"{self._blank.shape[1]}); got {observations.shape}"
            )
        return observations

    @cached_property
    def _templates(self) -> tuple[np.ndarray, np.ndarray]:
        """All agents' blank observations end to end, for each state or for all, and a table of features to add."""
        return self._blank.reshape(1, -1), self._blank[:0]


class TabularLayout(ObservationLayout):
    """Writes and reads all agents' observations of a `Problem`.

    Where states with the same features call for different actions, one more entry tells the state, as its number over
    the number of states. On own trajectories two entries follow: whether the agent's episode has just ended, so that
    the features are those of a new start, and the importance ratio of its last action.
    """

    def __init__(self, problem: Process, message_size: int, dtype: DTypeLike) -> None:
        sizes = np.abs(problem.features).max(axis=0)
        single = np.finfo(np.float32)
        unfit = (sizes > single.max) | ((sizes > 0) & (sizes < single.tiny))
        if np.dtype(dtype) == np.float32 and unfit.any():
            raise ValueError(f"dtype: feature {unfit.argmax()} is outside float32's range; pass dtype=np.float64")
        self.feature_table = problem.features.astype(dtype)
        self._shared_state = problem.shared_state
        # No agent acts in a terminal state, so a policy is asked about another in its place.
        stand_ins = np.where(problem.terminal, problem.terminal.argmin(), np.arange(problem.n_states))
        self._stand_ins = stand_ins[:, None]
        self._tells_state = False
        if problem.behavior.shape[1] > 1:
            _, state_of_key, twin = self._distinct
            self._tells_state = not np.array_equal(problem.behavior[:, state_of_key[twin]], problem.behavior)
        n_extras = self._tells_state + 2 * (not problem.shared_state)
        largest = np.abs(self.feature_table).max() or 1.0
        super().__init__(problem.briefing, problem.n_features, largest, n_extras, message_size, dtype)
        if not problem.shared_state:
            self._blank[:, -1] = 1
            self.space.high[-1] = problem.briefing.max_ratio
            self.largest_episodes = bool(problem.terminal.any()), problem.briefing.max_ratio

    @property
    def table_rows(self) -> list[np.ndarray]:
        return [self._distinct[2]] * len(self.agents)

    def rows(self, features: np.ndarray) -> np.ndarray:
        known = self._distinct[0]
        keys = as_keys(np.asarray(features, self.feature_table.dtype))
        found = np.minimum(known.searchsorted(keys), len(known) - 1)
        if np.any(known[found] != keys):
            raise ValueError("observations: their features are no state's; pass them as the environment gave them")
        return np.expand_dims(found, -1) if self._shared_state else found

    def write_entries(self, entries: np.ndarray, received: Received) -> np.ndarray:
        return self.write(self._stand_ins[entries], received)

    def write(self, states: np.ndarray, received: Received) -> np.ndarray:
        observations = super().write(states, received)
        if self._tells_state:
            observations[..., self._state_place] = states / len(self.feature_table)
        return observations

    def features(self, observations: Observations) -> np.ndarray:
        if not self._shared_state:
            return self.stacked(observations)[..., : self.n_features]
        first = next(iter(observations.values())) if _by_agent(observations) else self.stacked(observations)[..., 0, :]
        return first[..., : self.n_features]

    @cached_property
    def _templates(self) -> tuple[np.ndarray, np.ndarray]:
        if not self._shared_state or len(self.feature_table) * self._blank.size > MAX_TEMPLATES:
            return self._blank.reshape(1, -1), self.feature_table
        templates = np.tile(self._blank, (len(self.feature_table), 1, 1))
        templates[..., : self.n_features] = self.feature_table[:, None]
        return templates.reshape(len(templates), -1), self.feature_table[:0]

    def entries(self, observations: Observations) -> np.ndarray:
        if not self._tells_state:
            return self._distinct[1][super().entries(observations)]  # any state with these features will do
        fraction = self.stacked(observations)[..., self._state_place].astype(np.float64)
        return np.rint(fraction * len(self.feature_table)).astype(np.int64)

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct feature vectors in order, a state that has each, and each state's place among them."""
        return np.unique(as_keys(self.feature_table), return_index=True, return_inverse=True)


def as_keys(features: np.ndarray) -> np.ndarray:
    """Return each vector as one item that can be sorted and searched for."""
    return np.ascontiguousarray(features).view(f"V{features.shape[-1] * features.itemsize}")[..., 0]


def _by_agent(observations: Observations) -> bool:
    return hasattr(observations, "values") and not hasattr(observations, "shape")  # a tensor has both


def _write(
    observations: np.ndarray,
    templates: np.ndarray,
    features: np.ndarray,
    n_agents: int,
    states: np.ndarray,
    sights: np.ndarray,
    links: np.ndarray,
    actions: np.ndarray,
    messages: np.ndarray,
    arrived: np.ndarray,
    episodes: np.ndarray,
    cycles: np.ndarray,
) -> None:
    """Fill in `observations` `(copies, agents * size)`. `links` has each link's sender, slot and place in the mask."""
    size = observations.shape[1] // n_agents
    senders = links[0]
    slots = links[1]
    masks = links[2]
    seen = sights[0]
    places = sights[1]
    for copy in range(len(observations)):
        entries = observations[copy]
        template = templates[min(states[copy, 0], len(templates) - 1)]
        for place in range(len(template)):
            entries[place] = template[place]
        for agent in range(n_agents if len(features) else 0):
            state = np.uintp(states[copy, min(agent, states.shape[1] - 1)])
            for feature in range(features.shape[1]):
                entries[np.uintp(agent * size + feature)] = features[state, feature]
        own_states = states[copy]
        for sight in range(len(seen)):
            entries[places[sight] + np.uintp(own_states[seen[sight]])] = 1
        if len(cycles) and cycles[copy] == 0:
            continue
        if len(actions):
            chosen = actions[copy]
            for link in range(len(senders)):
                entries[slots[link]] = chosen[senders[link]]
        if len(messages):
            for link in range(len(senders)):
                for entry in range(messages.shape[2]):
                    entries[slots[link] + np.uintp(1 + entry)] = messages[copy, senders[link], entry]
        if len(arrived):
            for link in range(len(senders)):
                if not arrived[copy, link]:
                    entries[slots[link]] = NO_ACTION
                    entries[masks[link]] = 0
                    for entry in range(messages.shape[2]):
                        entries[slots[link] + np.uintp(1 + entry)] = 0
        if len(episodes):
            for agent in range(n_agents):
                entries[(agent + 1) * size - 2] = episodes[copy, agent, 0]
                entries[(agent + 1) * size - 1] = episodes[copy, agent, 1]
