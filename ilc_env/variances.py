"""Settings that hold for each channel of a signal, and correlation in time."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

PerChannel = float | Sequence[float] | np.ndarray
"""One number for all channels, or one for each."""

MAX_CORRELATION = 0.9999


def count(name: str, value: object, low: int = 1) -> int:
    """Return a setting that must be a whole number."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}, not {value!r}")
    return int(value)


def per_channel(name: str, value: object, channels: int, low: float = 0.0, high: float = np.inf) -> np.ndarray:
    """Return a setting as finite numbers `(channels,)` between `low` and `high`."""
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or values.ndim > 1:
        raise ValueError(f"{name} must be a number, or a list with one for each channel, not {value!r}")
    if values.size not in (1, channels):
        raise ValueError(f"{name} has {values.size} values for {channels} channel(s); give one, or one for each")
    if not np.all(np.isfinite(values) & (low <= values) & (values <= high)):
        raise ValueError(f"{name} must be finite and lie in [{low:g}, {high:g}], not {value!r}")
    return np.full(channels, values, dtype=float)


def correlation_matrix(correlation: float, horizon: int) -> np.ndarray:
    """Return `(horizon, horizon)`, in which samples `k` apart are correlated by `correlation ** k`."""
    times = np.arange(horizon)
    return (correlation**times)[np.abs(times[:, None] - times)]


def effective_samples(samples: ArrayLike, correlation: np.ndarray | float) -> np.ndarray:
    """Return how many independent samples tell as much about a variance as these correlated ones, at least 1."""
    return np.maximum(1.0, np.asarray(samples) * (1 - correlation**2) / (1 + correlation**2))


def median(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return the median of the numbers that are there. It is `np.nanmedian` without its warnings, and much faster."""
    ordered, present = np.sort(values, axis), np.sum(~np.isnan(values), axis, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, index // 2, axis) for index in (present - 1, present))
    return ((lower + upper) / 2).squeeze(axis)


def mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Return the mean of the numbers that are there, and NaN, without a warning, where there are none."""
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(axis, where=present) / present.sum(axis)
