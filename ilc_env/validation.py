"""Checks of the settings that describe a fleet."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

PerChannel = float | Sequence[float] | np.ndarray
"""One number for all channels, or one for each."""


def count(name: str, value: object, least: int = 1) -> int:
    """Return a setting that must be a whole number."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def per_channel(name: str, value: object, channels: int, low: float = 0.0, high: float = np.inf) -> np.ndarray:
    """Return a setting as finite numbers `(channels,)` between `low` and `high`."""
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or values.ndim > 1:
        raise ValueError(f"{name} must be a number, or a list with one for each channel, not {value!r}")
    if values.size not in (1, channels):
        raise ValueError(f"{name} has {values.size} values for {channels} channel(s); give one, or one for each")
    if not np.all(np.isfinite(values) & (low <= values) & (values <= high)):
        raise ValueError(f"{name} must be finite and lie in [{low:g}, {high:g}], not {value!r}")
    return np.full(channels, values, dtype=float)
