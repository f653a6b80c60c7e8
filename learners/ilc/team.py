"""What all ILC teams share: the dict and array forms of a trial, the next input, and the stored state."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.statistics import chi2_quantile, effective_samples, mean
from learners.api import LearnerWarning
from learners.ilc.blocks import agent_blocks
from learners.ilc.objective import Correction, Objective
from learners.ilc.planner import Planner, Position
from learners.storage import load_arrays, save_arrays

LARGEST = 1e100  # the squares of anything larger overflow


class ILCTeam(ABC):
    """A fleet's learners at work. Signals are `(agents, lifted)`, and an output is measured minus desired.

    Examples
    --------
    >>> from ilc_env import Fleet
    >>> from learners import NormOptimalILC
    >>> team = NormOptimalILC().start(Fleet(n_agents=1, horizon=2).briefing)
    >>> team.record(inputs=[[1.0, 1.0]], outputs=[[0.5, 3.0]])
    >>> team.estimate
    array([[-0.5,  2. ]])
    >>> team.predict([[0.5, 0.0]])
    array([[0., 2.]])
    """

    _may_be_missing: tuple[str, ...] = ("least_error",)

    def __init__(self, name: str, briefing: Briefing, planner: Planner) -> None:
        self.briefing = briefing
        self._name = name
        self._agents = briefing.agents
        self._planner = planner
        self._shape = briefing.n_agents, briefing.horizon, briefing.n_outputs
        self._planned: np.ndarray | None = None
        self._variables: dict[str, np.ndarray] = {
            "inputs": np.zeros((briefing.n_agents, briefing.lifted_inputs)),
            "baseline": np.zeros((briefing.n_agents, briefing.lifted_inputs)),  # each agent's first applied input
            "has_run": np.zeros(briefing.n_agents, dtype=bool),
            "surprise": np.zeros(briefing.n_agents),  # the cost a sample by which its last trial missed the forecast
            "least_error": np.full(briefing.n_agents, np.nan),
            "has_doubled": np.zeros(briefing.n_agents, dtype=bool),
        }

    def __repr__(self) -> str:
        return f"<{self._name} team of {self.briefing.n_agents} agents, horizon={self.briefing.horizon}>"

    @property
    @abstractmethod
    def estimate(self) -> np.ndarray:
        """Each agent's disturbance, `(agents, lifted outputs)`: y − Fu at its last input, without the noise."""

    def record(self, inputs: ArrayLike | None, outputs: ArrayLike) -> None:
        """Learn from one trial of each agent.

        Parameters
        ----------
        inputs : (agents, lifted inputs) or (agents, time, channels)
            What was applied, or None for zeros. An output that a missing input reaches counts as missing too.
        outputs : (agents, lifted outputs) or (agents, time, channels)
            NaN marks a missing sample, and a row of NaN an agent that did not run.
        """
        known, variables = self.briefing, self._variables
        outputs = self._signal("outputs", outputs, known.lifted_outputs, known.n_outputs)
        if inputs is None:
            inputs = np.zeros_like(variables["inputs"])
        inputs = self._signal("inputs", inputs, known.lifted_inputs, known.n_inputs)
        residuals = (outputs - known.response(inputs) if inputs.any() else outputs).reshape(self._shape)
        outputs = outputs.reshape(self._shape)
        ran = ~np.isnan(outputs).all(axis=(1, 2))
        baseline = self._baseline_with(inputs, ran)
        self._planner.limits.rest(baseline)
        fallback = np.where((ran & ~variables["has_run"])[:, None], baseline, variables["inputs"])
        inputs = np.where(np.isnan(inputs) | ~ran[:, None], fallback, inputs)

        self._planned = None
        variables["baseline"] = baseline
        surprise = self._cost(self._learn(inputs, outputs, residuals))
        variables["surprise"] = np.where(np.isnan(surprise), variables["surprise"], surprise)
        variables["inputs"] = inputs
        variables["has_run"] |= ran
        self._watch_error(outputs)

    def next_inputs(self) -> np.ndarray:
        """Return the input for each agent's next trial, `(agents, lifted inputs)`."""
        if self._planned is None:
            variables, weights = self._variables, self._planner.output_weights
            start, step_size = self._start()
            errors = self._correctable(start)
            position = Position(
                np.arange(len(start)),
                start,
                variables["inputs"],
                variables["baseline"],
                self._planner.limits.rest(variables["baseline"]),
                np.maximum(variables["surprise"], weights @ self.briefing.noise_variance),
                step_size,
            )
            planned = []
            for agents in agent_blocks(len(start), 32 * errors[0].size):
                objective = Objective(self._planner.plant, weights, errors[agents], self._correction(agents))
                planned.append(self._planner(objective, Position(*(part[agents] for part in position))))
            self._planned = np.concatenate(planned)
        return self._planned.copy()

    def predict(self, inputs: ArrayLike) -> np.ndarray:
        """Return the errors `(agents, lifted outputs)` expected of `inputs` `(agents, lifted inputs)`."""
        inputs = self._signal("inputs", inputs, self.briefing.lifted_inputs, self.briefing.n_inputs)
        return self._expected(inputs).reshape(len(inputs), -1)

    @property
    def predicted_error(self) -> np.ndarray:
        """The RMS error `(agents,)` expected of `next_inputs()`, with what is unknown but without the trial's noise."""
        inputs = self.next_inputs()
        return np.sqrt(np.mean(self._correctable(inputs) ** 2 + self._variance(inputs), axis=(1, 2)))

    def model_error(self, hertz: ArrayLike) -> np.ndarray:
        """Return the real response over the model's, minus 1. It is 0 for a learner that takes the model to be right.

        Parameters
        ----------
        hertz : (frequencies,)
            In cycles a sample if the plant has no `dt`.

        Returns
        -------
        complex (agents, frequencies, outputs, outputs)
            Δ, where the machine's frequency response is (I + Δ) times the model's.
        """
        cycles = np.ravel(hertz) * (self._planner.plant.dt or 1.0)
        if not np.all(np.abs(cycles) <= 0.5 + 1e-9):
            nyquist = 0.5 / (self._planner.plant.dt or 1.0)
            raise ValueError(f"hertz must be numbers of at most {nyquist:g}, which is half the sampling rate")
        return self._model_error(2 * np.pi * cycles)

    def new_task(self) -> None:
        """Forget the disturbances, and keep what was learned about the machines.

        Until it has run the new task, each agent goes back to its first applied input.
        """
        variables = self._variables
        self._planned = None
        variables["inputs"] = variables["baseline"].copy()
        variables["surprise"][:] = 0
        variables["least_error"][:] = np.nan
        variables["has_doubled"][:] = False
        self._forget(-self.briefing.response(variables["baseline"]))

    def on_limits(self, inputs: np.ndarray) -> np.ndarray:
        """Return which samples of `inputs` `(agents, lifted inputs)` sit on `input_limits`."""
        return self._planner.limits.reached(inputs)

    def act(self, observations: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Return `next_inputs` by agent, in float32 if the observations are, as the action space then is."""
        inputs = self.next_inputs()
        if getattr(next(iter(observations.values()), None), "dtype", None) == np.float32:
            inputs = self._planner.limits.in_float32(inputs)
        return dict(zip(self._agents, inputs, strict=True))

    def observe(
        self,
        observations: Mapping[str, ArrayLike],
        actions: Mapping[str, ArrayLike],
        rewards: Mapping[str, float],
        next_observations: Mapping[str, ArrayLike],
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool],
    ) -> None:
        """`record` one step of the environment. A reset draws a new fleet, which calls for a new team.

        Parameters
        ----------
        actions, next_observations : dict of (lifted,) by agent
            The trial's inputs and outputs.
        observations, rewards, terminations, truncations
            Unused.
        """
        rows = []
        for name, signals in (("actions", actions), ("next_observations", next_observations)):
            if absent := [agent for agent in self._agents if agent not in signals]:
                raise ValueError(f"{name}: {absent[0]} has none; for an agent that did not run, give NaN")
            rows.append([signals[agent] for agent in self._agents])
        self.record(*rows)  # type: ignore[arg-type]

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of the team's variables, by name."""
        return {name: value.copy() for name, value in self._variables.items()}

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        """Set the named variables: all of them or, on an error, none."""
        new = {}
        for name, value in state.items():
            if name not in self._variables:
                raise ValueError(f"state: {name!r} cannot be set; choose from {', '.join(self._variables)}")
            old = self._variables[name]
            if np.shape(value) not in (old.shape, old.shape[1:], ()):
                raise ValueError(f"state: {name!r} has the shape {np.shape(value)}, and this team needs {old.shape}")
            new[name] = np.full(old.shape, value, old.dtype)
            if name not in self._may_be_missing and not np.isfinite(new[name]).all():
                raise ValueError(f"state: {name!r} holds NaN or infinity")
        self._variables |= new
        self._planned = None

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit."""
        save_arrays(path, f"{self._name} team", self.state)

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the state of a saved team of the same learner and briefing."""
        state = load_arrays(path, f"{self._name} team")
        self.restore(state if "baseline" in state else self._from_format_1(state))

    @abstractmethod
    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Take in a trial and its y − Fu, both `(agents, time, outputs)`, and return how far it missed the forecast."""

    @abstractmethod
    def _forget(self, disturbances: np.ndarray) -> None:
        """Forget the trials' disturbances, and expect these instead."""

    def _expected(self, inputs: np.ndarray) -> np.ndarray:
        return (self.estimate + self.briefing.response(inputs)).reshape(self._shape)

    def _correctable(self, inputs: np.ndarray) -> np.ndarray:
        """Return the part of `_expected` that the next input is to cancel."""
        return self._expected(inputs)

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        """Return the variance of the error in `_expected`: by default that of one trial's noise."""
        return np.asarray(self.briefing.noise_variance)

    def _start(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs from which to plan, and the share of the planned step that each agent takes."""
        return self._variables["inputs"], np.ones(self.briefing.n_agents)

    def _correction(self, agents: slice) -> Correction | None:
        return None

    def _model_error(self, frequencies: np.ndarray) -> np.ndarray:
        n_agents, _, n_outputs = self._shape
        return np.zeros((n_agents, len(frequencies), n_outputs, n_outputs), dtype=complex)

    def _cost(self, errors: np.ndarray) -> np.ndarray:
        """Return the weighted mean square of each agent's known `errors`."""
        return mean(errors**2 * self._planner.output_weights, axis=(1, 2)) * self.briefing.n_outputs

    def _watch_error(self, outputs: np.ndarray) -> None:
        """Warn once for each agent whose RMS error, under a learned input, has doubled from its best."""
        known, variables = self.briefing, self._variables
        errors = self._cost(outputs)
        variables["least_error"] = np.fmin(variables["least_error"], errors)
        # An input that answers the last trial's noise doubles the noise's variance, and chance may add to that.
        noise = self._planner.output_weights @ (2 * np.asarray(known.noise_variance) + known.drift_variance)
        doubled = (errors > 4 * np.fmax(variables["least_error"], noise / 2)) & ~variables["has_doubled"]
        if doubled.any():
            correlation = np.abs(np.r_[known.noise_correlation, known.disturbance_correlation]).max()
            freedom = effective_samples(np.sum(~np.isnan(outputs), axis=1).min(axis=1), correlation)
            doubled &= errors > noise * chi2_quantile(freedom, 6)
            doubled &= np.any(variables["inputs"] != variables["baseline"], axis=1)
        if doubled.any():
            variables["has_doubled"] |= doubled
            warnings.warn(
                f"agent_{doubled.argmax()}'s error has doubled from its best, so the model is probably wrong; "
                "JointKalman() learns how it is wrong, and so does robust=True",
                LearnerWarning,
                stacklevel=3,
            )

    def _baseline_with(self, inputs: np.ndarray, ran: np.ndarray) -> np.ndarray:
        """Return the baselines after this trial. An agent that has yet to run is taken to run where the others do."""
        baseline, has_run = self._variables["baseline"], self._variables["has_run"]
        first = ran & ~has_run
        if not first.any():
            return baseline
        baseline = baseline.copy()
        samples = inputs[first].reshape(first.sum(), -1, self.briefing.n_inputs)
        usual = np.nan_to_num(mean(samples, axis=1))[:, None]
        baseline[first] = np.where(np.isnan(samples), usual, samples).reshape(len(samples), -1)
        baseline[~(has_run | ran)] = baseline[has_run | ran].mean(axis=0)
        return baseline

    def _from_format_1(self, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Fill in what format 1 lacks. Its teams counted their inputs from zero, and go on doing so."""
        zeros = {name: np.zeros(()) for name in ("baseline", "surprise", "has_doubled")}
        return zeros | {"has_run": np.array(True), "least_error": np.array(np.nan)} | state

    def _signal(self, name: str, value: ArrayLike, lifted: int, channels: int) -> np.ndarray:
        shape = (self.briefing.n_agents, lifted)
        try:
            signal = (
                np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.asarray(value, float)
            )
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be numbers of the shape (agents, lifted) = {shape}") from None
        if signal.shape not in (shape, (shape[0], lifted // channels, channels)):
            raise ValueError(f"{name} has the shape {signal.shape}, not (agents, lifted) = {shape}")
        if (huge := np.abs(signal) > LARGEST).any():
            agent = np.argwhere(huge)[0, 0]
            raise ValueError(f"{name}: agent {agent} has an infinite value; mark a lost sample as NaN")
        return signal.reshape(shape)
