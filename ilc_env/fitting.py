"""A fleet's variances, from the moments of its trials."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from ilc_env.plant import Plant
from ilc_env.trials import Trials
from ilc_env.variances import MAX_CORRELATION, effective_samples, mean, median

LEAST_PAIRS = 5
LEAST_FOR_GAIN = 20  # samples; with fewer, a fitted gain swallows much of the noise
STANDARD_ERRORS = 3  # a correlation or a drift that the data do not show this clearly is taken to be 0


class TooFewTrials(ValueError):
    """The logs cannot tell the noise."""


def residuals(trials: Trials | ArrayLike, plant: Plant | None) -> np.ndarray:
    """Return y − Fu as `(agent, trial, time, channel)`, less what an error in each agent's gain moves between trials.

    That movement would pass for noise, and a filter that expects much noise is slow to follow the latest trial.
    """
    outputs, response = signals(trials, plant)
    errors = outputs - response
    if not np.nan_to_num(response).any():
        return errors
    response = response + 0 * errors
    steps, changes = (np.diff(packed(x), axis=1) for x in (errors, response))
    # A small change of input echoes the last trial's noise, and a large step is a fault: neither tells the gain.
    telling = (mean(changes**2, axis=2) > 4 * mean(steps**2, axis=2))[:, :, None] & ~np.isnan(steps)
    product, square, samples = (
        np.sum(x, axis=(1, 2), where=telling, keepdims=True) for x in (steps * changes, changes**2, telling)
    )
    slope = np.divide(product, square, out=np.zeros_like(product), where=samples >= LEAST_FOR_GAIN)
    return errors - slope * (response - mean(response, axis=1)[:, None])


def signals(trials: Trials | ArrayLike, plant: Plant | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs y and the model's response Fu, both `(agent, trial, time, channel)`."""
    outputs, inputs = (trials.outputs, trials.inputs) if isinstance(trials, Trials) else (np.asarray(trials), None)
    if outputs.ndim not in (3, 4) or outputs.dtype.kind not in "iuf" or np.isinf(outputs).any():
        raise ValueError("trials must come from read_trials, or be numbers (agent, trial, time) or with channels last")
    outputs = outputs.reshape(*outputs.shape[:3], -1).astype(float)
    if plant:
        check_sizes(plant, outputs, inputs)
    response = np.zeros_like(outputs)
    if inputs is not None and np.nan_to_num(inputs).any():
        if plant is None:
            raise ValueError("the trials hold inputs, whose effect only a model can tell: supply the plant")
        response = plant(inputs.reshape(*inputs.shape[:2], -1)).reshape(outputs.shape)
    if (empty := np.isnan(outputs - response).all(axis=(0, 1, 2))).any():
        raise ValueError(f"trials: output {empty.argmax()} has no sample with a known input; leave it out")
    return outputs, response


def check_sizes(plant: Plant, outputs: np.ndarray, inputs: np.ndarray | None) -> None:
    """Refuse a plant that does not fit these signals `(agent, trial, time, channel)`."""
    if (plant.horizon, plant.n_outputs) != outputs.shape[2:]:
        raise ValueError(
            f"plant has (samples, outputs) {plant.horizon, plant.n_outputs}, but the trials have {outputs.shape[2:]}; "
            "change its horizon, or name the log's outputs"
        )
    if inputs is None or not np.nan_to_num(inputs).any():
        return
    if (plant.matrix.shape[1], plant.n_inputs) != (inputs[0, 0].size, inputs.shape[3]):
        raise ValueError(f"plant has {plant.n_inputs} input(s), but the trials have {inputs.shape[2:]}; name them")


