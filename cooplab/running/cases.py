"""One learner at one point of a sweep: what was asked for, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cooplab.running.grid import Point
from cooplab.tasks import Result, Task
from learners import Learner
from learners.rules.rule import Rule


@dataclass(frozen=True, eq=False)
class Case:
    """A learner that is ready to run on a task. `rule` is None for a learner that needs the standard loop."""

    name: str
    point: Point
    task: Task
    learner: Learner
    rule: Rule | None
    engine: str
    target: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Finding:
    """A case with its result over all seeds, the notes on it, and the exact curves beside it."""

    case: Case
    result: Result
    notes: list[str]
    curves: Mapping[str, np.ndarray]
