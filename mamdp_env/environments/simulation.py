"""Copies of a problem, stepped together on arrays. Every environment wraps this, and needs nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.compiling import Bound
from mamdp_env.environments.acting import Actor
from mamdp_env.environments.message_queue import MessageQueue
from mamdp_env.lookup import TableBriefing
from mamdp_env.problems.observations import ObservationLayout, Parts, Received
from mamdp_env.problems.protocol import AnyProblem
from mamdp_env.streams import network_keys

if TYPE_CHECKING:
    from mamdp_env.environments.picture import Picture

Reward = Literal["own", "mean"]

RENDER_MODES = ["human", "rgb_array"]
RENDER_FPS = 4


@dataclass(eq=False)
class Simulation(ABC):
    """What all kinds of problem share: seeds, messages, the team's reward, and the checks of actions.

    A kind of problem is one subclass. Copy `k` plays what a simulation of one copy with its seed would.
    """

    problem: AnyProblem
    layout: ObservationLayout
    n_copies: int
    max_cycles: int
    show_actions: bool
    reward: Reward

    def __post_init__(self) -> None:
        network = self.problem.network
        n_copies = self.n_copies
        validation.refuse_huge("num_envs", (n_copies, network.n_agents, *self.layout.space.shape), "use fewer copies")
        self.queue = MessageQueue(network, n_copies, self.layout.message_size)
        self.states = np.zeros((n_copies, len(self.problem.shape)), np.int64)  # one for each agent, or one for all
        self.over = np.zeros(n_copies, bool)  # whether the episode has ended
        self.cycles = np.zeros(n_copies, np.int64)  # steps in this episode
        self.steps = np.zeros(n_copies, np.int64)  # steps since the seed was set
        self._n_actions = np.array(self.problem.briefing.n_actions)
        self._state_places = np.cumsum([0, *self.problem.shape])
        self._seeded: set[int] = set()  # at the first reset, so that unseeded copies differ
        self._keys = np.zeros((n_copies, 3), np.uint64)
        self._actions = np.zeros((n_copies, network.n_agents), np.int64)
        self._received = Received()
        self._picture: Picture | None = None
        self._restart_one, self._play_all = self._loops()

    @abstractmethod
    def _loops(self) -> tuple[Bound, Bound]:
        """Return this kind's `restart` and `play`, with the contracts of those in `transitions`."""

    @abstractmethod
    def _seed(self, copy: int, seed: int) -> None:
        """Open this copy's stream of random numbers."""

    @cached_property
    def briefing(self) -> Briefing:
        """The problem's briefing, with the means to read these observations and to act on them."""
        layout = self.layout
        policy = Actor.of_tables(layout, self.problem.behavior)
        episodes = layout.episodes if layout.largest_episodes else None
        briefing = self.problem.briefing
        return TableBriefing.of(briefing, features=layout.features, policy=policy, episodes=episodes, lookup=layout)

    def state(self) -> np.ndarray:
        """Return the true state, one-hot, `(copies, size)`."""
        one_hot = np.zeros((self.n_copies, self._state_places[-1]), self.layout.space.dtype)
        np.put_along_axis(one_hot, self._state_places[:-1] + self.states, 1, axis=1)
        return one_hot

    def observe_jointly(self) -> np.ndarray:
        """Return what the team sees as one agent, `(copies, ...)`."""
        return self.state()

    def observe(self) -> np.ndarray:
        """Return fresh observations `(copies, agents, size)`."""
        return self.layout.write(self.states, self._received)

    def info(self) -> dict[str, np.ndarray]:
        """Return what else the last step tells each agent, by name, as `(copies, agents)`."""
        return {}

    def state_space(self) -> Box:
        """Return the space of one copy's `state`."""
        return Box(0, 1, (self._state_places[-1],), self.layout.space.low.dtype.type)

    def joint_space(self) -> Box:
        """Return the space of one copy's `observe_jointly`."""
        space = self.layout.space
        return Box(space.low[0], space.high[0], self.observe_jointly().shape[1:], space.low.dtype.type)

    def reset(self, seeds: Sequence[int | None], chosen: np.ndarray | None = None) -> None:
        """Start an episode in every copy, or in the `chosen` ones. A copy without a seed goes on with its stream."""
        checked = [None if seed is None else validation.count("seed", seed, least=0) for seed in seeds]
        if len(checked) != self.n_copies:
            raise ValueError(
                f"seed: expected one number, or one for each of {self.n_copies} copies; got {len(checked)}"
            )
        copies = range(self.n_copies) if chosen is None else np.flatnonzero(chosen).tolist()
        for copy in copies:
            if checked[copy] is not None or copy not in self._seeded:
                self._reseed(copy, checked[copy])
            self._restart_one(copy)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Apply `actions` `(copies, agents)`, and return the rewards, the terminations and the truncations.

        A copy whose episode is over is reset instead, with no reward.
        """
        if len(self._seeded) < self.n_copies:
            raise RuntimeError("no episode is running; call reset()")
        chosen = self._whole_numbers(actions)
        rewards = np.zeros(chosen.shape)
        flags = np.zeros((2, self.n_copies), bool)
        if not self._play_all(self._n_actions, self.max_cycles, chosen, rewards, flags):
            raise self._outside(chosen, (chosen < 0) | (chosen >= self._n_actions))
        self._actions = chosen
        self._received = self._carry()
        if self.reward == "mean":
            rewards[:] = self.team_reward(rewards)[:, None]
        return rewards, flags[0], flags[1]

    def team_reward(self, rewards: np.ndarray) -> np.ndarray:
        """Return the honest agents' mean of rewards `(copies, agents)`."""
        return rewards @ self.problem.network.shares

    def render(self, copy: int, mode: str | None) -> np.ndarray | None:
        """Draw one copy: in a window, or as an array `(height, width, 3)`."""
        if mode is None:
            return None
        from mamdp_env.environments.picture import Frame, picture_of  # Matplotlib is slow to import

        self._picture = self._picture or picture_of(self.problem)
        cycle = int(self.cycles[copy])
        arrived = self._received.arrived
        actions = self._actions[copy] if cycle else None
        frame = Frame(cycle, self.states[copy], actions, arrived[copy] if cycle and len(arrived) else None)
        if mode == "rgb_array":
            return self._picture.as_array(frame)
        self._picture.show(frame, 1 / RENDER_FPS)
        return None

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._picture:
            self._picture.close()

    def _carry(self) -> Received:
        """Return what the last step brings to the observations."""
        network = self.problem.network
        actions, messages, arrived, episodes, _ = self._received  # what is not replaced below stays empty
        if self.show_actions and not network.is_server:
            actions = self._actions
        if self.layout.message_size or not network.steady:
            messages, arrived = self.queue.carry(self._keys, self.steps - 1, self.cycles > 0)
        return Received(actions, messages, arrived, episodes, self.cycles)

    def _reseed(self, copy: int, seed: int | None) -> None:
        seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
        if not self.problem.network.steady or self.problem.network.byzantine:
            self._keys[copy] = network_keys(seed)
        self.steps[copy] = 0
        self._seeded.add(copy)
        self._seed(copy, seed)

    def _whole_numbers(self, actions: ArrayLike) -> np.ndarray:
        given = np.asarray(actions)
        if given.shape != self._actions.shape:
            raise ValueError(f"actions: expected shape (envs, agents) = {self._actions.shape}, got {given.shape}")
        if given.dtype.kind not in "biu":
            wrong = ~np.isin(given, np.arange(self._n_actions.max()))
            if wrong.any() or given.dtype.kind not in "fO":
                raise self._outside(given, wrong)
        return given.astype(np.int64, order="C")

    def _outside(self, actions: np.ndarray, wrong: np.ndarray) -> ValueError:
        copy, agent = np.unravel_index(wrong.argmax(), wrong.shape)
        where = f", in copy {copy}" if self.n_copies > 1 else ""
        space = f"Discrete({self._n_actions[agent]})"
        return ValueError(f"actions: {actions.item(copy, agent)!r} is outside agent_{agent}'s space {space}{where}")


class SimulationView:
    """What the parallel and the vector environment show of their simulation."""

    _simulation: Simulation

    @property
    def problem(self) -> AnyProblem:
        """The problem that is played."""
        return self._simulation.problem

    @property
    def briefing(self) -> Briefing:
        """What a team needs to start, act and observe in this environment."""
        return self._simulation.briefing

    @property
    def layout(self) -> ObservationLayout:
        """The layout of an observation."""
        return self._simulation.layout

    @property
    def message_size(self) -> int:
        """The length of a published message."""
        return self._simulation.layout.message_size

    @property
    def show_actions(self) -> bool:
        """Whether agents see their neighbours' last actions."""
        return self._simulation.show_actions

    @property
    def max_cycles(self) -> int:
        """The steps after which an episode is truncated. It can be set."""
        return self._simulation.max_cycles

    @max_cycles.setter
    def max_cycles(self, steps: int) -> None:
        self._simulation.max_cycles = validation.count("max_cycles", steps)

    def unpack(self, observation: np.ndarray) -> Parts:
        """Name the parts of observations `(..., size)`: `features`, `actions`, `messages` and `mask`."""
        return self.layout.unpack(observation)
