"""The Kalman filter of one output that has no correlation in time."""

from collections.abc import Mapping

import numpy as np

from learners.ilc.exact.evidence import Evidence
from learners.ilc.exact.posterior import Prior, posterior_mean, posterior_variance


class ChannelFilter:
    """Each sample is a problem of its own. Arrays are `(agents, time)`."""

    def __init__(self, shape: tuple[int, int], noise: float) -> None:
        self.noise = noise
        self.samples = Evidence.empty(shape)

    def record(self, residuals: np.ndarray) -> None:
        """Add a trial, with NaN where a sample is missing."""
        missing = np.isnan(residuals)
        self.samples = self.samples.measured(np.where(missing, 0, 1 / self.noise), np.where(missing, 0, residuals))

    def drift(self, variance: np.ndarray) -> None:
        """Let each agent's disturbance take a random step of this variance."""
        self.samples = self.samples.drifted(variance)

    def mean(self, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean of each agent's disturbance, and of the common part `(time,)`."""
        return posterior_mean(self.samples, prior)

    def variance(self, prior: Prior) -> np.ndarray:
        """Return the posterior variance of each agent's disturbance."""
        return posterior_variance(self.samples, prior)

    @property
    def evidence(self) -> dict[str, Evidence]:
        """All that was learned, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Evidence)}

    def restore(self, evidence: Mapping[str, Evidence]) -> None:
        """Take over another channel's `evidence`."""
        for name in self.evidence:
            setattr(self, name, evidence[name])
