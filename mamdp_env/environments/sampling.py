"""Transitions from a problem, in bulk. A seed gives the very samples that the environment would."""

from collections.abc import Sequence

import numpy as np

from mamdp_env.compiling import Bound
from mamdp_env.environments.transitions import HELPERS, Behavior, Dynamics, walk
from mamdp_env.problems.process import Process
from mamdp_env.rollouts import Samples
from mamdp_env.streams import ACTIONS, stream, transition_stream


class Sampler:
    """Draws each seed's next transitions: `independent` ones from the weights `d`, or along trajectories.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> problem = problems.boyan_chain([[0, 1], [1, 0]]).replace(shared_state=False)
    >>> Sampler(problem, seeds=[0, 1, 2], independent=False).draw(100).state.shape
    (3, 100, 2)
    """

    def __init__(self, problem: Process, seeds: Sequence[int], independent: bool) -> None:
        self._problem = problem
        model = problem.model
        dynamics = Dynamics.of(problem, problem.stationary_start() if independent else problem.start)
        self._walk = Bound(walk, HELPERS, dynamics, Behavior.of(problem))
        self._streams = [(transition_stream(seed, problem.shared_state), stream(seed, ACTIONS)) for seed in seeds]
        self._n_walkers = len(problem.shape)
        self._n_choosers = problem.n_agents if model.n_summaries > 1 else 0
        self._current = None if independent else np.full((len(seeds), self._n_walkers), -1)
        self._rewards_by_state = np.array_equal(model.reward_row, model.state)
        self._discounts = problem.discount * ~problem.terminal
        self._episodic = problem.terminal.any()
        self._uniforms = np.empty((0, self._n_walkers, 2))

    @property
    def floats_per_step(self) -> int:
        """The memory that one seed's sample takes."""
        return 2 + (7 if self._episodic else 4) * self._n_walkers + 2 * self._n_choosers

    def draw(self, steps: int) -> Samples:
        """Return every seed's next transitions."""
        problem = self._problem
        n_seeds = len(self._streams)
        shape = (n_seeds, steps, self._n_walkers)
        states, next_states = np.empty((2, *shape), np.int64)
        reward_rows = None if self._rewards_by_state else np.empty(shape, np.int64)
        ratios = np.empty(shape) if problem.off_policy else None
        by_sample = None if problem.model.action_rewards is None else np.empty((n_seeds, steps, problem.n_agents))
        starting = None if self._current is None else self._current < 0

        if len(self._uniforms) < steps:  # kept between blocks, since fresh pages would cost more than the walk
            self._uniforms = np.empty((steps, self._n_walkers, 2))
        uniforms = self._uniforms[:steps]
        outputs = states, next_states, reward_rows, self._current, ratios, by_sample
        for seed, (transitions, actions) in enumerate(self._streams):
            transitions.random(out=uniforms)
            choices = actions.random((steps, self._n_choosers)) if self._n_choosers else None
            self._walk(uniforms, choices, *(None if x is None else x[seed] for x in outputs))

        rewards = problem.model.rewards
        reward_rows = states if reward_rows is None else reward_rows
        if by_sample is not None:  # every sample then has a row of its own
            rewards = by_sample.reshape(-1, problem.n_agents)
            reward_rows = np.arange(states.size).reshape(shape)
        parts: list = [states, next_states, reward_rows, *self._episodes(next_states, starting), ratios]
        if problem.shared_state:
            parts = [None if part is None else part[..., 0] for part in parts]
        return Samples(problem.features, rewards, *parts)

    def _episodes(self, next_states: np.ndarray, starting: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's discount, and whether it begins an episode, given which walkers' first samples do."""
        shape = next_states.shape
        first = np.full(shape if self._episodic else (*shape[:2], 1), float(starting is None))
        discount = self._discounts.take(next_states) if self._episodic else np.full_like(first, self._problem.discount)
        if starting is not None:
            first[:, :1] = starting[:, None, : first.shape[2]]
            if self._episodic:
                first[:, 1:] = self._problem.terminal.take(next_states[:, :-1])
        return discount, first
