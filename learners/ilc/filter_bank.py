"""An orthonormal bank of causal filters (Kautz), whose weighted sums approximate any error in a model."""

from functools import cached_property

import numpy as np

from ilc_env.plant import Plant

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
        self.poles = np.exp(1j * centres - decays)
        shares = np.minimum(decays, 1) * np.clip(16 * centres / top, 0.3, 1) ** 2
        self.prior = np.r_[0.3**2, np.repeat(shares, 2)]
        self.band_edges = np.r_[0, np.geomspace(np.pi, top / RANGE / 2, 4 * sections + 2)[::-1]]
        self.frequencies = (self.band_edges[1:] + self.band_edges[:-1]) / 2
        self.band_spectra = self.spectra(self.frequencies)

    def __len__(self) -> int:
        return len(self.prior)

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """Return each filter's response to `signals` `(..., time)`, as `(..., filters, time)`."""
        from scipy.signal import lfilter  # it takes half a second to import

        responses = np.empty((*signals.shape[:-1], len(self), signals.shape[-1]))
        responses[..., 0, :] = signals
        padded = np.zeros((*signals.shape[:-1], signals.shape[-1] + 2))
        padded[..., 2:] = signals
        for index, pole in enumerate(self.poles):
            denominator, odd_gain, even_gain = _section(pole)
            resonance = lfilter([1], denominator, padded)
            now, previous, earlier = resonance[..., 2:], resonance[..., 1:-1], resonance[..., :-2]
            odd, even, passed = responses[..., 2 * index + 1, :], responses[..., 2 * index + 2, :], padded[..., 2:]
            # The section's all-pass, which keeps the next one orthogonal, differs little from the identity.
            np.subtract(earlier, now, out=odd)
            odd *= 1 - denominator[2]
            passed += odd
            np.subtract(previous, earlier, out=odd)
            odd *= odd_gain
            np.add(previous, earlier, out=even)
            even *= even_gain
        return responses

    def regressors(self, signals: np.ndarray) -> np.ndarray:
        """Return the responses to `(agents, time, channels)`, as `(agents, channels × filters, time)`."""
        return self(signals.swapaxes(1, 2)).reshape(len(signals), -1, signals.shape[1])

    def power_gains(self, weights: np.ndarray) -> np.ndarray:
        """Return the squared gain `(..., bands)` of the filters' sums with these `weights` `(..., filters)`."""
        rows = weights.reshape(-1, len(self))
        real, imaginary = (rows @ part.T.copy() for part in (self.band_spectra.real, self.band_spectra.imag))
        return (real**2 + imaginary**2).reshape(*weights.shape[:-1], -1)

    def spectra(self, frequencies: np.ndarray) -> np.ndarray:
        """Return the filters' frequency responses `(frequencies, filters)`."""
        delay = np.exp(-1j * frequencies)
        passed = np.ones_like(delay)
        spectra = [passed]
        for pole in self.poles:
            denominator, odd_gain, even_gain = _section(pole)
            resonance = passed / np.polyval(denominator[::-1], delay)
            spectra += [odd_gain * (delay - delay**2) * resonance, even_gain * (delay + delay**2) * resonance]
            passed = np.polyval(denominator, delay) * resonance
        return np.stack(spectra, axis=-1)

    @cached_property
    def impulse_responses(self) -> np.ndarray:
        """`(filters, lags)`, up to where the slowest has died away."""
        decay = np.min(-np.log(np.abs(self.poles)), initial=np.inf)
        return self(np.eye(1, min(self.horizon, 1 + int(50 / decay)))[0])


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


def _section(pole: complex) -> tuple[list[float], float, float]:
    """Return a section's denominator, and the gains that give its two filters unit energy."""
    scale = np.sqrt((1 - abs(pole) ** 2) / 2)
    return [1, -2 * pole.real, abs(pole) ** 2], scale * abs(1 + pole), scale * abs(1 - pole)


def _bandwidth(plant: Plant) -> float:
    """Return the highest frequency at which some path through the plant has a hundredth of its peak gain."""
    gains = np.abs(np.fft.rfft(plant.impulse_response, 2 * plant.horizon, axis=0))
    passes = np.any(gains > 0.01 * gains.max(axis=0), axis=(1, 2))
    return np.pi * max(1, np.flatnonzero(passes).max(initial=0)) / plant.horizon
