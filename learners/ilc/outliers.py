"""Tests for a runaway trial and for a broken machine. Neither depends on the similarity that a filter assumes.

Signals are `(agents, time, channels)`, with NaN where unknown, and `correlation` `(channels,)` is their correlation
in time. An agent fails a test if any of its channels does.
"""

import numpy as np
from scipy.special import chdtri, fdtri

from ilc_env.variances import effective_samples, mean, median

FALSE_ALARM = 1e-4
# Real machines are noisier on some days than on others, so what is merely significant is not yet a fault.
LEAST_RATIO = 3.5**2
LEAST_PEERS = 3


def surprising(errors: np.ndarray, variance: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return the agents whose `errors` are far larger than their `variance` and than most other agents' errors."""
    ratios = mean(errors**2 / variance, axis=1)
    usual = np.where(np.sum(~np.isnan(ratios), axis=0) >= LEAST_PEERS, np.fmax(1, median(ratios)), 1)
    return np.any(ratios > usual * np.maximum(LEAST_RATIO, chance(errors, correlation)), axis=1)


def apart(means: np.ndarray, variance: np.ndarray, prior: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return the agents whose own estimates, of this `variance`, lie far further from the fleet's than the others'.

    `prior` `(channels,)` is the variance of a whole disturbance, which bounds the spread where a small fleet cannot.
    """
    gaps = means - median(means)
    distance, noise = mean(gaps**2, axis=1), mean(variance, axis=1)
    peers = np.sum(~np.isnan(distance), axis=0)
    freedom = _freedom(gaps, correlation)
    typical = chdtri(freedom, 0.5) / freedom
    spread = np.fmax(0, median(distance / typical - noise))
    # A median uses its data about a third as well as a mean does.
    by_peers = fdtri(freedom, freedom * np.maximum(peers - 1, 1) / 3, 1 - FALSE_ALARM)
    limit = np.minimum(
        (spread + noise) * np.maximum(LEAST_RATIO, by_peers),
        (np.maximum(spread, prior) + noise) * np.maximum(LEAST_RATIO, chance(gaps, correlation)),
    )
    return np.any((distance > limit) & (peers >= LEAST_PEERS), axis=1)


def chance(errors: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return `(agents, channels)`: the mean square, over its expected value, that chance alone hardly ever reaches."""
    freedom = _freedom(errors, correlation)
    return chdtri(freedom, FALSE_ALARM) / freedom


def _freedom(errors: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    return effective_samples(np.sum(~np.isnan(errors), axis=1), correlation)
