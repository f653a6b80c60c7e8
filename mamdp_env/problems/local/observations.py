"""What an agent sees of its neighbourhood: its own state, one-hot, and then each neighbour's."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from mamdp_env.adapters import Observations
from mamdp_env.briefing import Briefing
from mamdp_env.problems.observations import ObservationLayout, Received


class LocalLayout(ObservationLayout):
    """Writes and reads all agents' observations of a `LocalProblem`.

    A *sight* is one agent's view of one state, its own or a neighbour's. They are ordered by agent, as in `scopes`.
    """

    def __init__(
        self,
        briefing: Briefing,
        scopes: Sequence[Sequence[int]],
        n_states: Sequence[int],
        message_size: int,
        dtype: DTypeLike,
    ) -> None:
        super().__init__(briefing, briefing.n_features, 1.0, 0, message_size, dtype)
        self.space.low[: self.n_features] = 0
        self._shapes = [tuple(n_states[j] for j in scope) for scope in scopes]
        #: Where each agent's sights begin, `(agents + 1,)`.
        self.first_sights = np.cumsum([0, *map(len, scopes)])
        #: For each sight, whose state it is, and how many rows of the viewer's tables one step of that state spans.
        self.seen = np.concatenate(scopes)
        self.strides = np.array([math.prod(shape[axis + 1 :]) for shape in self._shapes for axis in range(len(shape))])

        self._n_states = np.take(n_states, self.seen)
        viewers = np.repeat(np.arange(len(scopes)), np.diff(self.first_sights))
        slots = np.arange(len(viewers)) - self.first_sights[viewers]
        self._places = viewers * self._blank.shape[1] + slots * max(n_states)
        self._sights = np.array([self.seen, self._places], np.uintp)
        row_steps = np.zeros((len(scopes), self.n_features // max(n_states), max(n_states)))
        row_steps[viewers, slots] = np.outer(self.strides, np.arange(max(n_states)))
        self._row_steps = row_steps.reshape(len(scopes), -1)

    def features(self, observations: Observations) -> np.ndarray:
        return self.stacked(observations)[..., : self.n_features]

    def rows(self, features: np.ndarray) -> np.ndarray:
        return np.einsum("...af,af->...a", features, self._row_steps).astype(np.intp)

    @cached_property
    def table_rows(self) -> list[np.ndarray]:
        numbered = {shape: np.arange(math.prod(shape)).reshape(shape) for shape in set(self._shapes)}
        return [numbered[shape] for shape in self._shapes]

    def write_entries(self, entries: np.ndarray, received: Received) -> np.ndarray:
        observations = self.write(np.zeros((len(entries), len(self._blank)), np.int64), received)
        observations[..., : self.n_features] = 0
        states = entries[:, None] // self.strides % self._n_states
        np.put_along_axis(observations.reshape(len(entries), -1), self._places + states, 1, axis=1)
        return observations
