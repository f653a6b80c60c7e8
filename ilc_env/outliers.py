"""The tests for a runaway trial and for a broken machine, which the logs and the live filters share.

Signals are `(agents, time, channels)`, with NaN where unknown. An agent fails a test if any of its channels does. No
test depends on the similarity that a filter assumes.
"""

from dataclasses import dataclass

import numpy as np

from ilc_env.statistics import chi2_quantile, effective_samples, mean, median

RARE = 3.72  # standard deviations: once in 10,000
# Real machines are noisier on some days than on others, so what is merely significant is not yet a fault.
LEAST_RATIO = 3.5**2
LEAST_PEERS = 3


@dataclass(frozen=True)
class OutlierTest:
    """Knows, for each channel, the variance of a whole disturbance and the correlation of successive samples."""

    prior: np.ndarray
    correlation: np.ndarray

    def surprising(self, errors: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the agents whose `errors` are far larger than their `variance`, and than most others' errors."""
        ratios = mean(errors**2 / variance, axis=1)
        surprising = ratios > LEAST_RATIO
        if surprising.any():
            peers = (~np.isnan(ratios)).sum(axis=0)
            usual = np.where(peers >= LEAST_PEERS, np.fmax(1, median(ratios)), 1)
            surprising = ratios > usual * self._limit(errors)
        return np.any(surprising, axis=1)

    def alike(self, differences: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the agents whose `differences` between two trials are known, and not far above their `variance`."""
        ratios = mean(differences**2 / variance, axis=1)
        known = ~np.isnan(ratios).all(axis=1)
        return known & ~np.any(ratios > self._limit(differences), axis=1)

    def unlike_fleet(self, means: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the agents whose own estimates, of this `variance`, lie far further from the fleet's than most."""
        deviations = means - median(means)
        distance = mean(deviations**2, axis=1)
        noise = mean(variance, axis=1)
        freedom = self._freedom(deviations)
        peers = (~np.isnan(distance)).sum(axis=0)
        spread = np.fmax(0, median(distance / chi2_quantile(freedom, 0) - noise))
        # A few peers may understate the spread, since a median wastes two thirds of them. The prior then bounds it.
        understatement = chi2_quantile(freedom * np.maximum(peers - 1, 1) / 3, -RARE / 2)
        rare = chi2_quantile(freedom, RARE)
        by_peers = (spread + noise) * np.maximum(LEAST_RATIO, rare / understatement)
        by_prior = (np.maximum(spread, self.prior) + noise) * np.maximum(LEAST_RATIO, rare)
        return np.any((distance > np.minimum(by_peers, by_prior)) & (peers >= LEAST_PEERS), axis=1)

    def excess(self, errors: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return by how much the squared `errors` exceed their `variance`, `(agents, channels)`, if beyond chance."""
        significant = mean(errors**2 / variance, axis=1) > chi2_quantile(self._freedom(errors), RARE)
        return np.where(significant, np.maximum(0, mean(errors**2 - variance, axis=1)), 0)

    def _limit(self, errors: np.ndarray) -> np.ndarray:
        return np.maximum(LEAST_RATIO, chi2_quantile(self._freedom(errors), RARE))

    def _freedom(self, errors: np.ndarray) -> np.ndarray:
        return effective_samples((~np.isnan(errors)).sum(axis=1), self.correlation)
