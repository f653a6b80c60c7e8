"""What the agents of a fleet may know."""

from dataclasses import dataclass

import numpy as np

from ilc_env.plant import MAX_LIFTED, Plant
from ilc_env.variances import MAX_CORRELATION, PerChannel, count, per_channel

MAX_FLEET_SAMPLES = 20_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Briefing:
    """The nominal plant, the noise and the size of the disturbances, but never how alike the agents are.

    The fields mean what they do in `Fleet`, and `noise_variance` is process and measurement noise together.
    Each variance and correlation is kept as an array `(channels,)`. A lifted signal is time-major: all channels of
    the first sample, then all of the second.
    """

    n_agents: int
    disturbance_variance: PerChannel
    noise_variance: PerChannel
    horizon: int = 1
    plant: Plant | None = None
    drift_variance: PerChannel = 0.0
    disturbance_correlation: PerChannel = 0.0
    noise_correlation: PerChannel = 0.0

    def __post_init__(self) -> None:
        count("n_agents", self.n_agents)
        count("horizon", self.horizon)
        ranges = dict.fromkeys(("disturbance_variance", "noise_variance", "drift_variance"), (0.0, np.inf))
        ranges |= dict.fromkeys(("disturbance_correlation", "noise_correlation"), (-MAX_CORRELATION, MAX_CORRELATION))
        if self.plant is None:
            channels = max(1, *(np.size(getattr(self, name)) for name in ranges))
        elif not isinstance(self.plant, Plant):
            raise ValueError("plant must be a Plant: wrap it in Plant(matrix) or Plant.from_system(system, horizon)")
        elif self.horizon not in (1, self.plant.horizon):
            raise ValueError(f"horizon is {self.horizon}, but the plant has {self.plant.horizon} samples; leave it out")
        else:
            channels = self.plant.n_outputs
            object.__setattr__(self, "horizon", self.plant.horizon)
        for name, (low, high) in ranges.items():
            object.__setattr__(self, name, per_channel(name, getattr(self, name), channels, low, high))
        if self.horizon > MAX_LIFTED:
            raise ValueError(f"horizon is {self.horizon:,}, and the limit is {MAX_LIFTED:,}; sample more slowly")
        if self.n_agents * max(self.lifted_outputs, self.lifted_inputs) > MAX_FLEET_SAMPLES:
            raise ValueError(f"n_agents × lifted samples is past the limit of {MAX_FLEET_SAMPLES:,}; split the fleet")

    @property
    def agents(self) -> list[str]:
        """The agents' names in the environment."""
        return [f"agent_{index}" for index in range(self.n_agents)]

    @property
    def n_outputs(self) -> int:
        """The number of output channels."""
        return np.size(self.noise_variance)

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
        return self.plant.matrix.shape[1] if self.plant else self.lifted_outputs

    def response(self, inputs: np.ndarray) -> np.ndarray:
        """Return the nominal plant's outputs `(..., lifted outputs)` for `inputs` `(..., lifted inputs)`."""
        return self.plant(inputs) if self.plant else inputs
