"""The correlation of logged signals in time, and the geometric decay that stands for it in a `Fleet`."""

import numpy as np
from scipy import fft

from ilc_env.statistics import MAX_CORRELATION

STANDARD_ERRORS = 3  # a correlation or a drift that the data do not show this clearly is taken to be 0
GRID = 500  # lags, and rates


def autocorrelation(signals: np.ndarray) -> np.ndarray:
    """Return the correlation at each lag along the last axis, over the pairs of samples that are there."""
    pairs = _lagged_sums(np.isfinite(signals)).round()
    covariance = _lagged_sums(np.nan_to_num(signals)) / np.maximum(pairs, 1)
    return covariance / (covariance[0] or 1.0)


def decay_rate(correlations: np.ndarray, n_samples: float) -> float:
    """Return the rate whose powers best match the correlations at all lags, or 0 if the data do not show one.

    The first lag alone would mislead, since real signals are smoother from sample to sample than such a decay.
    """
    horizon = len(correlations)
    if horizon < 2 or abs(correlations[1]) * np.sqrt(n_samples / 2) < STANDARD_ERRORS:
        return 0.0
    # A power changes ever more slowly, so the far lags are taken ever further apart.
    lags = np.geomspace(1, horizon - 1, GRID).round().astype(int)
    rates = np.sign(correlations[1]) * (1 - np.geomspace(1, 1 - MAX_CORRELATION, GRID))
    misfit = (rates[:, None] ** lags - correlations[lags]) ** 2 @ (lags * (horizon - lags))
    return rates[misfit.argmin()]


def _lagged_sums(signals: np.ndarray) -> np.ndarray:
    horizon = signals.shape[-1]
    power = np.sum(abs(fft.rfft(signals.reshape(-1, horizon), 2 * fft.next_fast_len(horizon))) ** 2, axis=0)
    return fft.irfft(power)[:horizon]
