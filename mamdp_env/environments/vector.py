"""Many copies of a problem as one Gymnasium vector environment, with every agent's observation and reward."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete, Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, DTypeLike

from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.environments.kinds import simulate
from mamdp_env.environments.message_queue import checked_messages
from mamdp_env.environments.simulation import RENDER_FPS, RENDER_MODES, Reward, SimulationView
from mamdp_env.problems.protocol import AnyProblem

Info = dict[str, Any]


class VectorMDP(SimulationView, VectorEnv):
    """Copies of `parallel_env` on arrays. Copy `k` plays what a parallel environment with its seed would.

    Observations are `(envs, agents, size)`, actions and rewards `(envs, agents)`, and the flags `(envs,)`.

    Parameters
    ----------
    problem : Problem or LocalProblem, optional
    num_envs : int
        The number of copies.
    max_cycles, message_size, show_actions, dtype, render_mode, reward
        As in `parallel_env`.
    autoreset_mode : AutoresetMode or its value
        With "NextStep", Gymnasium's default, the step after an episode's end only resets that copy: it ignores the
        action and pays nothing. With "SameStep" the ending step returns the new episode's first observation, and its
        info has `"final_obs"` and `"final_state"`: what every copy showed before any was reset.

    Examples
    --------
    >>> envs = VectorMDP(num_envs=256)
    >>> observations, info = envs.reset(seed=0)
    >>> observations, rewards, terminations, truncations, info = envs.step(envs.action_space.sample())
    >>> observations.shape, rewards.shape, terminations.shape
    ((256, 4, 12), (256, 4), (256,))
    """

    closed = True  # until it is built, since Gymnasium closes on deletion even what failed to be

    def __init__(
        self,
        problem: AnyProblem | None = None,
        num_envs: int = 1,
        max_cycles: int = 1000,
        message_size: int = 0,
        show_actions: bool = True,
        dtype: DTypeLike = np.float32,
        render_mode: str | None = None,
        reward: Reward = "own",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        if autoreset_mode not in (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, "NextStep", "SameStep"):
            raise ValueError(f"autoreset_mode: expected 'NextStep' or 'SameStep', got {autoreset_mode!r}")
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self._simulation = simulate(
            problem, num_envs, max_cycles, message_size, show_actions, dtype, render_mode, reward
        )
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": RENDER_MODES,
            "render_fps": RENDER_FPS,
        }
        self.num_envs = self._simulation.n_copies
        self.render_mode = render_mode
        self.single_observation_space = self._single_space()
        self.single_action_space = MultiDiscrete(np.array(self.briefing.n_actions))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.closed = False

    def __repr__(self) -> str:
        settings = f"num_envs={self.num_envs}, max_cycles={self.max_cycles}"
        return f"{type(self).__name__}({self.problem!r}, {self.problem.network!r}, {settings})"

    @cached_property
    def briefing(self) -> Briefing:
        """What a team needs to start, act and observe in these copies."""
        return dataclasses.replace(self._simulation.briefing, autoreset_mode=self.autoreset_mode)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, Info]:
        """Start an episode in every copy.

        Parameters
        ----------
        seed : int or a list of one for each copy, optional
            One number gives copy `k` the seed `seed + k`.
        options : dict, optional
            Its `"reset_mask"`, `(envs,)`, limits the reset to some copies.
        """
        seeds: Sequence[int | None] = [None] * self.num_envs
        if isinstance(seed, Sequence | np.ndarray):
            seeds = seed
        elif seed is not None:
            first = validation.count("seed", seed, least=0)
            super().reset(seed=first)
            seeds = range(first, first + self.num_envs)
        mask = (options or {}).get("reset_mask")
        chosen = None if mask is None else validation.shaped("reset_mask", mask, (self.num_envs,), "(envs,)")
        self._simulation.reset(seeds, chosen)
        return self._observe(), {}

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Apply `actions` `(envs, agents)`. On own trajectories the info has `"restarted"`, `(envs, agents)`."""
        rewards, terminations, truncations = self._simulation.step(actions)
        info: Info = self._info(rewards)
        for name in list(info):
            info[f"_{name}"] = self._simulation.cycles > 0
        if self.render_mode == "human":
            self.render()
        if self.autoreset_mode is AutoresetMode.SAME_STEP and (ended := terminations | truncations).any():
            final = {"final_obs": self._observe(), "final_state": self.state(), "final_info": dict(info)}
            info |= final | {f"_{name}": ended for name in final}
            self._simulation.reset([None] * self.num_envs, ended)
        return self._observe(), rewards, terminations, truncations, info

    def publish(self, messages: ArrayLike) -> None:
        """Set the vectors `(envs, agents, message_size)` that the agents send, from the next step on."""
        queue = self._simulation.queue
        queue.outbox = checked_messages("messages", messages, queue.outbox.shape, "(envs, agents, message_size)")

    @cached_property
    def single_state_space(self) -> Box:
        """The space of one copy's `state`."""
        return self._simulation.state_space()

    def state(self) -> np.ndarray:
        """Return each copy's true state, one-hot, `(envs, size)`, for a critic that sees everything."""
        return self._simulation.state()

    def render(self) -> tuple | None:
        """Return a picture `(height, width, 3)` of each copy, or show the first copy in a window."""
        if self.render_mode == "rgb_array":
            return tuple(self._simulation.render(copy, "rgb_array") for copy in range(self.num_envs))
        self._simulation.render(0, self.render_mode)
        return None

    def close_extras(self, **_: object) -> None:
        """Close the window, if there is one."""
        self._simulation.close()

    def _single_space(self) -> Space:
        return batch_space(self.layout.space, self.problem.network.n_agents)

    def _info(self, rewards: np.ndarray) -> Info:
        return self._simulation.info()

    def _observe(self) -> np.ndarray:
        return self._simulation.observe()


vector_env = VectorMDP
