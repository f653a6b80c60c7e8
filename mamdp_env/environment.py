"""A problem as a PettingZoo parallel environment."""

import operator
from bisect import bisect_right
from collections.abc import Mapping
from typing import Any, ClassVar

import networkx as nx
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec

from mamdp_env import inputs, problems
from mamdp_env.briefing import Briefing
from mamdp_env.observations import MAX_MESSAGE, Layout, Parts
from mamdp_env.problem import Problem
from mamdp_env.sampling import cumulative_start
from mamdp_env.streams import TRANSITIONS, stream


class NetworkedMDP(ParallelEnv):
    """Each agent sees the state's features, its own reward, and its neighbours' last actions and messages.

    The default problem is a server farm on a ring of four. An episode is truncated after `max_cycles` steps.
    `message_size` makes room for `publish`. With `show_actions=False` the slots for neighbours' actions stay blank.
    """

    metadata: ClassVar[dict[str, Any]] = {
        "name": "networked_mdp_v0",
        "render_modes": ["human", "rgb_array"],
        "render_fps": 4,
    }

    def __init__(
        self,
        problem: Problem | None = None,
        max_cycles: int = 1000,
        message_size: int = 0,
        show_actions: bool = True,
        dtype: Any = np.float32,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode: expected 'human', 'rgb_array' or None, got {render_mode!r}")
        if not isinstance(problem, Problem | None):
            raise TypeError(f"problem: expected a mamdp_env.Problem, got {type(problem).__name__}")
        self.problem = problem = problem or problems.server_farm(nx.cycle_graph(4))
        self.max_cycles, self.render_mode = inputs.count("max_cycles", max_cycles), render_mode
        self.message_size, self.show_actions = inputs.count("message_size", message_size, least=0), show_actions
        self.layout = Layout(problem, self.message_size, dtype)
        self.briefing = Briefing(
            network=problem.network,
            n_features=problem.n_features,
            discount=problem.discount,
            feature_norm=problem.feature_norm,
            features=self.layout.features,
            policy=self.layout.act,
        )
        self.possible_agents = list(self.briefing.agents)
        self.agents: list[str] = []
        self._numbers = {agent: number for number, agent in enumerate(self.possible_agents)}
        self.observation_spaces = dict.fromkeys(self.possible_agents, self.layout.space)
        self.action_spaces = {
            agent: Discrete(problem.model.n_actions[number]) for agent, number in self._numbers.items()
        }
        self.state_space = Box(0, 1, (problem.n_states,), self.layout.space.dtype)
        self._n_actions, self._strides = problem.model.n_actions.tolist(), problem.model.strides.tolist()
        self._first_actions = np.arange(problem.n_agents) * max(self._n_actions)  # in the flat table of their rewards
        self._starts = cumulative_start(problem.start)
        self._rng: np.random.Generator | None = None  # made at the first reset, so that copies differ
        self._messages: np.ndarray | None = None
        self._actions: np.ndarray | None = None
        self._delivered: np.ndarray | None = None
        self._picture: Any = None
        self._state, self._cycle = int(problem.start.argmax()), 0

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """Start an episode. Nothing has been sent yet, so the slots are blank and the mask shows every link."""
        if seed is not None or self._rng is None:
            self._seed = int(np.random.default_rng().integers(2**63) if seed is None else seed)
            self._rng, self._steps = stream(self._seed, TRANSITIONS), 0
        # Each step owns two uniforms, for a start and an outcome, exactly as in the sampler.
        uniform, self._next_uniform = self._rng.random(2).tolist()
        states, cumulative = self._starts
        self._state, self._cycle = int(states[bisect_right(cumulative, uniform, 0, len(states) - 1)]), 0
        self.agents, self._actions, self._delivered = self.possible_agents.copy(), None, None
        observations = dict(zip(self.agents, self.layout.write(self._state), strict=True))
        return observations, {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """Apply every agent's action, and carry the actions and the published messages to the neighbours."""
        if self._rng is None or not self.agents:
            raise RuntimeError("no episode is running; call reset()")
        agents, model, network = self.possible_agents, self.problem.model, self.problem.network
        chosen = self._checked(actions)
        row = self._state * model.n_summaries + sum(map(operator.mul, chosen, self._strides))
        first, last = model.row_starts[row : row + 2].tolist()
        uniform = self._rng.random(2)[1] if self._cycle else self._next_uniform
        outcome = bisect_right(model.cumulative, uniform, first, last - 1)
        self._state, self._actions = model.next_state.item(outcome), np.array(chosen)
        rewards = model.rewards[model.reward_row.item(outcome)]
        if model.action_rewards is not None:
            rewards = rewards + model.action_rewards.take(self._first_actions + self._actions)
        self._delivered = None if network.steady else network.delivered(self._seed, self._steps, 1)[0]
        shown = self._actions if self.show_actions else None
        observations = self.layout.write(self._state, shown, self._messages, self._delivered)

        self._steps, self._cycle = self._steps + 1, self._cycle + 1
        terminated = self.problem.terminal.item(self._state)
        truncated = self._cycle >= self.max_cycles and not terminated
        if terminated or truncated:
            self.agents = []
        if self.render_mode == "human":
            self.render()
        return (
            dict(zip(agents, observations, strict=False)),
            dict(zip(agents, rewards.tolist(), strict=False)),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, truncated),
            {agent: {"TimeLimit.truncated": True} if truncated else {} for agent in agents},
        )

    def publish(self, messages: Mapping[str, Any]) -> None:
        """Set the vector that each of these agents sends to its neighbours, from the next `step` on."""
        outbox = np.zeros((self.max_num_agents, self.message_size)) if self._messages is None else self._messages.copy()
        for agent, message in messages.items():
            if agent not in self._numbers:
                raise ValueError(f"messages: there is no agent {agent!r}")
            vector = inputs.shaped(f"messages[{agent!r}]", message, (self.message_size,), "(message_size,)")
            if (np.abs(vector) > MAX_MESSAGE).any():
                raise ValueError(f"messages[{agent!r}]: an entry is past the limit of {MAX_MESSAGE:g}")
            outbox[self._numbers[agent]] = vector
        self._messages = outbox

    def unpack(self, observation: np.ndarray) -> Parts:
        """Name the parts of one agent's observation: `features`, `actions`, `messages` and `mask`."""
        return self.layout.unpack(observation)

    def state(self) -> np.ndarray:
        """Return the true state, one-hot."""
        return (np.arange(self.problem.n_states) == self._state).astype(self.state_space.dtype)

    def render(self) -> np.ndarray | None:
        """Draw the team and the state: in a window, or as an array `(height, width, 3)`."""
        if self.render_mode is None:
            return None
        from mamdp_env.picture import Moment, Picture

        self._picture = self._picture or Picture(self.problem)
        moment = Moment(self._cycle, self._state, self._actions, self._delivered)
        if self.render_mode == "rgb_array":
            return self._picture.as_array(moment)
        self._picture.show(moment, 1 / self.metadata["render_fps"])
        return None

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._picture:
            self._picture.close()

    def _checked(self, actions: Mapping[str, Any]) -> list[int]:
        try:
            chosen = [operator.index(actions[agent]) for agent in self.possible_agents]
            if min(chosen) >= 0 and all(map(operator.lt, chosen, self._n_actions)):
                return chosen
        except (LookupError, TypeError):
            pass
        if not isinstance(actions, Mapping):
            raise ValueError(
                f"actions: expected a dict from each agent's name to its action, got {type(actions).__name__}"
            )
        for agent, space in self.action_spaces.items():
            if agent not in actions:
                raise ValueError(f"actions: {agent} has none; every agent acts in every step")
            if np.size(actions[agent]) != 1 or np.asarray(actions[agent]).item() not in range(space.n):
                raise ValueError(f"actions: {actions[agent]!r} is outside {agent}'s space {space}")
        return [int(np.asarray(actions[agent]).item()) for agent in self.possible_agents]


parallel_env = NetworkedMDP


def env(*args: Any, **settings: Any) -> AECEnv:
    """Return `parallel_env(...)` in PettingZoo's turn-based form."""
    return parallel_to_aec(parallel_env(*args, **settings))
