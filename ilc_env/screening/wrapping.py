"""Sensors that wrap around, as an angle does after a turn. Their error jumps by far more than it ever is."""

import numpy as np

from ilc_env.trials import LEAST_SAMPLES

TURNS = (2 * np.pi, 360)
NEAR = 0.05  # of a turn: the largest step that the error itself takes


def whole_turns(name: str, readings: np.ndarray, reference: np.ndarray | None) -> np.ndarray | None:
    """Return what to subtract from one run of an angle, or None. Refuse a sensor that wraps at some other value."""
    errors = readings if reference is None else readings - reference
    known = ~np.isnan(errors)
    if known.sum() < LEAST_SAMPLES:
        return None
    largest = np.abs(np.diff(errors[known])).max()
    for turn in TURNS:
        if largest > turn / 2 and _jumps_by(turn, errors[known], readings[known]):
            return np.nan_to_num(turn * np.round(errors / turn))

    span = np.ptp(readings[known])
    if reference is not None and largest > span / 2 > 0:
        whole = np.unwrap(readings[known], period=span)
        if np.ptp(whole) > (1 + NEAR) * span and np.abs(np.diff(whole)).max() < NEAR * span:
            raise ValueError(f"{name} wraps around at about {span:g}; unwrap it and its reference before you log them")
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
