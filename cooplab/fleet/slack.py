"""Whether an input `(time, channel)` keeps its limits, and how much of it sits on them."""

import numpy as np

from learners.ilc.limits import Limits

TOLERANCE = 1e-4  # of the input's size; a log holds it rounded, and a solver only comes near a limit


def within_limits(inputs: np.ndarray, limits: Limits) -> bool:
    """Tell whether the input is complete and keeps the limits."""
    return all(np.all(slack >= -TOLERANCE) for slack in _slack(inputs, limits).values())


def binding_limits(inputs: np.ndarray, limits: Limits) -> dict[str, float]:
    """Return, for each limit that binds, the largest share of a channel's samples that sit on it."""
    shares = {name: np.mean(slack <= TOLERANCE, axis=0).max() for name, slack in _slack(inputs, limits).items()}
    return {name: share for name, share in shares.items() if share}


def _slack(inputs: np.ndarray, limits: Limits) -> dict[str, np.ndarray]:
    size = np.abs(inputs).max(axis=0) + 1e-100
    steps = np.abs(np.diff(inputs, axis=0, prepend=inputs[:1]))
    return {
        "input_limits": np.minimum(inputs - limits.low, limits.high - inputs) / size,
        "rate_limit": (limits.rate - steps) / size,
    }
