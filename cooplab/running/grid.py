"""A sweep: the grid of settings, and which of them each learner depends on."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cooplab.messages import unknown
from mamdp_env import Problem

MAX_POINTS = 100_000

Point = tuple[int | None, ...]  # a place on each axis, or None where the axis does not matter


class Grid:
    """Axes are named "problem.SETTING", "learners.NAME.SETTING" or, for every learner, "learners.*.SETTING"."""

    def __init__(self, sweep: Mapping[str, Any] | None, names: Sequence[str]) -> None:
        self.axes: dict[str, list[Any]] = {}
        for key, values in (sweep or {}).items():
            owners = ["problem.", "learners.*.", *(f"learners.{name}." for name in names)]
            if not key.startswith(tuple(owners)):
                options = [owner + key.rpartition(".")[2] for owner in owners]
                raise ValueError(
                    f"sweep: the key {key!r} must say whose setting it is, as in {' or '.join(options[::-1])}"
                )
            if "/" in key or sum(key.startswith(owner) for owner in owners) > 1:
                raise ValueError(
                    f"sweep: the key {key!r} is ambiguous or has a slash; give that learner a plainer name"
                )
            for name in names:
                if key.startswith(f"learners.{name}.") and key.replace(f".{name}.", ".*.", 1) in (sweep or ()):
                    raise ValueError(f"sweep: {key!r} is also swept for every learner; drop one of the two keys")
            if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not (listed := list(values)):
                raise ValueError(f"sweep: {key!r} needs a list of values, got {values!r}")
            self.axes[key] = [x.item() if isinstance(x, np.generic) else x for x in listed]
            if len(set(self.labels(key))) < len(listed):
                raise ValueError(f"sweep: {key!r} lists a value twice")
        if math.prod(self.shape) > MAX_POINTS:
            raise ValueError(
                f"sweep: {math.prod(self.shape):,} points, past the limit of {MAX_POINTS:,}; sweep fewer keys"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def labels(self, key: str) -> list[Any]:
        """Return an axis's values where they are numbers, and else their names."""
        values = self.axes[key]
        if all(isinstance(x, int | float) for x in values):
            return values
        names = ["default" if x is None else getattr(x, "__name__", None) or str(x) for x in values]
        return [f"{name} #{place + 1}" if names.count(name) > 1 else name for place, name in enumerate(names)]

    def points(self, name: str) -> Iterator[Point]:
        """Yield the points that differ for one learner."""
        owners = ("problem.", "learners.*.", f"learners.{name}.")
        return itertools.product(*(range(len(x)) if key.startswith(owners) else [None] for key, x in self.axes.items()))

    def of_problem(self, point: Point) -> Point:
        """Return the part of a point on which the problem depends."""
        return tuple(place if key.startswith("problem.") else None for key, place in zip(self.axes, point, strict=True))

    def apply(self, target: Any, point: Point, *owners: str) -> Any:
        """Return the problem or the learner with this point's values for the axes that begin with one of `owners`."""
        changes = {
            key.removeprefix(owner): values[place]
            for (key, values), place in zip(self.axes.items(), point, strict=True)
            for owner in owners
            if key.startswith(owner) and place is not None
        }
        return _replaced(target, changes)


def _replaced(target: Any, changes: Mapping[str, Any]) -> Any:
    """Change settings, named by dotted paths, in a problem, a dataclass or a study file's table."""
    if not changes:
        return target
    if isinstance(target, Mapping | Problem):
        settings = target.settings if isinstance(target, Problem) else target
    elif dataclasses.is_dataclass(target):
        settings = {field.name: getattr(target, field.name) for field in dataclasses.fields(target) if field.init}
    else:
        raise ValueError(f"sweep: {next(iter(changes))!r} cannot be set on {target!r}, which is not a dataclass")
    new = {}
    for name in dict.fromkeys(path.partition(".")[0] for path in changes):
        if name not in settings and not isinstance(target, Mapping):
            if hasattr(type(target), name):
                raise ValueError(f"sweep: {name!r} is not a field; annotate it, in a class decorated with @dataclass")
            raise unknown("sweep: the setting", name, settings)
        inner = {path.partition(".")[2]: x for path, x in changes.items() if path.startswith(f"{name}.")}
        if (value := changes.get(name, settings.get(name))) is None and inner:
            raise ValueError(f"sweep: {name} has no value in which to set {next(iter(inner))!r}; give it one first")
        new[name] = _replaced(value, inner)
    if isinstance(target, Mapping):
        return {**target, **new}
    return target.replace(**new) if isinstance(target, Problem) else dataclasses.replace(target, **new)
