"""Statistics of signals that have missing samples and are correlated in time."""

import numpy as np
from numpy.typing import ArrayLike

MAX_CORRELATION = 0.9999


def effective_samples(samples: ArrayLike, correlation: np.ndarray | float) -> np.ndarray:
    """Return how many independent samples tell as much about a variance as these correlated ones, at least 1."""
    return np.maximum(1.0, np.asarray(samples) * (1 - correlation**2) / (1 + correlation**2))


def chi2_quantile(freedom: np.ndarray, deviations: float) -> np.ndarray:
    """Return a quantile of χ²/freedom, whose cube root is nearly Gaussian (Wilson and Hilferty)."""
    variance = 2 / (9 * freedom)
    root = np.maximum(1 - variance + deviations * np.sqrt(variance), 1e-3)
    return root * root * root


def median(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return the median of the numbers that are there. It is `np.nanmedian` without its warnings, and much faster."""
    present = (~np.isnan(values)).sum(axis, keepdims=True)
    middle = np.concatenate([present - 1, present], axis) // 2
    return np.take_along_axis(np.sort(values, axis), middle, axis).sum(axis) / 2


def mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Return the mean of the numbers that are there, and NaN, without a warning, where there are none."""
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(axis, where=present) / present.sum(axis)


def filled(values: np.ndarray, fallback: np.ndarray | float) -> np.ndarray:
    """Return `values`, with `fallback` in place of each NaN."""
    return np.where(np.isnan(values), fallback, values)
