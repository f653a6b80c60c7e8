"""Plants from a measured step or frequency response, and what any measurement says of a plant.

Frequencies are in radians a sample, except where they are called hertz.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ilc_env.models import rational
from ilc_env.models.rational import log_grid
from ilc_env.models.regression import dct

LEAST_POINTS = 7
TINY = 1e-100
PRIOR_SPACING = 12  # points of the grid
STEEP = 4  # times the lowest point's gain, which a plant may well have below it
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

    @classmethod
    def of(cls, paths: list, n_outputs: int, dt: float) -> Self:
        """Gather each path's response, deviation and taps, which come an output after another."""
        parts = [
            np.transpose(part).reshape(-1, n_outputs, len(paths) // n_outputs) for part in zip(*paths, strict=True)
        ]
        return cls(log_grid(len(parts[-1])) / (2 * np.pi * dt), *parts)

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
        unit = "cycles a sample" if self.hertz[-1] == 0.5 else "Hz"
        for output in np.flatnonzero(2 * missed.sum(axis=1) > power.sum(axis=1)):
            (modes,) = np.nonzero(missed[output] > missed[output].max() / ABOVE_NOISE)
            raise ValueError(
                f"the plant is not known from {hertz[modes[0]]:.3g} to {hertz[modes[-1]] + hertz[1]:.3g} {unit}, "
                f"where most of the error of output {output} lies; {remedy}"
            )


def from_step(response: ArrayLike, dt: float) -> Measurement:
    """Fit the responses to a unit step in each input. See `Plant.from_step`."""
    response = _paths(np.asarray(response, dtype=float))
    horizon = len(response)
    fits = []
    for path in response.reshape(horizon, -1).T:
        seen = np.isfinite(path)
        path = np.interp(np.arange(horizon), np.flatnonzero(seen), path[seen])
        fits.append(rational.fit(rational.in_time, path, seen, horizon)[1:])
    measurement = Measurement.of(fits, response.shape[1], dt)
    measurement.check_channels("measure a larger step")
    return measurement


def from_spectrum(hertz: ArrayLike, response: ArrayLike, horizon: int, dt: float) -> Measurement:
    """Fit a frequency response, each path by itself. See `Plant.from_response`."""
    frequencies = 2 * np.pi * dt * np.asarray(hertz, dtype=float)
    response = _paths(np.asarray(response))
    if frequencies.shape != response.shape[:1] or not np.iscomplexobj(response):
        raise ValueError("response must be complex, with a row for each of the hertz: magnitude × exp(1j × radians)")
    usable = (frequencies > 0) & (frequencies <= np.pi) & ~np.isnan(response).any(axis=(1, 2))
    frequencies, rows = np.unique(frequencies[usable], return_index=True)
    if len(rows) < LEAST_POINTS:
        raise ValueError(f"response needs {LEAST_POINTS} frequencies or more up to {0.5 / dt:g} Hz; check hertz and dt")

    # Where nothing was measured the gain is taken to be 0, with a wide doubt, lest the fit run wild.
    grid = log_grid(horizon)
    sparse = grid[::-PRIOR_SPACING]
    outside = sparse[(sparse < frequencies[0]) | (sparse > frequencies[-1])]
    points = np.r_[frequencies, outside]
    domain = rational.at(np.r_[points, -points])  # a real plant mirrors its response
    paths = response[usable][rows].reshape(len(rows), -1).T
    fits, misses = [], []
    for path in paths:
        gains = np.r_[path, 0 * outside]
        doubt = np.where(outside < frequencies[0], STEEP * abs(path[0]), abs(path[-1]))
        weights = 1 / (np.r_[_noise(path + TINY), doubt] + TINY)
        fitted, *fit = rational.fit(domain, np.r_[gains, gains.conj()], np.tile(weights, 2), horizon)
        fits.append(fit)
        misses.append(fitted[: len(path)] - path)
    if 2 * np.linalg.norm(misses) > np.linalg.norm(paths):
        raise ValueError(
            "response fits no stable plant; check that the phase is in the right unit and falls with a delay, "
            "and that the feedback loop was closed"
        )

    measurement = Measurement.of(fits, response.shape[1], dt)
    measurement.deviation[(grid + 2 * np.pi / horizon < frequencies[0]) | (grid > frequencies[-1])] = np.inf
    return measurement


def _noise(gains: np.ndarray) -> np.ndarray:
    """Return the noise in proportion. It grows with the gain, and more where the logarithm is rough."""
    sizes = ndimage.median_filter(abs(gains), LEAST_POINTS)
    roughness = abs(np.log(gains[:-2] * gains[2:] / gains[1:-1] ** 2))
    return sizes * (np.median(roughness) + ndimage.median_filter(np.pad(roughness, 1, "edge"), 3 * LEAST_POINTS))


def _paths(response: np.ndarray) -> np.ndarray:
    """Return a measurement as `(points, outputs, inputs)`."""
    if not response.ndim or len(response) < LEAST_POINTS or np.isinf(response).any() or np.isnan(response).all(0).any():
        raise ValueError(
            f"response must have {LEAST_POINTS} samples or frequencies or more, no infinity and no empty column"
        )
    return np.atleast_3d(response.reshape(len(response), -1, *response.shape[2:3]))
