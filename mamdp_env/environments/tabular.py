"""The simulation of a `Problem`, whose states are listed in one table."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mamdp_env.compiling import Bound
from mamdp_env.environments.simulation import Simulation
from mamdp_env.environments.transitions import HELPERS, Copies, Dynamics, play, restart
from mamdp_env.problems.observations import TabularLayout
from mamdp_env.problems.problem import Problem
from mamdp_env.streams import transition_stream

MOST_ROWS_AHEAD = 509  # not a power of two, or the copies' rows would crowd into one set of the cache
MOST_UNIFORMS_AHEAD = 2**21


class TabularSimulation(Simulation):
    """The team walks one trajectory, or each agent its own."""

    problem: Problem
    layout: TabularLayout

    def _loops(self) -> tuple[Bound, Bound]:
        n_copies, n_walkers = self.states.shape
        rows_ahead = int(np.clip(MOST_UNIFORMS_AHEAD // (2 * self.states.size), 5, MOST_ROWS_AHEAD))
        self._restarted = np.zeros(self.states.shape, bool)
        self._uniforms = np.zeros((n_copies, rows_ahead, n_walkers, 2))
        self._cursors = np.zeros(n_copies, np.int64)
        self._streams: dict = {}  # by copy
        self._rows_left = 0  # that every copy is sure to have
        copies = Copies(self.states, self.cycles, self.steps, self.over, self._restarted, self._uniforms, self._cursors)
        first = Dynamics.of(self.problem, self.problem.start), copies
        return Bound(restart, HELPERS, *first), Bound(play, HELPERS, *first, self.problem.shared_state)

    def reset(self, seeds: Sequence[int | None], chosen: np.ndarray | None = None) -> None:
        self._use_row()
        super().reset(seeds, chosen)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        left = self.states.copy() if self.problem.off_policy else self.states
        self._use_row()
        outcome = super().step(actions)
        if not self.problem.shared_state:
            self._received = self._received._replace(episodes=self._episodes(left, self._actions))
        return outcome

    def observe_jointly(self) -> np.ndarray:
        return self.layout.feature_table.take(self.states[:, 0] if self.problem.shared_state else self.states, axis=0)

    def info(self) -> dict[str, np.ndarray]:
        return {} if self.problem.shared_state else {"restarted": self._restarted.copy()}

    def _seed(self, copy: int, seed: int) -> None:
        self._streams[copy] = transition_stream(seed, self.problem.shared_state)
        self._streams[copy].random(out=self._uniforms[copy])
        # As if an episode had just ended, so that the first row's starts count as unused.
        self._cursors[copy] = 0
        self.cycles[copy] = 1

    def _episodes(self, left: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return whether each agent's step from the states `left` ended its episode, and its action's ratio."""
        problem = self.problem
        episodes = np.ones((*left.shape, 2))
        episodes[..., 0] = self._restarted
        if problem.off_policy:
            ratios = np.broadcast_to(problem.ratios, (problem.n_agents, problem.n_states, problem.model.n_summaries))
            episodes[..., 1] = ratios[np.arange(problem.n_agents), left, actions]
        return episodes

    def _use_row(self) -> None:
        """See that every copy can move on by a row of uniforms, and still has the row after it."""
        uniforms = self._uniforms
        cursors = self._cursors
        if self._rows_left == 0:
            for copy in np.flatnonzero(cursors).tolist():
                unused = uniforms.shape[1] - cursors[copy]
                uniforms[copy, :unused] = uniforms[copy, -unused:]
                self._streams[copy].random(out=uniforms[copy, unused:])
            cursors[:] = 0
            self._rows_left = uniforms.shape[1] - 1
        self._rows_left -= 1
