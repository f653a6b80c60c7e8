"""A fleet as a PettingZoo environment, in which one step is one trial."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec

from ilc_env.fleet import Fleet
from ilc_env.variances import PerChannel, count, per_channel

LARGEST_OUTPUT = 1e30  # trainers want finite spaces, and Gaussian noise has no bound of its own


class FleetEnv(ParallelEnv):
    """An agent's action is its lifted input, its observation its noisy lifted output, its reward minus the mean square.

    `reset` draws new disturbances and is not a trial: it observes zeros. A seed gives the same disturbances and noise
    whatever the actions. An episode is truncated after `max_cycles` trials. `action_limit` bounds each input channel;
    by default it leaves ample room to cancel the disturbances, and an action beyond it is refused, never clipped.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "fleet_v0", "render_modes": ["rgb_array", "human"], "render_fps": 4}

    disturbances: np.ndarray
    """What a perfect estimator would report for the last trial, model error included: `(agents, lifted outputs)`."""
    deviations: np.ndarray
    """The last trial's true deviations from the task: `(agents, lifted outputs)`."""

    def __init__(
        self,
        fleet: Fleet | None = None,
        max_cycles: int = 50,
        render_mode: str | None = None,
        dtype: Any = np.float32,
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
        self.max_cycles, self.render_mode = count("max_cycles", max_cycles), render_mode
        self.possible_agents = briefing.agents
        self.agents: list[str] = []
        self._dtype = np.dtype(dtype).type
        self._rng: np.random.Generator | None = None
        self._window: Any = None

        limit = self._ample_input() if action_limit is None else action_limit
        limit = np.resize(per_channel("action_limit", limit, briefing.n_inputs), briefing.lifted_inputs).astype(dtype)
        self._action_space = Box(-limit, limit, dtype=self._dtype)
        self._observation_space = Box(-LARGEST_OUTPUT, LARGEST_OUTPUT, (briefing.lifted_outputs,), self._dtype)
        size = briefing.n_agents * briefing.lifted_outputs
        self.state_space = Box(-LARGEST_OUTPUT, LARGEST_OUTPUT, (size,), self._dtype)

    def observation_space(self, agent: str) -> Box:
        """Return the space of lifted outputs, which all agents share."""
        return self._observation_space

    def action_space(self, agent: str) -> Box:
        """Return the space of lifted inputs, which all agents share."""
        return self._action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """Draw new disturbances."""
        if seed is not None or self._rng is None:
            self._rng = np.random.default_rng(seed)
        fleet, n_agents = self.fleet, self.fleet.n_agents
        variance, share = np.asarray(fleet.disturbance_variance), np.asarray(fleet.similarity)
        common = self._draw(1, variance * share, fleet.disturbance_correlation)
        self._repeating = common + self._draw(n_agents, variance * (1 - share), fleet.disturbance_correlation)
        self.disturbances, self.deviations = self._repeating.copy(), np.zeros_like(self._repeating)
        self.agents = list(self.possible_agents)
        self._errors: list[float] = []
        return self._by_agent(self.deviations), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """Run one trial on every agent."""
        fleet, n_agents, agents = self.fleet, self.fleet.n_agents, self.agents
        inputs = self._inputs(actions)
        response = fleet.respond(inputs)
        if self._errors:
            self._repeating += self._draw(n_agents, fleet.drift_variance, fleet.disturbance_correlation)
        model_error = 0.0 if fleet.real_plants is None else response - self.briefing.response(inputs)
        self.disturbances = self._repeating + model_error
        process_noise = self._draw(n_agents, fleet.process_variance, fleet.noise_correlation)
        self.deviations = response + self._repeating + process_noise
        outputs = self.deviations + self._draw(n_agents, fleet.measurement_variance, fleet.noise_correlation)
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
        if np.any(rho := np.asarray(correlation)):
            samples[:, 1:] *= np.sqrt(1 - rho**2)
            for time in range(1, self.fleet.horizon):
                samples[:, time] += rho * samples[:, time - 1]
        return (samples * np.sqrt(variance)).reshape(rows, -1)

    def _inputs(self, actions: Mapping[str, Any]) -> np.ndarray:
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

    def _ample_input(self) -> np.ndarray:
        """Return, for each input channel, many times the input that cancels a typical output in the worst direction."""
        known = self.briefing
        size = np.sqrt(
            np.add(known.disturbance_variance, known.noise_variance)
            + self.max_cycles * np.asarray(known.drift_variance)
        )
        if known.plant:
            matrix = known.plant.matrix / np.resize(np.where(size > 0, size, 1), known.lifted_outputs)[:, None]
            gains = np.sqrt(np.sum(matrix.reshape(-1, known.n_inputs) ** 2, axis=0))
            gains[gains == 0] = gains.max()
            singular = np.linalg.svd(matrix / np.resize(gains, known.lifted_inputs), compute_uv=False)
            size = 1 / gains / max(singular[-1], 1e-5 * singular[0])
        margin = 20 if self.fleet.real_plants is None else 1000
        return np.maximum(margin * size, 10)  # an untrained Gaussian policy, of unit variance, must fit too


parallel_env = FleetEnv


def env(*args: Any, **kwargs: Any) -> AECEnv:
    """Return `parallel_env(...)` in PettingZoo's turn-based form."""
    return parallel_to_aec(FleetEnv(*args, **kwargs))
