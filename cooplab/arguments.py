"""The arguments that `run`, `predict` and `check` share: learners, seeds and steps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from learners import Learner
from learners.settings import name_of
from mamdp_env import validation

POINTS_PER_DECADE = 10
MAX_SEEDS = 100_000

Learners = Learner | Sequence[Learner] | Mapping[str, Learner]


def named(learners: Learners) -> dict[str, Learner]:
    """Return a dict of learners as it is, and name a single one or a list by their classes."""
    if not isinstance(learners, Mapping):
        listed: Sequence = learners if isinstance(learners, list | tuple) else [learners]
        kinds = list(map(name_of, listed))
        learners = dict(zip(numbered(kinds, "{} {}"), listed, strict=True))
    if not learners:
        raise ValueError("learners: there are none to run")
    return {str(name): require_learner("learners", learner) for name, learner in learners.items()}


def require_learner(name: str, learner: object) -> Learner:
    """Return a learner, and refuse anything else."""
    if isinstance(learner, type):
        raise TypeError(f"{name}: got the class {learner.__name__}; pass an instance, {learner.__name__}()")
    if not callable(getattr(learner, "start", None)):
        raise TypeError(f"{name}: {type(learner).__name__} has no method start(briefing, seed), so it is no learner")
    return cast(Learner, learner)


def numbered(names: Sequence[str], template: str) -> list[str]:
    """Tell equal names apart by counting them.

    >>> numbered(["a", "b", "a"], "{} {}")
    ['a 1', 'b', 'a 2']
    """
    totals = Counter(names)
    seen = Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(template.format(name, seen[name]) if totals[name] > 1 else name)
    return distinct


def seed_list(seeds: int | Sequence[int]) -> tuple[int, ...]:
    """Return the seeds from 0 for a count, and else the seeds that are listed."""
    if isinstance(seeds, str) or not isinstance(seeds, Sequence | np.ndarray):
        seeds = range(min(validation.count("seeds", seeds), MAX_SEEDS + 1))
    if not 0 < len(seeds) <= MAX_SEEDS:
        raise ValueError(f"seeds: expected from 1 to {MAX_SEEDS:,} of them")
    listed = tuple(validation.count("seeds", seed, least=0) for seed in seeds)
    if len(set(listed)) < len(listed) or max(listed) >= 2**63:
        raise ValueError("seeds: expected different numbers below 2**63")
    return listed


def log_grid(steps: int, period: int = 1) -> tuple[int, ...]:
    """Return the checkpoints: 0, `steps`, and between them the ends of rounds nearest to a logarithmic grid.

    Within a round the agents drift apart, so an error read there would tell more of the phase than of the learner.
    The grid holds every power of ten that ends a round.

    >>> log_grid(100, period=20)
    (0, 20, 40, 60, 80, 100)
    """
    steps = validation.count("steps", steps)
    exponents = np.arange(POINTS_PER_DECADE * np.log10(steps) + 1) / POINTS_PER_DECADE
    ends = {period * round(10**exponent / period) for exponent in exponents.tolist()}
    return tuple(sorted({0, steps, *(end for end in ends if end < steps)}))
