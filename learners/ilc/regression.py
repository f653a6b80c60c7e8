"""What one trial says about the weights of a model's error. Signals are `(agents, time, outputs)`.

An input is learned from past noise, which comes back in the next trial's difference from the past and would pass for a
high gain. So a step counts only at the frequencies where it, or the error that it answers, stands clear of that noise.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from ilc_env.statistics import chi2_quantile
from learners.ilc.blocks import agent_blocks
from learners.ilc.filter_bank import FilterBank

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
    past_errors = np.nan_to_num(_by_output(past_errors, correlation))
    step_power = _band_powers(bank, _by_output(steps, correlation))
    error_power = _band_powers(bank, past_errors)
    widths = np.diff(bank.band_edges) / np.pi
    noise_power = past_noise[..., None] * widths
    threshold = _threshold(horizon * widths, CERTAIN - 1)
    stands_out = (np.maximum(step_power, error_power) > threshold * noise_power) & (noise_power > 0)
    chosen = np.flatnonzero(stands_out.any(axis=(1, 2)) & steps.any(axis=(1, 2)))
    if not len(chosen):
        return None

    effects = _by_output(effects, correlation)
    seen = ~np.isnan(effects)
    seen[:, correlation != 0, 0] = False  # whitening needs the sample before
    effects = np.where(seen, effects, 0)
    samples = seen.sum(axis=2)
    size = n_outputs * len(bank)
    gram, moment = np.zeros((n_agents, n_outputs, size, size)), np.zeros((n_agents, n_outputs, size))
    for block in agent_blocks(len(chosen), max(horizon, 8 * size) * size):
        agents = chosen[block]
        for output, rho in enumerate(correlation):
            rows = bank.regressors(_whitened(steps[agents].swapaxes(1, 2), rho).swapaxes(1, 2))
            unseen_agents, unseen_times = np.nonzero(~seen[agents, output])
            rows[unseen_agents, :, unseen_times] = 0
            # The filters are orthonormal, so these energies are the step's power spectrum.
            energies, directions = np.linalg.eigh(rows @ rows.swapaxes(1, 2))
            directions = directions.swapaxes(1, 2)
            gains = bank.power_gains(directions.reshape(len(agents), size, n_outputs, -1))
            threshold = _threshold(horizon * _bandwidths(gains.sum(axis=2), widths), CERTAIN)
            of_error = np.einsum("adob,aob->ad", gains, error_power[agents])
            of_noise = np.einsum("adob,aob->ad", gains, noise_power[agents])
            clear = energies > threshold * (samples * past_noise)[agents, output, None]
            clear |= of_error > threshold * of_noise
            clear &= energies > 1e-14 * energies[:, -1:]
            directions = directions * clear[..., None]
            projections = matvec(directions, matvec(rows, effects[agents, output]))
            # Errors in variables: the past error's noise drove the step, and its known share is added back.
            filter_gain = np.minimum(past_noise[agents, output, None] / noise[output], 1)
            share = filter_gain * of_noise / np.maximum(of_error, CLEARANCE * of_noise + 1e-300)
            projections += share * matvec(directions, matvec(rows, past_errors[agents, output]))
            gram[agents, output] = directions.swapaxes(1, 2) * energies[:, None] @ directions
            moment[agents, output] = matvec(directions.swapaxes(1, 2), projections)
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


def _band_powers(bank: FilterBank, signals: np.ndarray) -> np.ndarray:
    """Return how the mean square of `signals` `(..., time)` splits among the bank's bands."""
    horizon = signals.shape[-1]
    power = np.abs(fft.fft(signals)) ** 2 / horizon**2
    # Each bin's power is spread evenly over its width, and the negative frequencies mirror the positive ones.
    place = bank.band_edges * horizon / (2 * np.pi) + 0.5
    bins = np.minimum(place.astype(int), horizon - 1)
    below = np.cumsum(power, axis=-1)[..., bins] - (bins + 1 - place) * power[..., bins]
    return 2 * np.diff(below, axis=-1)


def _by_output(signals: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return `signals` whitened, as `(agents, outputs, time)`."""
    return np.stack([_whitened(signals[..., output], rho) for output, rho in enumerate(correlation)], axis=1)


def _whitened(signals: np.ndarray, correlation: float) -> np.ndarray:
    """Return `signals` `(..., time)` through the filter that makes noise of this correlation white."""
    if not correlation:
        return signals
    whitened = signals.copy()
    whitened[..., 1:] -= correlation * signals[..., :-1]
    return whitened / np.sqrt(1 - correlation**2)
