"""A fleet's variances, from the moments of its trials, in time that is linear in the samples.

All is told from the residual y − Fu. Between two runs of a machine the disturbance cancels, which leaves twice the
noise, one step of drift, and whatever the model got wrong about the change of input. Only the pairs of runs in which
that last part is negligible are used as *repeats*. Arrays are `(agent, trial, time)`, with NaN where missing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft
from scipy.special import chdtri

from ilc_env.logs.correlation import STANDARD_ERRORS, autocorrelation, decay_rate
from ilc_env.logs.outliers import OutlierTest
from ilc_env.logs.screening import screen
from ilc_env.logs.trials import Trials
from ilc_env.plant import Plant
from ilc_env.statistics import MAX_CORRELATION, effective_samples, mean, median
from ilc_env.validation import PerChannel, per_channel

LEAST_PAIRS = 5  # of samples
LEAST_FOR_SPECTRUM = 20  # samples
LEAST_FOR_LEVEL = 4  # pairs of runs
BANDS = 8


class TooFewTrials(ValueError):
    """The logs cannot tell the noise."""


class Variances(NamedTuple):
    """The fields of `Fleet` that are fitted, for one channel."""

    disturbance_variance: float
    similarity: float
    measurement_variance: float
    drift_variance: float
    disturbance_correlation: float
    noise_correlation: float


class _Noise(NamedTuple):
    variance: float
    drift: float
    shape: np.ndarray  # the correlation at each lag
    correlation: float


def as_trials(trials: Trials | ArrayLike) -> Trials:
    """Return trials as they are, and outputs `(agent, trial, time[, channel])` as trials with no input."""
    if isinstance(trials, Trials):
        return trials
    outputs = np.asarray(trials)
    if outputs.ndim not in (3, 4) or outputs.dtype.kind not in "iuf" or np.isinf(outputs).any():
        raise ValueError("trials must come from read_trials, or be numbers (agent, trial, time) or with channels last")
    outputs = outputs.reshape(*outputs.shape[:3], -1).astype(float)
    agents, numbers, time, channels = map(range, outputs.shape)
    return Trials(list(map(str, agents)), list(numbers), np.array(time), outputs, None, list(map(str, channels)), [])


def fit_variances(trials: Trials, plant: Plant | None, noise_variance: PerChannel | None) -> list[Variances]:
    """Return each output's variances. The noise is told from all tasks, and the disturbance from the present one."""
    trials = screen(trials, plant)
    response = _from_operating_point(trials, trials.response(plant))
    n_outputs = response.shape[3]
    stated = [None] * n_outputs if noise_variance is None else per_channel("noise_variance", noise_variance, n_outputs)
    fits = []
    for channel, (name, noise) in enumerate(zip(trials.output_names, stated, strict=True)):
        residuals = trials.outputs[..., channel] - response[..., channel]
        if np.isnan(residuals).all():
            if trials.faults["dead sensor"][..., channel].any():
                raise ValueError(f"{name!r} reads one value although its reference moves; check the sensor")
            raise ValueError(f"trials: output {name} has no sample with a known input; leave it out")
        fits.append(_fit_channel(residuals, response[..., channel], trials.tasks, noise))
    return fits


def _from_operating_point(trials: Trials, response: np.ndarray) -> np.ndarray:
    """Count the response from the first inputs if those hold the machines in place, as an oven's steady heat does."""
    agents, first = np.arange(len(response)), trials.ran.argmax(axis=1)
    outputs, offset = trials.outputs[agents, first], np.nan_to_num(response[agents, first])
    steady = np.nansum(outputs**2, axis=(0, 1)) < np.nansum((outputs - offset) ** 2, axis=(0, 1))
    return response - steady * offset[:, None] if steady.any() else response


