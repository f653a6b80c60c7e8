"""How each machine differs from the model, as its trials tell it.

A machine answers y = (1 + Δ)Fu + d, where Δ is a weighted sum of causal filters from each output to each. Between two
trials d cancels, so the weights have a Gaussian posterior. Like d, they have a common part and each machine's own.
Signals are `(agents, time, outputs)`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ilc_env.models.convolution import Convolution
from learners.ilc.adaptive.filter_bank import FilterBank
from learners.ilc.adaptive.regression import Regression, matvec
from learners.ilc.blocks import block_slices

HYPERPRIOR_SCALE = 0.02  # of the bank's prior: the error expected before any trial shows one
HYPERPRIOR_COUNT = 0.03  # the number of weights that the hyperprior counts for
RANGE_FILTERS = 4  # neighbours in frequency, which share a scale
SHRINKAGE = 0.3  # on a range's own scale, so that chance alone does not sustain it
MAX_ITERATIONS = 20


class WeightPosterior(NamedTuple):
    """The covariances are in units of the individual prior's deviation."""

    weights: np.ndarray
    """The means, `(agents, outputs, weights)`."""
    own_covariance: np.ndarray
    """Given the common part, `(agents, outputs, weights, weights)`."""
    common_covariance: np.ndarray
    squares: np.ndarray
    """The sum of each weight's squares, for the common and the individual part, `(2, outputs, weights)`."""
    determined: np.ndarray
    """How many of each weight's copies the trials determine, likewise."""


