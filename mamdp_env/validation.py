"""Checks of users' input, made once where it enters. Each error names the argument and the cause."""

import math
import numbers
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

MAX_ENTRIES = 10**8
MAX_FEATURES = 4096
ROW_TOLERANCE = 1e-6

Table: TypeAlias = ArrayLike | sparse.sparray


def refuse_huge(name: str, shape: tuple[int, ...], remedy: str = "use a smaller problem") -> None:
    """Refuse an array of this shape, before anything allocates it."""
    size = math.prod(int(length) for length in shape)
    if size > MAX_ENTRIES:
        raise ValueError(f"{name}: about 1e{math.log10(size):.0f} numbers, past the limit of 1e8; {remedy}")


def refuse_wide(name: str, n_features: int) -> None:
    """Refuse more features than the oracles' dense algebra can take."""
    if n_features > MAX_FEATURES:
        raise ValueError(f"{name}: {n_features:,} features, past the limit of {MAX_FEATURES:,}")


def count(name: str, value: object, least: int = 1) -> int:
    """Return a whole number of at least `least`."""
    number = _as_number(value)
    if number % 1 != 0 or number < least:
        raise ValueError(f"{name}: expected a whole number of at least {least}, got {value!r}")
    return int(number)


def fraction(name: str, value: object) -> float:
    """Return a number from 0 to 1."""
    number = _as_number(value)
    if not 0 <= number <= 1:
        raise ValueError(f"{name}: expected a number from 0 to 1, got {value!r}")
    return float(number)


def real(name: str, value: object, least: float = -math.inf) -> float:
    """Return a finite number of at least `least`."""
    number = _as_number(value)
    if not math.isfinite(number) or number < least:
        bound = f" of at least {least:g}" if math.isfinite(least) else ""
        raise ValueError(f"{name}: expected a finite number{bound}, got {value!r}")
    return float(number)


def positive(name: str, value: object) -> float:
    """Return a finite number above 0."""
    number = _as_number(value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name}: expected a positive number, got {value!r}")
    return float(number)


def flag(name: str, value: object) -> bool:
    """Return True or False, and refuse what only looks like one, such as the text "false"."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name}: expected True or False, got {value!r}")
    return bool(value)


def finite(name: str, values: Table) -> np.ndarray:
    """Return a float64 copy, so that later changes to the user's array change nothing here."""
    refuse_huge(name, getattr(values, "shape", ()), "use a smaller array, or a sparse one where that is allowed")
    if isinstance(values, sparse.sparray | sparse.spmatrix):
        values = values.toarray()
    try:
        given: Table = np.ma.asarray(values) if isinstance(values, list | tuple) else values  # rows may be masked
        if given is None or np.iscomplexobj(given):
            raise TypeError("it is None" if given is None else "it is complex")
        array = np.asarray(given).astype(np.float64, order="C")  # np.array warns about a PyTorch tensor
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: expected an array of real numbers ({error})") from error
    if isinstance(given, np.ma.MaskedArray) and given.mask.any():
        place = np.argwhere(given.mask)[0]
        raise ValueError(f"{name}: entry {place.tolist()} is masked; give it a value, for example with .filled(0)")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0]
        raise ValueError(f"{name}: entry {place.tolist()} is {array[tuple(place)]}; every entry must be finite")
    return array


def shaped(name: str, values: Table, shape: tuple[int, ...], meaning: str) -> np.ndarray:
    """Return a finite array of exactly this shape."""
    array = finite(name, values)
    if array.shape != shape:
        raise ValueError(f"{name}: expected shape {meaning} = {shape}, got {array.shape}")
    return array


def is_single(values: Table) -> bool:
    """Tell whether an array of numbers was given in float32."""
    array = values if isinstance(values, sparse.sparray | sparse.spmatrix) else np.asarray(values)
    return array.dtype == np.float32


def sums_to_one(totals: np.ndarray, n_terms: np.ndarray | int) -> np.ndarray:
    """Tell which totals are 1, within the rounding of probabilities that were normalised in float32."""
    rounding = np.minimum(n_terms * np.finfo(np.float32).eps / 2, 1e-3)
    return np.abs(totals - 1) <= ROW_TOLERANCE + rounding


def distributions(name: str, array: np.ndarray) -> np.ndarray:
    """Check that the last axis holds probabilities, and return it summing to exactly 1."""
    totals = array.sum(axis=-1)
    wrong = (array < 0).any(axis=-1) | ~sums_to_one(totals, array.shape[-1])
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        row = f"row {', '.join(map(str, place))}" if place else "it"
        fault = "has a negative entry" if (array[place] < 0).any() else f"sums to {totals[place]:.9g}"
        raise ValueError(f"{name}: {row} {fault}; probabilities are non-negative and sum to 1")
    return array / totals[..., None]


def members(name: str, listed: ArrayLike, size: int, meaning: str) -> np.ndarray:
    """Turn a list of numbers below `size`, or a boolean for each, into a mask."""
    given = np.ravel(sorted(listed) if isinstance(listed, set | frozenset) else listed)
    if given.dtype == bool and given.size == size:
        return given.copy()
    mask = np.isin(np.arange(size), given)
    if given.dtype.kind not in "iuf" or mask.sum() != given.size:
        raise ValueError(f"{name}: expected distinct {meaning} from 0 to {size - 1}, got {given.tolist()[:10]}")
    return mask


def terminal_mask(terminal: ArrayLike, n_states: int) -> np.ndarray:
    """Return the mask of terminal states, which must leave a state to start in."""
    mask = members("terminal", terminal, n_states, "states")
    if mask.all():
        raise ValueError("terminal: every state is terminal, so no episode can start")
    return mask


def counted(number: int, noun: str) -> str:
    """Return "1 agent" or "2 agents"."""
    return f"{number} {noun}" if number == 1 else f"{number:,} {noun}s"


def _as_number(value: object) -> float:
    """Return NaN, which fails every check, for anything but a real number."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return math.nan
    return int(value) if isinstance(value, numbers.Integral) else float(value)
