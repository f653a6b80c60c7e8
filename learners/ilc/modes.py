"""Signals `(..., time)` whose samples k apart are correlated by ρᵏ, and their cosine transform."""

import numpy as np
from scipy import fft


def to_modes(signals: np.ndarray) -> np.ndarray:
    """Return the orthonormal cosine transform, whose coefficients are nearly uncorrelated for any ρ."""
    return fft.dct(signals, norm="ortho")


def to_samples(modes: np.ndarray) -> np.ndarray:
    """Undo `to_modes`."""
    return fft.idct(modes, norm="ortho")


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


def bridge(signals: np.ndarray, correlation: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `signals` with each NaN replaced by its conditional mean, and the share of variance that this explains.

    The signal is Markov, so only the nearest known sample on each side counts.
    """
    horizon = signals.shape[-1]
    known = ~np.isnan(signals)
    times = np.arange(horizon)
    rows, gaps = np.nonzero(~known)
    before = np.maximum.accumulate(np.where(known, times, -1), axis=-1)[rows, gaps]
    backwards = np.where(known, times, horizon)[:, ::-1]
    after = np.minimum.accumulate(backwards, axis=-1)[rows, horizon - 1 - gaps]
    left = correlation ** (gaps - before) * (before >= 0)
    right = correlation ** (after - gaps) * (after < horizon)
    left_weight = left * (1 - right**2) / (1 - (left * right) ** 2)
    right_weight = right * (1 - left**2) / (1 - (left * right) ** 2)
    filled = np.where(known, signals, 0)
    filled[rows, gaps] = left_weight * filled[rows, before] + right_weight * filled[rows, after % horizon]
    explained = np.ones_like(filled)
    explained[rows, gaps] = left_weight * left + right_weight * right
    return filled, explained
