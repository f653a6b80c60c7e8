"""The cost that is expected of the next trial, in which doubt about the model's error holds the step back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft

from ilc_env.models.convolution import Convolution
from ilc_env.models.regression import dct, idct
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.step import State
from learners.ilc.planner.hessian import squared, tapered_spectrum
from learners.ilc.planner.planner import Planner

NEGLIGIBLE = 5e-4  # of the cost that doubt about the disturbance leaves, whatever the step


@dataclass(eq=False)
class ExpectedCost:
    """The planner's `Hessian` for the machines as they were learned."""

    model: Model
    weights: np.ndarray
    """Those of the errors, `(outputs, time)`."""
    damping: np.ndarray | float
    error_weights: np.ndarray
    """They give each path's relative error, `(agents, outputs, weights)`."""
    variance: np.ndarray
    """Those errors' weighted covariance in each mode, `(agents, outputs, inputs, inputs, modes)`."""
    gain: np.ndarray
    negligible: np.ndarray
    tolerance: float = 1e-3  # the machine is only an estimate, and this misses 1e-6 of what the step removes
    iterations: int = 60

    @classmethod
    def of(cls, model: Model, state: State, planner: Planner) -> Self:
        """Return the cost in this state."""
        filters = state.filters
        sample_weights = planner.model.sample_weights
        spectra, widths = model.bands
        variance = np.repeat(model.error_covariance(filters.covariance, spectra), widths, axis=-1)
        variance *= model.output_weights[:, None, None, None] * sample_weights.mean()
        gain = np.maximum(np.mean((1 + filters.weights[..., :: len(model.bank)]) ** 2, axis=(1, 2)), 1e-12)
        weights = np.outer(model.output_weights, sample_weights)
        negligible = NEGLIGIBLE * model.cost(filters.variance) * sample_weights.sum()
        return cls(model, weights, planner.damping, filters.weights, variance, gain, negligible)

    def __getitem__(self, agents: np.ndarray | slice) -> Self:
        parts = {name: getattr(self, name)[agents] for name in ("error_weights", "variance", "gain", "negligible")}
        return replace(self, **parts)

    def __call__(self, steps: np.ndarray) -> np.ndarray:
        nominal, paths = self.model.responses(steps)
        # Cosines, unlike sines, see no jump at the end of a trial.
        doubt = idct(np.einsum("aoijt,aojt->aoit", self.variance, dct(paths)))
        return self._adjoint(nominal + self._error(paths.mT)[..., 0], doubt) + self.damping * steps

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        """Return the gradient at no step, for `errors` `(agents, time, outputs)`."""
        return self._adjoint(errors.mT, 0)

    def spectrum(self, size: int) -> np.ndarray:
        """Approximate the Hessian on a circle of `size` samples, `(agents, frequencies, inputs, inputs)`."""
        plant = self.model.plant
        nominal = tapered_spectrum(plant.impulse_response, plant.horizon, size)
        paths = np.einsum("oip,fpi->foi", self.model.sources, nominal)
        response = nominal + paths * tapered_spectrum(self._error.taps[..., 0, :].swapaxes(1, 2), plant.horizon, size)
        modes = np.minimum(2 * plant.horizon * fft.rfftfreq(size), plant.horizon - 1).astype(int)
        doubt = np.einsum("foi,aoijf,foj->afij", paths.conj(), self.variance[..., modes], paths)
        return squared(response, self.model.output_weights) + doubt

    def _adjoint(self, errors: np.ndarray, doubt: np.ndarray | float) -> np.ndarray:
        weighted = self.weights * errors
        return self.model.adjoint(weighted, self._error.adjoint(weighted[..., None]).mT + doubt)

    @cached_property
    def _error(self) -> Convolution:
        return self.model.error(self.error_weights)
