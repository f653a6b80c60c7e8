"""A plant from its own trials: the probe that excites it, and the changes between trials that show it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from ilc_env.models.filter_bank import FilterBank, sections
from ilc_env.models.measured import Measurement
from ilc_env.models.rational import log_grid
from ilc_env.models.regression import dct, regress
from ilc_env.statistics import mean
from ilc_env.validation import PerChannel, count, per_channel

DENSITIES = (3, 24)  # of a coarse bank for the broad shape of a response, and a dense one for resonances and dead time
FIRST_GUESSES = (1, 0.03)  # of each bank's share in the response
MAX_REGRESSORS = 20_000_000  # numbers, past which the dense bank thins out
KNEE = 3  # cycles a trial, below which a probe's spectrum is flat
FADE = 0.025  # of a trial
MAX_SAMPLES = 4_000  # in the changes that are fitted, beyond two for each input
LEAST_WORTH = 1e-3  # of the best change. Smaller ones answer noise or drift, and would bias the fit.
LEAST_INDEPENDENCE = 1e-3  # of the inputs' changes from each other, in power
REMEDY = "add a probe to one trial, or a larger one (--probe, or ilc_env.probe)"


def probe(
    horizon: int, amplitude: PerChannel, seed: int = 0, bandwidth: float | None = None, dt: float | None = None
) -> np.ndarray:
    """Return a test signal to add to the input in one trial, from which `Plant.identify` finds the plant.

    It is a sum of sines with random phases and equal power in each octave, and it starts and ends at 0.

    Parameters
    ----------
    horizon : int
        The number of samples in a trial.
    amplitude : float or (inputs,)
        Its RMS, for each input. A fifth of the input that the task will need is enough. Peaks are about three times it.
    seed : int
    bandwidth, dt : float, optional
        The highest frequency, in Hz if the sampling period is given and else in cycles a sample.

    Returns
    -------
    ndarray
        `(time, inputs)`.

    Examples
    --------
    >>> probe(500, [2.0, 0.1]).std(axis=0).round(1)
    array([2. , 0.1])
    """
    amplitude = per_channel("amplitude", amplitude, np.size(amplitude))
    if not amplitude.all():
        raise ValueError("a probe's amplitude must be above 0 for every input")
    lines = np.arange(count("horizon", horizon, least=KNEE) // 2 + 1)[:, None]
    if bandwidth is not None:
        duration = horizon * (dt or 1)
        lines = lines[: 1 + int(duration * per_channel("bandwidth", bandwidth, 1, low=1 / duration).item())]
    phases = np.random.default_rng(seed).random((len(lines), len(amplitude)))
    signal = fft.irfft(np.exp(2j * np.pi * phases) / np.sqrt(lines + KNEE), horizon, axis=0)
    signal *= np.interp(np.linspace(0, 1, horizon), [0, FADE, 1 - FADE, 1], [0, 1, 1, 0])[:, None]
    return amplitude * signal / np.sqrt(np.mean(signal**2, axis=0))


def identify(inputs: Any, outputs: Any, dt: float) -> Measurement:
    """Fit the changes between each machine's successive trials, in which its disturbance cancels."""
    if np.ndim(inputs[0]) <= 2:
        inputs, outputs = [inputs], [outputs]
    machines = [_runs(*machine) for machine in zip(inputs, outputs, strict=True)]
    applied, measured = zip(*machines, strict=True)
    steps, effects = (np.concatenate([np.diff(runs, axis=0) for runs in signal]) for signal in (applied, measured))
    effects.swapaxes(1, 2)[~np.any(abs(effects) > 0, axis=1)] = np.nan  # a dead sensor
    chosen = _most_telling(np.nan_to_num(steps))

    measurement = _regressed(steps[chosen], effects[chosen], dt)
    first = mean(np.concatenate([runs[:1] for runs in measured]), axis=0)
    measurement.check_channels(REMEDY)
    measurement.check_task(first, REMEDY)
    return measurement


def _regressed(inputs: np.ndarray, outputs: np.ndarray, dt: float) -> Measurement:
    """Fit the changes of the `outputs` to those of the `inputs`, `(records, time, channels)` with NaN where unknown."""
    _, horizon, n_inputs = inputs.shape
    densities = np.clip(MAX_REGRESSORS / inputs.size / 2 / np.log(horizon), DENSITIES[0], DENSITIES)
    banks = [FilterBank(horizon, sections(horizon, density, overlap=2)[::-1]) for density in densities]
    shape = np.repeat(FIRST_GUESSES, [len(bank) for bank in banks])
    responses = np.concatenate([bank(inputs.transpose(2, 0, 1)) for bank in banks], axis=2).swapaxes(1, 2)
    unknown = np.isnan(responses[:, -1].sum(axis=0))  # an unknown input reaches all later outputs
    spectra = np.vstack([bank.spectra(log_grid(horizon)) for bank in banks])
    taps = np.vstack([bank.taps for bank in banks])
    paths: list[tuple] = []
    for output in outputs.transpose(2, 0, 1):
        unseen = unknown | np.isnan(output)
        regressors, targets = (dct(np.where(unseen, 0, signals)) for signals in (responses, output))
        weights, covariance = regress(regressors, targets, shape)
        weights = weights.reshape(n_inputs, -1)
        blocks = np.einsum("ikil->ikl", covariance.reshape(2 * weights.shape))
        variance = abs(np.sum(blocks @ spectra * spectra.conj(), axis=1))
        paths += zip(weights @ spectra, np.sqrt(variance), weights @ taps, strict=True)
    return Measurement.of(paths, outputs.shape[2], dt)


def _runs(inputs: ArrayLike, outputs: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the trials that one machine ran, `(trials, time, channels)`."""
    inputs, outputs = (np.atleast_3d(np.asarray(signal, dtype=float)) for signal in (inputs, outputs))
    if inputs.shape[:-1] != outputs.shape[:2] or np.isinf(inputs).any() or np.isinf(outputs).any():
        raise ValueError(
            f"inputs {inputs.shape} and outputs {outputs.shape} must be (trials, time, channels), with no infinity"
        )
    count("the number of samples in a trial", outputs.shape[1], least=KNEE)
    ran = ~np.isnan(outputs).all(axis=(1, 2))
    return inputs[ran], outputs[ran]


def _most_telling(steps: np.ndarray) -> np.ndarray:
    """Return the steps that are both large and broad in frequency, best first."""
    samples = steps.reshape(-1, steps.shape[2])
    sizes = np.linalg.norm(samples, axis=0)
    if not sizes.all() or np.linalg.norm(samples / sizes, -2) ** 2 < LEAST_INDEPENDENCE:
        raise ValueError(
            "the trials' inputs are too alike to identify a plant: each input must change between two trials, and not "
            f"in step with the others; {REMEDY}"
        )
    steps = steps / sizes
    worth = np.sum(steps**2, axis=(1, 2)) * np.sum(np.diff(steps, axis=1, prepend=0) ** 2, axis=(1, 2))
    most = 2 * len(sizes) + MAX_SAMPLES // steps.shape[1]
    return np.argsort(-worth)[: min(most, np.sum(worth > LEAST_WORTH * worth.max()))]
