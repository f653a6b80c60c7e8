"""Missing samples. Signals are `(rows, time)`."""

import numpy as np

from ilc_env.models.regression import dct, idct, spectrum
from ilc_env.statistics import MAX_CORRELATION, filled, mean
from learners.ilc.adaptive.spectra import TINY
from learners.ilc.modes import bridge
from learners.ilc.planner.solver import conjugate_gradients

PASSES = 4


def bridged(signals: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Return `signals` `(rows, ..., time)` interpolated across the NaN of `like`, as suits that signal's smoothness.

    This is linear in `signals`, so a linear equation among them holds in the gaps too.
    """
    gaps = np.isnan(like)
    if not gaps.any():
        return signals
    roughness = mean(np.diff(like) ** 2, axis=-1) / (2 * mean(like**2, axis=-1) + TINY)
    correlation = np.clip(1 - filled(roughness, 1), 0, MAX_CORRELATION)
    return bridge(signals, gaps, correlation)[0]


def completed(modes: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Return the `modes` of signals whose `unseen` samples have their conditional mean, under their own spectrum.

    A cruder filling leaves kinks, which would pass for a disturbance at every frequency.
    """
    for _ in range(PASSES * unseen.any()):
        power = spectrum(modes**2) + TINY
        modes = modes + dct(_likeliest_change(modes, power + 1e-12 * power.max(axis=-1, keepdims=True), unseen))
    return modes


def _likeliest_change(modes: np.ndarray, power: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    return conjugate_gradients(
        lambda change: unseen * idct(dct(change) / power),
        lambda residual: unseen * idct(dct(residual) * power),
        unseen * -idct(modes / power),
        tolerance=1e-4,
        iterations=100,
        negligible=0.1,  # of the misfit that chance gives to one mode
    )