def _fit_channel(residuals: np.ndarray, response: np.ndarray, tasks: np.ndarray, stated: float | None) -> Variances:
    residuals = _without_runaways(residuals, response, tasks)
    # Move the trials that a machine did not run to the front, so that its runs are neighbours.
    order = np.argsort(~np.isnan(residuals).all(axis=2), axis=1, kind="stable")
    residuals, response, tasks = (x[np.arange(len(x))[:, None], order] for x in (residuals, response, tasks))

    steps = np.diff(residuals, axis=1)
    steps[np.diff(tasks, axis=1) != 0] = np.nan
    changes = np.diff(response, axis=1) + 0 * steps
    repeats = _repeats(residuals + response, steps, changes)
    # A machine that changed for good makes one step far beyond all others, which is no noise.
    repeats &= ~_far(np.where(repeats[..., None], steps, np.nan), np.zeros(repeats.shape))
    # Repeats join runs into stretches, within each of which the disturbance is taken to be the same.
    stretches = np.cumsum(np.c_[np.zeros(len(tasks), dtype=bool), ~repeats], axis=1)

    # A wrong model moves the residual as the input grows, so the disturbance is read where the task began.
    current = (tasks == 0) & ~np.isnan(residuals).all(axis=2)
    first = stretches == np.take_along_axis(stretches, current.argmax(axis=1)[:, None], axis=1)
    opening = np.where((first & current)[..., None], residuals, np.nan)

    if np.sum(~np.isnan(steps[repeats])) >= LEAST_PAIRS:
        noise = _noise_of_repeats(residuals, np.where(repeats[..., None], steps, np.nan), stretches, stated)
    elif stated is not None:
        noise = _stated_noise(stated, opening)
    elif np.sum(~np.isnan(steps)) >= LEAST_PAIRS:
        noise = _Noise(_noise_floor(steps, changes), 0.0, np.eye(1, steps.shape[2])[0], 0.0)
    else:
        raise TooFewTrials(
            "too few repeated trials to tell the noise from the disturbance: run the machines again, "
            "or state the noise (noise_variance=, or --noise on the command line)"
        )
    total, similarity, correlation = _disturbance(opening, noise)
    return Variances(total, similarity, noise.variance, noise.drift, correlation, noise.correlation)


