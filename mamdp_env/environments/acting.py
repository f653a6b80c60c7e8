"""A problem's behaviour policy, as a function of the environment's observations."""

import numpy as np

from mamdp_env.briefing import Observations
from mamdp_env.environments.transitions import running_totals
from mamdp_env.problems.observations import TabularLayout
from mamdp_env.problems.process import Process


class Actor:
    """Draws every agent's action: as a dict for a dict of observations, and else as an array `(..., agents)`."""

    def __init__(self, problem: Process, layout: TabularLayout) -> None:
        self._layout = layout
        self._agents = problem.briefing.agents
        self._cumulative = running_totals(problem.behavior)  # (agents or 1, states or 1, actions)

    def __call__(self, observations: Observations, rng: np.random.Generator) -> dict[str, int] | np.ndarray:
        as_dict = not isinstance(observations, np.ndarray)
        shape = (len(self._agents),) if as_dict else self._layout.checked(observations).shape[:-1]
        actions: np.ndarray = np.zeros(shape, np.int64)
        n_tables, n_states, n_actions = self._cumulative.shape
        if n_actions > 1:
            uniforms = rng.random(shape)
            cumulative = self._cumulative[:, 0]
            if n_states > 1:
                cumulative = self._cumulative[np.arange(n_tables), self._layout.states(observations)]
            for action in range(n_actions - 1):
                actions += cumulative[..., action] <= uniforms
        return dict(zip(self._agents, actions.tolist(), strict=True)) if as_dict else actions
