"""Similar machines that repeat one task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.fitting import fit_channel, residuals
from ilc_env.plant import Plant
from ilc_env.trials import Trials
from ilc_env.variances import PerChannel, per_channel


@dataclass(frozen=True)
class Fleet:
    """In each trial agent i deviates from the task by x = Fu + d⁰ + dⁱ + process noise, and measures x + noise.

    An output is always measured minus desired. Each variance, correlation and the similarity is one number, or one
    for each output channel. The defaults are the example of Schöllig and D'Andrea (2011).
    """

    n_agents: int = 10
    disturbance_variance: PerChannel = 0.1
    """The variance of a sample of the repeating disturbance d⁰ + dⁱ."""
    similarity: PerChannel = 0.5
    """The share of that variance which belongs to the common part d⁰."""
    process_variance: PerChannel = 0.0
    measurement_variance: PerChannel = 1.0
    horizon: int = 1
    """The number of samples in a trial. A plant brings its own."""
    plant: Plant | None = None
    """The nominal model F, which the agents know. None is the identity."""
    drift_variance: PerChannel = 0.0
    """The variance of the random step that each dⁱ takes between two trials."""
    disturbance_correlation: PerChannel = 0.0
    """The correlation of successive samples of a disturbance and of its drift. It decays geometrically."""
    noise_correlation: PerChannel = 0.0
    """The same, for both kinds of noise."""
    real_plants: Sequence[Callable[[np.ndarray], np.ndarray]] | None = field(default=None, repr=False)
    """What stands in F's place for each agent: a `Plant`, or any function from lifted input to lifted output."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "horizon", self._nominal.horizon)
        plants = self.real_plants
        if plants is not None and not (
            isinstance(plants, Sequence) and len(plants) == self.n_agents and all(map(callable, plants))
        ):
            raise ValueError(f"real_plants must list a Plant or a function for each of the {self.n_agents} agents")

    @classmethod
    def fit(
        cls, trials: Trials | ArrayLike, plant: Plant | None = None, noise_variance: PerChannel | None = None
    ) -> "Fleet":
        """Return the fleet that explains logged trials, or outputs `(agent, trial, time[, channel])` with no input.

        The variances are those of y − Fu, for each channel, and runaway trials do not count. Logs cannot tell process
        from measurement noise, so all is put down to measurement. With one trial a machine, state `noise_variance`.
        """
        errors = residuals(trials, plant)
        n_agents, _, horizon, n_channels = errors.shape
        stated = None if noise_variance is None else per_channel("noise_variance", noise_variance, n_channels)
        fits = [fit_channel(errors[..., k], None if stated is None else stated[k]) for k in range(n_channels)]
        fields: dict[str, Any] = {name: np.array([fit[name] for fit in fits]) for name in fits[0]}
        return cls(n_agents, horizon=horizon, plant=plant, **fields)

    @cached_property
    def briefing(self) -> Briefing:
        """What the agents may know. The error that real plants make with no input counts as disturbance."""
        nominal = self._nominal
        if self.real_plants is None:
            return nominal
        errors = self.respond(np.zeros((self.n_agents, nominal.lifted_inputs))).reshape(-1, nominal.n_outputs)
        return replace(nominal, disturbance_variance=nominal.disturbance_variance + np.mean(errors**2, axis=0))

    def respond(self, inputs: np.ndarray) -> np.ndarray:
        """Return the real plants' outputs `(agents, lifted outputs)`, before disturbances and noise."""
        if self.real_plants is None:
            return self._nominal.response(inputs)
        outputs = np.empty((self.n_agents, self._nominal.lifted_outputs))
        for agent, plant in enumerate(self.real_plants):
            if isinstance(plant, Plant) and plant.matrix.shape != (shape := (outputs.shape[1], inputs.shape[1])):
                raise ValueError(f"real_plants[{agent}] has the shape {plant.matrix.shape}, and the model {shape}")
            output = np.asarray(plant(inputs[agent].copy()), dtype=float)
            if output.shape not in ((outputs.shape[1],), (self.horizon, self._nominal.n_outputs)):
                raise ValueError(f"real_plants[{agent}] returned the shape {output.shape}, not {outputs.shape[1:]}")
            if not np.isfinite(output).all():
                raise ValueError(f"real_plants[{agent}] returned NaN or infinity")
            outputs[agent] = output.ravel()
        return outputs

    @cached_property
    def _nominal(self) -> Briefing:
        shared = ("disturbance_variance", "drift_variance", "disturbance_correlation", "noise_correlation")
        settings = {name: getattr(self, name) for name in shared}
        sizes = map(np.size, (self.similarity, self.process_variance, self.measurement_variance, *settings.values()))
        channels = self.plant.n_outputs if isinstance(self.plant, Plant) else max(1, *sizes)
        per_channel("similarity", self.similarity, channels, high=1)
        noise = per_channel("process_variance", self.process_variance, channels)
        noise += per_channel("measurement_variance", self.measurement_variance, channels)
        return Briefing(
            n_agents=self.n_agents, horizon=self.horizon, plant=self.plant, noise_variance=noise, **settings
        )