def _without_runaways(residuals: np.ndarray, response: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """Blank the runs that lie far from their machine's other runs of that task, and then from the fleet's."""
    residuals = residuals.copy()
    for task in np.unique(tasks):
        runs = np.where((tasks == task)[..., None], residuals, np.nan)
        # A wrong model moves the residual by up to about the predicted change itself.
        margin = mean((response - mean(response + 0 * runs, axis=1)[:, None]) ** 2, axis=2)
        own = median(runs, axis=1)
        astray = _far(runs - own[:, None], margin)
        runs[astray] = np.nan
        astray |= _far(runs - median(median(runs, axis=1) if astray.any() else own), margin)
        if not astray[~np.isnan(runs).all(axis=2)].all():
            residuals[astray] = np.nan
    return residuals


def _far(gaps: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """Return the runs whose gaps are far larger than most runs' gaps and their own margin, `(agent, trial)`."""
    horizon = gaps.shape[2]
    distances = mean(gaps**2, axis=2)
    lengths = np.sum(~np.isnan(gaps), axis=2)
    usual = distances[
        (distances > 0) & (2 * lengths >= lengths.max(initial=0))
    ]  # a fragment may hold just a quiet part
    if not len(usual):
        return np.zeros(distances.shape, dtype=bool)
    # Two runs differ by twice the variance of one, which the median of few samples understates.
    variance = 2 * np.median(usual) * horizon / chdtri(horizon, 0.5) + np.nan_to_num(margin)
    test = OutlierTest(np.zeros(1), np.zeros(1))
    return test.surprising(gaps.reshape(-1, horizon, 1), variance.reshape(-1, 1, 1)).reshape(distances.shape)


def _repeats(outputs: np.ndarray, steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Return the pairs of successive runs that differ by noise and drift alone, `(agent, trial - 1)`.

    The model's error can only add to a step, so these are among a machine's smallest. That even the smallest is free
    of it shows in one of two ways: learning has come to rest, or the steps stay the same while the changes do not.
    """
    step, change = mean(steps**2, axis=2), mean(changes**2, axis=2)
    if not np.any(change > 0):
        return change == 0
    # If two steps are both noise, they are as correlated in time as the smallest, and as unlike in size as that allows.
    quietest = np.take_along_axis(steps, np.nan_to_num(step, nan=np.inf).argmin(axis=1)[:, None, None], axis=1)
    # The quieter a machine, the more it counts: one that has just joined has no step of noise alone yet.
    power = np.fmin.reduce(step, axis=1)[:, None, None]
    correlation = autocorrelation(quietest / np.where(power > 0, power, np.nan))[1:2].sum()
    freedom = effective_samples(np.sum(~np.isnan(steps), axis=2), correlation)
    lowest = np.fmin.reduce(step * freedom / chdtri(freedom, 0.9), axis=1, keepdims=True)
    small = step <= np.maximum(1.1, chdtri(freedom, 0.002) / freedom) * lowest

    size = mean(outputs**2, axis=2)
    level = small & (size[:, 1:] < 2 * size[:, :-1]) & (size[:, :-1] < 2 * size[:, 1:])
    at_rest = (np.sum(level & (change < step / 2), axis=1) > 1) | np.any(level & (change < step / 100), axis=1)
    unaffected = (small.sum(axis=1) >= LEAST_FOR_LEVEL) & (np.sqrt(_range(change, small) / 10) > _range(step, small))
    trusted = at_rest | unaffected
    if 2 * trusted.sum() <= np.any(change > 0, axis=1).sum():  # a few machines may pass by chance
        trusted[:] = False
    return (change == 0) | (small & trusted[:, None]) | _unrepeatable(outputs, size, ~np.isnan(step))


def _unrepeatable(outputs: np.ndarray, size: np.ndarray, paired: np.ndarray) -> np.ndarray:
    """Return the later half of the pairs if the fleet's error is level there, and unlike from one run to the next.

    Such an error is noise, also where it comes in lumps that a learner chases, as an offset in each run does.
    """
    n_pairs = paired.sum(axis=1, keepdims=True)
    late = paired & (2 * np.cumsum(paired, axis=1) > n_pairs) & (n_pairs >= LEAST_FOR_LEVEL)
    if not late.any():
        return late
    before, after = size[:, :-1][late], size[:, 1:][late]
    moved = mean(np.diff(outputs, axis=1)[late] ** 2, axis=(0, 1))
    level = 1 / 1.5 < before.mean() / (after.mean() + 1e-100) < 1.5
    return late & level & (moved > 1.5 * after.mean())


def _range(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the largest of each row's chosen values over the smallest."""
    values = np.where(chosen, values, np.nan) + 1e-100
    return np.fmax.reduce(values, axis=1) / np.fmin.reduce(values, axis=1)


def _noise_of_repeats(residuals: np.ndarray, steps: np.ndarray, stretches: np.ndarray, stated: float | None) -> _Noise:
    shape = autocorrelation(steps)
    correlation = decay_rate(shape, np.sum(~np.isnan(steps)))
    if stated is not None:
        return _Noise(stated, 0.0, shape, correlation)
    if drift := _drift(steps, correlation):
        return _noise_beside_drift(steps, drift, shape, correlation)

    # The pooled variance within stretches, as in a one-way analysis of variance.
    runs = residuals.reshape(stretches.size, -1)
    firsts = np.flatnonzero(np.diff(stretches, axis=1, prepend=-1))
    counts = np.add.reduceat(~np.isnan(runs), firsts, dtype=int)
    means = np.add.reduceat(np.nan_to_num(runs), firsts) / np.maximum(counts, 1)
    squares = np.nansum((runs - np.repeat(means, np.diff(firsts, append=len(runs)), axis=0)) ** 2)
    return _Noise(squares / np.sum(np.maximum(counts - 1, 0)), 0.0, shape, correlation)


def _drift(steps: np.ndarray, correlation: float) -> float:
    """Return how much more the runs differ when two apart than when successive."""
    growth = (steps[:, 1:] + steps[:, :-1]) ** 2 - (steps[:, 1:] ** 2 + steps[:, :-1] ** 2) / 2
    growth = growth[~np.isnan(growth)]
    if len(growth) < LEAST_PAIRS:
        return 0.0
    standard_error = growth.std() / np.sqrt(effective_samples(len(growth), correlation))
    if growth.mean() <= STANDARD_ERRORS * standard_error:
        return 0.0
    return min(growth.mean(), 0.99 * np.nanmean(steps**2))


def _noise_beside_drift(steps: np.ndarray, drift: float, shape: np.ndarray, correlation: float) -> _Noise:
    """Return the noise, as what one step does and the next undoes.

    A steady, smooth drift, as of a machine that warms up, hides that. It cannot hide the part that is rough in time.
    """
    power = np.nanmean(steps**2)
    variance = (power - drift) / 2
    differences = np.diff(steps, axis=2)
    rough = min(-mean(differences[:, 1:] * differences[:, :-1], axis=(0, 1, 2)) / 2, power / 2)
    if correlation > 0 and rough > 2 * (1 - correlation) * variance:
        variance = max(variance, rough)
        correlation = 1 - rough / variance
        shape = correlation ** np.arange(len(shape))
    return _Noise(variance, power - 2 * variance, shape, correlation)


def _stated_noise(variance: float, runs: np.ndarray) -> _Noise:
    """Return noise of this variance that is as white as it can be: it is no rougher than the runs that hold it."""
    differences = np.diff(runs, axis=2)
    count = np.sum(~np.isnan(differences))
    correlation = 0.0
    if count and variance:
        roughness = np.nanmean(differences**2) / 2
        if roughness * (1 + STANDARD_ERRORS * np.sqrt(3 / count)) < variance / 2:  # a stated noise is a round figure
            correlation = min(1 - roughness / variance, MAX_CORRELATION)
    return _Noise(variance, 0.0, correlation ** np.arange(runs.shape[2]), correlation)


def _noise_floor(steps: np.ndarray, changes: np.ndarray) -> float:
    """Return the level of white noise in the steps, read in the bands of frequency where the model's error is least.

    It serves in the first trials of learning, before any run has been repeated.
    """
    ran = ~np.isnan(steps).all(axis=2)
    steps, changes = steps[ran], changes[ran]
    horizon = steps.shape[1]
    if horizon < LEAST_FOR_SPECTRUM:
        return np.nanmean(steps**2) / 2
    # Without the window, the end of a large step would leak into every band. So would a gap, were it left empty.
    window = np.hanning(horizon + 2)[1:-1]
    energy = (~np.isnan(steps)) @ window**2
    step, change = (fft.rfft(_interpolated(x) * window) / np.sqrt(energy)[:, None] for x in (steps, changes))

    levels = []
    for band in np.array_split(np.arange(step.shape[1]), min(BANDS, horizon // LEAST_FOR_SPECTRUM)):
        y, x = step[:, band], change[:, band]
        power, predicted = np.sum(np.abs(y) ** 2, axis=1), np.sum(np.abs(x) ** 2, axis=1)
        # Take out a wrong gain or phase. But a small change echoes the last run's noise, which is half of the step.
        explained = np.abs(np.sum(y * x.conj(), axis=1)) ** 2 / np.where(predicted > 0, predicted, np.inf)
        telling = (predicted > 4 * power) | (explained > 0.8 * power)
        levels.append(np.maximum(power - telling * explained, 0) / (len(band) - 2 * telling))
    cells = np.ravel(levels)
    freedom = step.shape[1] / len(levels)  # two for each frequency, of which the window leaves half
    usual = np.quantile(cells, 0.25) * freedom / chdtri(freedom, 0.75)
    return cells[cells <= usual * chdtri(freedom, 0.01) / freedom].mean() / 2


def _interpolated(runs: np.ndarray) -> np.ndarray:
    time = np.arange(runs.shape[1])
    return np.array(
        [np.interp(time, time[known], run[known]) for run, known in zip(runs, ~np.isnan(runs), strict=True)]
    )


def _disturbance(runs: np.ndarray, noise: _Noise) -> tuple[float, float, float]:
    """Return the disturbances' variance, similarity and correlation, from the mean of each machine's runs."""
    counts, means = np.sum(~np.isnan(runs), axis=1), mean(runs, axis=1)
    n_means = np.count_nonzero(counts)
    sampling_variance = noise.variance * np.mean(1 / counts[counts > 0])
    # A disturbance too small to see is not known to be 0, and a filter that was told so would never learn.
    standard_error = sampling_variance * np.sqrt(2 / effective_samples(n_means, noise.correlation))
    total = max(np.nanmean(means**2) - sampling_variance, standard_error)

    deviations = means - mean(means, axis=0)
    freedom = np.sum(np.maximum(np.count_nonzero(counts, axis=0) - 1, 0))
    individual = np.nansum(deviations**2) / freedom - sampling_variance if freedom else total
    similarity = np.clip(1 - individual / total, 0, 1) if total else 0.0

    # The whole fleet pins the common part down, so it is the individual part's correlation that matters.
    visible = freedom and individual > STANDARD_ERRORS * standard_error
    signal, size = (deviations, individual) if visible else (means, total)
    share = size / (size + sampling_variance) if size else 1.0
    shape = (autocorrelation(signal) - (1 - share) * noise.shape) / share
    return total, similarity, decay_rate(shape, n_means * share**2)
