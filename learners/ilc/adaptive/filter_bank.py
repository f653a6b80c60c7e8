"""An orthonormal bank of causal filters (Kautz), whose weighted sums approximate any error in a model."""

from functools import cached_property

import numpy as np
from scipy import fft

from ilc_env.models.convolution import recursive_filter
from ilc_env.models.plant import Plant

RANGE = 200  # the highest section's frequency over the lowest's
RESOLUTION = 2 * np.pi  # over the horizon; a trial cannot tell closer sections apart
HIGHEST = 3.0  # radians a sample


class FilterBank:
    """The identity, and two filters for each resonant section. The sections cover the frequencies that a plant passes.

    `prior` `(filters,)` is the variance of each weight in an error of about 100% at high frequencies, and less at low
    ones. The filters' spectra vary little within each band, whose edges and `frequencies` are in radians a sample.
    """

    def __init__(self, plant: Plant, sections: int) -> None:
        self.horizon = plant.horizon
        top = min(HIGHEST, 4 * _bandwidth(plant))
        centres, spacings = _centres(top, sections, RESOLUTION / plant.horizon)
        decays = 0.6 * spacings  # so that neighbours overlap
        poles = np.exp(1j * centres - decays)
        self._slowest_decay = decays.min(initial=np.inf)
        self._denominators = np.column_stack([np.ones(len(poles)), -2 * poles.real, np.abs(poles) ** 2])
        # These give a section's two filters unit energy.
        normalization = np.sqrt((1 - self._denominators[:, 2:]) / 2)
        self._gains = normalization * np.abs(np.column_stack([1 + poles, 1 - poles]))
        shares = np.minimum(decays, 1) * np.clip(16 * centres / top, 0.3, 1) ** 2
        self.prior = np.r_[0.3**2, np.repeat(shares, 2)]
        self.band_edges = np.r_[0, np.geomspace(np.pi, top / RANGE / 2, 4 * sections + 2)[::-1]]
        self.frequencies = (self.band_edges[1:] + self.band_edges[:-1]) / 2
        self.band_shares = np.diff(self.band_edges) / np.pi
        self.band_spectra = self.spectra(self.frequencies)

    def __len__(self) -> int:
        return len(self.prior)

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """Return each filter's response to `signals` `(agents, channels, time)`, as `(agents, weights, time)`."""
        n_agents, n_channels, horizon = signals.shape
        responses = np.empty((n_agents, n_channels, len(self), horizon))
        responses[:, :, 0] = signals
        padded = np.zeros((n_agents, n_channels, horizon + 2))
        passed = padded[..., 2:]
        passed[:] = signals
        for index, (odd_gain, even_gain) in enumerate(self._gains):
            denominator = self._denominators[index]
            resonance = recursive_filter(denominator, padded)
            now = resonance[..., 2:]
            previous = resonance[..., 1:-1]
            earlier = resonance[..., :-2]
            np.multiply(odd_gain, previous - earlier, out=responses[:, :, 2 * index + 1])
            np.multiply(even_gain, previous + earlier, out=responses[:, :, 2 * index + 2])
            passed += (1 - denominator[2]) * (earlier - now)  # an all-pass, which keeps the next section orthogonal
        return responses.reshape(n_agents, -1, horizon)

    def spectra(self, frequencies: np.ndarray) -> np.ndarray:
        """Return the filters' frequency responses `(frequencies, filters)`."""
        delays = np.exp(-1j * np.outer(frequencies, range(3)))
        denominators = delays @ self._denominators.T
        all_pass_numerators = delays[:, ::-1] @ self._denominators.T
        resonances = np.cumprod(all_pass_numerators / denominators, axis=1) / all_pass_numerators
        numerators = delays @ [[0, 0], [1, 1], [-1, 1]]
        pairs = resonances[..., None] * self._gains * numerators[:, None]
        return np.hstack([delays[:, :1], pairs.reshape(len(delays), len(self) - 1)])

    def power_gains(self, weights: np.ndarray) -> np.ndarray:
        """Return the squared gain `(..., bands)` of the filters' sums with these `weights` `(..., filters)`."""
        rows = weights.reshape(-1, len(self))
        real, imaginary = (rows @ part.T.copy() for part in (self.band_spectra.real, self.band_spectra.imag))
        return (real**2 + imaginary**2).reshape(*weights.shape[:-1], -1)

    def band_powers(self, signals: np.ndarray) -> np.ndarray:
        """Return how the mean square of `signals` `(..., time)` splits among the bands."""
        horizon = signals.shape[-1]
        power = np.abs(fft.rfft(signals)) ** 2
        # Each bin's power is spread evenly over its width, and the negative frequencies mirror the positive ones.
        place = self.band_edges * (horizon / (2 * np.pi)) + 0.5
        bins = np.minimum(place.astype(int), horizon // 2)
        below = power.cumsum(axis=-1)[..., bins] - (bins + 1 - place) * power[..., bins]
        return 2 / horizon**2 * np.diff(below)

    @cached_property
    def impulse_responses(self) -> np.ndarray:
        """`(filters, lags)`, up to where the slowest has died away."""
        lags = min(self.horizon, 1 + int(50 / self._slowest_decay))
        return self(np.eye(1, lags)[None])[0]


def _centres(top: float, most: int, least_spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Return rising frequencies up to `top`, at equal ratios or `least_spacing` apart, and the spacing at each."""
    log_ratio = np.log(RANGE) / max(most, 1)
    centres: list[float] = []
    centre = top
    while len(centres) < most and centre > least_spacing / 4:
        centres.append(centre)
        centre = min(centre / np.exp(log_ratio), centre - least_spacing)
    rising = np.array(centres[::-1])
    return rising, np.maximum(log_ratio * rising, least_spacing)


def _bandwidth(plant: Plant) -> float:
    """Return the highest frequency at which some path through the plant has a hundredth of its peak gain."""
    gains = np.abs(fft.rfft(plant.impulse_response, 2 * plant.horizon, axis=0))
    passes = np.any(gains > 0.01 * gains.max(axis=0), axis=(1, 2))
    return np.pi * max(1, np.flatnonzero(passes).max(initial=0)) / plant.horizon
