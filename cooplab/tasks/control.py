"""Learning a policy on a known model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pettingzoo import ParallelEnv

import mamdp_env
from cooplab.tasks.task import Arrays, Scorer, Snapshot, Task
from learners import Learner
from mamdp_env import Briefing
from mamdp_env.oracle.control import best_start_value, start_value
from mamdp_env.problems.protocol import AnyProblem


@dataclass(frozen=True, eq=False)
class ControlTask(Task):
    """A problem on which teams choose their actions. They play real episodes, and their `policy` is valued exactly."""

    family = "control"

    problem: AnyProblem

    def __post_init__(self) -> None:
        _ = self.optimum  # a problem without choices is bad input, and no failure of a learner

    def __str__(self) -> str:
        sizes = repr(self.problem).removeprefix("Problem(").removesuffix(")")
        return f"{sizes}, control over whole episodes"

    @cached_property
    def briefing(self) -> Briefing:
        return self.environment(1).briefing

    @cached_property
    def optimum(self) -> float:
        """The value of the best joint policy, from the start distribution."""
        return best_start_value(self.problem)

    def environment(self, steps: int) -> ParallelEnv:
        # Only a policy that ignores the neighbours' last actions has an exact value.
        return mamdp_env.parallel_env(self.problem, show_actions=False, dtype=np.float64)

    def scorer(self, learner: Learner, seeds: Sequence[int], steps: int) -> Scorer:
        return Scorer(self._score)

    def _score(self, snapshot: Snapshot) -> Arrays:
        if "policy" not in dir(snapshot.team):
            raise ValueError("policy: a control learner's team needs one, in any form that Problem.with_policy takes")
        played = self.problem.with_policy(snapshot.team.policy, show_actions=False, dtype=np.float64)
        value = np.array([start_value(played)[0]])
        gap = np.maximum(self.optimum - value, 0)  # rounding could take it below 0
        return {"optimality_gap": gap, "policy_value": value}
