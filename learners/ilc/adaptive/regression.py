"""What one trial says about the weights of a model's error. Signals are `(agents, time, outputs)`.

An input is learned from past noise, which comes back in the next trial's difference from the past and would pass for a
high gain. So a step counts only at the frequencies where it, or the error that it answers, stands clear of that noise.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from ilc_env.statistics import chi2_quantile, filled
from learners.ilc.adaptive.filter_bank import FilterBank
from learners.ilc.blocks import block_slices

CLEARANCE = 3  # in power
CERTAIN = 5  # standard deviations


class Regression(NamedTuple):
    """The sums XᵀX, Xᵀe and eᵀe for each agent and output, and how many samples they hold."""

    gram: np.ndarray  # (agents, outputs, weights, weights)
    moment: np.ndarray  # (agents, outputs, weights)
    square: np.ndarray  # (agents, outputs)
    samples: np.ndarray  # (agents, outputs)

    def mean_square(self, weights: np.ndarray) -> np.ndarray:
        """Return what these weights leave unexplained, `(agents, outputs)`."""
        explained = np.vecdot(weights, 2 * self.moment - matvec(self.gram, weights))
        return (self.square - explained) / np.maximum(self.samples, 1)


def regress(
    bank: FilterBank,
    steps: np.ndarray,
    effects: np.ndarray,
    past_errors: np.ndarray,
    past_noise: np.ndarray,
    noise: np.ndarray,
    correlation: np.ndarray,
) -> Regression | None:
    """Regress the `effects` of `steps` on the bank's responses to them. Return None if no step counts.

    Parameters
    ----------
    steps, effects, past_errors : (agents, time, outputs)
        The last two are NaN where unknown.
    past_noise : (agents, outputs)
        The variance of the noise in `past_errors`.
    noise, correlation : (outputs,)
        The variance of one trial's noise, and its correlation in time.
    """
    n_agents, horizon, n_outputs = steps.shape
    past_errors = filled(_by_output(past_errors, correlation), 0)
    step_power, error_power = bank.band_powers(np.array([_by_output(steps, correlation), past_errors]))
    noise_power = past_noise[..., None] * bank.band_shares
    threshold = _threshold(horizon * bank.band_shares, CERTAIN - 1)
    stands_out = (np.maximum(step_power, error_power) > threshold * noise_power) & (noise_power > 0)
    (chosen,) = np.nonzero(stands_out.any(axis=(1, 2)) & steps.any(axis=(1, 2)))
    if not len(chosen):
        return None

    effects = _by_output(effects, correlation)
    effects[:, correlation != 0, 0] = np.nan  # whitening needs the sample before
    unseen = np.isnan(effects)
    effects[unseen] = 0
    samples = horizon - unseen.sum(axis=2)
    size = n_outputs * len(bank)
    gram = np.zeros((n_agents, n_outputs, size, size))
    moment = np.zeros((n_agents, n_outputs, size))
    for block, output in product(block_slices(len(chosen), max(horizon, 8 * size) * size), range(n_outputs)):
        agents = chosen[block]
        here = agents, output
        regressors = bank(_whitened(steps[agents].swapaxes(1, 2), correlation[output]))
        regressors.swapaxes(1, 2)[unseen[here]] = 0

        # The filters are orthonormal, so these energies are the step's power spectrum.
        energies, directions = np.linalg.eigh(regressors @ regressors.swapaxes(1, 2))
        directions = directions.swapaxes(1, 2)
        gains = bank.power_gains(directions.reshape(len(agents), size, n_outputs, -1))
        of_error = np.einsum("adob,aob->ad", gains, error_power[agents])
        of_noise = np.einsum("adob,aob->ad", gains, noise_power[agents])

        threshold = _threshold(horizon * _bandwidths(gains.sum(axis=2), bank.band_shares), CERTAIN)
        noise_energy = samples[here] * past_noise[here]
        clear = (energies > threshold * noise_energy[:, None]) | (of_error > threshold * of_noise)
        clear &= energies > 1e-14 * energies[:, -1:]
        directions = directions * clear[..., None]

        # Errors in variables: the past error's noise drove the step, and its known share is added back.
        filter_gain = np.minimum(past_noise[here] / noise[output], 1)
        share = filter_gain[:, None] * of_noise / np.maximum(of_error, CLEARANCE * of_noise + 1e-300)
        projections = matvec(directions, matvec(regressors, effects[here]))
        projections += share * matvec(directions, matvec(regressors, past_errors[here]))
        gram[here] = directions.swapaxes(1, 2) * energies[:, None] @ directions
        moment[here] = matvec(directions.swapaxes(1, 2), projections)
    return Regression(gram, moment, np.vecdot(effects, effects), samples) if gram.any() else None


def matvec(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply stacks of matrices and vectors."""
    return (matrices @ vectors[..., None])[..., 0]


def _threshold(samples: np.ndarray, deviations: float) -> np.ndarray:
    """Return the power, over the noise's, that stands clear in a band which is worth this many samples."""
    return np.maximum(CLEARANCE, chi2_quantile(np.maximum(samples, 1), deviations))


def _bandwidths(gains: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the share of the spectrum that filters with these squared `gains` `(..., bands)` effectively pass."""
    return (gains @ widths) ** 2 / (gains**2 @ widths + 1e-300)


def _by_output(signals: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return `signals` whitened, as `(agents, outputs, time)`."""
    outputs = [_whitened(signals[..., output], rho) for output, rho in enumerate(correlation)]
    return np.array(outputs).swapaxes(0, 1)


def _whitened(signals: np.ndarray, correlation: float) -> np.ndarray:
    """Return `signals` `(..., time)` through the filter that makes noise of this correlation white."""
    if not correlation:
        return signals
    whitened = signals.copy()
    whitened[..., 1:] -= correlation * signals[..., :-1]
    return whitened / np.sqrt(1 - correlation**2)
