"""Settings that change with the step, or from agent to agent."""

import copy
import dataclasses
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mamdp_env import validation

#: A number, or a function of the step.
Schedule = float | Callable[[int], float]

Settings = TypeVar("Settings")
Steps = TypeVar("Steps", float, np.ndarray)


@dataclass(frozen=True)
class RobbinsMonro:
    """The step size `start / (1 + step / offset) ** power`.

    Parameters
    ----------
    start : float
        The first step size.
    offset : float
        About how many steps pass before it begins to fall.
    power : float
        One in (0.5, 1] meets the conditions of Robbins and Monro.

    Examples
    --------
    >>> RobbinsMonro(1.0, offset=1, power=1)(3)
    0.25
    """

    start: float
    offset: float = 10_000
    power: float = 0.75

    def __post_init__(self) -> None:
        for name in ("start", "offset", "power"):
            validation.positive(name, getattr(self, name))

    def __call__(self, step: Steps) -> Steps:
        return self.start / (1 + step / self.offset) ** self.power


class PerAgent(tuple[float, ...]):
    """A setting with one number for each agent. A rule reads it as its own agent's number.

    Parameters
    ----------
    values : (agents,)

    Examples
    --------
    >>> PerAgent([1, 2])
    (1.0, 2.0)
    """

    __slots__ = ()

    def __new__(cls, values: Iterable[float]) -> "PerAgent":
        return super().__new__(cls, map(float, values))


def is_closed_form(schedule: Schedule) -> bool:
    """Whether its `repr` tells all its values. A user's function may be defined for the steps of one run only."""
    return type(schedule) is RobbinsMonro or not callable(schedule)


def values_of(name: str, schedule: Schedule, steps: np.ndarray) -> np.ndarray:
    """Evaluate a schedule at these steps."""
    if type(schedule) is RobbinsMonro:
        return schedule(steps)
    if not callable(schedule):
        return np.full(len(steps), schedule, dtype=np.float64)
    values = np.fromiter(map(schedule, steps.tolist()), np.float64, len(steps))
    bad = ~np.isfinite(values) | ((values < 0) & (name == "step_size"))
    if bad.any():
        raise ValueError(f"{name}: the schedule gives {values[bad][0]} at step {steps[bad][0]}")
    return values


def varying_settings(learner: Any, prefix: str = "") -> dict[str, Schedule | PerAgent]:
    """Return a learner's schedules and per-agent settings. Those of an inner learner have names like `inner.gain`."""
    found = {}
    for field in dataclasses.fields(learner):
        value = getattr(learner, field.name)
        if dataclasses.is_dataclass(value) and hasattr(value, "update"):
            found.update(varying_settings(value, f"{prefix}{field.name}."))
        elif isinstance(value, PerAgent | RobbinsMonro) or (callable(value) and not _is_helper(field)):
            found[prefix + field.name] = value
    return found


def with_setting(learner: Settings, name: str, value: object) -> Settings:
    """Return a copy with one setting replaced, unchecked, so that it may be a symbol."""
    field, _, inner = name.partition(".")
    changed = copy.copy(learner)
    object.__setattr__(changed, field, with_setting(getattr(learner, field), inner, value) if inner else value)
    return changed


def _is_helper(field: dataclasses.Field) -> bool:
    """Whether a setting's annotation says `Callable` and, unlike `Schedule`, admits no number. It is read as text."""
    kinds = re.sub(r"Callable\[.*\]", "Callable", str(field.type))
    return "callable" in kinds.lower() and not re.search(r"\b(float|int|Schedule)\b", kinds)
