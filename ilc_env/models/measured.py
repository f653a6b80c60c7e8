"""Plants from measurements: one regression on a bank of filters, be it of trials, a step or a frequency response.

Frequencies are in radians a sample, except where they are called hertz.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ilc_env.models.filter_bank import HIGHEST, FilterBank
from ilc_env.models.regression import BAND, dct, regress

DENSITIES = (3, 24)
FIRST_GUESSES = (1, 0.03)  # of each bank's share in the response
MAX_REGRESSORS = 20_000_000  # numbers, past which the dense bank thins out
FREQUENCIES = 400
LEAST_POINTS = 7
WIDEST_BAND = 1001  # over so many modes, a noise is as good as white
ABOVE_NOISE = 40  # times the median power, which one mode of white noise in 50,000 exceeds


class Measurement(NamedTuple):
    """What a measurement says about a plant, on a logarithmic grid of frequencies."""

    hertz: np.ndarray
    """`(frequencies,)`, up to half the sampling rate. Without a sampling period they are in cycles a sample."""
    response: np.ndarray
    """The fitted complex gain, `(frequencies, outputs, inputs)`."""
    deviation: np.ndarray
    """The RMS distance of the true gain from that. It is infinite where nothing was measured."""
    taps: np.ndarray
    """The impulse response, `(lags, outputs, inputs)`."""

    @property
    def known(self) -> np.ndarray:
        """Where the response stands clear of its deviation, `(frequencies, outputs, inputs)`."""
        return self.deviation < abs(self.response) / 2

    def check_channels(self, remedy: str) -> None:
        """Refuse a measurement that shows nothing of some output or input."""
        for name, others in ("output", (0, 2)), ("input", (0, 1)):
            shown = self.known.sum(axis=others)
            if not shown.all():
                raise ValueError(f"the noise hides the plant's response at {name} {shown.argmin()}; {remedy}")

    def check_task(self, errors: np.ndarray, remedy: str) -> None:
        """Refuse `errors` `(time, outputs)` that lie mostly where no input's effect on them is known."""
        power = dct(np.nan_to_num(errors).T) ** 2
        power *= power > ABOVE_NOISE * np.median(power, axis=1, keepdims=True)
        hertz = np.linspace(0, self.hertz[-1], len(errors))
        missed = power * np.all(~self.known[self.hertz.searchsorted(hertz)], axis=2).T
        for output in np.flatnonzero(2 * missed.sum(axis=1) > power.sum(axis=1)):
            (modes,) = np.nonzero(missed[output] > missed[output].max() / ABOVE_NOISE)
            raise ValueError(
                f"the plant is not known from {hertz[modes[0]]:.3g} to {hertz[modes[-1]] + hertz[1]:.3g} Hz, "
                f"where most of the error of output {output} lies; {remedy}"
            )


def from_changes(inputs: np.ndarray, outputs: np.ndarray, dt: float, band: int = BAND) -> Measurement:
    """Fit the changes of the `outputs` to those of the `inputs`, `(records, time, channels)` with NaN where unknown."""
    horizon = inputs.shape[1]
    filters = _Filters(inputs.size, horizon)
    responses = filters(inputs.transpose(2, 0, 1)).swapaxes(1, 2)
    unknown = np.isnan(responses[:, -1].sum(axis=0))  # an unknown input reaches all later outputs
    fits = []
    for output in outputs.transpose(2, 0, 1):
        unseen = unknown | np.isnan(output)
        regressors, targets = (dct(np.where(unseen, 0, signals)) for signals in (responses, output))
        fits.append(regress(regressors, targets, filters.shape, band=band))
    return filters.measurement(fits, outputs.shape[2], horizon, dt)


def from_step(response: ArrayLike, dt: float) -> Measurement:
    """Fit the responses to a unit step in each input. See `Plant.from_step`."""
    response = _paths(np.asarray(response, dtype=float)).transpose(2, 0, 1)
    steps = np.eye(len(response))[:, None].repeat(response.shape[1], axis=1)
    # A step fills so few modes that noise of any colour would swallow a resonance.
    measurement = from_changes(steps, response, dt, WIDEST_BAND)
    measurement.check_channels("measure a larger step")
    return measurement


