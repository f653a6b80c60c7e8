"""The default size of a fleet's action space."""

import numpy as np

from ilc_env.fleet import Fleet
from ilc_env.models.convolution import toeplitz_matrix
from ilc_env.models.plant import Plant

MAX_OPENING = 256  # lifted samples


def ample_input(fleet: Fleet, trials: int) -> np.ndarray:
    """Return, for each input channel, many times the input that cancels a typical output in the worst direction."""
    briefing = fleet.briefing
    drift = np.multiply(trials, briefing.drift_variance)
    size = np.sqrt(drift + briefing.variances.sum(axis=0))
    if briefing.plant:
        size = _worst_input(briefing.plant, np.where(size > 0, size, 1))
    margin = 20 if fleet.real_plants is None else 1000
    return np.maximum(margin * size, 10)  # an untrained Gaussian policy, of unit variance, must fit too


def _worst_input(plant: Plant, output_size: np.ndarray) -> np.ndarray:
    """Return, for each input channel, the input that gives outputs of this size in the plant's weakest direction."""
    matrix = _opening(plant)
    matrix = matrix / np.resize(output_size, len(matrix))[:, None]
    gains = np.linalg.norm(matrix.reshape(-1, plant.n_inputs), axis=0)
    gains[gains == 0] = gains.max()
    singular = np.linalg.svd(matrix / np.resize(gains, matrix.shape[1]), compute_uv=False)
    return 1 / gains / max(singular[-1], 1e-5 * singular[0])


def _opening(plant: Plant) -> np.ndarray:
    """Return the matrix of a trial's first samples, which show a time-invariant plant's weakest direction already."""
    if not plant.time_invariant:
        return plant.matrix
    dead_time = plant.impulse_response.any(axis=(1, 2)).argmax()
    taps = plant.impulse_response[max(0, dead_time - 1) :]
    samples = min(plant.horizon, max(2, MAX_OPENING // max(plant.n_inputs, plant.n_outputs)))
    return toeplitz_matrix(taps, samples)
