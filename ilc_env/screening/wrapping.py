"""Sensors that wrap around, as an angle does after a turn. Their error jumps by far more than it ever is."""

import numpy as np

TURNS = (2 * np.pi, 360)
NEAR = 0.05  # of a turn: the largest step that the error itself takes


def whole_turns(name: str, readings: np.ndarray, reference: np.ndarray | None) -> np.ndarray | None:
    """Return what to subtract from one run of an angle, or None. Refuse a sensor that wraps at some other value."""
    errors = readings if reference is None else readings - reference
    known = ~np.isnan(errors)
    steps = np.abs(np.diff(errors[known]))
    largest = steps.max(initial=0)
    for turn in TURNS:
        if largest > turn / 2:
            # An error that is really this large passes half a turn smoothly, on its way there or back.
            passes = steps[np.diff(np.round(errors[known] / turn)) != 0]
            if 2 * np.sum(np.abs(passes - turn) < NEAR * turn) > len(passes):
                return np.nan_to_num(turn * np.round(errors / turn))

    if reference is not None and largest and largest > (span := np.ptp(readings[known])) / 2 > 0:
        whole = np.unwrap(readings[known], period=span)
        if np.ptp(whole) > (1 + NEAR) * span and np.abs(np.diff(whole)).max() < NEAR * span:
            raise ValueError(
                f"{name} wraps around at about {span:g}; unwrap it and its reference, or log it as an angle"
            )
    return None
