"""A fleet as a PettingZoo environment, in which one step is one trial."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, DTypeLike
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec

from ilc_env.action_limit import ample_input
from ilc_env.fleet import Fleet
from ilc_env.models.convolution import recursive_filter
from ilc_env.validation import PerChannel, count, per_channel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LARGEST_OUTPUT = 1e30  # trainers want finite spaces, and Gaussian noise has no bound of its own


class FleetEnv(ParallelEnv):
    """An agent's action is its lifted input, its observation its noisy lifted output, its reward minus the mean square.

    `reset` draws new disturbances and is not a trial: it observes zeros. A seed gives the same disturbances and noise
    whatever the actions. An episode is truncated after `max_cycles` trials.

    Parameters
    ----------
    fleet : Fleet, optional
        By default the paper's example.
    max_cycles : int
    render_mode : None, "rgb_array" or "human"
    dtype : float32 or float64
        The type of the observations and of the spaces.
    action_limit : float or (input channels,), optional
        By default it leaves ample room to cancel the disturbances. An action beyond it is refused, never clipped.

    Examples
    --------
    >>> env = FleetEnv(Fleet(n_agents=2, horizon=3))
    >>> observations, _ = env.reset(seed=0)
    >>> observations, rewards, *_ = env.step({agent: np.zeros(3) for agent in env.agents})
    >>> observations["agent_1"].shape
    (3,)
    """

    metadata: ClassVar[dict] = {"name": "fleet_v0", "render_modes": ["rgb_array", "human"], "render_fps": 4}

    disturbances: np.ndarray
    """What a perfect estimator would report for the last trial, model error included: `(agents, lifted outputs)`."""
    deviations: np.ndarray
    """The last trial's true deviations from the task: `(agents, lifted outputs)`."""

    def __init__(
        self,
        fleet: Fleet | None = None,
        max_cycles: int = 50,
        render_mode: str | None = None,
        dtype: DTypeLike = np.float32,
        action_limit: PerChannel | None = None,
    ) -> None:
        if not isinstance(fleet, Fleet | None):
            raise ValueError(f"fleet must be an ilc_env.Fleet, not {type(fleet).__name__}")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be None, 'rgb_array' or 'human', not {render_mode!r}")
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        self.fleet = fleet or Fleet()
        self.briefing = briefing = self.fleet.briefing
        self.max_cycles = count("max_cycles", max_cycles)
        self.render_mode = render_mode
        self.possible_agents = briefing.agents
        self.agents: list[str] = []
        self._dtype = np.float32 if np.dtype(dtype) == np.float32 else np.float64
        self._rng: np.random.Generator | None = None
        self._window: Figure | None = None

        limit = ample_input(self.fleet, max_cycles) if action_limit is None else action_limit
        limit = np.resize(per_channel("action_limit", limit, briefing.n_inputs), briefing.lifted_inputs).astype(dtype)
        self._action_space = Box(-limit, limit, dtype=self._dtype)
        outputs = Box(-LARGEST_OUTPUT, LARGEST_OUTPUT, (briefing.lifted_outputs,), self._dtype)
        self.action_spaces = dict.fromkeys(self.possible_agents, self._action_space)
        self.observation_spaces = dict.fromkeys(self.possible_agents, outputs)
        size = briefing.n_agents * briefing.lifted_outputs
        self.state_space = Box(-LARGEST_OUTPUT, LARGEST_OUTPUT, (size,), self._dtype)

    def __repr__(self) -> str:
        return f"FleetEnv({self.fleet.n_agents} agents, horizon={self.fleet.horizon}, max_cycles={self.max_cycles})"

    def observation_space(self, agent: str) -> Box:
        """Return the space of lifted outputs, which all agents share."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        """Return the space of lifted inputs, which all agents share."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """Draw new disturbances, and return zero observations and empty infos.

        Parameters
        ----------
        seed : int, optional
            By default the random stream carries on.
        options
            Unused.
        """
        if seed is not None or self._rng is None:
            self._rng = np.random.default_rng(seed)
        fleet = self.fleet
        briefing = self.briefing
        n_agents = self.fleet.n_agents
        variance = np.asarray(fleet.disturbance_variance)
        share = np.asarray(fleet.similarity)
        common = self._draw(1, variance * share, briefing.disturbance_correlation)
        self._repeating = common + self._draw(n_agents, variance * (1 - share), briefing.disturbance_correlation)
        self.disturbances = self._repeating.copy()
        self.deviations = np.zeros_like(self._repeating)
        self.agents = list(self.possible_agents)
        self._errors: list[float] = []
        return self._by_agent(self.deviations), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, ArrayLike]) -> tuple[dict, dict, dict, dict, dict]:
        """Run one trial on every agent."""
        fleet = self.fleet
        briefing = self.briefing
        agents = self.agents
        n_agents = fleet.n_agents
        inputs = self._inputs(actions)
        response = fleet.respond(inputs)
        if self._errors:
            self._repeating += self._draw(n_agents, fleet.drift_variance, briefing.disturbance_correlation)
        model_error = 0.0 if fleet.real_plants is None else response - briefing.response(inputs)
        self.disturbances = self._repeating + model_error
        process_noise = self._draw(n_agents, fleet.process_variance, briefing.noise_correlation)
        self.deviations = response + self._repeating + process_noise
        outputs = self.deviations + self._draw(n_agents, fleet.measurement_variance, briefing.noise_correlation)
        self._errors.append(float(np.sqrt(np.mean(self.deviations**2))))

        over = len(self._errors) >= self.max_cycles
        self.agents = [] if over else agents
        if self.render_mode == "human":
            self.render()
        rewards = dict(zip(agents, (-np.mean(outputs**2, axis=1)).tolist(), strict=True))
        infos = {agent: {"TimeLimit.truncated": True} if over else {} for agent in agents}
        return self._by_agent(outputs), rewards, dict.fromkeys(agents, False), dict.fromkeys(agents, over), infos

    def state(self) -> np.ndarray:
        """Return all agents' true disturbances, in one flat array."""
        return self.disturbances.astype(self._dtype).ravel()

    def render(self) -> np.ndarray | None:
        """Draw the last trial and the error so far: in a window, or as an array `(height, width, 3)`."""
        if self.render_mode is None:
            return None
        from ilc_env import picture

        deviations = self.deviations.reshape(self.fleet.n_agents, self.fleet.horizon, -1)
        if self.render_mode == "rgb_array":
            return picture.as_array(deviations, self._errors)
        self._window = picture.show(deviations, self._errors, self._window, 1 / self.metadata["render_fps"])
        return None

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._window is not None:
            from matplotlib import pyplot

            pyplot.close(self._window)
            self._window = None

    def _by_agent(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.possible_agents, rows.astype(self._dtype), strict=True))

    def _draw(self, rows: int, variance: PerChannel, correlation: PerChannel) -> np.ndarray:
        """Return `(rows, lifted outputs)` of a stationary first-order Gaussian process for each channel."""
        assert self._rng is not None
        if not np.any(variance):
            return np.zeros((rows, self.briefing.lifted_outputs))
        samples = self._rng.standard_normal((rows, self.fleet.horizon, self.briefing.n_outputs))
        for channel, rho in enumerate(np.asarray(correlation)):
            if rho:
                samples[:, 1:, channel] *= np.sqrt(1 - rho**2)
                samples[..., channel] = recursive_filter(np.array([1, -rho]), samples[..., channel])
        return (samples * np.sqrt(variance)).reshape(rows, -1)

    def _inputs(self, actions: Mapping[str, ArrayLike]) -> np.ndarray:
        if not self.agents:
            raise RuntimeError("no episode is running: call reset() first")
        limit = self._action_space.high
        for agent in self.agents:
            if agent not in actions:
                raise ValueError(f"actions: {agent} has none, and every agent runs every trial")
            if np.shape(actions[agent]) != limit.shape:
                raise ValueError(f"actions: {agent}'s has the shape {np.shape(actions[agent])}, not {limit.shape}")
        inputs = np.array([actions[agent] for agent in self.agents], dtype=float)
        if not (inside := np.abs(inputs).astype(self._dtype) <= limit).all():
            agent, sample = np.argwhere(~inside)[0]
            raise ValueError(
                f"actions: {self.agents[agent]}'s input {inputs[agent, sample]:g} is outside the action space "
                f"±{limit[sample]:g}; if it is meant, raise action_limit"
            )
        return inputs


parallel_env = FleetEnv


def env(*args: Any, **kwargs: Any) -> AECEnv:
    """Return `parallel_env(...)` in PettingZoo's turn-based form, with the same arguments.

    Parameters
    ----------
    *args, **kwargs
        As in `FleetEnv`.

    Examples
    --------
    >>> env(Fleet(n_agents=2)).possible_agents
    ['agent_0', 'agent_1']
    """
    return parallel_to_aec(FleetEnv(*args, **kwargs))
