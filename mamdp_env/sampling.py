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

    def __init__(self, problem: Process, seeds: Sequence[int], independent: bool) -> None:
        self._problem = problem
        self._dynamics = Dynamics.of(problem, problem.stationary_start() if independent else problem.start)
        self._behavior = Behavior.of(problem)
        self._streams = [(stream(seed, TRANSITIONS), stream(seed, ACTIONS)) for seed in seeds]
        self._n_walkers = 1 if problem.shared_state else problem.n_agents
        self._n_choosers = problem.n_agents if problem.model.n_summaries > 1 else 0
        self._states = None if independent else np.full((len(seeds), self._n_walkers), -1)

    @property
    def floats_a_step(self) -> int:
        """The memory that one seed's sample takes."""
        return 8 * self._n_walkers + 2 * self._n_choosers

    def draw(self, steps: int) -> Samples:
        """Return every seed's next transitions."""
        problem, n_seeds = self._problem, len(self._streams)
        size = steps * self._n_walkers
        paths = Path(*np.empty((3, n_seeds, size), np.int64), *np.empty((2, n_seeds, size)))
        ratios = np.empty((n_seeds, size)) if problem.off_policy else None
        paid = None if problem.model.action_rewards is None else np.empty((n_seeds, steps, problem.n_agents))

        follow = compiled(walk, *HELPERS)
        for seed, (transitions, actions) in enumerate(self._streams):
            uniforms = transitions.random((steps, self._n_walkers, 2))
            choices = actions.random((steps, self._n_choosers)) if self._n_choosers else None
            path = Path(*(part[seed] for part in paths))
            states, ratio, rewards = (None if part is None else part[seed] for part in (self._states, ratios, paid))
            follow(self._dynamics, self._behavior, problem.discount, uniforms, path, states, choices, ratio, rewards)

        table = problem.model.rewards
        if paid is not None:  # every sample then has a row of its own
            table, paths = paid.reshape(-1, problem.n_agents), paths._replace(reward_row=np.arange(n_seeds * steps))
        shape = (n_seeds, steps) if problem.shared_state else (n_seeds, steps, problem.n_agents)
        parts = [part.reshape(shape) for part in (*paths, ratios) if part is not None]
        return Samples(problem.features, table, *parts)
