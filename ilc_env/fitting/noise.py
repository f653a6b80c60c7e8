"""The noise and the drift of one output, from the steps of y − Fu between successive runs.

Arrays are `(agent, trial, time)`, with NaN where missing.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft
from scipy.special import chdtri

from ilc_env.fitting.autocorrelation import STANDARD_ERRORS, autocorrelation, decay_rate
from ilc_env.statistics import MAX_CORRELATION, effective_samples, mean

LEAST_PAIRS = 5  # of samples
MAX_BANDS = 8
SAMPLES_PER_BAND = 20  # at least


class Noise(NamedTuple):
    """The noise's variance and its correlation between successive samples, and the variance of a step of drift."""

    variance: float
    correlation: float = 0.0
    drift: float = 0.0
    measured: np.ndarray | None = None
    """The correlation at each lag, where repeats show it."""


def noise_of_repeats(residuals: np.ndarray, steps: np.ndarray, stretches: np.ndarray, stated: float | None) -> Noise:
    """Return the noise of runs that repeat. `steps` are those within `stretches`, which label each run."""
    measured = autocorrelation(steps)
    correlation = decay_rate(measured, np.sum(~np.isnan(steps)))
    if stated is not None:
        return Noise(stated, correlation, 0.0, measured)
    if drift := _drift(steps, correlation):
        return _noise_beside_drift(steps, correlation, drift, measured)

    # The pooled variance within stretches, as in a one-way analysis of variance.
    groups = pd.DataFrame(np.concatenate(residuals)).groupby(stretches.ravel())
    freedom = np.maximum(groups.count().to_numpy() - 1, 0)
    variance = np.nansum(freedom * groups.var().to_numpy()) / freedom.sum()
    return Noise(variance, correlation, 0.0, measured)


def stated_noise(variance: float, runs: np.ndarray) -> Noise:
    """Return noise of this variance that is as white as it can be: it is no rougher than the runs that hold it."""
    differences = np.diff(runs).ravel()
    roughness = mean(differences**2, axis=0) / 2
    chance = 1 + STANDARD_ERRORS * np.sqrt(3 / max(1, np.sum(~np.isnan(differences))))
    if chance * roughness < variance / 2:  # a stated noise is a round figure
        return Noise(variance, min(1 - roughness / variance, MAX_CORRELATION))
    return Noise(variance)


def noise_floor(steps: np.ndarray, changes: np.ndarray) -> Noise:
    """Return the level of white noise in the steps, read in the bands of frequency where the model's error is least.

    It serves in the first trials of learning, before any run has been repeated. `changes` are the steps of Fu.
    """
    n_bands = min(MAX_BANDS, steps.shape[2] // SAMPLES_PER_BAND)
    if not n_bands:
        return Noise(np.nanmean(steps**2) / 2)
    ran = ~np.isnan(steps).all(axis=2)
    bands = (np.array_split(_hann_transform(signals[ran]), n_bands, axis=1) for signals in (steps, changes))

    levels = []
    for step, change in zip(*bands, strict=True):
        power = np.vecdot(step, step).real
        predicted = np.vecdot(change, change).real
        # Take out a wrong gain or phase. But a small change echoes the last run's noise, which is half of the step.
        explained = np.abs(np.vecdot(change, step)) ** 2 / np.where(predicted > 0, predicted, np.inf)
        telling = (predicted > 4 * power) | (explained > 0.8 * power)
        levels.append(np.maximum(power - telling * explained, 0) / (step.shape[1] - 2 * telling))
    cells = np.ravel(levels)
    freedom = (steps.shape[2] // 2 + 1) / n_bands  # two for each frequency, of which the window leaves half
    highest = np.quantile(cells, 0.25) * chdtri(freedom, 0.01) / chdtri(freedom, 0.75)
    return Noise(cells[cells <= highest].mean() / 2)


def _hann_transform(runs: np.ndarray) -> np.ndarray:
    """Return the Fourier transforms of `runs` `(run, time)`, whose mean square is the variance for white noise.

    Without the window, the end of a large signal would leak into every band. So would a gap, were it left empty.
    """
    time = np.arange(runs.shape[1])
    window = np.hanning(len(time) + 2)[1:-1]
    known = ~np.isnan(runs)
    filled = [np.interp(time, time[present], run[present]) for run, present in zip(runs, known, strict=True)]
    return fft.rfft(filled * window) / np.sqrt(known @ window**2)[:, None]


def _drift(steps: np.ndarray, correlation: float) -> float:
    """Return how much more the runs differ when two apart than when successive, or 0 if that may be chance."""
    earlier = steps[:, :-1]
    later = steps[:, 1:]
    growth = (earlier + later) ** 2 - (earlier**2 + later**2) / 2
    growth = growth[~np.isnan(growth)]
    if len(growth) < LEAST_PAIRS:
        return 0.0
    standard_error = growth.std() / np.sqrt(effective_samples(len(growth), correlation))
    return growth.mean() if growth.mean() > STANDARD_ERRORS * standard_error else 0.0


def _noise_beside_drift(steps: np.ndarray, correlation: float, drift: float, measured: np.ndarray) -> Noise:
    """Return the noise, as what one step does and the next undoes.

    A steady, smooth drift, as of a machine that warms up, hides that. It cannot hide the part that is rough in time.
    """
    power = np.nanmean(steps**2)
    variance = max(power - drift, 0.01 * power) / 2
    differences = np.diff(steps)
    rough = min(-mean(differences[:, 1:] * differences[:, :-1], axis=(0, 1, 2)), power) / 2
    if correlation > 0 and rough > 2 * (1 - correlation) * variance:
        variance = max(variance, rough)
        return Noise(variance, 1 - rough / variance, power - 2 * variance)
    return Noise(variance, correlation, power - 2 * variance, measured)
