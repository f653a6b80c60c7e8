"""An orthonormal bank of causal filters (Kautz), whose weighted sums stand for a plant or for a model's error."""

from functools import cached_property

import numpy as np

from ilc_env.models.convolution import recursive_filter

HIGHEST = 3.05  # radians a sample, as all frequencies here


def sections(
    horizon: int, density: float, overlap: float, top: float = HIGHEST, knee: float = 1.2, bottom: float = 0.0
) -> np.ndarray:
    """Return the frequency and the rate of decay of resonant sections, `(sections, 2)`, from fast to slow.

    Parameters
    ----------
    horizon : int
        The number of samples in a signal. Sections are no closer than a trial of this length can tell apart.
    density : float
        The number of sections over which the frequency grows by a factor of e.
    overlap : float
        A section's rate of decay over the spacing. A smooth response is matched to about exp(−π × `overlap`).
    top, knee, bottom : float
        The range of the frequencies. Above the `knee` they are evenly spaced.
    """
    resolution = 2 * np.pi / horizon
    rows = []
    centre = top
    while centre > max(bottom, resolution / 4):
        spacing = max(min(centre, knee) / density, resolution)
        rows.append((centre, overlap * spacing))
        centre -= spacing
    return np.reshape(rows, (-1, 2))


class FilterBank:
    """The identity, and two filters for each section. Later ones describe what the earlier ones leave.

    Parameters
    ----------
    horizon : int
        The number of samples in a signal.
    sections : (sections, 2)
        Each one's frequency and rate of decay.

    Examples
    --------
    >>> taps = FilterBank(2000, sections(2000, density=6, overlap=0.6, bottom=0.1)).taps
    >>> np.allclose(taps @ taps.T, np.eye(len(taps)))
    True
    """

    def __init__(self, horizon: int, sections: np.ndarray) -> None:
        self.horizon = horizon
        self.centres, self.decays = sections.T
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
