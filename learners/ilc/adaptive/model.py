"""What the team assumes: the nominal plant, the form of its error, and the first guesses at the variances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from ilc_env.models.filter_bank import FilterBank
from ilc_env.models.plant import Plant

WEAK = 0.1  # of an input's strongest path
MAX_NUMBERS = 2**27  # in the fleet's filters
MAX_WEIGHTS = 250  # of one output


@dataclass(frozen=True, eq=False)
class Model:
    """A machine answers y = Fu + Xw + d + noise, with u counted from its first input.

    X holds a bank of filters' responses to each path's nominal response, so the weights w are the model's relative
    error. The stated variances are spectra `(outputs, modes)`, and 0 where nothing is stated.
    """

    plant: Plant
    n_agents: int
    units: np.ndarray
    """The size of each output, which makes them comparable."""
    output_weights: np.ndarray
    sample_weights: np.ndarray
    noise: np.ndarray
    disturbance: np.ndarray
    drift: np.ndarray
    similarity: np.ndarray | None

    @cached_property
    def pools(self) -> bool:
        """Whether the machines learn from each other."""
        return self.n_agents > 1 and (self.similarity is None or bool(self.similarity.any()))

    @cached_property
    def emphasis(self) -> np.ndarray:
        """The sample weights with a mean of 1, so that noise costs as much with them as without."""
        return self.sample_weights / self.sample_weights.mean()

    @cached_property
    def bank(self) -> FilterBank:
        """The filters, which are fewer where the fleet would not fit in memory."""
        plant = self.plant
        rows = self.n_agents * plant.n_outputs
        most = min(MAX_WEIGHTS, MAX_NUMBERS / rows / plant.horizon, np.sqrt(MAX_NUMBERS / rows / 2)) / plant.n_inputs
        bank = FilterBank.for_taps(plant.impulse_response, plant.horizon)
        density = 6.0
        while len(bank) > max(most, 3):
            density *= 0.8
            bank = FilterBank(plant.horizon, bank.top, bank.top / 200, density)
        return bank if plant.horizon > 1 else FilterBank(1, top=0)

    @cached_property
    def spectra(self) -> np.ndarray:
        """The filters' frequency responses, `(filters, modes)`."""
        return fft.rfft(self.bank.taps, 2 * self.plant.horizon)[:, :-1]

    @cached_property
    def sources(self) -> np.ndarray:
        """`(outputs, inputs, outputs)`: a path's error is relative to itself or, if weak, to its input's strongest."""
        sizes = np.linalg.norm(self.plant.impulse_response, axis=0) / self.units[:, None]
        outputs = np.arange(len(sizes))
        source = np.where(sizes > WEAK * sizes.max(axis=0), outputs[:, None], sizes.argmax(axis=0))
        return (source[..., None] == outputs) * np.divide.outer(self.units, self.units)[:, None]

    def responses(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Fu for lifted `inputs`, and each path's response `(agents, outputs, inputs, time)`."""
        apart = self.plant(inputs[:, None] * self._channels)
        apart = apart.reshape(len(inputs), self.plant.n_inputs, self.plant.horizon, -1).transpose(0, 3, 1, 2)
        return apart.sum(axis=2), np.einsum("oip,apit->aoit", self.sources, apart)

    def adjoint(self, outputs: np.ndarray, paths: np.ndarray) -> np.ndarray:
        """Apply the transpose of `responses`."""
        apart = outputs[:, :, None] + np.einsum("oip,aoit->apit", self.sources, paths)
        lifted = apart.transpose(0, 2, 3, 1).reshape(len(outputs), self.plant.n_inputs, -1)
        return np.sum(self.plant.adjoint(lifted) * self._channels, axis=1)

    def regressors(self, paths: np.ndarray) -> np.ndarray:
        """Return X `(..., weights, time)` for the responses of `paths` `(..., inputs, time)`."""
        return self.bank(paths).reshape(*paths.shape[:-2], -1, paths.shape[-1])

    def error(self, weights: np.ndarray) -> "PathError":
        """Return the filters that these `weights` `(..., weights)` put on the paths."""
        return PathError(weights.reshape(*weights.shape[:-1], self.plant.n_inputs, -1) @ self.bank.taps)

    def error_covariance(self, covariance: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        """Return that of the paths' errors `(..., inputs, inputs, frequencies)`, from the filters' `spectra` there."""
        blocks = covariance.reshape(*covariance.shape[:-2], *2 * (self.plant.n_inputs, len(self.bank)))
        parts = spectra.real.copy(), spectra.imag.copy()
        return np.add(*(np.einsum("...ikjf,kf->...ijf", blocks @ part, part) for part in parts))

    def cost(self, squares: np.ndarray) -> np.ndarray:
        """Return the weighted cost a sample `(agents,)` of squared errors or of a spectrum. NaN counts as 0."""
        return np.nansum(squares, axis=-1) @ self.output_weights / squares.shape[-1]

    @cached_property
    def _channels(self) -> np.ndarray:
        return np.tile(np.eye(self.plant.n_inputs), self.plant.shape[1] // self.plant.n_inputs)


class PathError:
    """Takes the paths' responses `(..., inputs, time)` to what the model's error adds to an output, `(..., time)`."""

    def __init__(self, taps: np.ndarray) -> None:
        self.taps = taps
        self._horizon = taps.shape[-1]
        self._size = fft.next_fast_len(2 * self._horizon - 1, real=True)
        self._spectrum = fft.rfft(taps, self._size)

    def __call__(self, paths: np.ndarray) -> np.ndarray:
        spectrum = np.sum(self._spectrum * fft.rfft(paths, self._size), axis=-2)
        return fft.irfft(spectrum, self._size)[..., : self._horizon]

    def adjoint(self, outputs: np.ndarray) -> np.ndarray:
        """Apply the transpose."""
        spectrum = self._spectrum.conj() * fft.rfft(outputs, self._size)[..., None, :]
        return fft.irfft(spectrum, self._size)[..., : self._horizon]
