"""Checks of the signals and the state that a user hands to a team."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

LARGEST = 1e100  # the squares of anything larger overflow
MAY_BE_MISSING = (
    "least_error",
    "filters.last_residuals",
    "judge.accepted_outputs",
    "judge.miss",
    "judge.recent",
    "misses",
)


def checked_signal(name: str, value: ArrayLike, shape: tuple[int, int, int]) -> np.ndarray:
    """Return a signal of the `shape` `(agents, time, channels)` as `(agents, lifted)`, with NaN where it is masked."""
    lifted = shape[0], shape[1] * shape[2]
    try:
        signal = np.asanyarray(value, float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers of the shape (agents, lifted) = {lifted}") from None
    if signal.shape not in (lifted, shape):
        raise ValueError(f"{name} has the shape {signal.shape}, not (agents, lifted) = {lifted}")
    signal = np.asarray(np.ma.filled(signal, np.nan))
    huge = np.abs(signal) > LARGEST
    if huge.any():
        raise ValueError(f"{name}: agent {np.argwhere(huge)[0, 0]} has an infinite value; mark a lost sample as NaN")
    return signal.reshape(lifted)


def checked_reference(value: ArrayLike | None, shape: tuple[int, int, int]) -> np.ndarray:
    """Return a move for each agent, in the `shape` `(agents, time, outputs)`. NaN stands for none."""
    if value is None:
        return np.full(shape, np.nan)
    reference = np.asarray(value, float)
    if reference.ndim == 1:
        reference = reference[:, None]
    if reference.shape not in (shape, shape[1:]):
        raise ValueError(f"reference has the shape {reference.shape}, not (time, outputs) = {shape[1:]}")
    if not np.isfinite(reference).all():
        raise ValueError("reference has a missing or infinite value; give every sample of the move")
    return np.full(shape, reference)


def checked_weights(value: ArrayLike | None, horizon: int) -> np.ndarray:
    """Return the setting `sample_weights`, `(time,)`."""
    weights = np.ones(horizon) if value is None else np.asarray(value, float)
    if weights.shape != (horizon,):
        raise ValueError(f"sample_weights has the shape {weights.shape}; give one for each of the {horizon} samples")
    if not (0 < weights.sum() < np.inf and weights.min() >= 0):
        raise ValueError("sample_weights must be finite, not negative and not all zero; give 1 to samples that matter")
    return weights


def checked_variable(name: str, value: ArrayLike, variables: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return a new value for one of a team's `variables`. One agent's value, or one number, stands for all."""
    if name not in variables:
        raise ValueError(f"state: {name!r} cannot be set; choose from {', '.join(variables)}")
    old = variables[name]
    if np.shape(value) not in (old.shape, old.shape[1:], ()):
        raise ValueError(f"state: {name!r} has the shape {np.shape(value)}, and this team needs {old.shape}")
    new = np.full(old.shape, value, old.dtype)
    if name not in MAY_BE_MISSING and not np.isfinite(new).all():
        raise ValueError(f"state: {name!r} holds NaN or infinity")
    return new
