"""The expected cost of the next trial, as a quadratic in each agent's change of input.

The cost is the expectation of ‖errors + (1 + Δ)F step‖², with each output weighted by W. Steps are
`(agents, lifted inputs)` and errors `(agents, time, outputs)`. Hessians and gradients are those of half the cost.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft

from ilc_env.models.convolution import Convolution, small_matvec
from ilc_env.models.plant import Plant
from learners.ilc.modes import mode_frequencies


class ModelHessian:
    """FᵀWF, which all agents share if the model is right."""

    gain = np.ones(1)
    tolerance = 1e-9  # to which a step is solved for, in the Hessian's own norm

    def __init__(self, plant: Plant, output_weights: np.ndarray) -> None:
        self.plant = plant
        self.output_weights = output_weights
        self._lifted_weights = np.tile(output_weights, plant.horizon)

    def __getitem__(self, agents: np.ndarray | slice) -> Self:
        return self

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        return self.gradient(self.plant(steps))

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        """Return the gradient at no step."""
        return self.plant.adjoint(self._lifted_weights * errors.reshape(len(errors), -1))

    def spectrum(self, size: int) -> np.ndarray:
        """Approximate the Hessian on a circle of `size` samples, `(1, frequencies, inputs, inputs)`."""
        return _quadratic(_plant_spectrum(self.plant, size), np.diag(self.output_weights))

    @cached_property
    def matrix(self) -> np.ndarray:
        """`(lifted inputs, lifted inputs)`."""
        weighted = np.sqrt(self._lifted_weights)[:, None] * self.plant.matrix
        return weighted.T @ weighted

    @cached_property
    def peak_gains(self) -> np.ndarray:
        """The largest eigenvalue of each input channel's part, by power iteration, as `(lifted inputs,)`."""
        channels = np.tile(np.eye(self.plant.n_inputs), self.plant.horizon)
        vectors = channels * np.random.default_rng(0).standard_normal(self.plant.shape[1])
        for _ in range(20):
            vectors = channels * self(vectors)
            gains = np.linalg.norm(vectors, axis=1)
            vectors /= np.where(gains > 0, gains, 1)[:, None]
        return np.where(gains > 0, gains, gains.max()) @ channels


@dataclass(frozen=True, eq=False)
class LearnedHessian:
    """Each agent's Fᵀ((1 + Δ)ᵀW(1 + Δ) + V)F, where V penalises a step at the frequencies where Δ is uncertain."""

    tolerance = 1e-4  # Δ is only an estimate, and this misses just 1e-8 of the cost that the step removes

    model: ModelHessian
    taps: np.ndarray
    """The impulse response of 1 + Δ, `(agents, lags, outputs, outputs)`."""
    frequencies: np.ndarray
    variance: np.ndarray
    """V, the weighted variance of Δv as a quadratic form in v, `(agents, frequencies, outputs, outputs)`."""
    gain: np.ndarray
    """The square of each machine's overall gain over the model's, `(agents,)`."""

    def __getitem__(self, agents: np.ndarray | slice) -> Self:
        return replace(self, taps=self.taps[agents], variance=self.variance[agents], gain=self.gain[agents])

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        plant = self.model.plant
        response = plant(steps).reshape(len(steps), plant.horizon, -1)
        # Cosines, unlike sines, see no jump at the end of a trial.
        modes = fft.dct(response, axis=1, norm="ortho")
        variance_term = fft.idct(small_matvec(self._mode_variance, modes), axis=1, norm="ortho")
        return self.gradient(self._factor(response), variance_term)

    def gradient(self, errors: np.ndarray, variance_term: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the gradient at no step."""
        weighted = self._factor.adjoint(self.model.output_weights * errors) + variance_term
        return self.model.plant.adjoint(weighted.reshape(len(errors), -1))

    def spectrum(self, size: int) -> np.ndarray:
        """Approximate the Hessian on a circle of `size` samples, `(agents, frequencies, inputs, inputs)`."""
        weights = _quadratic(fft.rfft(self.taps, size, axis=1), np.diag(self.model.output_weights))
        variance = self._variance_at(2 * np.pi * fft.rfftfreq(size))
        return _quadratic(_plant_spectrum(self.model.plant, size), weights + variance)

    def _variance_at(self, frequencies: np.ndarray) -> np.ndarray:
        place = np.interp(frequencies, self.frequencies, np.arange(len(self.frequencies)))
        below = np.minimum(place.astype(int), len(self.frequencies) - 2)
        share = (place - below)[:, None, None]
        return (1 - share) * self.variance[:, below] + share * self.variance[:, below + 1]

    @cached_property
    def _factor(self) -> Convolution:
        return Convolution(self.taps, self.model.plant.horizon)

    @cached_property
    def _mode_variance(self) -> np.ndarray:
        return self._variance_at(mode_frequencies(self.model.plant.horizon))


Hessian = ModelHessian | LearnedHessian


def _plant_spectrum(plant: Plant, size: int) -> np.ndarray:
    taps = plant.impulse_response
    taper = np.exp(-3 * np.arange(len(taps)) / plant.horizon)  # a response that is cut off would ripple
    return fft.rfft(taper[:, None, None] * taps, size, axis=0)[None]


def _quadratic(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Return outerᴴ inner outer for stacks of small matrices."""
    return np.einsum("...ji,...jk->...ik", outer.conj(), np.einsum("...ij,...jk->...ik", inner, outer))
