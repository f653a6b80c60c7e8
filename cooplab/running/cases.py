"""One learner at one point of a sweep: what was asked for, and what came of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cooplab.running.grid import Point
from cooplab.running.jobs import Outcome
from cooplab.tasks import Task
from learners import Learner
from learners.td.rule import Rule
from mamdp_env import inputs

POINTS_A_DECADE = 10
MAX_SEEDS = 100_000


@dataclass(eq=False)
class Case:
    name: str
    point: Point
    task: Task
    learner: Any
    rule: Rule | None = None
    engine: str = ""
    key: str = ""  # under which a store keeps its work
    outcomes: list[Outcome] = field(default_factory=list)
    failure: str = ""
    notes: list[str] = field(default_factory=list)
    exact: dict[str, np.ndarray] = field(default_factory=dict)

    def outcome(self, seeds: Sequence[int]) -> Outcome:
        """Return these seeds' rows, in order, from the outcomes of all jobs."""
        whole = {name: np.concatenate([part[name] for part in self.outcomes]) for name in self.outcomes[0]}
        row_of = {seed: row for row, seed in enumerate(whole.pop("seed").tolist())}
        return {name: x[[row_of[seed] for seed in seeds]] for name, x in whole.items()}


def named(learners: Any) -> dict[str, Any]:
    """Return a dict of learners as it is, and name a single one or a list by their classes."""
    if not isinstance(learners, Mapping):
        listed = list(learners) if isinstance(learners, list | tuple) else [learners]
        kinds = [type(learner).__name__ for learner in listed]
        names = [
            f"{kind} {kinds[: at + 1].count(kind)}" if kinds.count(kind) > 1 else kind for at, kind in enumerate(kinds)
        ]
        learners = dict(zip(names, listed, strict=True))
    if not learners:
        raise ValueError("learners: there are none to run")
    for name, learner in learners.items():
        if isinstance(learner, type):
            raise TypeError(f"learners: got the class {learner.__name__}; pass an instance, {learner.__name__}()")
        if not isinstance(learner, Learner):
            raise TypeError(f"learners: {name!r} has no method start(briefing, seed)")
    return {str(name): learner for name, learner in learners.items()}


def seed_list(seeds: int | Sequence[int]) -> list[int]:
    """Return the seeds from 0 for a count, and else the seeds that are listed."""
    listed = isinstance(seeds, Sequence | np.ndarray) and not isinstance(seeds, str)
    given: Any = seeds if listed else range(min(inputs.count("seeds", seeds), MAX_SEEDS + 1))
    if not 0 < len(given) <= MAX_SEEDS:
        raise ValueError(f"seeds: expected from 1 to {MAX_SEEDS:,} of them")
    found = [inputs.count("seeds", seed, least=0) for seed in given]
    if len(set(found)) < len(found) or max(found) >= 2**63:
        raise ValueError("seeds: expected different numbers below 2**63")
    return found


def log_grid(steps: int) -> tuple[int, ...]:
    """Return the checkpoints from 0 to `steps`. They include every power of ten."""
    steps = inputs.count("steps", steps)
    powers = np.arange(POINTS_A_DECADE * np.log10(steps)) / POINTS_A_DECADE
    return tuple(sorted({0, steps, *(min(steps, round(10**power)) for power in powers.tolist())}))
