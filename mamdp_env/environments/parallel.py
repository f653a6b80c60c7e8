"""A problem as a PettingZoo parallel environment."""

import operator
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike, DTypeLike
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec

from mamdp_env.environments.kinds import simulate
from mamdp_env.environments.message_queue import checked_messages
from mamdp_env.environments.simulation import RENDER_FPS, RENDER_MODES, Reward, SimulationView
from mamdp_env.problems.protocol import AnyProblem

ObservationDict = dict[str, np.ndarray]
Infos = dict[str, dict[str, bool]]


class NetworkedMDP(SimulationView, ParallelEnv):
    """Each agent sees the state's features, its own reward, and its neighbours' last actions and messages.

    On own trajectories no agent leaves. One whose episode ends starts again at once, which its observation shows, and
    its info as `"restarted"`.

    Parameters
    ----------
    problem : Problem or LocalProblem, optional
        By default a server farm on a ring of four.
    max_cycles : int
        The steps after which an episode is truncated.
    message_size : int
        The length of the messages for `publish`.
    show_actions : bool
        If false, the slots for the neighbours' actions stay blank.
    dtype : float32 or float64
        The type of the observations.
    render_mode : {None, "human", "rgb_array"}
    reward : {"own", "mean"}
        With "mean", everyone is paid the team's reward, which is the honest agents' mean.

    Examples
    --------
    >>> env = NetworkedMDP(max_cycles=100)
    >>> observations, infos = env.reset(seed=0)
    >>> observations, rewards, terminations, truncations, infos = env.step(dict.fromkeys(env.agents, 1))
    >>> env.unpack(observations["agent_0"]).actions
    array([1., 1.], dtype=float32)
    """

    metadata: ClassVar[dict[str, Any]] = {
        "name": "networked_mdp_v0",
        "render_modes": RENDER_MODES,
        "render_fps": RENDER_FPS,
    }

    def __init__(
        self,
        problem: AnyProblem | None = None,
        max_cycles: int = 1000,
        message_size: int = 0,
        show_actions: bool = True,
        dtype: DTypeLike = np.float32,
        render_mode: str | None = None,
        reward: Reward = "own",
    ) -> None:
        self._simulation = simulate(problem, 1, max_cycles, message_size, show_actions, dtype, render_mode, reward)
        self.render_mode = render_mode
        self.possible_agents = list(self.briefing.agents)
        self.agents: list[str] = []
        self._numbers = {agent: number for number, agent in enumerate(self.possible_agents)}
        self.observation_spaces = dict.fromkeys(self.possible_agents, self.layout.space)
        self.action_spaces: dict[str, Discrete] = dict(
            zip(self.possible_agents, map(Discrete, self.briefing.n_actions), strict=True)
        )
        self.state_space = self._simulation.state_space()

    def __repr__(self) -> str:
        return f"NetworkedMDP({self.problem!r}, {self.problem.network!r}, max_cycles={self.max_cycles})"

    def observation_space(self, agent: str) -> Box:
        """Return one flat `Box`, the same for every agent."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Discrete:
        """Return the agent's actions. In a chain it has one."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ObservationDict, Infos]:
        """Start an episode. Nothing has been sent yet, so the slots are blank and the mask shows every link.

        Parameters
        ----------
        seed : int, optional
            Without one, the random numbers go on from the last episode.
        options : dict, optional
            It is not used.

        Returns
        -------
        observations, infos : dict by agent
        """
        self._simulation.reset([seed])
        self.agents = self.possible_agents.copy()
        return self._observations(), {agent: {} for agent in self.agents}

    def step(
        self, actions: Mapping[str, ArrayLike]
    ) -> tuple[ObservationDict, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Apply every agent's action, and carry the actions and the published messages to the neighbours."""
        if not self.agents:
            raise RuntimeError("no episode is running; call reset()")
        agents = self.possible_agents
        simulation = self._simulation
        rewards, terminations, truncations = simulation.step(self._as_row(actions))
        terminated = terminations.item()
        truncated = truncations.item()
        infos: Infos = {agent: {"TimeLimit.truncated": True} if truncated else {} for agent in agents}
        for name, values in simulation.info().items():
            for agent, value in zip(agents, values[0].tolist(), strict=True):
                infos[agent][name] = value
        if terminated or truncated:
            self.agents = []
        if self.render_mode == "human":
            self.render()
        by_agent = dict(zip(agents, rewards[0].tolist(), strict=False))
        flags = dict.fromkeys(agents, terminated), dict.fromkeys(agents, truncated)
        return self._observations(), by_agent, *flags, infos

    def publish(self, messages: Mapping[str, ArrayLike]) -> None:
        """Set the vector `(message_size,)` that each of these agents sends to its neighbours, from the next step on."""
        outbox = self._simulation.queue.outbox.copy()
        for agent, message in messages.items():
            if agent not in self._numbers:
                raise ValueError(f"messages: there is no agent {agent!r}")
            name = f"messages[{agent!r}]"
            shape = (self.message_size,)
            outbox[0, self._numbers[agent]] = checked_messages(name, message, shape, "(message_size,)")
        self._simulation.queue.outbox = outbox

    @property
    def states(self) -> np.ndarray:
        """The number of each agent's true state, `(agents,)`."""
        return np.full(len(self.possible_agents), self._simulation.states[0])

    def state(self) -> np.ndarray:
        """Return the true state, one-hot. On own trajectories, each agent's follows the last."""
        return self._simulation.state()[0]

    def render(self) -> np.ndarray | None:
        """Draw the team and the state: in a window, or as an array `(height, width, 3)`."""
        return self._simulation.render(0, self.render_mode)

    def close(self) -> None:
        """Close the window, if there is one."""
        self._simulation.close()

    def _observations(self) -> ObservationDict:
        return dict(zip(self.possible_agents, self._simulation.observe()[0], strict=False))

    def _as_row(self, actions: Mapping) -> np.ndarray:
        """Return the actions as `(1, agents)`. Trainers give numbers, or arrays that hold one."""
        if not isinstance(actions, (dict, Mapping)):
            kind = type(actions).__name__
            raise ValueError(f"actions: expected a dict from each agent's name to its action, got {kind}")
        try:
            row = [actions[agent] for agent in self.possible_agents]
            return np.array([list(map(operator.index, row))])
        except KeyError as error:
            raise ValueError(f"actions: {error.args[0]} has none; every agent acts in every step") from None
        except TypeError:  # the simulation names what is no action
            return np.fromiter((np.asarray(x).item() if np.size(x) == 1 else repr(x) for x in row), object)[None]


parallel_env = NetworkedMDP


def env(*args: Any, **settings: Any) -> AECEnv:
    """Return the environment in PettingZoo's turn-based form.

    Parameters
    ----------
    *args, **settings
        As in `parallel_env`.

    Examples
    --------
    >>> game = env(max_cycles=100)
    >>> game.reset(seed=0)
    >>> game.agent_selection
    'agent_0'
    """
    return parallel_to_aec(parallel_env(*args, **settings))
