"""The Kalman filter of one output with correlation in time, at a cost that is linear in the samples."""

from functools import partial

import numpy as np
from scipy import linalg

from ilc_env.models.regression import dct, idct
from ilc_env.statistics import filled
from learners.ilc.exact.channel_filter import ChannelFilter
from learners.ilc.exact.evidence import Evidence
from learners.ilc.exact.posterior import Prior, pooling, posterior_mean, posterior_variance
from learners.ilc.modes import bridge, mode_frequencies, mode_variances, sample_variances
from learners.ilc.planner.solver import Operator, conjugate_gradients


class CorrelatedFilter(ChannelFilter):
    """Filters each cosine mode of a trial by itself, which neglects only the modes' slight correlation.

    `modes` takes every trial as complete, with its gaps filled in. `samples` counts what was really seen, and
    `complete` what a sample that was never missed would have got. The difference is the error that the filling left
    in each sample, which later trials and the posterior both correct.
    """

    def __init__(self, shape: tuple[int, int], noise: float, correlation: float, noise_correlation: float) -> None:
        super().__init__(shape, noise)
        self.correlation = correlation
        self.noise_correlation = noise_correlation
        self.spectrum = mode_variances(correlation, shape[1])
        self.noise_spectrum = mode_variances(noise_correlation, shape[1])
        self.modes = Evidence.empty(shape)
        self.complete = Evidence.empty((shape[0], 1))

    def record(self, residuals: np.ndarray) -> None:
        seen = ~np.isnan(residuals)
        ran = seen.any(axis=1, keepdims=True)
        weights = 1.0 * seen
        if np.any(ran & ~seen) or self._undersampled().any():
            residuals, weights = self._fill_gaps(residuals)
        residuals = np.where(ran, residuals, 0)
        self.samples = self.samples.measured(weights / self.noise, residuals)
        self.modes = self.modes.measured(ran / (self.noise * self.noise_spectrum), dct(residuals))
        self.complete = self.complete.measured(ran / self.noise, np.zeros(1))

    def drift(self, variance: np.ndarray) -> None:
        super().drift(variance)
        self.modes = self.modes.drifted(variance * self.spectrum)
        self.complete = self.complete.drifted(variance)

    def mean(self, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        prior = self._in_modes(prior)
        modes = self.modes
        if self._undersampled().any():
            modes = modes.shifted(-dct(self._filling_errors(prior)))
        means, common = posterior_mean(modes, prior)
        return idct(means), idct(common)

    def variance(self, prior: Prior) -> np.ndarray:
        variance = sample_variances(posterior_variance(self.modes, self._in_modes(prior)))
        # Gaps add what they would without correlation, but no more than interpolating across them leaves.
        added = super().variance(prior) - posterior_variance(self.complete, prior)
        _, explained = bridge(variance, self._undersampled(), self.correlation)
        return variance + np.minimum(added, (1 - explained) * np.maximum(added, prior.individual))

    def _in_modes(self, prior: Prior) -> Prior:
        return Prior(prior.individual * self.spectrum, prior.common * self.spectrum)

    def _undersampled(self) -> np.ndarray:
        return self.samples.precision < (1 - 1e-9) * self.complete.precision

    def _fill_gaps(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a trial with its gaps filled and each sample's weight, and correct earlier fillings by it."""
        expected = idct(filled(self.modes.alone()[0], 0))
        variance = self.samples.alone()[1]
        seen = ~np.isnan(residuals)
        known = ~np.isnan(variance)
        innovations = residuals - expected
        bridged, explained = bridge(innovations, ~(known & seen), self.noise_correlation)
        innovations = np.where(seen, innovations, bridged)
        filling_share = np.where(known, (variance - self.complete.alone()[1]) / (variance + self.noise), 1)
        self.modes = self.modes.shifted(dct(seen * filling_share * innovations))
        return expected + innovations, np.where(seen, 1, known * explained)

    def _filling_errors(self, prior: Prior) -> np.ndarray:
        """Return the posterior mean of what the filling left wrong, by conjugate gradients on those samples alone."""
        undersampled = self._undersampled()
        agents = undersampled.any(axis=1)
        gaps = undersampled[agents]
        counted = self.samples.precision[agents]
        complete = self.complete.precision[agents]
        filling_precision = (counted * complete)[gaps] / (complete - counted)[gaps]

        # The inverse covariance of the agents' own means: diagonal, less a rank-one term for the common part.
        kept, common_variance = pooling(self.modes, prior)
        weights = (kept * self.modes.precision)[agents]

        def in_gaps(weighted: np.ndarray, total: np.ndarray) -> np.ndarray:
            return idct(weighted - weights * common_variance * total)[gaps]

        def product(values: np.ndarray) -> np.ndarray:
            signals = np.zeros(gaps.shape)
            signals[gaps] = values
            weighted = weights * dct(signals)
            return in_gaps(weighted, weighted.sum(axis=0)) + filling_precision * values

        information = kept * self.modes.information
        target = in_gaps(information[agents], information.sum(axis=0))
        spectra = np.maximum(1 / weights, 1 / (weights * np.maximum(1 - weights * common_variance, 1e-12)))
        preconditioner = _markov_preconditioner(spectra, gaps, filling_precision)
        errors = np.zeros(undersampled.shape)
        errors[undersampled] = conjugate_gradients(product, preconditioner, target, tolerance=1e-10, iterations=200)
        return errors


def _markov_preconditioner(spectra: np.ndarray, gaps: np.ndarray, diagonal: np.ndarray) -> Operator:
    """Return the inverse, on the gaps, of `diagonal` plus the precision of the nearest first-order Markov process."""
    variance = spectra.mean(axis=1)
    correlation = spectra @ np.cos(mode_frequencies(spectra.shape[1])) / spectra.sum(axis=1)
    correlation = np.minimum(correlation, 1 - 1e-9)
    rows, times = np.nonzero(gaps)
    scale = 1 / (variance * (1 - correlation**2))
    adjacent = np.r_[False, (np.diff(rows) == 0) & (np.diff(times) == 1)]
    bands = np.array([-(scale * correlation)[rows] * adjacent, (scale * (1 + correlation**2))[rows] + diagonal])
    factor = linalg.cholesky_banded(bands, check_finite=False)
    return partial(linalg.cho_solve_banded, (factor, False), check_finite=False)