def fit_channel(errors: np.ndarray, noise: float | None) -> dict[str, float]:
    """Return the fields of `Fleet` for one channel's residuals `(agent, trial, time)`, NaN where missing."""
    errors = _without_outliers(errors, median(errors, axis=1)[:, None])
    errors = _without_outliers(errors, median(median(errors, axis=1)))

    # Between two trials the disturbance cancels, which leaves twice the noise and one step of drift.
    steps, drift = np.diff(packed(errors), axis=1), 0.0
    repeated = np.sum(~np.isnan(steps)) >= LEAST_PAIRS
    noise_shape = _autocorrelation(steps if repeated else errors - mean(errors, axis=0))
    noise_correlation = _decay(noise_shape, np.sum(~np.isnan(steps if repeated else errors)))
    if noise is None:
        if not repeated:
            raise TooFewTrials(
                "too few repeated trials to tell the noise from the disturbance: run the machines again, "
                "or state the noise (noise_variance=, or --noise on the command line)"
            )
        drift = _drift(steps, noise_correlation)
        noise = (np.nanmean(steps**2) - drift) / 2

    counts, means = np.sum(~np.isnan(errors), axis=1), mean(errors, axis=1)
    blur = noise * np.mean(1 / counts[counts > 0])  # what the noise adds to the variance of an agent's mean
    # A disturbance too small to see is not known to be 0, and a filter that was told so would never learn.
    doubt = blur * np.sqrt(2 / effective_samples(np.count_nonzero(counts), noise_correlation))
    total = max(np.nanmean(means**2) - blur, doubt)
    deviations, freedom = means - mean(means, axis=0), np.sum(np.maximum(np.count_nonzero(counts, axis=0) - 1, 0))
    individual = np.nansum(deviations**2) / freedom - blur if freedom else total

    # The whole fleet pins the common part down, so it is the individual part's correlation that matters.
    signal, size = (deviations, individual) if freedom and individual > STANDARD_ERRORS * doubt else (means, total)
    signal_share = size / (size + blur) if size else 1.0
    shape = (_autocorrelation(signal) - (1 - signal_share) * noise_shape) / signal_share
    return {
        "disturbance_variance": total,
        "similarity": np.clip(1 - individual / total, 0, 1) if total else 0.0,
        "measurement_variance": noise,
        "drift_variance": drift,
        "disturbance_correlation": _decay(shape, np.count_nonzero(counts) * signal_share**2),
        "noise_correlation": noise_correlation,
    }


def packed(errors: np.ndarray) -> np.ndarray:
    """Return `(agent, trial, ...)` with the trials that each agent did not run moved to the front."""
    ran = ~np.isnan(errors).reshape(*errors.shape[:2], -1).all(axis=2)
    return errors[np.arange(len(errors))[:, None], np.argsort(ran, axis=1, kind="stable")]


def _without_outliers(errors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Drop the trials that lie several times further from `centre` than most do."""
    distances, horizon = mean((errors - centre) ** 2, axis=2), errors.shape[2]
    lengths = np.sum(~np.isnan(errors), axis=2)
    usual = distances[(distances > 0) & (2 * lengths >= lengths.max())]  # a fragment may hold only the quiet part
    if not len(usual):
        return errors
    limit = max(25, chdtri(horizon, 1e-6) / chdtri(horizon, 0.5)) * np.median(usual)
    return np.where(distances[..., None] > limit, np.nan, errors)


def _autocorrelation(signals: np.ndarray) -> np.ndarray:
    """Return the correlation at each lag along the last axis, over the pairs of samples that are there."""
    horizon = signals.shape[-1]
    products, pairs = (
        np.fft.irfft(np.sum(np.abs(np.fft.rfft(x.reshape(-1, horizon), 2 * horizon)) ** 2, axis=0))[:horizon]
        for x in (np.nan_to_num(signals), ~np.isnan(signals))
    )
    covariance = products / np.maximum(pairs.round(), 1)
    return covariance / (covariance[0] or 1.0)


def _decay(correlations: np.ndarray, samples: float) -> float:
    """Return the rate whose powers best match the correlations at all lags, or 0 if the data do not show one.

    The first lag alone would mislead, since real signals are smoother from sample to sample than such a decay.
    """
    if len(correlations) < 2 or abs(correlations[1]) * np.sqrt(samples / 1.5) < STANDARD_ERRORS:
        return 0.0
    lags = np.arange(len(correlations))
    rates = np.sign(correlations[1]) * (1 - np.geomspace(1, 1 - MAX_CORRELATION, 1000))
    return rates[np.argmin((rates[:, None] ** lags - correlations) ** 2 @ (len(lags) - lags))].round(4)


def _drift(steps: np.ndarray, correlation: float) -> float:
    """Return how much more the trials differ when two apart than when successive."""
    growth = (steps[:, 1:] + steps[:, :-1]) ** 2 - (steps[:, 1:] ** 2 + steps[:, :-1] ** 2) / 2
    growth = growth[~np.isnan(growth)]
    if len(growth) < LEAST_PAIRS:
        return 0.0
    error = growth.std() / np.sqrt(effective_samples(len(growth), correlation))
    return min(growth.mean(), 0.99 * np.nanmean(steps**2)) if growth.mean() > STANDARD_ERRORS * error else 0.0
