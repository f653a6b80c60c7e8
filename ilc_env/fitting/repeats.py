"""Which runs a fit can use: not those that ran away and, for the noise, only those that repeat the one before.

Between two runs of a machine the disturbance cancels in y − Fu. That *step* holds twice the noise, one step of drift,
and whatever the model got wrong about the change of input. A pair of runs is a *repeat* if that last part is
negligible. Arrays are `(agent, trial, time)`, with NaN where missing.
"""

import numpy as np
from scipy.special import chdtri

from ilc_env.fitting.autocorrelation import autocorrelation
from ilc_env.outliers import OutlierTest
from ilc_env.statistics import effective_samples, mean, median

LEAST_FOR_LEVEL = 4  # pairs of runs


def without_runaways(residuals: np.ndarray, response: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """Blank the runs that lie far from their machine's other runs of that task, and then from the fleet's."""
    residuals = residuals.copy()
    for task in np.unique(tasks):
        runs = np.where((tasks == task)[..., None], residuals, np.nan)
        # A wrong model moves the residual by up to about the predicted change itself.
        usual_response = mean(response + 0 * runs, axis=1)
        margin = np.nan_to_num(mean((response - usual_response[:, None]) ** 2, axis=2))
        own = median(runs, axis=1)
        astray = _far(runs - own[:, None], margin)
        if astray.any():
            runs[astray] = np.nan
            own = median(runs, axis=1)
        astray |= _far(runs - median(own), margin)
        if not np.isnan(runs[~astray]).all():
            residuals[astray] = np.nan
    return residuals


def find_repeats(outputs: np.ndarray, steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Return the pairs of successive runs that are repeats, `(agent, trial - 1)`.

    `steps` and `changes` are the differences of y − Fu and of Fu.
    """
    change = mean(changes**2, axis=2)
    repeats = change == 0
    if np.any(change > 0):
        size = mean(outputs**2, axis=2)
        repeats |= _free_of_model_error(steps, change, size) | _unrepeatable(outputs, size, paired=change >= 0)
    # A machine that changed for good makes one step far beyond all others, which is no noise.
    return repeats & ~_far(np.where(repeats[..., None], steps, np.nan), margin=0)


def _far(deviations: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
    """Return the runs whose deviations are far larger than most runs' and than their `margin`, `(agent, trial)`."""
    horizon = deviations.shape[2]
    distances = mean(deviations**2, axis=2)
    lengths = np.sum(~np.isnan(deviations), axis=2)
    whole = 2 * lengths >= lengths.max(initial=0)  # a fragment may hold just a quiet part
    usual = distances[whole & (distances > 0)]
    if not len(usual):
        return np.zeros(distances.shape, dtype=bool)
    # Two runs differ by twice the variance of one, which the median of few samples understates.
    variance = 2 * np.median(usual) * horizon / chdtri(horizon, 0.5) + margin
    test = OutlierTest(prior=np.zeros(1), correlation=np.zeros(1))
    return test.surprising(deviations.reshape(-1, horizon, 1), variance.reshape(-1, 1, 1)).reshape(distances.shape)


def _free_of_model_error(steps: np.ndarray, change: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return each machine's smallest steps, if even those are free of the model's error, which can only add to them.

    That shows in one of two ways: learning has come to rest, or the steps stay the same while the changes do not.
    `change` and `size` are the mean squares of each change of Fu and of each run's output.
    """
    step = mean(steps**2, axis=2)
    # If two steps are both noise, they are as correlated in time as the smallest, and as unlike in size as that allows.
    quietest = np.arange(len(step)), np.nan_to_num(step, nan=np.inf).argmin(axis=1)
    # The quieter a machine, the more it counts: one that has just joined has no step of noise alone yet.
    power = step[quietest][:, None]
    correlation = autocorrelation(steps[quietest] / np.where(power > 0, power, np.nan))[1:2].sum()
    freedom = effective_samples(np.sum(~np.isnan(steps), axis=2), correlation)
    lowest = np.fmin.reduce(step * freedom / chdtri(freedom, 0.9), axis=1, keepdims=True)
    small = step <= np.maximum(1.1, chdtri(freedom, 0.002) / freedom) * lowest

    level = small & _within(2, size[:, 1:], size[:, :-1])
    at_rest = (np.sum(level & (change < step / 2), axis=1) > 1) | np.any(level & (change < step / 100), axis=1)
    unaffected = (small.sum(axis=1) >= LEAST_FOR_LEVEL) & (np.sqrt(_range(change, small) / 10) > _range(step, small))
    trusted = at_rest | unaffected
    most_are = 2 * trusted.sum() > np.any(change > 0, axis=1).sum()  # a few machines may pass by chance
    return small & trusted[:, None] & most_are


def _unrepeatable(outputs: np.ndarray, size: np.ndarray, paired: np.ndarray) -> np.ndarray:
    """Return the later half of the pairs if the fleet's error is level there, and unlike from one run to the next.

    Such an error is noise, also where it comes in lumps that a learner chases, as an offset in each run does.
    """
    n_pairs = paired.sum(axis=1, keepdims=True)
    late = paired & (2 * paired.cumsum(axis=1) > n_pairs) & (n_pairs >= LEAST_FOR_LEVEL)
    before = mean(size[:, :-1][late], axis=0)
    after = mean(size[:, 1:][late], axis=0)
    moved = mean(np.diff(outputs, axis=1)[late] ** 2, axis=(0, 1))
    return late & _within(1.5, before, after) & (moved > 1.5 * after)


def _within(factor: float, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first < factor * second) & (second < factor * first)


def _range(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the largest of each row's chosen values over the smallest."""
    values = np.where(chosen, values, np.nan) + 1e-100
    return np.fmax.reduce(values, axis=1) / np.fmin.reduce(values, axis=1)
