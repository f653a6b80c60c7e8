"""A sweep: the grid of settings, and which of them each learner depends on."""

import dataclasses
import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from cooplab.arguments import numbered
from cooplab.messages import unknown
from mamdp_env import LocalProblem, Network, Problem

MAX_POINTS = 100_000
MAX_LABEL = 80  # characters
PROBLEMS = (Problem, LocalProblem)

Point = dict[str, int]  # a place on each of the axes that matter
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

    def variants(self, target: object, *owners: str) -> Iterator[tuple[Point, object]]:
        """Yield each point on the axes that begin with one of `owners`, and the problem or learner with its values."""
        paths = {key: key.removeprefix(owner) for key in self.axes for owner in owners if key.startswith(owner)}
        for places in itertools.product(*(range(len(self.axes[key])) for key in paths)):
            point = dict(zip(paths, places, strict=True))
            yield point, _replaced(target, {paths[key]: self.axes[key][place] for key, place in point.items()})


def _check_key(key: str, sweep: Sweep, names: Sequence[str]) -> None:
    owners = [*(f"learners.{name}." for name in names), "learners.*.", "problem."]
    matches = [owner for owner in owners if key.startswith(owner)]
    if not matches:
        raise ValueError(f"sweep: the key {key!r} must say whose setting it is, by starting with one of {owners}")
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
        parts = (_in_words(x) if name == "kind" else f"{name}={_in_words(x)}" for name, x in value.items())
        return ", ".join(parts)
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
    if isinstance(target, LocalProblem) and "graph" in changes and len(changes) > 1:  # the network may follow it
        others = {path: x for path, x in changes.items() if path != "graph"}
        if "network" not in others:
            return _replaced(target.replace(graph=changes["graph"]), others)
    by_setting: dict[str, dict[str, object]] = defaultdict(dict)
    for path, value in changes.items():
        name, _, rest = path.partition(".")
        by_setting[name][rest] = value

    new = {}
    for name, inner in by_setting.items():
        value = inner.pop("", _setting(target, name))
        if isinstance(target, PROBLEMS) and name == "network":  # a swept graph takes the settings of a network too
            value = Network.of(value)
        if value is None and inner:
            raise ValueError(f"sweep: {name} has no value in which to set {min(inner)!r}; give it one first")
        new[name] = _replaced(value, inner)
    if isinstance(target, dict):
        return target | new
    return target.replace(**new) if isinstance(target, PROBLEMS) else dataclasses.replace(target, **new)


def _setting(target: Any, name: str) -> object:
    """Return the value of a setting, or say why it cannot be swept."""
    if isinstance(target, dict):
        # A table's keys are checked as it is built. One with a graph need not have a network to be given faults.
        return target.get(name, {} if name == "network" and "graph" in target else None)
    if isinstance(target, PROBLEMS):
        settings = target.settings
    elif dataclasses.is_dataclass(target):
        settings = {field.name: getattr(target, field.name) for field in dataclasses.fields(target) if field.init}
    else:
        raise ValueError(f"sweep: {name!r} cannot be set on {target!r}, which is neither a dataclass nor a table")
    if name in settings:
        return settings[name]
    if hasattr(type(target), name) and not isinstance(target, (*PROBLEMS, Network)):
        raise ValueError(f"sweep: {name!r} is not a field; annotate it, in a class decorated with @dataclass")
    raise unknown("sweep: the setting", name, settings)
