"""Whether inputs `(run, time, channel)` keep their limits, and how much of them sits on those."""

import numpy as np

from learners.ilc.limits import Limits

ON_LIMIT = 1e-4  # of the input's size; a log holds it rounded, and a solver only comes near a limit


def within_limits(inputs: np.ndarray, limits: Limits) -> np.ndarray:
    """Tell of each input whether it is complete and keeps the limits."""
    least = np.minimum(*_slack(inputs, limits).values())
    return np.all(least >= -ON_LIMIT, axis=(1, 2))


def binding_shares(inputs: np.ndarray, limits: Limits) -> dict[str, np.ndarray]:
    """Return, for each limit and input, the largest share of a channel's samples that sit on it."""
    return {name: np.mean(slack <= ON_LIMIT, axis=1).max(axis=1) for name, slack in _slack(inputs, limits).items()}


def _slack(inputs: np.ndarray, limits: Limits) -> dict[str, np.ndarray]:
    size = np.abs(inputs).max(axis=1, keepdims=True) + 1e-100
    steps = np.abs(np.diff(inputs, axis=1, prepend=inputs[:, :1]))
    return {
        "input_limits": np.minimum(inputs - limits.low, limits.high - inputs) / size,
        "rate_limit": (limits.rate - steps) / size,
    }
