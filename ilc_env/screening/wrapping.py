"""Sensors that wrap around, as an angle does after a turn. Their error jumps by far more than it ever is."""

import numpy as np

from ilc_env.trials import LEAST_SAMPLES

TURNS = (2 * np.pi, 360, 2**16, 2**32)  # the last two of an unsigned counter that passes 0
NEAR = 0.05  # of a turn: the largest step that the error itself takes


def whole_turns(name: str, readings: np.ndarray, reference: np.ndarray | None) -> np.ndarray | None:
    """Return what to subtract from one run of an angle, or None. Refuse a sensor that wraps at some other value."""
    errors = readings if reference is None else readings - reference
    known = ~np.isnan(errors)
    if known.sum() < LEAST_SAMPLES:
        return None
    errors_known, readings = errors[known], readings[known]
    largest = np.abs(np.diff(errors_known)).max()
    for turn in TURNS:
        if largest > turn / 2 and _jumps_by(turn, errors_known, readings):
            return np.nan_to_num(turn * np.round(errors / turn))

    span = np.ptp(readings)
    if largest > span / 2 > 0:
        # A counter that wraps goes on as before, unlike an error after a step of its reference.
        whole = np.unwrap(readings, period=span)
        steps = np.abs(np.diff(whole))
        wraps = np.flatnonzero(np.abs(np.diff(readings))[1:-1] > span / 2)
        goes_on = reference is not None or np.all(steps[wraps + 2] < 2 * steps[wraps])
        if goes_on and np.ptp(whole) > (1 + NEAR) * span and steps.max() < NEAR * span:
            raise ValueError(f"{name} wraps around at about {span:g}; unwrap it, and any reference, before you log it")
    return None


def _jumps_by(turn: float, errors: np.ndarray, readings: np.ndarray) -> bool:
    """Tell whether the error gets from one turn to another by jumps. One that is really so large passes smoothly."""
    rises = np.diff(errors)
    sudden = np.abs(np.diff(rises, prepend=rises[1])) > turn / 2  # unlike the steps of a fast move
    jumps = sudden & (np.abs(np.abs(rises) - turn) < NEAR * turn)
    passes = np.diff(np.round(errors / turn)) != 0
    steps = np.abs(np.diff(readings))
    fine = np.any((steps > 0) & (steps < turn / 2))  # a coarse sensor only jumps
    return bool(fine and 2 * jumps.sum() > passes.sum())
