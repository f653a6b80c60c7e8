"""The expected cost of the next trial, as a quadratic in each agent's change of input.

The cost is the expectation of ‖errors + machine(step)‖², with each sample of each output weighted by W. Steps are
`(agents, lifted inputs)` and errors `(agents, time, outputs)`. Hessians and gradients are those of half the cost.
"""

from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import fft

from ilc_env.models.plant import Plant


class Hessian(Protocol):
    """What the planner needs of a cost. Indexing picks agents."""

    gain: np.ndarray
    """The square of each machine's overall gain over the model's, `(agents or 1,)`."""
    tolerance: float
    """To which a step is solved for, in the Hessian's own norm."""
    negligible: np.ndarray
    """By how much a step may miss the least cost besides, `(agents or 1,)`."""
    iterations: int
    """The most that this may take."""

    def __getitem__(self, agents: np.ndarray | slice) -> Self: ...

    def __call__(self, steps: np.ndarray) -> np.ndarray: ...

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        """Return the gradient at no step."""

    def spectrum(self, size: int) -> np.ndarray:
        """Approximate the Hessian on a circle of `size` samples, `(agents or 1, frequencies, inputs, inputs)`."""


class ModelHessian:
    """FᵀWF, which all agents share if the model is right."""

    gain = np.ones(1)
    tolerance = 1e-9
    negligible = np.zeros(1)
    iterations = 500

    def __init__(self, plant: Plant, output_weights: np.ndarray, sample_weights: np.ndarray) -> None:
        self.plant = plant
        self.output_weights = output_weights
        self.sample_weights = sample_weights
        self._lifted_weights = np.kron(sample_weights, output_weights)

    def __getitem__(self, agents: np.ndarray | slice) -> Self:
        return self

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        return self.gradient(self.plant(steps))

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        """Return the gradient at no step."""
        return self.plant.adjoint(self._lifted_weights * errors.reshape(len(errors), -1))

    def spectrum(self, size: int) -> np.ndarray:
        """Approximate the Hessian on a circle of `size` samples, `(1, frequencies, inputs, inputs)`."""
        response = tapered_spectrum(self.plant.impulse_response, self.plant.horizon, size)
        return squared(response, self.output_weights)[None]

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


def tapered_spectrum(taps: np.ndarray, horizon: int, size: int) -> np.ndarray:
    """Return the spectrum of `taps` `(..., lags, outputs, inputs)`, tapered since one that is cut off would ripple."""
    taper = np.exp(-3 * np.arange(taps.shape[-3]) / horizon)
    return fft.rfft(taper[:, None, None] * taps, size, axis=-3)


def squared(response: np.ndarray, output_weights: np.ndarray) -> np.ndarray:
    """Return responseᴴ W response for a stack of small matrices."""
    return np.einsum("...oi,...oj->...ij", response.conj(), output_weights[:, None] * response)