@dataclass(frozen=True, eq=False)
class ModelError:
    """The evidence about Δ. An output's weights are those of all filters on the first output, then on the second, ...

    `units` `(outputs,)` make the outputs comparable. Without `pooled` there is no common part. `priors`
    `(2, outputs, weights)` are the variances of the common and the individual part, and are learned too.
    """

    bank: FilterBank
    units: np.ndarray
    pooled: bool
    precision: np.ndarray
    information: np.ndarray
    priors: np.ndarray

    @classmethod
    def empty(cls, bank: FilterBank, units: np.ndarray, pooled: bool, n_agents: int) -> Self:
        """Return the evidence before any trial."""
        shape = n_agents, len(units), len(units) * len(bank)
        priors = np.tile(HYPERPRIOR_SCALE * bank.prior, (2, len(units), len(units)))
        return cls(bank, units, pooled, np.zeros((*shape, shape[-1])), np.zeros(shape), priors)

    def updated(self, regression: Regression, noise: np.ndarray) -> Self:
        """Add a trial. What the filters cannot explain, such as friction, counts as more `noise` in it."""
        # The floor keeps the precision invertible where there is no noise at all.
        least = np.maximum(noise, 1e-12 * (regression.square + regression.gram.max(axis=(2, 3))))
        variance = least
        priors = self.priors
        for _ in range(MAX_ITERATIONS):
            precision = regression.gram / variance[..., None, None]
            precision += self.precision
            information = self.information + regression.moment / variance[..., None]
            updated = replace(self, precision=precision, information=information, priors=priors)
            before = np.append(variance, priors)
            variance = np.maximum(least, regression.mean_square(updated.posterior.weights))
            priors = updated._suggested_priors()
            if np.allclose(np.append(variance, priors), before, rtol=0.25, atol=0):
                break
        return updated

    def without(self, agents: np.ndarray) -> Self:
        """Forget the own trials of the agents that the mask picks."""
        kept = ~agents[:, None, None]
        return replace(self, precision=self.precision * kept[..., None], information=self.information * kept)

    @cached_property
    def convolution(self) -> Convolution:
        """Δ, which takes each agent's signal to what the model's error adds to it."""
        taps = np.tensordot(self._weights, self.bank.impulse_responses, 1)
        return Convolution(np.moveaxis(taps, -1, 1), self.bank.horizon)

    def response(self, frequencies: np.ndarray) -> np.ndarray:
        """Return Δ at these frequencies in radians a sample, `(agents, frequencies, outputs, outputs)`."""
        return np.moveaxis(self._weights @ self.bank.spectra(frequencies).T, -1, 1)

    def variance(self, signals: np.ndarray) -> np.ndarray:
        """Return the posterior variance of `convolution(signals)`."""
        variance = np.empty_like(signals)
        for agents in block_slices(len(signals), signals[0].size * len(self.bank) + self.precision[0].size):
            regressors = self.bank((signals[agents] / self.units).swapaxes(1, 2))
            covariances = self._covariance(agents).swapaxes(0, 1)
            for output, (unit, covariance) in enumerate(zip(self.units, covariances, strict=True)):
                variance[agents, :, output] = unit**2 * np.einsum("awt,awt->at", covariance @ regressors, regressors)
        return np.maximum(variance, 0)

    def variance_spectrum(self, output_weights: np.ndarray) -> np.ndarray:
        """Return the weighted variance of Δv as a quadratic form in v, `(agents, bands, outputs, outputs)`."""
        spectra = self.bank.band_spectra
        n_agents = len(self.information)
        n_outputs = len(self.units)
        forms = np.zeros((n_agents, n_outputs, n_outputs, len(spectra)))
        for agents in block_slices(n_agents, n_outputs**2 * spectra.size + self.precision[0].size):
            covariance = np.einsum("k,akij->aij", output_weights * self.units**2, self._covariance(agents))
            by_path = covariance.reshape(-1, n_outputs, len(self.bank), n_outputs, len(self.bank)).swapaxes(2, 3)
            for part in (spectra.real.copy(), spectra.imag.copy()):  # BLAS needs them contiguous
                forms[agents] += np.vecdot(part @ by_path, part)
        return np.moveaxis(forms, -1, 1) / _outer(self.units)

    @property
    def gains(self) -> np.ndarray:
        """The factor by which each machine's whole response exceeds the model's, `(agents, outputs)`."""
        return 1 + _diagonal(self._weights[..., 0])

    @cached_property
    def posterior(self) -> WeightPosterior:
        """Given the common part the agents are independent, so the cost is linear in their number."""
        # In units of the individual prior's deviation, that prior is the identity.
        common_prior, individual_prior = self.priors
        unit = np.sqrt(individual_prior)
        identity = np.eye(unit.shape[1])
        ratio = common_prior / individual_prior * (1 if self.pooled else 1e-30)

        precision = self.precision * _outer(unit)
        precision += identity
        own_covariance = np.linalg.inv(precision)
        own_mean = matvec(own_covariance, self.information * unit)
        learned = np.subtract(identity, own_covariance, out=precision)  # each agent's precision about the common part
        common_covariance = np.linalg.inv(identity / ratio[..., None] + learned.sum(axis=0))
        common = matvec(common_covariance, own_mean.sum(axis=0))
        individual = own_mean - matvec(learned, common)

        squares = self.priors * [common**2 / ratio, np.sum(individual**2, axis=0)]
        common_determined = 1 - _diagonal(common_covariance) / ratio
        individual_determined = _diagonal(learned) - np.vecdot(learned @ common_covariance, learned)
        determined = np.array([common_determined, individual_determined.sum(axis=0)])
        return WeightPosterior((common + individual) * unit, own_covariance, common_covariance, squares, determined)

    def _covariance(self, agents: slice) -> np.ndarray:
        """Return the covariance of these agents' weights, `(agents, outputs, weights, weights)`."""
        own = self.posterior.own_covariance[agents]
        return (own + own @ self.posterior.common_covariance @ own) * _outer(np.sqrt(self.priors[1]))

    def _suggested_priors(self) -> np.ndarray:
        """Return priors that suit the weights found: a model may be nearly right, or wrong a thousandfold."""
        *_, squares, determined = self.posterior
        by_path = (*self.priors.shape[:2], len(self.units), len(self.bank))
        squares = squares.reshape(by_path) / self.bank.prior
        determined = determined.reshape(by_path)
        gain = np.maximum(np.mean(self.gains**2, axis=0), 1e-8)[:, None, None]  # errors are relative to it

        def scale(filters: slice, count: float) -> np.ndarray:
            """MacKay's update: the weights' squares over the number of them that the trials determine."""
            total = squares[..., filters].sum(axis=-1, keepdims=True) + count * HYPERPRIOR_SCALE * gain
            return total / (determined[..., filters].sum(axis=-1, keepdims=True) + count)

        static = scale(slice(1), HYPERPRIOR_COUNT) * self.bank.prior[0]
        dynamic = np.repeat(scale(slice(1, None), HYPERPRIOR_COUNT), len(self.bank) - 1, axis=-1)
        # Above a range of frequencies that is clearly worse than the rest, the model is no better either.
        for start in range(0, len(self.bank) - 1, RANGE_FILTERS):
            worse = SHRINKAGE * scale(slice(1 + start, 1 + start + RANGE_FILTERS), 1e-6)
            np.maximum(dynamic[..., start:], worse, out=dynamic[..., start:])
        # Friction can pass for any amount of dynamics, and to expect those everywhere would hold back every step.
        dynamic = np.minimum(dynamic, np.maximum(gain, static.sum(axis=0))) * self.bank.prior[1:]
        return np.concatenate([static, dynamic], axis=-1).reshape(self.priors.shape)

    @cached_property
    def _weights(self) -> np.ndarray:
        """`(agents, outputs, outputs, filters)`, in the outputs' own units."""
        weights = self.posterior.weights.reshape(*self.information.shape[:2], len(self.units), -1)
        return weights * np.divide.outer(self.units, self.units)[..., None]


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., :, None] * vectors[..., None, :]
