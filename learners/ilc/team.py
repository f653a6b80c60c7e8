"""What all ILC learners share: the settings of the next input, and the dict and array forms of a trial."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.variances import PerChannel
from learners.ilc.inputs import Planner
from learners.settings import refuse_shadowed
from learners.storage import load_arrays, save_arrays

LARGEST = 1e100  # the squares of anything larger overflow


@dataclass(frozen=True, kw_only=True)
class ILCLearner(ABC):
    """The next input minimises ‖Fu + d̂‖² + input_penalty ‖u‖² + change_penalty ‖u − last u‖², within the limits.

    Each setting is one number, or one for each channel. A subclass says how the disturbance d̂ is estimated.
    """

    family: ClassVar[str] = "ilc"

    input_penalty: PerChannel | None = None
    """By default 1e-4 of the plant's largest squared gain, which bounds the input on any plant and in any units."""
    change_penalty: PerChannel = 0.0
    output_weights: PerChannel | None = None
    """The weights in ‖Fu + d̂‖². By default inverse to each output's variance, with 1 for the first."""
    input_limits: tuple[PerChannel | None, PerChannel | None] | None = None
    """The lowest and the highest input. None leaves a side open."""
    rate_limit: PerChannel | None = None
    """The largest change from one sample to the next, and from rest (the allowed input nearest 0) to the first."""

    def __post_init__(self) -> None:
        refuse_shadowed(self)
        limits: Any = self.input_limits
        if limits is not None and (not isinstance(limits, tuple | list) or len(limits) != 2):
            raise ValueError(f"input_limits must be a pair (lowest, highest), not {limits!r}")

    def start(self, briefing: Briefing, seed: int = 0, state: Mapping[str, Any] | None = None) -> Any:
        """Return a new team. `state` is another team's `state`, or sets some variables; nothing here is random."""
        if not isinstance(briefing, Briefing):
            raise ValueError(f"briefing: {type(self).__name__} needs a fleet's briefing, not a {type(briefing)}")
        team = self._team(briefing)
        if state:
            team.restore(state)
        return team

    @abstractmethod
    def _team(self, briefing: Briefing) -> "ILCTeam": ...


class ILCTeam(ABC):
    """A fleet's learners at work. Signals are `(agents, lifted)`, and an output is measured minus desired."""

    _may_be_missing: tuple[str, ...] = ()

    def __init__(self, learner: ILCLearner, briefing: Briefing) -> None:
        self.briefing, self._kind, self._agents = briefing, f"{type(learner).__name__} team", briefing.agents
        penalties = learner.input_penalty, learner.change_penalty, learner.output_weights
        self._plan = Planner(briefing, *penalties, learner.input_limits, learner.rate_limit)
        self._variables: dict[str, np.ndarray] = {"inputs": np.zeros((briefing.n_agents, briefing.lifted_inputs))}

    @property
    @abstractmethod
    def estimate(self) -> np.ndarray:
        """Each agent's estimate of its disturbance, `(agents, lifted outputs)`."""

    @abstractmethod
    def _learn(self, inputs: np.ndarray, residuals: np.ndarray) -> None:
        """Take in a trial's outputs minus the model's, NaN where missing."""

    def record(self, inputs: ArrayLike | None, outputs: ArrayLike) -> None:
        """Learn from one trial of each agent. `inputs` may be None if they were zero.

        Signals may also be `(agents, time, channels)`. NaN marks a missing sample, and a row of NaN an agent that did
        not run. An output that a missing input reaches counts as missing too.
        """
        known = self.briefing
        outputs = self._signal("outputs", outputs, known.lifted_outputs, known.n_outputs)
        if inputs is None:
            inputs = np.zeros_like(self._variables["inputs"])
        inputs = self._signal("inputs", inputs, known.lifted_inputs, known.n_inputs)
        residuals = outputs - known.response(inputs)
        unknown = np.isnan(inputs) | np.isnan(outputs).all(axis=1, keepdims=True)
        inputs = np.where(unknown, self._variables["inputs"], inputs)
        self._learn(inputs, residuals)
        self._variables["inputs"] = inputs

    def next_inputs(self) -> np.ndarray:
        """Return the input for each agent's next trial, `(agents, lifted inputs)`."""
        return self._plan(self.estimate, self._variables["inputs"])

    def on_limits(self, inputs: np.ndarray) -> np.ndarray:
        """Return which samples of `inputs` `(agents, lifted inputs)` sit on `input_limits`."""
        return np.isclose(inputs, self._plan.low, atol=0) | np.isclose(inputs, self._plan.high, atol=0)

    def act(self, observations: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Return `next_inputs` by agent."""
        return dict(zip(self._agents, self.next_inputs(), strict=True))

    def observe(
        self,
        observations: Mapping[str, Any],
        actions: Mapping[str, Any],
        rewards: Mapping[str, float],
        next_observations: Mapping[str, Any],
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool],
    ) -> None:
        """`record` one step of the environment. A reset draws a new fleet, which calls for a new team."""
        for name, signals in (("actions", actions), ("next_observations", next_observations)):
            if absent := [agent for agent in self._agents if agent not in signals]:
                raise ValueError(f"{name}: {absent[0]} has none; for an agent that did not run, give NaN")
        self.record([actions[agent] for agent in self._agents], [next_observations[agent] for agent in self._agents])

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of the team's variables, by name."""
        return {name: value.copy() for name, value in self._variables.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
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

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit."""
        save_arrays(path, self._kind, self.state)

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the state of a saved team of the same learner and briefing."""
        self.restore(load_arrays(path, self._kind))

    def _signal(self, name: str, value: ArrayLike, lifted: int, channels: int) -> np.ndarray:
        shape = (self.briefing.n_agents, lifted)
        try:
            signal = np.asarray(value, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be numbers of the shape (agents, lifted) = {shape}") from None
        if signal.shape not in (shape, (shape[0], lifted // channels, channels)):
            raise ValueError(f"{name} has the shape {signal.shape}, not (agents, lifted) = {shape}")
        if (huge := np.abs(signal) > LARGEST).any():
            raise ValueError(
                f"{name}: agent {np.argwhere(huge)[0, 0]} has an infinite value; mark a lost sample as NaN"
            )
        return signal.reshape(shape)
