"""The Kalman filter of a whole fleet: one for each output channel. Signals are `(agents, time, outputs)`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.statistics import effective_samples
from learners.ilc.exact.channel_filter import ChannelFilter
from learners.ilc.exact.correlated_filter import CorrelatedFilter
from learners.ilc.exact.evidence import Evidence
from learners.ilc.exact.posterior import Prior
from learners.ilc.exact.similarity import GRID, similarity_belief

LEAST_NOISE = 1e-14  # of the disturbance variance, so that a fleet without noise needs no case of its own


class FleetPosterior(NamedTuple):
    """The means of the disturbances and of their common part `(time, outputs)`, and what they were found with."""

    disturbances: np.ndarray
    common: np.ndarray
    similarity: np.ndarray
    priors: list[Prior]


class FleetFilter:
    """Estimates the disturbances from each trial's y − Fu. Variances and correlations are `(outputs,)`.

    A `similarity` of None is learned.
    """

    _posterior: FleetPosterior | None = None

    def __init__(self, briefing: Briefing, similarity: np.ndarray | None, drift: np.ndarray) -> None:
        shape = (briefing.n_agents, briefing.horizon)
        correlations = np.column_stack([briefing.disturbance_correlation, briefing.noise_correlation])
        self.similarity = similarity
        self.drift = drift
        self.prior, noise = briefing.variances
        self.noise = np.maximum(noise, LEAST_NOISE * (self.prior + self.drift) + 1e-100)
        self.assumptions = np.column_stack([self.prior, self.noise, correlations])
        self.channels = [
            CorrelatedFilter(shape, noise, *pair) if pair.any() else ChannelFilter(shape, noise)
            for noise, pair in zip(self.noise, correlations, strict=True)
        ]
        self._sample_worth = effective_samples(briefing.horizon, np.abs(correlations).max(axis=1)) / briefing.horizon

    def record(self, residuals: np.ndarray) -> None:
        """Add a trial, with NaN where a sample is missing, and let the disturbances drift to the next."""
        for index, channel in enumerate(self.channels):
            channel.record(residuals[..., index])
            channel.drift(self.drift[index])
        self._posterior = None

    def forget(self) -> None:
        """Forget all trials."""
        for channel in self.channels:
            channel.restore({name: Evidence.empty(old.precision.shape) for name, old in channel.evidence.items()})
        self._posterior = None

    @property
    def posterior(self) -> FleetPosterior:
        """It is worked out when first asked for after a trial."""
        if self._posterior is None:
            similarity = self.similarity_belief() @ GRID if self.similarity is None else self.similarity
            priors = list(map(Prior, (1 - similarity) * self.prior, similarity * self.prior))
            means = [channel.mean(prior) for channel, prior in zip(self.channels, priors, strict=True)]
            disturbances, shared = zip(*means, strict=True)
            self._posterior = FleetPosterior(np.dstack(disturbances), np.transpose(shared), similarity, priors)
        return self._posterior

    def variance(self) -> np.ndarray:
        """Return the variance of the error in the posterior's `disturbances`."""
        pairs = zip(self.channels, self.posterior.priors, strict=True)
        return np.dstack([channel.variance(prior) for channel, prior in pairs])

    def similarity_belief(self) -> np.ndarray:
        """Return the probability that the trials give to each similarity, `(outputs, grid)`."""
        settings = zip(self.channels, self.prior, self._sample_worth, strict=True)
        return np.array([similarity_belief(channel.samples, *rest) for channel, *rest in settings])

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of the evidence, and of the `assumptions` under which it holds."""
        state = {"model": self.assumptions.copy()}
        for index, channel in enumerate(self.channels):
            state |= named_parts(index, channel.evidence)
        return state

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        """Take over the evidence of a filter with the same `assumptions`."""
        for index, channel in enumerate(self.channels):
            channel.restore({name: Evidence(**parts_of(state, f"{index}.{name}.")) for name in channel.evidence})
        self._posterior = None

    @property
    def own_mean(self) -> np.ndarray:
        """What each agent's own trials give with no prior, and NaN where there are none."""
        return np.dstack([channel.samples.alone()[0] for channel in self.channels])


def named_parts(index: int, evidence: Mapping[str, Evidence]) -> dict[str, np.ndarray]:
    """Return copies of a channel's arrays, under the names that they have in a team's state."""
    return {f"{index}.{name}.{key}": part.copy() for name in evidence for key, part in evidence[name].parts.items()}


def parts_of(state: Mapping[str, ArrayLike], prefix: str) -> dict[str, np.ndarray]:
    """Return copies of the arrays whose names have this prefix, without it."""
    return {name.removeprefix(prefix): np.array(state[name], float) for name in state if name.startswith(prefix)}
