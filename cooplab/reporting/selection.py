"""Walks over the learners and the swept settings of some results, and names each."""

import itertools
from collections.abc import Iterator

import numpy as np
import xarray as xr


def swept(results: xr.Dataset, *owners: str) -> list[str]:
    """Return the dimensions that come from sweeping the settings of these owners, such as "problem."."""
    return [str(dimension) for dimension in results.dims if str(dimension).startswith(owners)]


def owners_of(learner: str) -> tuple[str, ...]:
    """Return the beginnings of the swept keys on which a learner's results depend."""
    return "problem.", "learners.*.", f"learners.{learner}."


def size_of(results: xr.Dataset, dimension: str) -> int:
    """Return the length of a dimension that the caller cannot do without."""
    if dimension not in results.dims:
        raise ValueError(f"results: this needs the dimension {dimension!r}; to keep it, select with a list")
    return results.sizes[dimension]


def last_step(results: xr.Dataset) -> xr.Dataset:
    """Return the results at their last step, or at the one that the user has picked."""
    return results.isel(step=-1, missing_dims="ignore")


def keeping(results: xr.Dataset, dimension: str) -> xr.Dataset:
    """Return the results with this dimension, also where the user has picked a single learner or seed."""
    return results if dimension in results.dims else results.expand_dims(dimension)


def cases(results: xr.Dataset) -> Iterator[tuple[str, str, xr.Dataset]]:
    """Yield each learner's name, its settings in words, and its results, once for each point that matters to it."""
    results = keeping(results, "learner")
    axes = swept(results, "problem.", "learners.")
    for place, name in enumerate(results["learner"].values.tolist()):
        owners = owners_of(name)
        keys = [str(key) for key in results.coords if str(key).startswith(owners)]
        # Along another learner's axis the results only repeat.
        ranges = [range(results.sizes[axis] if axis.startswith(owners) else 1) for axis in axes]
        for point in itertools.product(*ranges):
            case = results.isel(dict(zip(axes, point, strict=True), learner=place))
            yield name, _in_words(case, keys), case


def problems(results: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    """Yield the settings of each swept problem in words, and its results."""
    axes = swept(results, "problem.")
    for point in np.ndindex(*(results.sizes[axis] for axis in axes)):
        part = results.isel(dict(zip(axes, point, strict=True)))
        yield _in_words(part, axes), part.drop_vars(axes)


def labelled(name: str, settings: str) -> str:
    """Return a learner's name, with its settings if it has any."""
    return f"{name} ({settings})" if settings else name


def _in_words(case: xr.Dataset, keys: list[str]) -> str:
    return ", ".join(f"{_short_key(key, keys)}={_short_value(case.variables[key].values.item())}" for key in keys)


def _short_key(key: str, keys: list[str]) -> str:
    """Return the shortest end of a dotted key that no other key has."""
    for cut in range(key.count("."), 0, -1):
        tail = key.split(".", cut)[-1]
        if sum(other.endswith(f".{tail}") for other in keys) == 1:
            return tail
    return key


def _short_value(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    was_typed = float(f"{value:.8g}") == value  # unlike a computed number, such as 1/3
    return f"{value:.8g}" if was_typed else f"{value:.4g}"
