"""Bayesian regression on a bank of filters, in cosine modes, where noise of any colour is nearly independent."""

import numpy as np
from scipy import fft, linalg, ndimage

BAND = 33  # modes that a spectrum is averaged over
NEIGHBOURS = 9  # weights that share a variance
ROUNDS = 8
FIRMNESS = 0.01  # in samples: how much a variance's last value counts, where the data say nothing
ROUNDING = 1e-14  # of a sum of products, which must not make it indefinite
PRECISION = 1e-10  # the least noise, in power, which keeps the equations solvable


def dct(signals: np.ndarray) -> np.ndarray:
    """Return the cosine modes of `signals` `(..., time)`, which have the same sum of squares."""
    return fft.dct(signals, norm="ortho")


def idct(modes: np.ndarray) -> np.ndarray:
    """Return the signals that have these `modes`."""
    return fft.idct(modes, norm="ortho")


def spectrum(power: np.ndarray, band: int = BAND) -> np.ndarray:
    """Return the mean of `power` `(..., modes)` around each mode. A running sum would lose the quiet bands."""
    return ndimage.correlate1d(power, np.full(band, 1 / band), mode="mirror")


def posterior(prior: np.ndarray, gram: np.ndarray, moment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and their covariance from normal equations, for a `prior` variance of 0 or any size."""
    unit = np.sqrt(prior)[..., None]
    identity = np.eye(prior.shape[-1])
    system = identity + unit * gram * (1 + ROUNDING * identity) * unit.mT
    # The inverse times the moment would lose the weights, where the signals are a million times the noise.
    solution = unit * np.linalg.solve(system, unit * np.concatenate([moment[..., None], identity + 0 * gram], axis=-1))
    return solution[..., 0], solution[..., 1:]


def regress(
    regressors: np.ndarray, targets: np.ndarray, shape: np.ndarray, band: int = BAND
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and their covariance, by which `regressors` explain `targets`.

    The noise has a smooth spectrum in each record, and the weights a variance that is smooth along the filters. Both
    move to where the data are most probable (MacKay, 1992), so weights that would only fit noise fall to 0.

    Parameters
    ----------
    regressors : (inputs, filters, records, modes)
    targets : (records, modes)
    shape : (filters,)
        The share of the targets' power, in its own band, that each filter is first taken to explain.
    band : int
        The number of modes over which the noise is averaged.
    """
    n_inputs = len(regressors)
    size = n_inputs * len(shape)
    if not targets.any():
        return np.zeros(size), np.zeros((size, size))
    # At first each filter could explain the targets' power in its band. With less, a resonance passes for noise.
    design = regressors.reshape(size, -1)
    powers = design**2
    prior = np.tile(shape, n_inputs) * (powers @ targets.ravel() ** 2) / np.vecdot(powers, powers)
    least_noise = PRECISION * np.mean(targets**2)
    noise = FIRMNESS * spectrum(targets**2, band).ravel()
    for _ in range(ROUNDS):
        noise += least_noise
        unit = np.sqrt(prior)[:, None]
        whitened = unit * design / np.sqrt(noise)
        # Normal equations would square the range of a plant's gains, and fail on clean data.
        system = np.block([[whitened, np.eye(size)], [targets.ravel() / np.sqrt(noise), np.zeros(size)]])
        triangle = linalg.qr(system.T, overwrite_a=True, mode="raw")[1][:-1]
        root = linalg.solve_triangular(triangle[:, :-1], np.eye(size))
        weights = unit * root @ triangle[:, -1]

        leverage = np.sum((root.T @ whitened) ** 2, axis=0)
        noise = _variance(noise, targets.ravel() - weights @ design, 1 - leverage, len(targets), band)
        # With the freedom doubled, weights are kept only where they stand clear of the noise.
        prior = _variance(prior, weights, 2 * (1 - np.vecdot(root, root)), n_inputs, NEIGHBOURS)
    return weights, unit * root @ (unit * root).T


def _variance(last: np.ndarray, values: np.ndarray, freedom: np.ndarray, rows: int, band: int) -> np.ndarray:
    """Return the squares of `values` over their degrees of `freedom`, both averaged along each row."""
    sums = spectrum(np.reshape([values**2, freedom.clip(0)], (2, rows, -1)), band).reshape(2, -1)
    return (sums[0] + FIRMNESS * last) / (sums[1] + FIRMNESS)
