"""Sensors that read one value through a whole run. Such a run would pass for a perfect one, or for a huge error."""

import numpy as np
import pandas as pd

from ilc_env.trials import LEAST_SAMPLES, Trials


def dead_sensors(trials: Trials) -> np.ndarray:
    """Return the samples of dead sensors, in the shape of the outputs."""
    moving = _share_moving(trials.readings)
    dead = still = moving == 0
    if still.any():
        # A coarse sensor may rest in a sound run, and so does a machine with neither feedback nor input.
        driven = np.any(np.abs(trials.applied()) > 0, axis=(2, 3))
        alike = pd.DataFrame(moving.reshape(driven.size, -1)).groupby(driven.ravel())
        usual = alike.transform("quantile", 0.5, interpolation="higher").to_numpy().reshape(moving.shape)
        should_move = driven[..., None] | (usual > 0)
        dead = (still & (usual > 0.5)) | (constant_readings(trials) & should_move)
        never_worked = dead.any(axis=1) & ~np.any(moving > 0, axis=1)
        dead |= still & never_worked[:, None]
    return dead[:, :, None] & ~np.isnan(trials.outputs)


def constant_readings(trials: Trials) -> np.ndarray:
    """Return where a sensor reads one value in a whole run although the reference moves, `(agent, trial, output)`."""
    return (_share_moving(trials.readings) == 0) & (_share_moving(trials.outputs) > 0)


def _share_moving(signals: np.ndarray) -> np.ndarray:
    """Return the share of each run's steps that are not 0, and NaN for a run that is too short to tell."""
    steps = np.diff(signals, axis=2)
    count = np.sum(~np.isnan(steps), axis=2)
    return np.sum(np.abs(steps) > 0, axis=2) / np.where(count >= LEAST_SAMPLES - 1, count, np.nan)
