"""What the agents of a fleet may know."""

from dataclasses import dataclass

import numpy as np

from ilc_env.models.plant import Plant, check_lifted_size
from ilc_env.statistics import MAX_CORRELATION
from ilc_env.validation import PerChannel, count, per_channel

MAX_FLEET_SAMPLES = 20_000_000
RANGES = {
    "disturbance_variance": (0.0, np.inf),
    "noise_variance": (0.0, np.inf),
    "drift_variance": (0.0, np.inf),
    "disturbance_correlation": (-MAX_CORRELATION, MAX_CORRELATION),
    "noise_correlation": (-MAX_CORRELATION, MAX_CORRELATION),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Briefing:
    """The nominal plant, the noise and the size of the disturbances, but never how alike the agents are.

    The fields mean what they do in `Fleet`. Each variance and correlation is kept as an array `(channels,)`. A lifted
    signal is time-major: all channels of the first sample, then all of the second.

    Parameters
    ----------
    n_agents : int
    disturbance_variance, noise_variance : float or (channels,), optional
        The noise is that of the process and the measurement together. The paper's filters need both. `JointKalman()`
        learns them, and takes a given one as its first guess.
    drift_variance : float or (channels,)
    horizon : int
        The number of samples in a trial. A plant brings its own.
    plant : Plant, optional
        By default the identity.
    disturbance_correlation, noise_correlation : float or (channels,)

    Examples
    --------
    >>> Briefing(n_agents=4, disturbance_variance=[1, 2], noise_variance=0.1, horizon=50).lifted_outputs
    100
    """

    n_agents: int
    disturbance_variance: PerChannel | None = None
    noise_variance: PerChannel | None = None
    horizon: int = 1
    plant: Plant | None = None
    drift_variance: PerChannel = 0.0
    disturbance_correlation: PerChannel = 0.0
    noise_correlation: PerChannel = 0.0

    def __post_init__(self) -> None:
        count("n_agents", self.n_agents)
        count("horizon", self.horizon)
        if self.plant is None:
            channels = max(1, *(np.size(getattr(self, name)) for name in RANGES))
        elif not isinstance(self.plant, Plant):
            raise ValueError("plant must be a Plant: wrap it in Plant(matrix) or Plant.from_system(system, horizon)")
        elif self.horizon not in (1, self.plant.horizon):
            raise ValueError(f"horizon is {self.horizon}, but the plant has {self.plant.horizon} samples; leave it out")
        else:
            channels = self.plant.n_outputs
            object.__setattr__(self, "horizon", self.plant.horizon)
        for name, (low, high) in RANGES.items():
            if getattr(self, name) is not None:
                object.__setattr__(self, name, per_channel(name, getattr(self, name), channels, low, high))
        check_lifted_size(self.lifted_outputs)
        if self.n_agents * max(self.lifted_outputs, self.lifted_inputs) > MAX_FLEET_SAMPLES:
            raise ValueError(f"n_agents × lifted samples is past the limit of {MAX_FLEET_SAMPLES:,}; split the fleet")

    @property
    def agents(self) -> list[str]:
        """The agents' names in the environment."""
        return [f"agent_{index}" for index in range(self.n_agents)]

    @property
    def n_outputs(self) -> int:
        """The number of output channels."""
        return np.size(self.drift_variance)

    @property
    def n_inputs(self) -> int:
        """The number of input channels."""
        return self.plant.n_inputs if self.plant else self.n_outputs

    @property
    def lifted_outputs(self) -> int:
        """The length of a trial's output."""
        return self.horizon * self.n_outputs

    @property
    def lifted_inputs(self) -> int:
        """The length of a trial's input."""
        return self.plant.shape[1] if self.plant else self.lifted_outputs

    @property
    def stated(self) -> bool:
        """Whether both the disturbance's variance and the noise's are given."""
        return self.disturbance_variance is not None and self.noise_variance is not None

    @property
    def variances(self) -> np.ndarray:
        """The disturbance's and the noise's, `(2, outputs)`, with 0 for one that is not given."""
        given = self.disturbance_variance, self.noise_variance
        return np.array([np.zeros(self.n_outputs) if variance is None else variance for variance in given])

    @property
    def output_sizes(self) -> np.ndarray:
        """The typical size of each output before learning, `(outputs,)`, by which outputs in any units are compared."""
        variance = self.variances.sum(axis=0)
        return np.sqrt(np.where(variance > 0, variance, variance.max() or 1.0))

    def response(self, inputs: np.ndarray) -> np.ndarray:
        """Return the nominal plant's outputs `(..., lifted outputs)` for `inputs` `(..., lifted inputs)`."""
        return self.plant(inputs) if self.plant else inputs
