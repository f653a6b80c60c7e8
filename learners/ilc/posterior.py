"""The Gaussian posterior of a fleet's disturbances, at a cost that is linear in the number of agents.

Given the common part, the agents are independent. So each sends a message about it, the messages add up, and each
agent then combines the result with its own evidence. No prior is ever inverted, so a similarity of 0 or 1 is exact.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from learners.ilc.evidence import Evidence


class Prior(NamedTuple):
    """The variances of the two parts of a disturbance, and the agents whose trials count towards the common one."""

    individual: np.ndarray  # (agents, 1 or entries)
    common: np.ndarray  # () or (entries,)
    pooled: np.ndarray  # (agents,)


def posterior_mean(evidence: Evidence, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each agent's disturbance `(agents, entries)`, and of the common part `(entries,)`."""
    kept = 1 / (1 + prior.individual * evidence.precision)
    precision = prior.pooled @ (kept * evidence.precision)
    information = prior.pooled @ (kept * evidence.information)
    common = prior.common * information / (1 + prior.common * precision)
    first = kept * (common + prior.individual * evidence.information)
    return evidence.transition * first + evidence.offset, common


def posterior_variance(evidence: Evidence, prior: Prior) -> np.ndarray:
    """Return the variance of each agent's disturbance `(agents, entries)`."""
    kept = 1 / (1 + prior.individual * evidence.precision)
    precision = prior.pooled @ (kept * evidence.precision)
    common = prior.common / (1 + prior.common * precision)
    first = kept * prior.individual + kept**2 * common
    return evidence.transition**2 * first + evidence.process_variance


class Channel:
    """An output with no correlation in time, where each sample is a problem of its own. Arrays are `(agents, time)`."""

    spectrum: np.ndarray = np.ones(1)
    noise_spectrum: np.ndarray = np.ones(1)

    def __init__(self, shape: tuple[int, int], noise: float) -> None:
        self.noise = noise
        self.samples = Evidence.empty(shape)

    def record(self, residuals: np.ndarray) -> None:
        """Add a trial, with NaN where a sample is missing."""
        missing = np.isnan(residuals)
        self.samples = self.samples.measured(np.where(missing, 0, 1 / self.noise), np.where(missing, 0, residuals))

    def drift(self, variance: np.ndarray, spectrum: np.ndarray | float) -> None:
        """Let each agent's disturbance take a random step of this variance, `()` or `(agents, 1)`, and spectrum."""
        self.samples = self.samples.drifted(variance)

    def shift(self, change: np.ndarray) -> None:
        """Correct all trials so far by `change`."""
        self.samples = self.samples.shifted(change)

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
