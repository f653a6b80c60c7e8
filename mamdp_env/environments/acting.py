"""A policy, as a function from the environment's observations to every agent's action."""

from collections.abc import Callable

import numpy as np

from mamdp_env.adapters import Observations
from mamdp_env.problems.observations import ObservationLayout


class Actor:
    """Draws every agent's action: as a dict for a dict of observations, and else as an array `(..., agents)`.

    `cumulative` maps the observations to running totals of the probabilities, `(..., agents or 1, actions)`.
    """

    def __init__(self, layout: ObservationLayout, cumulative: Callable[[Observations], np.ndarray]) -> None:
        self._layout = layout
        self._cumulative = cumulative

    def __call__(self, observations: Observations, rng: np.random.Generator) -> dict[str, int] | np.ndarray:
        agents = self._layout.agents
        as_dict = not isinstance(observations, np.ndarray)
        shape = (len(agents),) if as_dict else self._layout.checked(observations).shape[:-1]
        actions: np.ndarray = np.zeros(shape, np.int64)
        cumulative = self._cumulative(observations)
        if cumulative.shape[-1] > 1:
            uniforms = rng.random(shape)
            for action in range(cumulative.shape[-1] - 1):
                actions += cumulative[..., action] <= uniforms
        return dict(zip(agents, actions.tolist(), strict=True)) if as_dict else actions
