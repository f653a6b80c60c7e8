"""A fleet's variances, from the moments of the residual y − Fu, in time that is linear in the samples.

The arrays of one output are `(agent, trial, time)`, with NaN where missing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.fitting.autocorrelation import STANDARD_ERRORS, autocorrelation, decay_rate
from ilc_env.fitting.noise import LEAST_PAIRS, Noise, noise_floor, noise_of_repeats, stated_noise
from ilc_env.fitting.repeats import find_repeats, without_runaways
from ilc_env.models.plant import Plant
from ilc_env.screening.screen import screen
from ilc_env.statistics import effective_samples, mean
from ilc_env.trials import Trials
from ilc_env.validation import PerChannel, per_channel


class TooFewTrials(ValueError):
    """The logs cannot tell the noise."""


class Variances(NamedTuple):
    """The fields of `Fleet` that are fitted, for one channel."""

    disturbance_variance: float
    similarity: float
    disturbance_correlation: float
    measurement_variance: float
    noise_correlation: float
    drift_variance: float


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
    for channel, name in enumerate(trials.output_names):
        residuals = trials.outputs[..., channel] - response[..., channel]
        if np.isnan(residuals).all():
            if trials.faults["dead sensor"][..., channel].any():
                raise ValueError(f"{name!r} reads one value although its reference moves; check the sensor")
            raise ValueError(f"trials: output {name} has no sample with a known input; leave it out")
        fits.append(_fit_channel(residuals, response[..., channel], trials.tasks, stated[channel]))
    return fits


def _from_operating_point(trials: Trials, response: np.ndarray) -> np.ndarray:
    """Count the response from the first inputs if those hold the machines in place, as an oven's steady heat does."""
    outputs = trials.outputs[trials.first_runs]
    offset = np.nan_to_num(response[trials.first_runs])
    steady = np.nansum(outputs**2, axis=(0, 1)) < np.nansum((outputs - offset) ** 2, axis=(0, 1))
    return response - steady * offset[:, None]


def _fit_channel(residuals: np.ndarray, response: np.ndarray, tasks: np.ndarray, stated: float | None) -> Variances:
    residuals = without_runaways(residuals, response, tasks)
    # Move the trials that a machine did not run to the front, so that its runs are neighbours.
    ran = ~np.isnan(residuals).all(axis=2)
    agents = np.arange(len(ran))[:, None]
    order = agents, ran.argsort(axis=1, kind="stable")
    residuals = residuals[order]
    response = response[order]
    tasks = tasks[order]
    ran = ran[order]

    steps = np.diff(residuals, axis=1)
    steps[np.diff(tasks) != 0] = np.nan
    changes = np.diff(response, axis=1) + 0 * steps
    repeats = find_repeats(residuals + response, steps, changes)
    # Repeats join runs into stretches, within each of which the disturbance is taken to be the same.
    stretches = np.insert(~repeats, 0, True, axis=1).cumsum().reshape(ran.shape)
    # A wrong model moves the residual as the input grows, so the disturbance is read where the task began.
    current = ran & (tasks == 0)
    first = stretches[agents, current.argmax(axis=1, keepdims=True)]
    opening = np.where((current & (stretches == first))[..., None], residuals, np.nan)

    known = np.sum(~np.isnan(steps), axis=2)
    if known[repeats].sum() >= LEAST_PAIRS:
        steps[~repeats] = np.nan
        noise = noise_of_repeats(residuals, steps, stretches, stated)
    elif stated is not None:
        noise = stated_noise(stated, opening)
    elif known.sum() >= LEAST_PAIRS:
        noise = noise_floor(steps, changes)
    else:
        raise TooFewTrials(
            "too few repeated trials to tell the noise from the disturbance: run the machines again, "
            "or state the noise (noise_variance=, or --noise on the command line)"
        )
    return Variances(*_disturbance(opening, noise), noise.variance, noise.correlation, noise.drift)


def _disturbance(runs: np.ndarray, noise: Noise) -> tuple[float, float, float]:
    """Return the disturbances' variance, similarity and correlation, from the mean of each machine's runs."""
    counts = np.sum(~np.isnan(runs), axis=1)
    means = mean(runs, axis=1)
    n_means = np.count_nonzero(counts)
    sampling_variance = noise.variance * np.mean(1 / counts[counts > 0])
    # A disturbance too small to see is not known to be 0, and a filter that was told so would never learn.
    standard_error = sampling_variance * np.sqrt(2 / effective_samples(n_means, noise.correlation))
    total = max(np.nanmean(means**2) - sampling_variance, standard_error)
    if not total:
        return 0.0, 0.0, 0.0

    deviations = means - mean(means, axis=0)
    freedom = n_means - counts.any(axis=0).sum()
    individual = np.nansum(deviations**2) / freedom - sampling_variance if freedom else total
    similarity = np.clip(1 - individual / total, 0, 1)

    # The whole fleet pins the common part down, so it is the individual part's correlation that matters.
    visible = freedom and individual > STANDARD_ERRORS * standard_error
    signal, variance = (deviations, individual) if visible else (means, total)
    share = variance / (variance + sampling_variance)
    of_noise = noise.correlation ** np.arange(runs.shape[2]) if noise.measured is None else noise.measured
    correlations = (autocorrelation(signal) - (1 - share) * of_noise) / share
    return total, similarity, decay_rate(correlations, n_means * share**2)
