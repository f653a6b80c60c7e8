"""A fleet as one Gymnasium agent."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from ilc_env.environment import FleetEnv


class JointFleetEnv(gymnasium.Env):
    """The agents' actions and observations, each joined end to end, and their mean reward.

    `gymnasium.make("cooplab/Fleet-v0", ...)` builds it, with the arguments of `parallel_env`.
    """

    metadata = FleetEnv.metadata

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.parallel = FleetEnv(render_mode=render_mode, **settings)
        self.metadata = dict(self.metadata)  # vector environments write into it
        self.render_mode = render_mode
        limit = np.tile(self.parallel.action_space("agent_0").high, self.parallel.fleet.n_agents)
        self.action_space = Box(-limit, limit, dtype=limit.dtype.type)
        self.observation_space = self.parallel.state_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Draw new disturbances."""
        super().reset(seed=seed)
        observations, _ = self.parallel.reset(seed)
        return np.concatenate(list(observations.values())), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Run one trial on every agent."""
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"action has the shape {np.shape(action)}, not {self.action_space.shape}")
        agents = self.parallel.possible_agents
        actions = dict(zip(agents, np.reshape(action, (len(agents), -1)), strict=True))
        observations, rewards, *_ = self.parallel.step(actions)
        reward = sum(rewards.values()) / len(agents)
        return np.concatenate(list(observations.values())), reward, False, not self.parallel.agents, {}

    def render(self) -> Any:
        """Draw the fleet."""
        return self.parallel.render()

    def close(self) -> None:
        """Close the window, if there is one."""
        self.parallel.close()
