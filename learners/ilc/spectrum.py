"""The part of an estimate that is worth an input.

A prior that expects disturbances at every frequency passes noise where there are none. An input that answers this
noise is large, and can excite a resonance before any trial has shown it.
"""

import numpy as np
from scipy import ndimage

from ilc_env.statistics import chi2_quantile, mean
from learners.ilc.correlation import to_modes, to_samples
from learners.ilc.posterior import Channel, Prior

BAND = 33  # modes
CLEAR = 3  # standard deviations


def without_noise(channel: Channel, prior: Prior, estimate: np.ndarray) -> np.ndarray:
    """Return `estimate` `(agents, time)`, corrected in the bands where the trials show far less than the prior expects.

    The fleet's mean is judged apart from each agent's deviation from it, since it holds less noise.
    """
    measured, variance = channel.samples.alone()
    noise = mean(variance, axis=1)[:, None]
    ran = ~np.isnan(noise[:, 0])
    if estimate.shape[1] < BAND or not ran.any():
        return estimate
    measured = np.where(np.isnan(measured), estimate, measured)
    pooled = ran & prior.pooled & (prior.common > 0)
    shares = pooled / max(1, pooled.sum())
    mean_noise = shares**2 @ np.nan_to_num(noise)

    deviations = estimate - shares @ estimate
    signal = np.maximum(prior.individual, np.mean(deviations**2, axis=1, keepdims=True)) * (1 - shares[:, None])
    noise = noise * (1 - 2 * shares[:, None]) + mean_noise
    differ = ran & (shares < 1)
    seen = measured - shares @ measured
    deviations[differ] = _filtered(channel, deviations[differ], seen[differ], signal[differ], noise[differ])
    if not pooled.any():
        return deviations
    mean_signal = prior.common + shares**2 @ prior.individual
    return deviations + _filtered(channel, shares @ estimate, shares @ measured, mean_signal, mean_noise)


def _filtered(
    channel: Channel, estimate: np.ndarray, measured: np.ndarray, signal: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Take Wiener's filter for the measured spectrum wherever that refutes the variance `signal`."""
    modes = to_modes(measured)
    noise = noise * channel.noise_spectrum
    expected = signal * channel.spectrum + noise
    refuted = _band_mean(modes**2 / expected) < chi2_quantile(np.array(BAND), -CLEAR)
    gain = 1 - 1 / np.maximum(_band_mean(modes**2 / noise), 1)
    return estimate + to_samples(refuted * (gain * modes - to_modes(estimate)))


def _band_mean(values: np.ndarray) -> np.ndarray:
    # A running sum would carry the rounding of a strong band into the weak ones.
    return ndimage.convolve1d(values, np.full(BAND, 1 / BAND), axis=-1, mode="mirror")
