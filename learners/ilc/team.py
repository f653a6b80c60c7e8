"""What all ILC teams share: a trial goes in, as arrays or as dicts, and the next input comes out."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.statistics import chi2_quantile, effective_samples, filled, mean
from learners.api import LearnerWarning
from learners.ilc.checks import checked_signal, checked_variable
from learners.ilc.migration import upgraded
from learners.ilc.planner.planner import Planner, Position
from learners.storage import load_arrays, save_arrays


class ILCTeam(ABC):
    """A fleet's learners at work. Signals are `(agents, lifted)`, and an output is measured minus desired.

    A learner's `start` builds the team.

    Parameters
    ----------
    name : str
        The learner's, which a saved team must match.
    briefing : ilc_env.Briefing
    planner : Planner
        Holds the learner's penalties and limits.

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

    # The names in `state`. Each is held in the attribute of that name with a leading underscore.
    _VARIABLES: ClassVar[tuple[str, ...]] = ("inputs", "baseline", "has_run", "surprise", "least_error", "has_doubled")

    def __init__(self, name: str, briefing: Briefing, planner: Planner) -> None:
        n_agents = briefing.n_agents
        self.briefing = briefing
        self._name = name
        self._agents = briefing.agents
        self._planner = planner
        self._weights = planner.model.output_weights
        self._noise_cost = self._weights @ briefing.variances[1]
        self._shape = n_agents, briefing.horizon, briefing.n_outputs
        self._input_shape = n_agents, briefing.lifted_inputs // briefing.n_inputs, briefing.n_inputs
        self._planned: np.ndarray | None = None

        self._inputs = np.zeros((n_agents, briefing.lifted_inputs))  # each agent's last applied input
        self._baseline = np.zeros_like(self._inputs)  # each agent's first applied input
        self._has_run = np.zeros(n_agents, dtype=bool)
        self._surprise = np.zeros(n_agents)  # the cost a sample by which its last trial missed the forecast
        self._least_error = np.full(n_agents, np.nan)  # the cost a sample of its best trial
        self._has_doubled = np.zeros(n_agents, dtype=bool)  # whether it has been warned about

    def __repr__(self) -> str:
        return f"<{self._name} team of {self.briefing.n_agents} agents, horizon={self.briefing.horizon}>"

    @property
    def estimate(self) -> np.ndarray:
        """Each agent's disturbance, `(agents, lifted outputs)`: y − Fu at its last input, without the noise."""
        return self._disturbances(self._inputs).reshape(self.briefing.n_agents, -1).copy()

    def record(self, inputs: ArrayLike | None, outputs: ArrayLike) -> None:
        """Learn from one trial of each agent.

        Parameters
        ----------
        inputs : (agents, lifted inputs) or (agents, time, channels)
            What was applied, or None for zeros. An output that a missing input reaches counts as missing too.
        outputs : (agents, lifted outputs) or (agents, time, channels)
            NaN marks a missing sample, and a row of NaN an agent that did not run.
        """
        outputs = checked_signal("outputs", outputs, self._shape).reshape(self._shape)
        inputs = np.zeros(self._inputs.shape) if inputs is None else checked_signal("inputs", inputs, self._input_shape)
        residuals = outputs - self._response(inputs)
        idle = np.isnan(outputs).all(axis=(1, 2))
        first = ~(idle | self._has_run)
        if first.any():
            self._planner.model.plant.check_task(mean(outputs[first], axis=0))
            self._set_baseline(inputs, first)
            inputs = np.where(first[:, None], self._baseline, inputs)
        inputs = np.where(np.isnan(inputs) | idle[:, None], self._inputs, inputs)

        self._planned = None
        surprises = self._learn(inputs, outputs, residuals)
        self._surprise = filled(self._cost(surprises**2), self._surprise)
        self._inputs = inputs
        self._has_run |= first
        self._watch_error(outputs)

    def next_inputs(self) -> np.ndarray:
        """Return the input for each agent's next trial, `(agents, lifted inputs)`."""
        if self._planned is None:
            self._planned = self._plan()
        return self._planned.copy()

    def predict(self, inputs: ArrayLike) -> np.ndarray:
        """Return the errors `(agents, lifted outputs)` expected of a trial.

        Parameters
        ----------
        inputs : (agents, lifted inputs) or (agents, time, channels)
        """
        inputs = checked_signal("inputs", inputs, self._input_shape)
        return self._expected(inputs).reshape(len(inputs), -1)

    @property
    def predicted_error(self) -> np.ndarray:
        """The RMS error `(agents,)` expected of `next_inputs()`, with what is unknown but without the trial's noise."""
        inputs = self.next_inputs()
        return np.sqrt(np.mean(self._expected(inputs) ** 2 + self._variance(inputs), axis=(1, 2)))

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

        Examples
        --------
        >>> from ilc_env import Fleet
        >>> from learners import JointKalman
        >>> team = JointKalman().start(Fleet(1, disturbance_variance=1, measurement_variance=1e-6, horizon=50).briefing)
        >>> for _ in range(3):
        ...     inputs = team.next_inputs()
        ...     team.record(inputs, 1.5 * inputs + np.sin(np.arange(50)))
        >>> team.model_error([1 / (2 * np.pi)]).real.round(2)
        array([[[[0.5]]]])
        """
        return self._model_error(self._radians(hertz))

    def new_task(self, reference: ArrayLike | None = None) -> None:
        """Forget the disturbances, and keep what was learned about the machines.

        Until it has run the new task, each agent goes back to its first applied input.

        Parameters
        ----------
        reference
            The next move, which only a robust team takes.
        """
        if reference is not None:
            raise ValueError("reference: feedforward is learned by JointKalman(), or with robust=True")
        self._planned = None
        self._inputs = self._baseline.copy()
        self._surprise[:] = 0
        self._least_error[:] = np.nan
        self._has_doubled[:] = False
        self._forget(-self.briefing.response(self._baseline))

    def act(self, observations: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Return `next_inputs` by agent, as a dict of `(lifted inputs,)`.

        Parameters
        ----------
        observations : dict of (lifted outputs,) by agent
            Only their type counts: if it is float32, so are the inputs, as the action space then is.
        """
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
        return {name: getattr(self, f"_{name}").copy() for name in self._VARIABLES}

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        """Set the named variables: all of them or, on an error, none.

        Parameters
        ----------
        state : mapping
            Another team's `state`, or some of its variables. One agent's value, or one number, stands for all.
        """
        old = {name: getattr(self, f"_{name}") for name in self._VARIABLES}
        new = {name: checked_variable(name, value, old) for name, value in state.items()}
        for name, value in new.items():
            setattr(self, f"_{name}", value)
        self._planned = None

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit.

        Parameters
        ----------
        path : str or path
            An `.npz` file, which is replaced whole or not at all.
        """
        save_arrays(path, f"{self._name} team", self.state)

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the state of a saved team of the same learner and briefing.

        Parameters
        ----------
        path : str or path
            A file that `save` wrote, in this release or an earlier one.
        """
        self.restore(self._upgraded(load_arrays(path, f"{self._name} team")))

    # What a subclass supplies. Here inputs are lifted, and outputs are `(agents, time, outputs)`.

    @abstractmethod
    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Take in a trial and its y − Fu, and return how far it missed the forecast."""

    @abstractmethod
    def _disturbances(self, inputs: np.ndarray) -> np.ndarray:
        """Return the y − Fu expected of `inputs`."""

    @abstractmethod
    def _forget(self, disturbances: np.ndarray) -> None:
        """Forget the trials' disturbances, and expect these lifted ones instead."""

    def _variance(self, inputs: np.ndarray) -> np.ndarray:
        """Return the variance of the error in `_disturbances`: by default that of one trial's noise."""
        return self.briefing.variances[1]

    # What a team that learns the model's error replaces.

    def _upgraded(self, saved: dict[str, np.ndarray]) -> Mapping[str, ArrayLike]:
        return upgraded(saved)

    def _plan(self) -> np.ndarray:
        start = self._planner.shaped(self._inputs, self._baseline)
        unpredictable = np.maximum(self._surprise, self._noise_cost)
        position = Position(start, self._expected(start), self._inputs, self._baseline, unpredictable)
        return self._planner(self._planner.model, position)

    def _model_error(self, frequencies: np.ndarray) -> np.ndarray:
        n_agents, _, n_outputs = self._shape
        return np.zeros((n_agents, len(frequencies), n_outputs, n_outputs), dtype=complex)

    def _watch_error(self, outputs: np.ndarray) -> None:
        """Warn once for each agent whose RMS error, under a learned input, has doubled from its best."""
        errors = self._cost(outputs**2)
        self._least_error = np.fmin(self._least_error, errors)
        samples = (~np.isnan(outputs)).sum(axis=1).min(axis=1)
        doubled = errors > np.maximum(4 * self._least_error, self._noise_ceilings[samples])
        if not doubled.any():
            return
        doubled &= ~self._has_doubled & np.any(self._inputs != self._baseline, axis=1)
        if doubled.any():
            self._has_doubled |= doubled
            warnings.warn(
                f"agent_{doubled.argmax()}'s error has doubled from its best, so the model is probably wrong; "
                "JointKalman() learns how it is wrong, and so does robust=True",
                LearnerWarning,
                stacklevel=3,
            )

    # What all teams use.

    def _radians(self, hertz: ArrayLike) -> np.ndarray:
        dt = self._planner.model.plant.dt or 1.0
        cycles = np.ravel(hertz) * dt
        if not np.all(np.abs(cycles) <= 0.5 + 1e-9):
            raise ValueError(f"hertz must be numbers of at most {0.5 / dt:g}, which is half the sampling rate")
        return 2 * np.pi * cycles

    def _response(self, inputs: np.ndarray) -> np.ndarray:
        return self.briefing.response(inputs).reshape(self._shape) if inputs.any() else np.zeros(self._shape)

    def _expected(self, inputs: np.ndarray) -> np.ndarray:
        return self._disturbances(inputs) + self._response(inputs)

    def _cost(self, squares: np.ndarray) -> np.ndarray:
        """Return the weighted cost a sample of the known squared errors `(..., time, outputs)`."""
        return mean(squares * self._weights, axis=(-2, -1)) * len(self._weights)

    @cached_property
    def _noise_ceilings(self) -> np.ndarray:
        """The cost that noise alone stays below, by the number of samples that were measured."""
        briefing = self.briefing
        # An input that answers the last trial's noise doubles the noise's variance, and chance may add to that.
        noise = 2 * self._noise_cost + self._weights @ briefing.drift_variance
        correlation = np.abs(np.append(briefing.noise_correlation, briefing.disturbance_correlation)).max()
        freedom = effective_samples(np.arange(briefing.horizon + 1), correlation)
        return noise * np.maximum(2, chi2_quantile(freedom, 6))

    def _set_baseline(self, inputs: np.ndarray, first: np.ndarray) -> None:
        """Keep the inputs of the agents' `first` trials. One that has yet to run is taken to run where the rest do."""
        samples = inputs.reshape(self._input_shape)[first]
        usual = filled(mean(samples, axis=1), 0)[:, None]
        baseline = self._baseline.copy()
        baseline[first] = filled(samples, usual).reshape(len(samples), -1)
        known = self._has_run | first
        baseline[~known] = baseline[known].mean(axis=0)
        self._planner.limits.rest(baseline)  # refuses limits that are out of reach, before anything has changed
        self._baseline = baseline
