"""A team as one Gymnasium agent."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from mamdp_env.environment import NetworkedMDP


class JointMDP(gymnasium.Env):
    """Sees the state's features `(features,)`, chooses all actions `(agents,)`, and is paid the mean reward.

    `gymnasium.make("cooplab/NetworkedMDP-v0", ...)` builds it, with the arguments of `parallel_env`. The neighbours'
    slots are left out, since they would only repeat this agent's own last action.
    """

    metadata = NetworkedMDP.metadata

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.parallel = NetworkedMDP(render_mode=render_mode, **settings)
        self.metadata = dict(self.metadata)  # vector environments write into it
        self.render_mode = render_mode
        problem, space = self.parallel.problem, self.parallel.layout.space
        low, high = space.low[: problem.n_features], space.high[: problem.n_features]
        self.observation_space = Box(low, high, dtype=low.dtype.type)
        self.action_space = MultiDiscrete(problem.model.n_actions)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Start an episode."""
        super().reset(seed=seed)
        observations, _ = self.parallel.reset(seed)
        return self.parallel.layout.features(observations).copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Apply one action for each agent."""
        agents = self.parallel.possible_agents
        if np.shape(action) != (len(agents),):
            raise ValueError(f"action: expected shape (agents,) = ({len(agents)},), got {np.shape(action)}")
        observations, rewards, terminations, truncations, _ = self.parallel.step(dict(zip(agents, action, strict=True)))
        features = self.parallel.layout.features(observations).copy()  # a view would keep every agent's row alive
        return features, sum(rewards.values()) / len(agents), terminations[agents[0]], truncations[agents[0]], {}

    def render(self) -> Any:
        """Draw the team."""
        return self.parallel.render()

    def close(self) -> None:
        """Close the window, if there is one."""
        self.parallel.close()
