"""The noise and the drift of one output, from the steps of y − Fu between a machine's successive runs.

The disturbance cancels in a step. That leaves twice the noise, one step of drift, and whatever the model got wrong
about the change of input. A step in which that last part is negligible is a *repeat*, and the noise is the variance
within repeats.

Drift and a model's errors are smooth, so differences in time suppress them, and leave white noise as it is. The fit
therefore starts on high differences, and goes down to the steps themselves. Each order's noise tells which steps are
repeats at the next, and stands if there are none.

Arrays are `(agent, trial, time)`, with NaN where missing, as is the step to a machine's first run.
"""

import math

import numpy as np
from scipy.special import chdtri

from ilc_env.fitting.autocorrelation import STANDARD_ERRORS, autocorrelation, decay_rate
from ilc_env.statistics import effective_samples, mean, median

LEAST_SAMPLES = 5
FAR = 25  # times the usual power. Real machines are noisier on some days than on others.
MOST_ERROR = 10  # times the power of a change, that a model may miss it by
ORDERS = 4, 2, 0  # of differences in time. The first leaves next to nothing of a smooth signal.


def fit_noise(steps: np.ndarray, changes: np.ndarray, stated: float | None) -> tuple[float, float, float]:
    """Return the noise's variance and correlation, and the drift. `changes` are the steps of Fu."""
    signals = np.array([_without_wrong_gain(steps, changes), changes])
    noise = np.nan
    for order in ORDERS:
        repeats = _repeats(np.diff(signals, order) / math.comb(2 * order, order) ** 0.5, noise)
        n_samples = np.isfinite(repeats).sum()
        if n_samples < LEAST_SAMPLES:
            correlation = drift = 0.0
            continue
        correlation = decay_rate(autocorrelation(repeats), n_samples)
        drift = _drift(repeats, correlation)
        total = np.nanmean(repeats**2)
        if not drift:
            noise = _pooled_variance(repeats)
        elif total - drift > np.fmax(noise, 0):
            noise = (total - drift) / 2
        else:  # a steady drift, as of a machine that warms up, hides the noise at this order
            noise = np.fmin(noise, total / 2)
            correlation, drift = 0.0, total - 2 * noise
    if stated is not None:
        return stated, correlation, 0.0
    if np.isnan(noise):
        raise ValueError(
            "too few repeated trials to tell the noise from the disturbance: run the machines again, "
            "or state the noise with noise_variance"
        )
    return noise, correlation, drift


def without_outliers(runs: np.ndarray) -> np.ndarray:
    """Blank the `runs` `(..., time)` whose power is far above most runs'."""
    power = mean(runs**2, axis=-1)
    horizon = runs.shape[-1]
    lengths = np.isfinite(runs).sum(axis=-1)
    telling = (power > 0) & (2 * lengths >= lengths.max())  # a fragment may hold just a quiet part
    usual = median(np.where(telling, power, np.nan).ravel()) * horizon / chdtri(horizon, 0.5)
    return np.where(power[..., None] > FAR * usual, np.nan, runs)


def _without_wrong_gain(steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Take out of each machine's steps the part that is in proportion to the changes, if that is most of them."""
    along, power, size = mean(np.array([steps * changes, steps**2, changes**2]), axis=(2, 3))[..., None, None]
    gains = along / size.clip(1e-300)
    # A change that echoes the last run's noise explains up to half of a step, without any error in the model.
    return steps - (3 * gains * along > 2 * power) * gains * changes


def _repeats(signals: np.ndarray, noise: float) -> np.ndarray:
    """Of steps and changes, return the steps whose change cannot matter beside this `noise`: all, if that is NaN."""
    power, sizes = mean(signals**2, axis=3)
    # At worst, a machine's quiet steps are all due to their changes, and a smaller change leaves less in proportion.
    quiet = power <= 2 * np.fmin.reduce(power, axis=1, keepdims=True)
    largest = np.max(sizes, axis=1, keepdims=True, where=quiet, initial=0)
    marked = power * sizes > noise / 2 * np.maximum(largest, power / MOST_ERROR)
    return without_outliers(np.where(marked[..., None], np.nan, signals[0]))


def _pooled_variance(steps: np.ndarray) -> float:
    """Return the variance within unbroken stretches of `steps`, as in a one-way analysis of variance."""
    series = steps.mT.ravel()
    stretches = np.isnan(series).cumsum() - 1  # each machine's first step is NaN, which starts a stretch
    levels = np.nancumsum(series)
    means = np.bincount(stretches, levels) / np.bincount(stretches)
    return np.sum((levels - means[stretches]) ** 2) / np.isfinite(series).sum()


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
