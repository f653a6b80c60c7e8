"""A fleet's variances, from the moments of the residual y − Fu, in time that is linear in the samples.

The arrays of one output are `(agent, trial, time)`, with NaN where missing.
"""

import numpy as np
from numpy.typing import ArrayLike

from ilc_env.fitting.autocorrelation import STANDARD_ERRORS, autocorrelation, decay_rate
from ilc_env.fitting.noise import fit_noise, without_outliers
from ilc_env.models.plant import Plant
from ilc_env.screening.screen import screen
from ilc_env.statistics import effective_samples, mean, median
from ilc_env.trials import Trials
from ilc_env.validation import PerChannel, per_channel

FIELDS = (
    "disturbance_variance",
    "similarity",
    "disturbance_correlation",
    "measurement_variance",
    "noise_correlation",
    "drift_variance",
)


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


def fit_variances(trials: Trials, plant: Plant | None, noise_variance: PerChannel | None) -> dict[str, np.ndarray]:
    """Return the `Fleet`'s fields. The noise is told from all tasks, and the disturbance from the present one."""
    trials = screen(trials, plant)
    response = trials.response(plant)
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
    return dict(zip(FIELDS, np.transpose(fits), strict=True))


def _fit_channel(residuals: np.ndarray, response: np.ndarray, tasks: np.ndarray, stated: float | None) -> tuple:
    # Move the trials that a machine did not run to the front, so that its runs are neighbours.
    order = np.arange(len(tasks))[:, None], np.isfinite(residuals).any(axis=2).argsort(axis=1, kind="stable")
    residuals = residuals[order]
    tasks = tasks[order]
    steps = np.diff(residuals, axis=1, prepend=np.nan)
    steps[np.diff(tasks, prepend=0) != 0] = np.nan
    changes = np.diff(response[order], axis=1, prepend=0) + 0 * steps
    noise, correlation, drift = fit_noise(steps, changes, stated)

    # A wrong model moves the residual with the input, so the disturbance is read before the input first changed.
    current = tasks == 0
    opening = current & (np.cumsum(current & np.any(abs(changes) > 0, axis=2), axis=1) == 0)
    runs = np.where(opening[..., None], residuals, np.nan)
    usual = median(np.concatenate(runs))
    return *_disturbance(usual + without_outliers(runs - usual), noise, correlation), noise, correlation, drift


def _disturbance(runs: np.ndarray, noise: float, correlation: float) -> tuple[float, float, float]:
    """Return the disturbances' variance, similarity and correlation, from the mean of each machine's runs."""
    counts = np.isfinite(runs).sum(axis=1)
    means = mean(runs, axis=1)
    n_means = np.count_nonzero(counts)
    sampling_variance = noise * np.mean(1 / counts[counts > 0])
    # A disturbance too small to see is not known to be 0, and a filter that was told so would never learn.
    standard_error = sampling_variance * np.sqrt(2 / effective_samples(n_means, correlation))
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
    of_noise = (1 - share) * correlation ** np.arange(runs.shape[2])
    return total, similarity, decay_rate((autocorrelation(signal) - of_noise) / share, n_means * share**2)
