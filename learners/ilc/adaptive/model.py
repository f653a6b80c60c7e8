"""What the team assumes: the nominal plant, the form of its error, and the first guesses at the variances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from ilc_env.models.convolution import Convolution
from ilc_env.models.filter_bank import HIGHEST, FilterBank, sections
from ilc_env.models.plant import Plant

FIRST_GUESSES = np.array([0.0016, 0.004, 0.008])  # the prior's scale for the gain, broad errors and narrow ones
WEAK = 0.1  # of an input's strongest path
MAX_NUMBERS = 2**27  # in the fleet's filters
MAX_WEIGHTS = 250  # of one output
BANDS = 200  # in which the variance of the model's error is worked out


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
        """The gain, a few broad filters for errors such as dead time, and many narrow ones for resonances."""
        return FilterBank(self.plant.horizon, np.vstack(self._sections))

    @cached_property
    def prior(self) -> np.ndarray:
        """The variance of each weight before any error shows. It is smaller at low frequencies, where models hold."""
        shares = self.bank.decays * np.clip(16 * self.bank.centres / self._top, 0.3, 1) ** 2
        return FIRST_GUESSES[self._kinds] * np.r_[1, np.repeat(shares, 2)]

    @cached_property
    def kinship(self) -> np.ndarray:
        """`(filters, filters)`: how much one weight's size says about another's. Neighbours of a kind say most."""
        places = np.arange(len(self.bank))
        distances = np.subtract.outer(places, places) / 2  # in sections
        return np.equal.outer(self._kinds, self._kinds) / (1 + distances**2)

    @cached_property
    def bands(self) -> tuple[np.ndarray, np.ndarray]:
        """The filters' frequency responses `(filters, bands)`, and how many modes each band has."""
        horizon = self.plant.horizon
        modes = np.unique(np.geomspace(1, horizon, BANDS).round().astype(int)) - 1
        return fft.rfft(self.bank.taps, 2 * horizon)[:, modes], np.diff(modes, append=horizon)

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

    def error(self, weights: np.ndarray) -> Convolution:
        """Return the filters that these `weights` `(..., weights)` put on the paths."""
        taps = weights.reshape(-1, len(self.bank)) @ self.bank.taps
        taps = taps.reshape(*weights.shape[:-1], self.plant.n_inputs, -1)
        return Convolution(taps.mT[..., None, :], self.plant.horizon)

    def answers(self, weights: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Fu and Fu + Xw for lifted `inputs`, both `(agents, outputs, time)`."""
        nominal, paths = self.responses(inputs)
        return nominal, nominal + self.error(weights)(paths.mT)[..., 0]

    def error_covariance(self, covariance: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        """Return that of the paths' errors `(..., inputs, inputs, frequencies)`, from the filters' `spectra` there."""
        parts = np.hstack([spectra.real, spectra.imag])
        n_inputs = self.plant.n_inputs
        halves = covariance.reshape(-1, len(parts)) @ parts
        halves = halves.reshape(*covariance.shape[:-2], n_inputs, len(parts), n_inputs, -1)
        return np.add(*np.split(np.einsum("...ikjf,kf->...ijf", halves, parts), 2, axis=-1))

    def cost(self, squares: np.ndarray) -> np.ndarray:
        """Return the weighted cost a sample `(agents,)` of squared errors or of a spectrum. NaN counts as 0."""
        return np.nansum(squares, axis=-1) @ self.output_weights / squares.shape[-1]

    @cached_property
    def _top(self) -> float:
        """Four times the frequency up to which the plant answers at all."""
        plant = self.plant
        gains = np.abs(fft.rfft(plant.impulse_response, 2 * plant.horizon, axis=0))
        passes = np.any(gains > 0.01 * gains.max(axis=0), axis=(1, 2))
        return min(HIGHEST, 4 * np.pi * np.flatnonzero(passes).max(initial=1) / len(passes)) * (plant.horizon > 1)

    @cached_property
    def _sections(self) -> tuple[np.ndarray, np.ndarray]:
        """The broad and the narrow ones, which are fewer where the fleet would not fit in memory."""
        plant, top = self.plant, self._top
        rows = self.n_agents * plant.n_outputs
        most = min(MAX_WEIGHTS, MAX_NUMBERS / rows / plant.horizon, np.sqrt(MAX_NUMBERS / rows / 2)) / plant.n_inputs
        for density in 3 * 0.8 ** np.arange(15):
            broad = sections(plant.horizon, density / 2, 1.5, top / 2, knee=top, bottom=top / 200)
            narrow = sections(plant.horizon, density, 0.6, top, knee=top / 6, bottom=top / 40)
            if broad.size + narrow.size < most:
                break
        return broad, narrow

    @cached_property
    def _kinds(self) -> np.ndarray:
        broad, narrow = self._sections
        return np.repeat([0, 1, 2], [1, broad.size, narrow.size])

    @cached_property
    def _channels(self) -> np.ndarray:
        return np.tile(np.eye(self.plant.n_inputs), self.plant.shape[1] // self.plant.n_inputs)
