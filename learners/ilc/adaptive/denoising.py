"""The part of an estimate that is worth an input.

A prior that expects disturbances at every frequency passes noise where there are none. An input that answers this
noise is large, and can excite a resonance before any trial has shown it.
"""

import numpy as np
from scipy import ndimage

from ilc_env.statistics import chi2_quantile, filled, mean
from learners.ilc.exact.channel_filter import ChannelFilter
from learners.ilc.exact.fleet_filter import FleetFilter
from learners.ilc.modes import to_modes, to_samples

BAND = 33  # modes
REFUTED = chi2_quantile(np.array(BAND), -3)  # a band's power over the expected one, 3 standard deviations too low


def noise_correction(fleet_filter: FleetFilter) -> np.ndarray:
    """Return what to add to the filter's estimate, in the bands where the trials show far less than the prior expects.

    The fleet's mean is judged apart from each agent's deviation from it, since it holds less noise.
    """
    posterior = fleet_filter.posterior
    correction = np.zeros_like(posterior.disturbances)
    if correction.shape[1] < BAND:
        return correction
    for index, (channel, prior) in enumerate(zip(fleet_filter.channels, posterior.priors, strict=True)):
        estimate = posterior.disturbances[..., index]
        measured = filled(fleet_filter.own_mean[..., index], estimate)
        noise = mean(fleet_filter.own_variance[..., index], axis=1)[:, None]  # NaN for an agent that has yet to run
        pooled = ~np.isnan(noise.T) & prior.pooled & (prior.common > 0)
        shares = pooled / max(1, pooled.sum())  # (1, agents)

        mean_estimate = shares @ estimate
        mean_measured = shares @ measured
        mean_signal = prior.common + shares**2 @ prior.individual
        mean_noise = shares**2 @ filled(noise, 0)
        correction[..., index] = _wiener_correction(channel, mean_estimate, mean_measured, mean_signal, mean_noise)

        deviations = estimate - mean_estimate
        signal = np.maximum(prior.individual, np.mean(deviations**2, axis=1, keepdims=True)) * (1 - shares.T)
        noise = noise * (1 - 2 * shares.T) + mean_noise
        correction[..., index] += _wiener_correction(channel, deviations, measured - mean_measured, signal, noise)
    return correction


def _wiener_correction(
    channel: ChannelFilter, estimate: np.ndarray, measured: np.ndarray, signal: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Return what takes `estimate` to Wiener's for the measured spectrum, where that refutes the variance `signal`."""
    modes = to_modes(measured)
    noise = np.where(noise > 0, noise, np.nan) * channel.noise_spectrum  # a mean of no agents refutes nothing
    refuted = _band_mean(modes**2 / (signal * channel.spectrum + noise)) < REFUTED
    correction = np.zeros_like(estimate)
    rows = refuted.any(axis=1)
    if rows.any():
        gain = 1 - 1 / np.maximum(_band_mean(modes[rows] ** 2 / noise[rows]), 1)
        correction[rows] = to_samples(refuted[rows] * (gain * modes[rows] - to_modes(estimate[rows])))
    return correction


def _band_mean(values: np.ndarray) -> np.ndarray:
    # A running sum would carry the rounding of a strong band into the weak ones.
    return ndimage.correlate1d(values, np.full(BAND, 1 / BAND), mode="mirror")
