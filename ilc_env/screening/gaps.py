"""Fills the gaps in a logged input, and says how far off that may be."""

import numpy as np

from ilc_env.statistics import filled, mean


def fill_gaps(inputs: np.ndarray) -> np.ndarray:
    """Interpolate each run of one input `(agent, trial, time)` in place, up to its last known sample.

    Return by how much each sample may be off, which is NaN where it stays unknown.
    """
    missing = np.isnan(inputs)
    margins = np.zeros(inputs.shape)
    for agent, trial in np.argwhere(missing.any(axis=2) & ~missing.all(axis=2)):
        run = inputs[agent, trial]
        known = np.flatnonzero(~missing[agent, trial])
        gaps = np.flatnonzero(missing[agent, trial, : known[-1]])
        # Once learning slows, the change from the run before is far smoother than the input, so that is interpolated.
        before = filled(inputs[agent, max(trial - 1, 0)], 0) * (trial > 0)
        change = run - before
        run[gaps] = before[gaps] + np.interp(gaps, known, change[known])

        step, bend = (np.sqrt(mean(np.diff(change, order) ** 2, axis=0)) for order in (1, 2))
        following = known.searchsorted(gaps)
        distance = np.abs(known[[following - 1, following]] - gaps).min(axis=0)
        signs = (-1) ** np.unique(following, return_inverse=True)[1]  # the errors of two gaps do not add up
        margins[agent, trial, gaps] = signs * (distance * bend / 2 + (distance - 1) * step)
    return margins + 0 * inputs
