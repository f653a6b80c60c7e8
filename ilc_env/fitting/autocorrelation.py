"""The correlation of logged signals in time, and the geometric decay that stands for it in a `Fleet`."""

import numpy as np
from scipy import fft

from ilc_env.statistics import MAX_CORRELATION

STANDARD_ERRORS = 3  # a correlation or a drift that the data do not show this clearly is taken to be 0
MAX_LAG_BINS = 400


def autocorrelation(signals: np.ndarray) -> np.ndarray:
    """Return the correlation at each lag along the last axis, over the pairs of samples that are there."""
    horizon = signals.shape[-1]
    signals = signals.reshape(-1, horizon)
    present = ~np.isnan(signals)
    complete = present.all(axis=1)
    gapped = present.any(axis=1) & ~complete

    products = _lagged_sums(np.where(present, signals, 0)[complete | gapped])
    pairs = complete.sum() * np.arange(horizon, 0, -1) + _lagged_sums(present[gapped]).round()
    covariance = products / np.maximum(pairs, 1)
    return covariance / (covariance[0] or 1.0)


def decay_rate(correlations: np.ndarray, n_samples: float) -> float:
    """Return the rate whose powers best match the correlations at all lags, or 0 if the data do not show one.

    The first lag alone would mislead, since real signals are smoother from sample to sample than such a decay.
    """
    horizon = len(correlations)
    if horizon < 2 or abs(correlations[1]) * np.sqrt(n_samples / 1.5) < STANDARD_ERRORS:
        return 0.0
    sign = np.sign(correlations[1])
    lags = np.arange(horizon)
    weights = horizon - lags

    # A power changes ever more slowly, so the far lags are averaged in ever wider bins.
    bins = np.unique(np.geomspace(1, horizon, MAX_LAG_BINS).astype(int)) - 1
    bin_weights = np.add.reduceat(weights, bins)
    bin_lags = np.add.reduceat(weights * lags, bins) / bin_weights
    bin_correlations = np.add.reduceat(weights * correlations * sign**lags, bins) / bin_weights

    rates = 1 - np.geomspace(1, 1 - MAX_CORRELATION, 1000)
    misfit = (rates[:, None] ** bin_lags - bin_correlations) ** 2 @ bin_weights
    return sign * rates[misfit.argmin()].round(4)


def _lagged_sums(signals: np.ndarray) -> np.ndarray:
    horizon = signals.shape[1]
    size = fft.next_fast_len(2 * horizon, real=True)
    power = np.sum(np.abs(fft.rfft(signals, size)) ** 2, axis=0)
    return fft.irfft(power, size)[:horizon]
