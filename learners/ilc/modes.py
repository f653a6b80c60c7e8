"""Signals `(..., time)` whose samples k apart are correlated by ρᵏ, and the variances of their cosine modes."""

import numpy as np
from scipy import fft


def mode_frequencies(horizon: int) -> np.ndarray:
    """Return each mode's frequency, in radians a sample."""
    return np.pi * np.arange(horizon) / horizon


def mode_variances(correlation: float, horizon: int) -> np.ndarray:
    """Return the exact variance of each mode of a signal of unit variance."""
    lags = np.arange(horizon)
    powers = correlation**lags * (lags > 0)
    cosines = fft.rfft(powers * (horizon - lags), 2 * horizon).real[:horizon]
    sines = -fft.rfft(powers, 2 * horizon).imag[:horizon]
    cosines[1:] -= sines[1:] / np.sin(mode_frequencies(horizon)[1:])
    return 1 + 2 * cosines / horizon


def sample_variances(variances: np.ndarray) -> np.ndarray:
    """Return the variance of each sample of a signal whose modes are independent, with these `variances`."""
    horizon = variances.shape[-1]
    # A squared cosine is a constant plus a cosine of twice the frequency.
    ripple = fft.fft(variances, 2 * horizon).real[..., 1::2]
    return (variances.sum(axis=-1, keepdims=True) + ripple - variances[..., :1]) / horizon


def bridge(signals: np.ndarray, gaps: np.ndarray, correlation: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Return `signals` with their conditional mean in the `gaps`, and the share of variance that this explains.

    `signals` are `(rows, ..., time)`, `gaps` `(rows, time)`, and each row may have its own `correlation`. The signal
    is Markov, so only the nearest known sample on each side counts.
    """
    horizon = gaps.shape[-1]
    times = np.arange(horizon)
    rows, places = np.nonzero(gaps)
    before = np.maximum.accumulate(np.where(gaps, -1, times), axis=-1)[rows, places]
    backwards = np.where(gaps, horizon, times)[:, ::-1]
    after = np.minimum.accumulate(backwards, axis=-1)[rows, horizon - 1 - places]
    correlation = np.broadcast_to(correlation, len(gaps))[rows]
    left = correlation ** (places - before) * (before >= 0)
    right = correlation ** (after - places) * (after < horizon)
    left_weight = left * (1 - right**2) / (1 - (left * right) ** 2)
    right_weight = right * (1 - left**2) / (1 - (left * right) ** 2)
    filled = signals.copy()
    filled[rows, ..., places] = 0
    neighbours = left_weight * filled[rows, ..., before].T + right_weight * filled[rows, ..., after % horizon].T
    filled[rows, ..., places] = neighbours.T
    explained = np.ones(gaps.shape)
    explained[rows, places] = left_weight * left + right_weight * right
    return filled, explained
