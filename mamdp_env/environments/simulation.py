"""Copies of a problem, stepped together on arrays. Every environment wraps this."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mamdp_env import problems, validation
from mamdp_env.briefing import Briefing
from mamdp_env.compiling import Bound
from mamdp_env.environments.acting import Actor
from mamdp_env.environments.message_queue import MessageQueue
from mamdp_env.environments.transitions import HELPERS, Copies, Dynamics, play, restart
from mamdp_env.problems.observations import ObservationLayout, Parts, Received
from mamdp_env.problems.problem import Problem
from mamdp_env.streams import network_keys, transition_stream

if TYPE_CHECKING:
    from mamdp_env.environments.picture import Picture

Reward = Literal["own", "mean"]

RENDER_MODES = ["human", "rgb_array"]
RENDER_FPS = 4
MOST_ROWS_AHEAD = 509  # not a power of two, or the copies' rows would crowd into one set of the cache
MOST_UNIFORMS_AHEAD = 2**21


class Simulation:
    """The arguments are those of `vector_env`. Copy `k` plays what a simulation of one copy with its seed would."""

    def __init__(
        self,
        problem: Problem | None,
        n_copies: int,
        max_cycles: int,
        message_size: int,
        show_actions: bool,
        dtype: DTypeLike,
        render_mode: str | None,
        reward: Reward,
    ) -> None:
        if not isinstance(problem, Problem | None):
            raise TypeError(f"problem: expected a mamdp_env.Problem, got {type(problem).__name__}")
        if render_mode not in (None, *RENDER_MODES):
            raise ValueError(f"render_mode: expected 'human', 'rgb_array' or None, got {render_mode!r}")
        if reward not in ("own", "mean"):
            raise ValueError(f"reward: expected 'own' or 'mean', got {reward!r}")
        self.problem = problem = problem or problems.server_farm(nx.cycle_graph(4))
        self.n_copies = n_copies = validation.count("num_envs", n_copies)
        self.max_cycles = validation.count("max_cycles", max_cycles)
        self.message_size = validation.count("message_size", message_size, least=0)
        self.show_actions = show_actions
        self.reward = reward
        self.layout = ObservationLayout(problem, self.message_size, dtype)
        validation.refuse_huge("num_envs", (n_copies, problem.n_agents, *self.layout.space.shape), "use fewer copies")
        self.queue = MessageQueue(problem.network, n_copies, self.message_size)

        n_walkers = 1 if problem.shared_state else problem.n_agents
        rows_ahead = int(np.clip(MOST_UNIFORMS_AHEAD // (2 * n_copies * n_walkers), 5, MOST_ROWS_AHEAD))
        self.copies = Copies(
            states=np.full((n_copies, n_walkers), np.atleast_2d(problem.start).argmax(axis=1)),
            restarted=np.zeros((n_copies, n_walkers), bool),
            cycles=np.zeros(n_copies, np.int64),
            steps=np.zeros(n_copies, np.int64),
            over=np.zeros(n_copies, bool),
            uniforms=np.zeros((n_copies, rows_ahead, n_walkers, 2)),
            cursors=np.zeros(n_copies, np.int64),
        )
        dynamics = Dynamics.of(problem, problem.start)
        self._restart = Bound(restart, HELPERS, dynamics, self.copies)
        self._play = Bound(play, HELPERS, dynamics, self.copies, problem.shared_state, problem.model.n_actions)
        self._streams: dict = {}  # by copy; made at the first reset, so that unseeded copies differ
        self._keys = np.zeros((n_copies, 3), np.uint64)
        self._rows_left = 0  # that every copy is sure to have
        self._actions = np.zeros((n_copies, problem.n_agents), np.int64)
        self._received = Received()
        self._picture: Picture | None = None

    @cached_property
    def briefing(self) -> Briefing:
        """The problem's briefing, with the means to read these observations and to act on them."""
        briefing = self.problem.briefing
        episodes = None if briefing.shared_state else self.layout.episodes
        policy = Actor(self.problem, self.layout)
        return dataclasses.replace(briefing, features=self.layout.features, policy=policy, episodes=episodes)

    def reset(self, seeds: Sequence[int | None], chosen: np.ndarray | None = None) -> None:
        """Start an episode in every copy, or in the `chosen` ones. A copy without a seed goes on with its stream."""
        checked = [None if seed is None else validation.count("seed", seed, least=0) for seed in seeds]
        if len(checked) != self.n_copies:
            raise ValueError(
                f"seed: expected one number, or one for each of {self.n_copies} copies; got {len(checked)}"
            )
        if self._streams:
            self._use_row()
        for copy in range(self.n_copies) if chosen is None else np.flatnonzero(chosen).tolist():
            if checked[copy] is not None or copy not in self._streams:
                self._seed(copy, checked[copy])
            self._restart(copy)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Apply `actions` `(copies, agents)`, and return the rewards, the terminations and the truncations.

        A copy whose episode is over is reset instead, with no reward.
        """
        if len(self._streams) < self.n_copies:
            raise RuntimeError("no episode is running; call reset()")
        problem = self.problem
        copies = self.copies
        chosen = self._whole_numbers(actions)
        rewards = np.empty(chosen.shape)
        flags = np.empty((2, self.n_copies), bool)
        left = copies.states.copy() if problem.off_policy else copies.states
        self._use_row()
        if not self._play(self.max_cycles, chosen, rewards, flags):
            raise self._outside(chosen, (chosen < 0) | (chosen >= problem.model.n_actions))
        self._actions = chosen
        self._received = self._carry(left)
        if self.reward == "mean":
            rewards[:] = self.team_reward(rewards)[:, None]
        return rewards, flags[0], flags[1]

    def observe(self) -> np.ndarray:
        """Return fresh observations `(copies, agents, size)`."""
        return self.layout.write(self.copies.states, self._received)

    def team_reward(self, rewards: np.ndarray) -> np.ndarray:
        """Return the honest agents' mean of rewards `(copies, agents)`."""
        return rewards @ self._honest_shares

    def render(self, copy: int, mode: str | None) -> np.ndarray | None:
        """Draw one copy: in a window, or as an array `(height, width, 3)`."""
        if mode is None:
            return None
        from mamdp_env.environments.picture import Frame, Picture  # Matplotlib is slow to import

        self._picture = self._picture or Picture(self.problem)
        cycle = int(self.copies.cycles[copy])
        arrived = self._received.arrived
        actions = self._actions[copy] if cycle else None
        frame = Frame(cycle, self.copies.states[copy], actions, arrived[copy] if cycle and len(arrived) else None)
        if mode == "rgb_array":
            return self._picture.as_array(frame)
        self._picture.show(frame, 1 / RENDER_FPS)
        return None

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._picture:
            self._picture.close()

    @cached_property
    def _honest_shares(self) -> np.ndarray:
        honest = self.problem.network.honest
        return honest / honest.sum()

    def _carry(self, left: np.ndarray) -> Received:
        """Return what the step from the states `left` brings to the observations."""
        problem = self.problem
        network = self.problem.network
        copies = self.copies
        actions, messages, arrived, episodes, _ = self._received  # what is not replaced below stays empty
        if self.show_actions and not network.is_server:
            actions = self._actions
        if self.message_size or not network.steady:
            messages, arrived = self.queue.carry(self._keys, copies.steps - 1, copies.cycles > 0)
        if not problem.shared_state:
            episodes = np.ones((*left.shape, 2))
            episodes[..., 0] = copies.restarted
            if problem.off_policy:
                ratios = np.broadcast_to(
                    problem.ratios, (problem.n_agents, problem.n_states, problem.model.n_summaries)
                )
                episodes[..., 1] = ratios[np.arange(problem.n_agents), left, self._actions]
        return Received(actions, messages, arrived, episodes, copies.cycles)

    def _seed(self, copy: int, seed: int | None) -> None:
        seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
        self._streams[copy] = transition_stream(seed, self.problem.shared_state)
        self._streams[copy].random(out=self.copies.uniforms[copy])
        if not self.problem.network.steady or self.problem.network.byzantine:
            self._keys[copy] = network_keys(seed)
        # As if an episode had just ended, so that the first row's starts count as unused.
        self.copies.cursors[copy] = 0
        self.copies.steps[copy] = 0
        self.copies.cycles[copy] = 1

    def _use_row(self) -> None:
        """See that every copy can move on by a row of uniforms, and still has the row after it."""
        uniforms = self.copies.uniforms
        cursors = self.copies.cursors
        if self._rows_left == 0:
            for copy in np.flatnonzero(cursors).tolist():
                unused = uniforms.shape[1] - cursors[copy]
                uniforms[copy, :unused] = uniforms[copy, -unused:]
                self._streams[copy].random(out=uniforms[copy, unused:])
            cursors[:] = 0
            self._rows_left = uniforms.shape[1] - 1
        self._rows_left -= 1

    def _whole_numbers(self, actions: ArrayLike) -> np.ndarray:
        given = np.asarray(actions)
        if given.shape != self._actions.shape:
            raise ValueError(f"actions: expected shape (envs, agents) = {self._actions.shape}, got {given.shape}")
        if given.dtype.kind not in "biu":
            wrong = ~np.isin(given, np.arange(self.problem.model.n_actions.max()))
            if wrong.any() or given.dtype.kind not in "fO":
                raise self._outside(given, wrong)
        return given.astype(np.int64, order="C")

    def _outside(self, actions: np.ndarray, wrong: np.ndarray) -> ValueError:
        copy, agent = np.unravel_index(wrong.argmax(), wrong.shape)
        where = f", in copy {copy}" if self.n_copies > 1 else ""
        space = f"Discrete({self.problem.model.n_actions[agent]})"
        return ValueError(f"actions: {actions.item(copy, agent)!r} is outside agent_{agent}'s space {space}{where}")


class SimulationView:
    """What the parallel and the vector environment show of their simulation."""

    _simulation: Simulation

    @property
    def problem(self) -> Problem:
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
        return self._simulation.message_size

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
