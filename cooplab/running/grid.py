"""A sweep: the grid of settings, and which of them each learner depends on."""

import dataclasses
import functools
import itertools
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from cooplab.arguments import numbered
from cooplab.messages import unknown
from mamdp_env import Network, Problem

MAX_POINTS = 100_000
MAX_LABEL = 80  # characters

Point = tuple[int | None, ...]  # a place on each axis, or None where the axis does not matter
Sweep = Mapping[str, Iterable[object]]


class Grid:
    """Axes are named "problem.SETTING", "learners.NAME.SETTING" or, for every learner, "learners.*.SETTING".

    Attributes
    ----------
    axes : dict
        Each key's values.
    labels : dict
        The same as coordinates: numbers as they are, and other values in words.
    """

    def __init__(self, sweep: Sweep, names: Sequence[str]) -> None:
        self.axes: dict[str, list] = {}
        for key, values in sweep.items():
            _check_key(key, sweep, names)
            self.axes[key] = _listed(key, values)
            if math.prod(self.shape) > MAX_POINTS:
                raise ValueError(f"sweep: it has more than {MAX_POINTS:,} points; sweep fewer keys or values")
        self.labels = {key: _labels(key, values) for key, values in self.axes.items()}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def n_problems(self) -> int:
        return math.prod(len(values) for key, values in self.axes.items() if key.startswith("problem."))

    def points(self, name: str) -> Iterator[Point]:
        """Yield the points that differ for one learner."""
        owners = ("problem.", "learners.*.", f"learners.{name}.")
        return itertools.product(*(range(len(x)) if key.startswith(owners) else [None] for key, x in self.axes.items()))

    def of_problem(self, point: Point) -> Point:
        """Return the part of a point on which the problem depends."""
        return tuple(place if key.startswith("problem.") else None for key, place in zip(self.axes, point, strict=True))

    def apply(self, target: object, point: Point, *owners: str) -> object:
        """Return the problem or the learner with this point's values for the axes that begin with one of `owners`."""
        changes = {
            key.removeprefix(owner): values[place]
            for (key, values), place in zip(self.axes.items(), point, strict=True)
            for owner in owners
            if key.startswith(owner) and place is not None
        }
        return _replaced(target, changes)


def _check_key(key: str, sweep: Sweep, names: Sequence[str]) -> None:
    owners = [*(f"learners.{name}." for name in names), "learners.*.", "problem."]
    matches = [owner for owner in owners if key.startswith(owner)]
    if not matches:
        options = " or ".join(owner + key.rpartition(".")[2] for owner in owners)
        raise ValueError(f"sweep: the key {key!r} must say whose setting it is, as in {options}")
    if "/" in key or len(matches) > 1:
        raise ValueError(f"sweep: the key {key!r} is ambiguous or has a slash; give that learner a plainer name")
    if matches[0] in owners[:-2] and "learners.*." + key.removeprefix(matches[0]) in sweep:
        raise ValueError(f"sweep: {key!r} is also swept for every learner; drop one of the two keys")


def _listed(key: str, values: Iterable[object]) -> list:
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping | nx.Graph)
    listed = list(itertools.islice(values, MAX_POINTS + 1)) if is_list else []
    if not listed:
        raise ValueError(f"sweep: {key!r} needs a list of values, got {values!r}")
    return [x.item() if isinstance(x, np.generic) else x for x in listed]


def _labels(key: str, values: list) -> list:
    if not all(isinstance(x, int | float) for x in values):
        return numbered([textwrap.shorten(_in_words(x), MAX_LABEL, placeholder=" ...") for x in values], "{} #{}")
    if len(set(values)) < len(values):
        raise ValueError(f"sweep: {key!r} lists a value twice")
    return values


def _in_words(value: Any) -> str:
    if value is None:
        return "default"
    if isinstance(value, Mapping):
        return ", ".join(_in_words(x) if name == "kind" else f"{name}={_in_words(x)}" for name, x in value.items())
    if isinstance(value, nx.Graph):
        degrees = [degree for _, degree in value.degree] or [0]
        span = " to ".join(map(str, sorted({min(degrees), max(degrees)})))
        return value.name or f"{len(value)} agents of degree {span}"
    if getattr(value, "ndim", 0) > 1:
        return f"array {np.shape(value)}"
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{', '.join(map(_in_words, value[:MAX_LABEL]))}]"
    return getattr(value, "__name__", None) or str(value)


def _replaced(target: Any, changes: Mapping[str, object]) -> object:
    """Change settings, named by dotted paths, in a problem, a dataclass or a study file's table."""
    if not changes:
        return target
    if isinstance(target, Network) and target.is_server:  # its size is spelled as in `Network.server`
        changes = {"graph.n_agents" if path == "n_agents" else path: x for path, x in changes.items()}
    rebuild: Callable[..., object]
    if isinstance(target, Mapping):
        settings, rebuild = target, lambda **new: {**target, **new}
    elif isinstance(target, Problem):
        settings, rebuild = target.settings, target.replace
    elif dataclasses.is_dataclass(target) and not isinstance(target, type):
        settings = {field.name: getattr(target, field.name) for field in dataclasses.fields(target) if field.init}
        rebuild = functools.partial(dataclasses.replace, target)
    else:
        raise ValueError(f"sweep: {next(iter(changes))!r} cannot be set on {target!r}, which is not a dataclass")

    new = {}
    for name in dict.fromkeys(path.partition(".")[0] for path in changes):
        if name not in settings and not isinstance(target, Mapping):  # a table's keys are checked as it is built
            if hasattr(type(target), name) and not isinstance(target, Problem | Network):
                raise ValueError(f"sweep: {name!r} is not a field; annotate it, in a class decorated with @dataclass")
            raise unknown("sweep: the setting", name, settings)
        value = changes.get(name, settings.get(name))
        inner = {path.partition(".")[2]: x for path, x in changes.items() if path.startswith(f"{name}.")}
        if value is None and inner:
            raise ValueError(f"sweep: {name} has no value in which to set {next(iter(inner))!r}; give it one first")
        if isinstance(target, Problem) and name == "network":  # a swept graph takes the settings of a network too
            value = Network.of(value)
        new[name] = _replaced(value, inner)
    return rebuild(**new)
