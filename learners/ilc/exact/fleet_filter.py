"""The Kalman filter of a whole fleet: one for each output channel. Signals are `(agents, time, outputs)`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.briefing import Briefing
from ilc_env.outliers import OutlierTest
from ilc_env.statistics import effective_samples, filled, mean, median
from ilc_env.validation import PerChannel, per_channel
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
    pooled: np.ndarray
    priors: list[Prior]


class FleetFilter:
    """Estimates the disturbances from each trial's y − Fu. Variances and correlations are `(outputs,)`.

    A `similarity` of None is learned, and a `drift` of None is the briefing's. If `robust`, an agent that is unlike
    the rest is not pooled.
    """

    own_mean: np.ndarray
    """What each agent's own trials give with no prior, and NaN where there are none."""
    own_variance: np.ndarray
    _posterior: FleetPosterior | None

    def __init__(
        self, briefing: Briefing, similarity: PerChannel | None, drift: PerChannel | None, robust: bool
    ) -> None:
        n_outputs = briefing.n_outputs
        shape = (briefing.n_agents, briefing.horizon)
        correlations = np.column_stack([briefing.disturbance_correlation, briefing.noise_correlation])
        self.similarity = None if similarity is None else per_channel("similarity", similarity, n_outputs, high=1)
        self.drift = per_channel("drift_variance", briefing.drift_variance if drift is None else drift, n_outputs)
        self.prior = np.asarray(briefing.disturbance_variance)
        self.noise = np.maximum(briefing.noise_variance, LEAST_NOISE * (self.prior + self.drift) + 1e-100)
        self.assumptions = np.column_stack([self.prior, self.noise, correlations])
        self.test = OutlierTest(self.prior, np.abs(correlations).max(axis=1))
        self.channels = [
            CorrelatedFilter(shape, noise, *pair) if pair.any() else ChannelFilter(shape, noise)
            for noise, pair in zip(self.noise, correlations, strict=True)
        ]
        self._robust = robust
        self._sample_worth = effective_samples(briefing.horizon, self.test.correlation) / briefing.horizon
        self._refresh()

    def record(self, residuals: np.ndarray) -> None:
        """Add a trial, with NaN where a sample is missing, and let the disturbances drift to the next."""
        for index, channel in enumerate(self.channels):
            channel.record(residuals[..., index])
            channel.drift(self.drift[index], channel.spectrum)
        self._refresh()

    def revise(self, shift: np.ndarray, variance: np.ndarray) -> None:
        """Before a `record`, shift the earlier trials and allow a white step of `variance` `(agents, outputs)`."""
        for index, channel in enumerate(self.channels):
            channel.shift(shift[..., index])
            channel.drift(variance[:, index, None], 1.0)

    def forget(self, agents: np.ndarray) -> None:
        """Forget the trials of the agents that the mask picks."""
        for channel in self.channels:
            channel.restore({name: evidence.without(agents) for name, evidence in channel.evidence.items()})
        self._refresh()

    @property
    def posterior(self) -> FleetPosterior:
        """It is worked out when first asked for after a trial."""
        if self._posterior is None:
            pooled, distance = self._pool()
            similarity = self.similarity_belief(pooled) @ GRID if self.similarity is None else self.similarity
            individual = (1 - similarity) * self.prior + distance
            common = similarity * self.prior
            priors = [Prior(individual[:, index, None], common[index], pooled) for index in range(len(common))]
            means = [channel.mean(prior) for channel, prior in zip(self.channels, priors, strict=True)]
            disturbances, shared = _stacked(means)
            self._posterior = FleetPosterior(disturbances, shared, similarity, pooled, priors)
        return self._posterior

    def variance(self) -> np.ndarray:
        """Return the variance of the error in the posterior's `disturbances`."""
        pairs = zip(self.channels, self.posterior.priors, strict=True)
        return np.stack([channel.variance(prior) for channel, prior in pairs], axis=-1)

    def similarity_belief(self, pooled: np.ndarray) -> np.ndarray:
        """Return the probability that the `pooled` agents' trials give to each similarity, `(outputs, grid)`."""
        settings = zip(self.channels, self.prior, self._sample_worth, strict=True)
        return np.array([similarity_belief(channel.samples, pooled, *rest) for channel, *rest in settings])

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
        self._refresh()

    def _refresh(self) -> None:
        self.own_mean, self.own_variance = _stacked([channel.samples.alone() for channel in self.channels])
        self._posterior = None

    def _pool(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the agents that count towards the common part, and what the others add to their prior variance."""
        n_agents, _, n_outputs = self.own_mean.shape
        unlike = self.test.unlike_fleet(self.own_mean, self.own_variance) if self._robust else np.zeros(n_agents, bool)
        distance = np.zeros((n_agents, n_outputs))
        if unlike.any():  # the prior of such a machine is as wide as its distance from the others
            distance[unlike] = filled(mean((self.own_mean[unlike] - median(self.own_mean)) ** 2, axis=1), 0)
        return ~unlike, distance


def named_parts(index: int, evidence: Mapping[str, Evidence]) -> dict[str, np.ndarray]:
    """Return copies of a channel's arrays, under the names that they have in a team's state."""
    return {f"{index}.{name}.{key}": part.copy() for name in evidence for key, part in evidence[name].parts.items()}


def parts_of(state: Mapping[str, ArrayLike], prefix: str) -> dict[str, np.ndarray]:
    """Return copies of the arrays whose names have this prefix, without it."""
    return {name.removeprefix(prefix): np.array(state[name], float) for name in state if name.startswith(prefix)}


def _stacked(by_channel: list[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """Join each of the channels' results along a last axis."""
    arrays = [np.array(parts) for parts in zip(*by_channel, strict=True)]
    return [array.transpose(*range(1, array.ndim), 0) for array in arrays]
