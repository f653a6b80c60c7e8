"""Bayesian regression on a bank of filters, in cosine modes, where noise of any colour is nearly independent."""

import numpy as np
from scipy import fft, ndimage

BAND = 33  # modes that a spectrum is averaged over


def dct(signals: np.ndarray) -> np.ndarray:
    """Return the cosine modes of `signals` `(..., time)`, which have the same sum of squares."""
    return fft.dct(signals, norm="ortho")


def idct(modes: np.ndarray) -> np.ndarray:
    """Return the signals that have these `modes`."""
    return fft.idct(modes, norm="ortho")


def spectrum(power: np.ndarray) -> np.ndarray:
    """Return the mean of `power` `(..., modes)` around each mode. A running sum would lose the quiet bands."""
    return ndimage.correlate1d(power, np.full(BAND, 1 / BAND), mode="mirror")


def posterior_covariance(prior: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Return (diag(1 / `prior`) + `gram`)⁻¹, for variances `(..., weights)` that may be 0 or of any size."""
    unit = np.sqrt(prior)
    units = unit[..., None] * unit[..., None, :]
    return units * np.linalg.inv(np.eye(prior.shape[-1]) + units * gram)
