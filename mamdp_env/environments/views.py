"""A team as one Gymnasium agent, which sees the features, chooses all actions, and is paid the mean reward.

`gymnasium.make` and `make_vec` build these from the id "cooplab/NetworkedMDP-v0", with the keywords of `parallel_env`.
The neighbours' slots are left out, since they would only repeat this agent's own last action.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from mamdp_env.environments.parallel import NetworkedMDP
from mamdp_env.environments.vector import Info, VectorMDP


class JointVectorMDP(VectorMDP):
    """Observations are `(envs, features)`, or on own trajectories `(envs, agents, features)`; rewards are `(envs,)`."""

    def __init__(self, max_episode_steps: int | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        if max_episode_steps is not None:  # Gymnasium's name for a time limit, which `make` would apply itself
            self.max_cycles = min(self.max_cycles, max_episode_steps)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Apply `actions` `(envs, agents)`. The info has the agents' own `"rewards"`, `(envs, agents)`."""
        observations, rewards, terminations, truncations, info = super().step(actions)
        return observations, self._simulation.team_reward(rewards), terminations, truncations, info

    def _single_space(self) -> Box:
        return self._simulation.joint_space()

    def _info(self, rewards: np.ndarray) -> Info:
        return {**self._simulation.info(), "rewards": rewards}

    def _observe(self) -> np.ndarray:
        return self._simulation.observe_jointly()


class JointMDP(gymnasium.Env):
    """One copy of `JointVectorMDP`, which is reset by hand."""

    metadata = NetworkedMDP.metadata

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self._vector = JointVectorMDP(render_mode=render_mode, **settings)
        self.metadata = dict(self.metadata)  # vector environments write into it
        self.problem = self._vector.problem
        self.render_mode = render_mode
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space
        self._running = False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, Info]:
        """Start an episode."""
        super().reset(seed=seed)
        self._running = True
        return self._vector.reset(seed=[seed])[0][0], {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, Info]:
        """Apply one action for each agent. The info has their own `"rewards"`, `(agents,)`."""
        if not self._running:
            raise RuntimeError("no episode is running; call reset()")
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"action: expected shape (agents,) = {self.action_space.shape}, got {np.shape(action)}")
        observations, rewards, terminations, truncations, infos = self._vector.step(np.asarray(action)[None])
        self._running = not (terminations[0] or truncations[0])
        info = {name: values[0] for name, values in infos.items() if not name.startswith("_")}
        return observations[0], rewards.item(), terminations.item(), truncations.item(), info

    def render(self) -> Any:
        """Draw the team."""
        frames = self._vector.render()
        return frames[0] if frames else None

    def close(self) -> None:
        """Close the window, if there is one."""
        self._vector.close_extras()
