"""The expected cost of the next trial, as a quadratic in each agent's change of input."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft

from ilc_env.convolution import Convolution, matvec
from ilc_env.plant import Plant
from learners.ilc.correlation import mode_frequencies


@dataclass(frozen=True, eq=False)
class Correction:
    """What is known of some agents' model errors Δ."""

    taps: np.ndarray
    """The impulse response of 1 + Δ, `(agents, lags, outputs, outputs)`."""
    frequencies: np.ndarray
    variance: np.ndarray
    """The weighted variance of Δv as a quadratic form in v, `(agents, frequencies, outputs, outputs)`."""
    gain: np.ndarray
    """The square of the machines' overall gain over the model's, `(agents,)`."""

    def __getitem__(self, agents: np.ndarray | slice) -> Self:
        return replace(self, taps=self.taps[agents], variance=self.variance[agents], gain=self.gain[agents])

    def variance_at(self, frequencies: np.ndarray) -> np.ndarray:
        """Interpolate `variance`."""
        place = np.interp(frequencies, self.frequencies, np.arange(len(self.frequencies)))
        below = np.minimum(place.astype(int), len(self.frequencies) - 2)
        share = (place - below)[:, None, None]
        return (1 - share) * self.variance[:, below] + share * self.variance[:, below + 1]


@dataclass(frozen=True, eq=False)
class Objective:
    """The expectation of ‖errors + (1 + Δ)F step‖², with each output weighted, for steps `(agents, lifted inputs)`.

    The variance of Δ adds a penalty on the step at the frequencies where the model is in doubt.
    """

    plant: Plant
    output_weights: np.ndarray
    errors: np.ndarray
    """What is expected with no step, `(agents, time, outputs)`."""
    correction: Correction | None

    def __getitem__(self, agents: np.ndarray | slice) -> Self:
        return replace(self, errors=self.errors[agents], correction=self.correction and self.correction[agents])

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        """Return the expected cost a sample, `(agents,)`."""
        response, variance_term = self._respond(steps)
        costs = self.output_weights * (self.errors + self._corrected(response)) ** 2 + response * variance_term
        return costs.sum(axis=(1, 2)) / self.plant.horizon

    @property
    def present_cost(self) -> np.ndarray:
        """The expected cost a sample with no step."""
        return np.sum(self.errors**2 @ self.output_weights, axis=1) / self.plant.horizon

    @cached_property
    def gradient(self) -> np.ndarray:
        """Half the gradient at no step."""
        return self._pull_back(self.errors, 0.0)

    def hessian(self, steps: np.ndarray) -> np.ndarray:
        """Return half the Hessian times `steps`."""
        response, variance_term = self._respond(steps)
        return self._pull_back(self._corrected(response), variance_term)

    def spectrum(self, size: int) -> np.ndarray:
        """Approximate `hessian` on a circle of `size` samples, `(agents or 1, frequencies, inputs, inputs)`."""
        taps = self.plant.impulse_response
        taper = np.exp(-3 * np.arange(len(taps)) / self.plant.horizon)  # a response cut off would ripple
        model = fft.rfft(taper[:, None, None] * taps, size, axis=0)[None]
        if self.correction is None:
            return _quadratic(model, np.diag(self.output_weights))
        factor = fft.rfft(self.correction.taps, size, axis=1)
        variance_term = self.correction.variance_at(2 * np.pi * fft.rfftfreq(size))
        return _quadratic(model, _quadratic(factor, np.diag(self.output_weights)) + variance_term)

    def _respond(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the model's response, and the variance's form times it."""
        response = self.plant(steps).reshape(len(steps), self.plant.horizon, -1)
        if self.correction is None:
            return response, 0.0
        # Cosines, unlike sines, see no jump at the end of a trial.
        modes = fft.dct(response, axis=1, norm="ortho")
        return response, fft.idct(matvec(self._mode_variance, modes), axis=1, norm="ortho")

    def _corrected(self, response: np.ndarray) -> np.ndarray:
        return response if self.correction is None else self._factor(response)

    def _pull_back(self, errors: np.ndarray, variance_term: np.ndarray | float) -> np.ndarray:
        weighted = self.output_weights * errors
        if self.correction is not None:
            weighted = self._factor.adjoint(weighted) + variance_term
        return self.plant.adjoint(weighted.reshape(len(errors), -1))

    @cached_property
    def _factor(self) -> Convolution:
        assert self.correction is not None
        return Convolution(self.correction.taps, self.plant.horizon)

    @cached_property
    def _mode_variance(self) -> np.ndarray:
        assert self.correction is not None
        return self.correction.variance_at(mode_frequencies(self.plant.horizon))


def _quadratic(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Return outerᴴ inner outer for stacks of small matrices."""
    return np.einsum("...ji,...jk->...ik", outer.conj(), np.einsum("...ij,...jk->...ik", inner, outer))
