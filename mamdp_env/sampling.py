"""Transitions from a problem, in bulk. A seed gives the very samples that the environment would."""

from collections.abc import Sequence

import numpy as np

from mamdp_env.briefing import Samples
from mamdp_env.compiling import compiled
from mamdp_env.process import Process
from mamdp_env.streams import ACTIONS, TRANSITIONS, stream
from mamdp_env.transitions import HELPERS, Behavior, Dynamics, Path, walk


class Sampler:
    """Draws each seed's next transitions: `independent` ones from the weights `d`, or along trajectories.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> problem = problems.boyan_chain([[0, 1], [1, 0]]).replace(shared_state=False)
    >>> Sampler(problem, seeds=[0, 1, 2], independent=False).draw(100).state.shape
    (3, 100, 2)
    """

    def __init__(self, problem: Process, seeds: Sequence[int], independent: bool, _: object = None) -> None:
        self._problem, self._independent = problem, bool(independent)
        self._dynamics = Dynamics.of(problem, problem.stationary_start() if independent else problem.start)
        self._behavior = Behavior.of(problem)
        self._streams = [(stream(seed, TRANSITIONS), stream(seed, ACTIONS)) for seed in seeds]
        self._n_walkers = 1 if problem.shared_state else problem.n_agents
        self._n_choosers = problem.n_agents if problem.model.n_summaries > 1 else 0
        self._states = np.full((len(seeds), self._n_walkers), -1)

    @property
    def floats_a_step(self) -> int:
        """The memory that one seed's sample takes."""
        return 8 * self._n_walkers + 2 * self._n_choosers

    def draw(self, steps: int) -> Samples:
        """Return every seed's next transitions."""
        problem, n_seeds = self._problem, len(self._streams)
        size, actions_pay = steps * self._n_walkers, problem.model.action_rewards is not None
        state, next_state, reward_row = np.empty((3, n_seeds, size), np.int64)
        discount, first = np.empty((2, n_seeds, size))
        ratio = np.empty((n_seeds, size * problem.off_policy))
        paid = np.empty((n_seeds, steps * problem.n_agents * actions_pay))
        paths = Path(state, next_state, reward_row, discount, first, ratio, paid)

        follow = compiled(walk, *HELPERS)
        uniforms, choices = np.empty((steps, self._n_walkers, 2)), np.empty((steps, self._n_choosers))
        for seed, (transitions, actions) in enumerate(self._streams):
            transitions.random(out=uniforms)
            actions.random(out=choices)
            path, states = Path(*(part[seed] for part in paths)), self._states[seed]
            follow(self._dynamics, self._behavior, problem.discount, self._independent, states, uniforms, choices, path)

        rewards = problem.model.rewards
        if actions_pay:  # every sample then has a row of its own
            rewards, reward_row = paid.reshape(-1, problem.n_agents), np.arange(n_seeds * steps)
        shape = (n_seeds, steps) if problem.shared_state else (n_seeds, steps, problem.n_agents)
        parts = [part.reshape(shape) for part in (state, next_state, reward_row, discount, first)]
        return Samples(problem.features, rewards, *parts, ratio=ratio.reshape(shape) if problem.off_policy else None)


from mamdp_env.transitions import pick  # noqa: E402, F401  # until cooplab no longer compiles the walk itself
