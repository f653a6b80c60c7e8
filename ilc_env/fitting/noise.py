"""The noise and the drift of one output, from the steps of y − Fu between a machine's successive runs.

The disturbance cancels in a step. That leaves twice the noise, one step of drift, and whatever the model got wrong
about the change of input. A step in which that last part is negligible is a *repeat*. Arrays are
`(agent, trial, time)`, with NaN where missing, as is the step to a machine's first run.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import chdtri

from ilc_env.fitting.autocorrelation import STANDARD_ERRORS, autocorrelation, decay_rate
from ilc_env.statistics import effective_samples, mean, median

LEAST_SAMPLES = 5
FAR = 25  # times the usual power. Real machines are noisier on some days than on others.
ORDER = 4  # of the differences in time that leave next to nothing of a smooth signal


def fit_noise(steps: np.ndarray, changes: np.ndarray, stated: float | None) -> tuple[float, float, float]:
    """Return the noise's variance and correlation, and the drift. `changes` are the steps of Fu."""
    # The largest change that left no mark on a machine's steps shows which changes are too small to matter.
    power = mean(steps**2, axis=2)
    unmarked = power <= 2 * np.fmin.reduce(power, axis=1, keepdims=True)
    unmarked &= unmarked.sum(axis=1, keepdims=True) > 2  # two steps may be level by chance, as learning turns to harm
    sizes = mean(changes**2, axis=2)
    harmless = 10 * sizes <= np.max(sizes, axis=1, keepdims=True, where=unmarked, initial=0)
    repeats = without_outliers(np.where(harmless[..., None], steps, np.nan))
    n_samples = np.isfinite(repeats).sum()
    if n_samples < LEAST_SAMPLES:
        return _white_part(steps, changes) if stated is None else stated, 0.0, 0.0

    correlation = decay_rate(autocorrelation(repeats), n_samples)
    if stated is not None:
        return stated, correlation, 0.0
    drift = _drift(repeats, correlation)
    if not drift:
        return _pooled_variance(repeats), correlation, 0.0
    total = np.nanmean(repeats**2)
    white = min(_white_part(repeats, changes), total / 2)
    if white > total - drift:  # a steady drift, as of a machine that warms up, hides the rest of the noise
        return white, 0.0, total - 2 * white
    return (total - drift) / 2, correlation, drift


def without_outliers(runs: np.ndarray) -> np.ndarray:
    """Blank the `runs` `(..., time)` whose power is far above most runs'."""
    power = mean(runs**2, axis=-1)
    horizon = runs.shape[-1]
    lengths = np.isfinite(runs).sum(axis=-1)
    telling = (power > 0) & (2 * lengths >= lengths.max())  # a fragment may hold just a quiet part
    usual = median(np.where(telling, power, np.nan).ravel()) * horizon / chdtri(horizon, 0.5)
    return np.where(power[..., None] > FAR * usual, np.nan, runs)


def _white_part(steps: np.ndarray, changes: np.ndarray) -> float:
    """Return the variance of white noise that is as rough in time as the `steps`, less a wrong gain's part."""
    order = min(ORDER, steps.shape[2] // LEAST_SAMPLES)
    steps, changes = np.diff([steps, changes], order)
    gains = mean(steps * changes, axis=2) / mean(changes**2, axis=2).clip(1e-300)
    rest = steps - gains[..., None] * changes
    # A change that echoes the last run's noise explains up to half of a step, without any error in the model.
    explained = 3 * mean(rest**2, axis=2) < mean(steps**2, axis=2)
    rough = without_outliers(np.where(explained[..., None], rest, steps)[..., None])
    if np.isfinite(rough).sum() < LEAST_SAMPLES:
        raise ValueError(
            "too few repeated trials to tell the noise from the disturbance: run the machines again, "
            "or state the noise with noise_variance"
        )
    return np.nanmean(rough**2) / 2 / math.comb(2 * order, order)


def _pooled_variance(steps: np.ndarray) -> float:
    """Return the variance within unbroken stretches of `steps`, as in a one-way analysis of variance."""
    series = steps.swapaxes(1, 2).ravel()  # each machine's first step is NaN, which starts a stretch
    stretches = np.isnan(series).cumsum()
    levels = pd.Series(np.nan_to_num(series)).groupby(stretches).cumsum()
    deviations = levels - levels.groupby(stretches).transform("mean")
    return np.sum(deviations**2) / np.isfinite(series).sum()


def _drift(steps: np.ndarray, correlation: float) -> float:
    """Return how much more the runs differ when two apart than when successive, or 0 if that may be chance."""
    earlier = steps[:, :-1]
    later = steps[:, 1:]
    growth = (earlier + later) ** 2 - (earlier**2 + later**2) / 2
    growth = growth[np.isfinite(growth)]
    if len(growth) < LEAST_SAMPLES:
        return 0.0
    standard_error = growth.std() / np.sqrt(effective_samples(len(growth), correlation))
    return growth.mean() * (growth.mean() > STANDARD_ERRORS * standard_error)
