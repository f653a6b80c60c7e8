"""Tests for a runaway trial and for a broken machine. Neither depends on the similarity that a filter assumes.

Signals are `(agents, time, channels)`, with NaN where unknown. An agent fails a test if any of its channels does.
"""

from dataclasses import dataclass

import numpy as np

from ilc_env.variances import effective_samples, mean, median

RARE, CERTAIN = 3.72, 6.0  # standard deviations: once in 10,000, and once in a billion
# Real machines are noisier on some days than on others, so what is merely significant is not yet a fault.
LEAST_RATIO = 3.5**2
LEAST_PEERS = 3


@dataclass(frozen=True)
class Judge:
    """Knows, for each channel, the variance of a whole disturbance and the correlation of successive samples."""

    prior: np.ndarray
    correlation: np.ndarray

    def surprising(self, errors: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the agents whose `errors` are far larger than their `variance`, and than most others' errors."""
        ratios, limit = mean(errors**2 / variance, axis=1), self._limit(errors)
        if np.any(ratios > limit):
            limit *= np.where(np.sum(~np.isnan(ratios), axis=0) >= LEAST_PEERS, np.fmax(1, median(ratios)), 1)
        return np.any(ratios > limit, axis=1)

    def alike(self, gaps: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the agents whose `gaps` between two trials are known, and not far larger than their `variance`."""
        ratios, limit = mean(gaps**2 / variance, axis=1), self._limit(gaps)
        return ~np.isnan(ratios).all(axis=1) & ~np.any(ratios > limit, axis=1)

    def apart(self, means: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the agents whose own estimates, of this `variance`, lie far further from the fleet's than most."""
        gaps = means - median(means)
        distance, noise, freedom = mean(gaps**2, axis=1), mean(variance, axis=1), self._freedom(gaps)
        peers = np.sum(~np.isnan(distance), axis=0)
        spread = np.fmax(0, median(distance / _quantile(freedom, 0) - noise))
        # A few peers may understate the spread, since a median wastes two thirds of them. The prior then bounds it.
        doubt = _quantile(freedom * np.maximum(peers - 1, 1) / 3, -RARE / 2)
        rare = _quantile(freedom, RARE)
        limit = np.minimum(
            (spread + noise) * np.maximum(LEAST_RATIO, rare / doubt),
            (np.maximum(spread, self.prior) + noise) * np.maximum(LEAST_RATIO, rare),
        )
        return np.any((distance > limit) & (peers >= LEAST_PEERS), axis=1)

    def excess(self, errors: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return by how much the squared `errors` exceed their `variance`, `(agents, channels)`, if beyond doubt."""
        certain = mean(errors**2 / variance, axis=1) > _quantile(self._freedom(errors), CERTAIN)
        return np.where(certain, np.maximum(0, mean(errors**2 - variance, axis=1)), 0)

    def _limit(self, errors: np.ndarray) -> np.ndarray:
        return np.maximum(LEAST_RATIO, _quantile(self._freedom(errors), RARE))

    def _freedom(self, errors: np.ndarray) -> np.ndarray:
        return effective_samples(np.sum(~np.isnan(errors), axis=1), self.correlation)


def _quantile(freedom: np.ndarray, deviations: float) -> np.ndarray:
    """Return a quantile of χ²/freedom, whose cube root is nearly Gaussian (Wilson and Hilferty)."""
    variance = 2 / (9 * freedom)
    root = np.maximum(1 - variance + deviations * np.sqrt(variance), 1e-3)
    return root * root * root
