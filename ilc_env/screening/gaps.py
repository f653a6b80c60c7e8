"""Fills the gaps in a logged input, and says how far off that may be."""

import numpy as np

from ilc_env.statistics import mean, median

LAST_SAMPLES = 3  # a run that lacks all of these has stopped early


def fill_gaps(inputs: np.ndarray) -> np.ndarray:
    """Interpolate each run of one input `(agent, trial, time)` in place, up to its last known sample.

    Return by how much each sample may be off, which is NaN where it stays unknown.
    """
    missing = np.isnan(inputs)
    # Once learning slows, the change from the run before is far smoother than the input, so that is interpolated.
    changes = np.diff(inputs, axis=1, prepend=np.nan)
    input_bends = _bends(inputs)
    change_bends = _bends(changes)
    relative = mean(change_bends**2, axis=2) < mean(input_bends**2, axis=2) / 2
    relative[:, 1:] &= ~missing[:, :-1, -LAST_SAMPLES:].all(axis=2)
    # Where most runs that have an input bend sharply, as at a pulse, a straight line may be far off.
    driven = np.any(np.abs(inputs) > 0, axis=2)
    usual_input_bends = _usual(input_bends, driven)
    usual_change_bends = _usual(change_bends, relative)

    margins = np.zeros(inputs.shape)
    for agent, trial in np.argwhere(missing.any(axis=2) & ~missing.all(axis=2)):
        run = (agent, trial)
        before = (agent, trial - 1)
        gaps = np.flatnonzero(np.trim_zeros(~missing[run], "b") == 0)
        if relative[run]:
            change, margin = _interpolate(changes[run], gaps, usual_change_bends)
            inputs[run][gaps] = inputs[before][gaps] + change
            margins[run][gaps] = margin + np.copysign(margins[before][gaps], margin)
        else:
            inputs[run][gaps], margins[run][gaps] = _interpolate(inputs[run], gaps, usual_input_bends)
    return margins + 0 * inputs


def _interpolate(signal: np.ndarray, gaps: np.ndarray, usual_bends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one run's values at the samples `gaps`, and their margins."""
    known = np.flatnonzero(~np.isnan(signal))
    following = np.minimum(np.searchsorted(known, gaps), len(known) - 1)
    distance = np.abs(known[[following - 1, following]] - gaps).min(axis=0)
    bend = np.fmax(np.nan_to_num(median(_bends(signal))), usual_bends[gaps])
    step = np.sqrt(mean(np.diff(signal) ** 2, axis=0))
    signs = (-1) ** np.unique(following, return_inverse=True)[1]  # the errors of two gaps do not add up
    return np.interp(gaps, known, signal[known]), signs * (distance * bend + (distance - 1) * step)


def _bends(signals: np.ndarray) -> np.ndarray:
    """Return how far each sample lies from the line through its neighbours."""
    return np.abs(np.diff(signals, 2, prepend=signals[..., :1], append=signals[..., -1:])) / 2


def _usual(bends: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Return the median over these runs, `(time,)`."""
    return median(np.concatenate(np.where(runs[..., None], bends, np.nan)))
