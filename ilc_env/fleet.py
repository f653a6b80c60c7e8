"""Similar machines that repeat one task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.fitting.variances import as_trials, fit_variances
from ilc_env.models.plant import Plant
from ilc_env.trials import Trials
from ilc_env.validation import PerChannel, per_channel


@dataclass(frozen=True)
class Fleet:
    """In each trial agent i deviates from the task by x = Fu + d⁰ + dⁱ + process noise, and measures x + noise.

    An output is always measured minus desired. The defaults are the example of Schöllig and D'Andrea (2011).

    Parameters
    ----------
    n_agents : int
        The number of machines.
    disturbance_variance : float or (channels,)
        The variance of a sample of the repeating disturbance d⁰ + dⁱ.
    similarity : float or (channels,)
        The share of that variance which belongs to the common part d⁰.
    process_variance : float or (channels,)
        The variance of the noise that moves the machine, drawn anew in each trial.
    measurement_variance : float or (channels,)
        The variance of the sensor's noise.
    horizon : int
        The number of samples in a trial. A plant brings its own.
    plant : Plant, optional
        The nominal model F, which the agents know. By default the identity.
    drift_variance : float or (channels,)
        The variance of the random step that each dⁱ takes between two trials.
    disturbance_correlation : float or (channels,)
        The correlation of successive samples of a disturbance and of its drift. It decays geometrically.
    noise_correlation : float or (channels,)
        The same, for both kinds of noise.
    real_plants : list, optional
        What stands in F's place for each agent: a `Plant`, or any function from lifted input to lifted output.

    Examples
    --------
    >>> fleet = Fleet(n_agents=4, similarity=0.9, measurement_variance=0.01, horizon=100)
    >>> fleet.briefing.noise_variance
    array([0.01])
    """

    n_agents: int = 10
    disturbance_variance: PerChannel = 0.1
    similarity: PerChannel = 0.5
    process_variance: PerChannel = 0.0
    measurement_variance: PerChannel = 1.0
    horizon: int = 1
    plant: Plant | None = None
    drift_variance: PerChannel = 0.0
    disturbance_correlation: PerChannel = 0.0
    noise_correlation: PerChannel = 0.0
    real_plants: Sequence[Callable[[np.ndarray], np.ndarray]] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "horizon", self._nominal.horizon)
        plants = self.real_plants
        if plants is None:
            return
        if not isinstance(plants, Sequence) or len(plants) != self.n_agents or not all(map(callable, plants)):
            raise ValueError(f"real_plants must list a Plant or a function for each of the {self.n_agents} agents")

    @classmethod
    def fit(
        cls, trials: Trials | ArrayLike, plant: Plant | None = None, noise_variance: PerChannel | None = None
    ) -> "Fleet":
        """Return the fleet that explains logged trials, even if they were taken while learning under a wrong model.

        Faulty samples and runaway trials do not count. Logs cannot tell process from measurement noise, so all is put
        down to measurement. Where the reference changes, the disturbance is that of the present task.

        Parameters
        ----------
        trials
            What `read_trials` returned, or outputs `(agent, trial, time[, channel])` that were taken with no input.
        plant
            The model F. It is needed if the trials hold inputs.
        noise_variance
            The noise, for all channels or for each. It is needed until a machine has run twice.

        Returns
        -------
        Fleet
            With the variances and the correlations of y − Fu, one for each channel.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> outputs = rng.normal(0, 3, (5, 1, 2000)) + rng.normal(0, 1, (5, 4, 2000))
        >>> fleet = Fleet.fit(outputs)
        >>> fleet.disturbance_variance.round(), fleet.measurement_variance.round(1)
        (array([9.]), array([1.]))
        """
        trials = as_trials(trials)
        fields: dict[str, Any] = fit_variances(trials, plant, noise_variance)
        return cls(len(trials.agents), horizon=trials.outputs.shape[2], plant=plant, **fields)

    @cached_property
    def briefing(self) -> Briefing:
        """What the agents may know. The error that real plants make with no input counts as disturbance."""
        nominal = self._nominal
        if self.real_plants is None:
            return nominal
        errors = self.respond(np.zeros((self.n_agents, nominal.lifted_inputs))).reshape(-1, nominal.n_outputs)
        return replace(nominal, disturbance_variance=nominal.disturbance_variance + np.mean(errors**2, axis=0))

    def respond(self, inputs: np.ndarray) -> np.ndarray:
        """Return the real plants' outputs, before disturbances and noise.

        Parameters
        ----------
        inputs
            `(agents, lifted inputs)`.

        Returns
        -------
        ndarray
            `(agents, lifted outputs)`.
        """
        nominal = self._nominal
        if self.real_plants is None:
            return nominal.response(inputs)
        shape = nominal.lifted_outputs, nominal.lifted_inputs
        outputs = np.empty((self.n_agents, nominal.lifted_outputs))
        for agent, plant in enumerate(self.real_plants):
            if isinstance(plant, Plant) and plant.shape != shape:
                raise ValueError(f"real_plants[{agent}] has the shape {plant.shape}, and the model {shape}")
            output = np.asarray(plant(inputs[agent].copy()), dtype=float)
            if output.shape not in (shape[:1], (self.horizon, nominal.n_outputs)):
                raise ValueError(f"real_plants[{agent}] returned the shape {output.shape}, not {shape[:1]}")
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
