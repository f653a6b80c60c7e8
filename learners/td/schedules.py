"""Settings that change with the step, or from agent to agent."""

import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

Schedule = float | Callable[[int], float]


@dataclass(frozen=True)
class RobbinsMonro:
    """The step size `start / (1 + step / offset) ** power`. A power in (0.5, 1] meets the paper's condition (10).

    >>> RobbinsMonro(1.0, offset=1, power=1)(3)
    0.25
    """

    start: float
    offset: float = 10_000
    power: float = 0.75

    def __post_init__(self) -> None:
        for name in ("start", "offset", "power"):
            require_positive(name, getattr(self, name))

    def __call__(self, step: Any) -> Any:
        return self.start / (1 + step / self.offset) ** self.power


class PerAgent(tuple[float, ...]):
    """A setting with one number for each agent. A rule reads it as its own agent's number."""

    __slots__ = ()

    def __new__(cls, values: Iterable[float]) -> "PerAgent":
        return super().__new__(cls, map(float, values))


def values_of(name: str, schedule: Schedule, steps: np.ndarray) -> np.ndarray:
    """Evaluate a schedule at these steps."""
    if isinstance(schedule, RobbinsMonro):
        return schedule(steps)
    if not callable(schedule):
        return np.full(len(steps), schedule, dtype=np.float64)
    values = np.fromiter(map(schedule, steps.tolist()), np.float64, len(steps))
    for place in np.flatnonzero(~np.isfinite(values) | ((values < 0) & (name == "step_size")))[:1]:
        raise ValueError(f"{name}: the schedule gives {values[place]} at step {steps[place]}")
    return values


def require_positive(name: str, value: Any) -> None:
    """Refuse anything but a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name}: expected a positive number, got {value!r}")
