"""An orthonormal bank of causal filters (Kautz), whose weighted sums stand for a plant or for a model's error."""

from functools import cached_property

import numpy as np

from ilc_env.models.convolution import recursive_filter

HIGHEST = 3.05  # radians a sample, as all frequencies here
WIDEST = 1.2  # above this frequency the sections are evenly spaced


class FilterBank:
    """The identity, and two filters for each resonant section, from slow to fast.

    Parameters
    ----------
    horizon : int
        The number of samples in a signal. Sections are no closer than a trial of this length can tell apart.
    top, bottom : float
        The range of the sections' frequencies.
    density : float
        The number of sections over which the frequency grows by a factor of e.
    overlap : float
        A section's rate of decay over the spacing. A smooth response is matched to about exp(−π × `overlap`).

    Examples
    --------
    >>> taps = FilterBank(2000, bottom=0.1).taps
    >>> np.allclose(taps @ taps.T, np.eye(len(taps)))
    True
    """

    def __init__(
        self, horizon: int, top: float = HIGHEST, bottom: float = 0.0, density: float = 6, overlap: float = 0.6
    ) -> None:
        resolution = 2 * np.pi / horizon
        sections = []
        centre = top
        while centre > max(bottom, resolution / 4):
            spacing = max(min(centre, WIDEST) / density, resolution)
            sections.append((centre, overlap * spacing))
            centre -= spacing
        self.horizon = horizon
        self.top = top
        self.place(*np.reshape(sections[::-1], (-1, 2)).T)

    def place(self, centres: np.ndarray, decays: np.ndarray) -> None:
        """Put the sections at these frequencies, before the bank is used."""
        self.centres, self.decays = centres, decays
        poles = np.exp(1j * self.centres - self.decays)
        self._denominators = np.column_stack([np.ones(len(poles)), -2 * poles.real, abs(poles) ** 2])
        self._gains = abs(np.column_stack([1 + poles, 1 - poles])) * np.sqrt((1 - self._denominators[:, 2:]) / 2)

    def __len__(self) -> int:
        return 1 + 2 * len(self.centres)

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """Return each filter's response to `signals` `(..., time)`, as `(..., filters, time)`."""
        *leading, horizon = signals.shape
        responses = np.empty((*leading, len(self), horizon))
        responses[..., 0, :] = signals
        padded = np.zeros((*leading, horizon + 2))
        passed = padded[..., 2:]
        passed[:] = signals
        for index, denominator in enumerate(self._denominators):
            resonance = recursive_filter(denominator, padded)
            now = resonance[..., 2:]
            previous = resonance[..., 1:-1]
            earlier = resonance[..., :-2]
            responses[..., 2 * index + 1, :] = self._gains[index, 0] * (previous - earlier)
            responses[..., 2 * index + 2, :] = self._gains[index, 1] * (previous + earlier)
            passed += (1 - denominator[2]) * (earlier - now)  # an all-pass, which keeps the next section orthogonal
        return responses

    def spectra(self, frequencies: np.ndarray) -> np.ndarray:
        """Return the frequency responses, `(filters, frequencies)`."""
        delays = np.exp(-1j * np.outer(range(3), frequencies))
        mirrored = self._denominators @ delays[::-1]
        resonances = np.cumprod(mirrored / (self._denominators @ delays), axis=0) / mirrored
        pairs = resonances[:, None] * self._gains[..., None] * [delays[1] - delays[2], delays[1] + delays[2]]
        return np.vstack([delays[0], *pairs])

    @cached_property
    def taps(self) -> np.ndarray:
        """The impulse responses, `(filters, time)`."""
        return self(np.eye(1, self.horizon)[0])

    @cached_property
    def prior(self) -> np.ndarray:
        """The variance of each weight in an error of about 100% at high frequencies, and less at low ones."""
        shares = self.decays * np.clip(16 * self.centres / self.top, 0.3, 1) ** 2
        return np.r_[0.3**2, np.repeat(shares, 2)]
