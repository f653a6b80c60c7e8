"""Sensors that read one value through a whole run. Such a run would pass for a perfect one, or for a huge error."""

import numpy as np

from ilc_env.statistics import median
from ilc_env.trials import LEAST_SAMPLES, Trials

USUALLY = 0.3  # the share of steps in which a sensor moves in like runs, beyond which it does not rest by chance


def dead_sensors(trials: Trials) -> np.ndarray:
    """Return the sensors that may be dead, `(agent, trial, output)`."""
    moving = _share_moving(trials.readings)
    still = moving == 0
    if not still.any():
        return still
    # A coarse sensor may rest in a sound run, and so may any sensor of a machine that has no input.
    driven = np.any(np.abs(trials.applied()) > 0, axis=(2, 3))[..., None]
    with_input, without = (median(np.concatenate(np.where(alike, moving, np.nan))) for alike in (driven, ~driven))
    left_behind = _share_moving(trials.outputs) > 0  # by a reference that moves
    dead = still & (left_behind | (np.where(driven, with_input, without) > USUALLY))
    return dead | (still & (dead.any(axis=1) & ~np.any(moving > 0, axis=1))[:, None])  # it has never worked


def _share_moving(signals: np.ndarray) -> np.ndarray:
    """Return the share of each run's steps that are not 0, and NaN for a run that is too short to tell."""
    steps = np.diff(signals, axis=2)
    count = np.sum(~np.isnan(steps), axis=2)
    return np.count_nonzero(np.abs(steps) > 0, axis=2) / np.where(count >= LEAST_SAMPLES - 1, count, np.nan)
