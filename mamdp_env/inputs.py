"""Checks of users' input, made once where it enters. Each error names the argument and the cause."""

import math
import numbers
from typing import Any

import numpy as np
from scipy import sparse

MAX_ENTRIES = 10**8
MAX_FEATURES = 4096
ROW_TOLERANCE = 1e-6  # loose enough for probabilities that were stored as float32


def refuse_huge(name: str, shape: tuple[int, ...], remedy: str = "use a smaller problem") -> None:
    """Refuse an array of this shape, before anything allocates it."""
    size = math.prod(int(length) for length in shape)
    if size > MAX_ENTRIES:
        raise ValueError(f"{name}: about 1e{math.log10(size):.0f} numbers, past the limit of 1e8; {remedy}")


def refuse_wide(name: str, n_features: int) -> None:
    if n_features > MAX_FEATURES:
        raise ValueError(f"{name}: {n_features:,} features, past the limit of {MAX_FEATURES:,}")


def count(name: str, value: Any, least: int = 1) -> int:
    """Return a whole number of at least `least`."""
    if not _is_number(value) or value % 1 != 0 or value < least:
        raise ValueError(f"{name}: expected a whole number of at least {least}, got {value!r}")
    return int(value)


def fraction(name: str, value: Any) -> float:
    """Return a number from 0 to 1."""
    if not _is_number(value) or not 0 <= value <= 1:
        raise ValueError(f"{name}: expected a number from 0 to 1, got {value!r}")
    return float(value)


def finite(name: str, values: Any) -> np.ndarray:
    """Return a float64 copy, so that later changes to the user's array change nothing here."""
    refuse_huge(name, getattr(values, "shape", ()), "use a smaller array, or a sparse one where that is allowed")
    if sparse.issparse(values):
        values = values.toarray()
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        array = np.asarray(values).astype(np.float64, order="C")  # np.array warns about a PyTorch tensor
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: expected an array of real numbers ({error})") from error
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0]
        raise ValueError(f"{name}: entry {place.tolist()} is {array[tuple(place)]}; every entry must be finite")
    return array


def shaped(name: str, values: Any, shape: tuple[int, ...], meaning: str) -> np.ndarray:
    """Return a finite array of exactly this shape."""
    array = finite(name, values)
    if array.shape != shape:
        raise ValueError(f"{name}: expected shape {meaning} = {shape}, got {array.shape}")
    return array


def distributions(name: str, array: np.ndarray) -> np.ndarray:
    """Check that the last axis holds probabilities, and return it summing to exactly 1."""
    totals = array.sum(-1, keepdims=True)
    wrong = (np.abs(totals[..., 0] - 1) > ROW_TOLERANCE) | (array < 0).any(-1)
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        row = f"row {', '.join(map(str, place))}" if place else "it"
        fault = "has a negative entry" if (array[place] < 0).any() else f"sums to {totals[place][0]:.9g}"
        raise ValueError(f"{name}: {row} {fault}; probabilities are non-negative and sum to 1")
    return array / totals


def terminal_mask(terminal: Any, n_states: int) -> np.ndarray:
    """Turn a list of states, or a boolean for each state, into a mask."""
    given = np.asarray(sorted(terminal) if isinstance(terminal, set) else terminal).ravel()
    if given.dtype == bool and given.size == n_states:
        given = np.flatnonzero(given)
    mask = np.isin(np.arange(n_states), given)
    if given.dtype == bool or mask.sum() != given.size:
        raise ValueError(f"terminal: expected distinct states from 0 to {n_states - 1}, got {given.tolist()[:10]}")
    if mask.all():
        raise ValueError("terminal: every state is terminal, so no episode can start")
    return mask


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