def from_spectrum(hertz: ArrayLike, response: ArrayLike, horizon: int, dt: float) -> Measurement:
    """Fit a frequency response, each path by itself. See `Plant.from_response`."""
    frequencies = 2 * np.pi * dt * np.asarray(hertz, dtype=float)
    response = _paths(np.asarray(response))
    if frequencies.shape != response.shape[:1] or not np.iscomplexobj(response):
        raise ValueError("response must be complex, with a row for each of the hertz: magnitude × exp(1j × radians)")
    usable = (frequencies >= 0) & (frequencies <= np.pi) & ~np.isnan(response).any(axis=(1, 2))
    frequencies, rows = np.unique(frequencies[usable], return_index=True)
    if len(rows) < LEAST_POINTS:
        raise ValueError(f"response needs {LEAST_POINTS} frequencies or more up to {0.5 / dt:g} Hz; check hertz and dt")

    # Filters that are finer than the grid would be free between its points.
    gap = np.diff(frequencies[:LEAST_POINTS]).mean()
    filters = _Filters(2 * len(rows), int(2 * np.pi / gap), min(HIGHEST, 2 * frequencies[-1]), frequencies[0] / 2)
    regressors = _real_records(filters.spectra(frequencies))
    paths = _real_records(response[usable][rows].reshape(len(rows), -1).T)
    fits = []
    for path in paths:
        sizes = ndimage.median_filter(np.hypot(*path), LEAST_POINTS)  # the noise mostly grows with these
        fits.append(regress(regressors[None], path, filters.shape, sizes.clip(1e-8 * abs(path).max())))
    misses = paths - np.tensordot([weights for weights, _ in fits], regressors, 1)
    if 2 * np.linalg.norm(misses) > np.linalg.norm(paths):
        raise ValueError(
            "response fits no stable plant; check that the phase is in the right unit and falls with a delay, "
            "and that the feedback loop was closed"
        )

    measurement = filters.measurement(fits, response.shape[1], horizon, dt)
    grid = 2 * np.pi * dt * measurement.hertz
    measurement.deviation[(grid + 2 * np.pi / horizon < frequencies[0]) | (grid > frequencies[-1])] = np.inf
    return measurement


class _Filters:
    """A coarse bank for the broad shape of a response, and beside it a dense one for resonances and dead time."""

    def __init__(self, samples: int, horizon: int, top: float = HIGHEST, bottom: float = 0.0) -> None:
        coarse, dense = DENSITIES
        dense = np.clip(MAX_REGRESSORS / samples / 2 / np.log(horizon), coarse, dense)
        self._banks = [FilterBank(horizon, top, bottom, density, overlap=2) for density in (coarse, dense)]
        self.shape = np.repeat(FIRST_GUESSES, [len(bank) for bank in self._banks])

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        return np.concatenate([bank(signals) for bank in self._banks], axis=-2)

    def spectra(self, frequencies: np.ndarray) -> np.ndarray:
        return np.vstack([bank.spectra(frequencies) for bank in self._banks])

    def measurement(
        self, fits: list[tuple[np.ndarray, np.ndarray]], n_outputs: int, horizon: int, dt: float
    ) -> Measurement:
        """Return what the `fits` say, which hold the weights of all paths, an output after another."""
        size = len(self.shape)
        means, covariances = map(np.array, zip(*fits, strict=True))
        weights = means.reshape(n_outputs, -1, size)
        blocks = np.einsum("fikil->fikl", covariances.reshape(len(fits), *2 * (means.shape[1] // size, size)))
        grid = np.geomspace(np.pi / horizon, np.pi, FREQUENCIES)
        spectra = self.spectra(grid)
        variance = abs(np.sum(blocks.reshape(*weights.shape, size) @ spectra * spectra.conj(), axis=2))
        parts = weights @ spectra, np.sqrt(variance), weights @ self(np.eye(1, horizon)[0])
        return Measurement(grid / (2 * np.pi * dt), *(part.transpose(2, 0, 1) for part in parts))


def _paths(response: np.ndarray) -> np.ndarray:
    """Return a measurement as `(points, outputs, inputs)`."""
    if not response.ndim or len(response) < LEAST_POINTS or np.isinf(response).any():
        raise ValueError(f"response must have {LEAST_POINTS} rows or more, and no infinity")
    return np.atleast_3d(response.reshape(len(response), -1, *response.shape[2:3]))


def _real_records(values: np.ndarray) -> np.ndarray:
    return np.stack([values.real, values.imag], axis=-2)
