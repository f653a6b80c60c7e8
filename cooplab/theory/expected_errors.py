"""The expected errors of a linear rule, from the mean and the covariance of its variables."""

import numpy as np

from cooplab.theory.linear import LinearRule


def expected_errors(system: LinearRule, mean: np.ndarray, covariance: np.ndarray) -> dict[str, float]:
    """Return each error. It is a sum of squares, so its expectation is the error of the mean plus a variance.

    Parameters
    ----------
    system : LinearRule
    mean : ndarray (blocks, n) or (blocks, n, 1)
    covariance : ndarray (blocks, n, n)
    """
    basis, [own, *_], ones = system.blocks
    errors = system.errors
    size = system.size
    width = system.blocks.width
    reading = system.readout[:, :size]
    constant = system.readout[:, -1]
    by_unit = own @ mean[:, :-1].reshape(-1, width, size)
    estimates = basis @ by_unit.reshape(-1, size) @ reading.T + constant
    covariance = covariance[:, :-1, :-1].reshape(-1, width, size, width, size)
    of_mean = errors.score(estimates[None])

    def mean_covariance(units: np.ndarray) -> np.ndarray:
        """Return the covariance of the estimate of `units @ x`, as a mean over the agents."""
        total = np.einsum("bjk,bjskt->st", units.mT @ units, covariance)
        return reading @ total @ reading.T / system.n_units

    spread = mean_covariance(own)
    centred = own - ones[:, :, None] * (ones[:, None] @ own) / system.n_units
    of_values = np.vdot(errors.whiten, spread @ errors.whiten)
    variances = {
        "value_error": of_values,
        "parameter_error": spread.trace(),
        "consensus_error": mean_covariance(centred).trace(),
        "mspbe": np.vdot(errors.slope, errors.whiten.T @ spread @ errors.whiten @ errors.slope) / 2,
        "true_value_error": of_values,
    }
    return {name: float(of_mean[name][0] + variance) for name, variance in variances.items()}
