"""Walks over the learners and the swept settings of some results, and names each."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping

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


def by_case(results: xr.Dataset, unsaid: Collection[str] = ()) -> xr.Dataset:
    """Return the results along a first dimension "case": each learner, once for each point that matters to it.

    The coordinate `settings` has that point in words, but for the keys that are to stay `unsaid`, and `label` has
    the learner's name with those settings.
    """
    results = keeping(results, "learner")
    axes = swept(results, "problem.", "learners.")
    points: list[tuple[int, ...]] = []
    for place, name in enumerate(results["learner"].values):
        # Along another learner's axis the results only repeat.
        ranges = [range(results.sizes[axis] if axis.startswith(owners_of(name)) else 1) for axis in axes]
        points += itertools.product([place], *ranges)
    places = [xr.Variable("case", column) for column in np.transpose(points)]
    flat = results.isel(dict(zip(["learner", *axes], places, strict=True))).transpose("case", ...)

    keys = [key for key in map(str, flat.coords) if key.startswith(("problem.", "learners.")) and key not in unsaid]
    columns = [np.broadcast_to(flat[key], len(points)).tolist() for key in keys]
    settings = []
    labels = []
    for name, *values in zip(flat["learner"].values, *columns, strict=True):
        point = {key: value for key, value in zip(keys, values, strict=True) if key.startswith(owners_of(name))}
        settings.append(_in_words(point))
        labels.append(f"{name} ({settings[-1]})" if point else str(name))
    return flat.assign_coords(settings=("case", settings), label=("case", labels))


def n_problems(results: xr.Dataset) -> int:
    """Return how many problems were swept."""
    return math.prod(results.sizes[axis] for axis in swept(results, "problem."))


def problems(results: xr.Dataset, most: int) -> Iterator[tuple[str, xr.Dataset]]:
    """Yield the settings in words, and the results, of at most so many problems, spread from the first to the last."""
    axes = swept(results, "problem.")
    shape = [results.sizes[axis] for axis in axes]
    evenly_spaced = np.linspace(0, n_problems(results) - 1, most)
    for place in np.unique(evenly_spaced.round().astype(int)):
        part = results.isel(dict(zip(axes, np.unravel_index(place, shape), strict=True)))
        yield _in_words({axis: part[axis].item() for axis in axes}), part.drop_vars(axes)


def _in_words(point: Mapping[str, object]) -> str:
    return ", ".join(f"{_short_key(key, point)}={_short_value(value)}" for key, value in point.items())


def _short_key(key: str, keys: Collection[str]) -> str:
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
