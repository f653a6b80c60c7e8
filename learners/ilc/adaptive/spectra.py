"""How a spectrum is learned: a guess stands until the trials refute it."""

import numpy as np

from ilc_env.models.regression import BAND
from ilc_env.statistics import chi2_quantile, mean

REFUTED = 3.0  # standard deviations
FAR = 3.5**2  # in power: what is this far from the usual is a fault, and no longer a bad day
TINY = 1e-140  # stands for a variance of 0, and can still be squared


def freedom(power: np.ndarray) -> int:
    """Return how many modes each value of a spectrum averages."""
    return min(BAND, power.shape[-1])


def chance(power: np.ndarray) -> np.ndarray:
    """Return the factor by which a measured spectrum may exceed the true one."""
    return chi2_quantile(np.array(freedom(power)), REFUTED)


def revised(guess: np.ndarray, measured: np.ndarray, count: np.ndarray | float = 1) -> np.ndarray:
    """Move from `guess` towards the mean of `count` `measured` spectra, as far as they differ by more than chance."""
    ratio = (measured + TINY) / (guess + TINY)
    samples = count * freedom(measured)
    deviance = samples * (ratio - 1 - np.log(ratio))
    deviance *= (ratio > 1) | (samples > 2)  # one or two samples are too often near 0 by chance
    share = 1 - (REFUTED**2 / np.maximum(deviance, REFUTED**2)) ** 2
    return (guess + TINY) * ratio**share


def white_level(power: np.ndarray) -> np.ndarray:
    """Return the level of a spectrum's quietest bands, `(..., 1)`."""
    quiet = power <= chance(power) ** 2 * power.min(axis=-1, keepdims=True)
    return np.mean(power, axis=-1, keepdims=True, where=quiet)


def rounding(signals: np.ndarray) -> np.ndarray:
    """Return the variance `(..., 1)` of rounding to the step of a coarse sensor, or else to that of a float."""
    steps = np.diff(np.sort(signals))
    coarse = np.sum(steps == 0, axis=-1) > np.sum(steps > 0, axis=-1)
    step = np.min(steps, axis=-1, where=steps > 0, initial=np.inf)
    step = np.where(coarse & np.isfinite(step), step, 0)
    return (step**2 / 12 + 1e-16 * mean(signals**2, axis=-1) + TINY)[..., None]
