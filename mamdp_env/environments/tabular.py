"""The simulation of a `Problem`, whose states are listed in one table."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from mamdp_env.adapters import Observations
from mamdp_env.briefing import Briefing
from mamdp_env.compiling import Bound
from mamdp_env.environments.acting import Actor
from mamdp_env.environments.simulation import Reward, Simulation
from mamdp_env.environments.transitions import HELPERS, Copies, Dynamics, play, restart, running_totals
from mamdp_env.lookup import TableBriefing
from mamdp_env.problems.observations import TabularLayout
from mamdp_env.problems.problem import Problem
from mamdp_env.streams import transition_stream

if TYPE_CHECKING:
    from mamdp_env.environments.picture import Picture

MOST_ROWS_AHEAD = 509  # not a power of two, or the copies' rows would crowd into one set of the cache
MOST_UNIFORMS_AHEAD = 2**21


class TabularSimulation(Simulation):
    """The team walks one trajectory, or each agent its own."""

    problem: Problem
    layout: TabularLayout

    def __init__(
        self,
        problem: Problem,
        layout: TabularLayout,
        n_copies: int,
        max_cycles: int,
        show_actions: bool,
        reward: Reward,
    ) -> None:
        super().__init__(problem, layout, n_copies, max_cycles, show_actions, reward)
        n_walkers = 1 if problem.shared_state else problem.n_agents
        rows_ahead = int(np.clip(MOST_UNIFORMS_AHEAD // (2 * n_copies * n_walkers), 5, MOST_ROWS_AHEAD))
        self.states = np.full((n_copies, n_walkers), np.atleast_2d(problem.start).argmax(axis=1))
        self.state_size = n_walkers * problem.n_states
        self._copies = Copies(
            states=self.states,
            restarted=np.zeros((n_copies, n_walkers), bool),
            cycles=self.cycles,
            steps=self.steps,
            over=np.zeros(n_copies, bool),
            uniforms=np.zeros((n_copies, rows_ahead, n_walkers, 2)),
            cursors=np.zeros(n_copies, np.int64),
        )
        dynamics = Dynamics.of(problem, problem.start)
        self._restart_one = Bound(restart, HELPERS, dynamics, self._copies)
        self._play_all = Bound(play, HELPERS, dynamics, self._copies, problem.shared_state, problem.model.n_actions)
        self._streams: dict = {}  # by copy
        self._rows_left = 0  # that every copy is sure to have

    @cached_property
    def briefing(self) -> Briefing:
        briefing = self.problem.briefing
        episodes = None if briefing.shared_state else self.layout.episodes
        layout = self.layout
        policy = Actor(layout, partial(_behavior_totals, layout, running_totals(self.problem.behavior)))
        return TableBriefing.of(briefing, features=layout.features, policy=policy, episodes=episodes, lookup=layout)

    def observe_jointly(self) -> np.ndarray:
        return self.layout.feature_table.take(self.states[:, 0] if self.problem.shared_state else self.states, axis=0)

    def state(self) -> np.ndarray:
        one_hot = np.arange(self.problem.n_states) == self.states[..., None]
        return one_hot.reshape(self.n_copies, -1).astype(self.layout.space.dtype)

    def info(self) -> dict[str, np.ndarray]:
        return {} if self.problem.shared_state else {"restarted": self._copies.restarted.copy()}

    def _seed(self, copy: int, seed: int) -> None:
        self._streams[copy] = transition_stream(seed, self.problem.shared_state)
        self._streams[copy].random(out=self._copies.uniforms[copy])
        # As if an episode had just ended, so that the first row's starts count as unused.
        self._copies.cursors[copy] = 0
        self.cycles[copy] = 1

    def _restart(self, copies: Sequence[int]) -> None:
        self._use_row()
        for copy in copies:
            self._restart_one(copy)

    def _play(self, actions: np.ndarray, rewards: np.ndarray, flags: np.ndarray) -> bool:
        left = self.states.copy() if self.problem.off_policy else self.states
        self._use_row()
        if not self._play_all(self.max_cycles, actions, rewards, flags):
            return False
        if not self.problem.shared_state:
            self._received = self._received._replace(episodes=self._episodes(left, actions))
        return True

    def _new_picture(self) -> "Picture":
        from mamdp_env.environments.picture import TabularPicture

        return TabularPicture(self.problem)

    def _episodes(self, left: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return whether each agent's step from the states `left` ended its episode, and its action's ratio."""
        problem = self.problem
        episodes = np.ones((*left.shape, 2))
        episodes[..., 0] = self._copies.restarted
        if problem.off_policy:
            ratios = np.broadcast_to(problem.ratios, (problem.n_agents, problem.n_states, problem.model.n_summaries))
            episodes[..., 1] = ratios[np.arange(problem.n_agents), left, actions]
        return episodes

    def _use_row(self) -> None:
        """See that every copy can move on by a row of uniforms, and still has the row after it."""
        uniforms = self._copies.uniforms
        cursors = self._copies.cursors
        if self._rows_left == 0:
            for copy in np.flatnonzero(cursors).tolist():
                unused = uniforms.shape[1] - cursors[copy]
                uniforms[copy, :unused] = uniforms[copy, -unused:]
                self._streams[copy].random(out=uniforms[copy, unused:])
            cursors[:] = 0
            self._rows_left = uniforms.shape[1] - 1
        self._rows_left -= 1


def _behavior_totals(layout: TabularLayout, totals: np.ndarray, observations: Observations) -> np.ndarray:
    """Look the observations up in running totals `(agents or 1, states or 1, actions)`."""
    if totals.shape[1] == 1:
        return totals[:, 0]
    return totals[np.arange(len(totals)), layout.states(observations)]
