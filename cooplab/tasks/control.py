"""Learning a policy on a known model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

import mamdp_env
from cooplab.tasks.task import Arrays, Scorer, Snapshot, Task
from learners import Learner
from mamdp_env import Briefing
from mamdp_env.oracle.control import best_start_value, exact_cost
from mamdp_env.problems.policies import NoExactValue
from mamdp_env.problems.protocol import AnyProblem

HORIZONS = 5  # in an episode, so that the states near the start, which count the most, are seen often
EPISODE_STEPS = (100, 1000)  # the fewest and the most
QUICK = 2**19  # the largest `exact_cost` that is paid at every checkpoint, and not only at the last
EPISODES = 20  # at the checkpoints before the last


@dataclass(frozen=True, eq=False)
class ControlTask(Task):
    """A problem on which teams choose their actions. They play real episodes, and `evaluate` scores their `policy`."""

    family = "control"

    problem: AnyProblem

    def __str__(self) -> str:
        sizes = repr(self.problem).partition("(")[2].removesuffix(")")
        return f"{sizes}, control over whole episodes"

    @cached_property
    def briefing(self) -> Briefing:
        return self.environment(1).briefing

    @cached_property
    def optimum(self) -> float | None:
        """The value of the best joint policy, from the start distribution, if that is within reach."""
        try:
            return best_start_value(self.problem)
        except NoExactValue:
            return None

    @property
    def digest(self) -> str | None:
        return None if callable(self.problem.network.attack) else f"{self.problem.digest} control"

    def for_learner(self, learner: Learner) -> Task:
        _ = self.optimum  # a problem without choices is bad input, and no failure of a learner
        return self

    def environment(self, steps: int) -> ParallelEnv:
        return self.environment_for(None)

    def environment_for(self, learner: Learner | None) -> Any:
        """Return a parallel environment, or a vector environment for a learner that has `num_envs`."""
        horizon = HORIZONS / max(1 - self.problem.briefing.discount, 1e-9)
        settings = {"max_cycles": round(np.clip(horizon, *EPISODE_STEPS)), **_settings(learner)}
        if num_envs := getattr(learner, "num_envs", None):
            return mamdp_env.vector_env(self.problem, num_envs, **settings)
        return mamdp_env.parallel_env(self.problem, **settings)

    def scorer(self, learner: Learner, seeds: Sequence[int], steps: int) -> Scorer:
        def score(snapshot: Snapshot) -> Arrays:
            if "policy" not in dir(snapshot.team):
                raise ValueError("policy: a control learner's team needs one, in any form that evaluate takes")
            settings = _settings(learner)
            if not snapshot.last:
                settings |= {"episodes": EPISODES, "exact": None if self._is_quick else False}
            found = mamdp_env.evaluate(self.problem, snapshot.team.policy, seed=seeds[0], **settings)
            scores = {"policy_value": found.value}
            margin = max(found.interval[1] - found.value, np.finfo(float).tiny)  # so that 0 always means exact
            scores["policy_value_margin"] = 0.0 if found.exact else margin
            if self.optimum is not None:  # rounding or luck could take the gap below 0
                scores = {"optimality_gap": max(self.optimum - found.value, 0.0)} | scores
            return {name: np.array([x]) for name, x in scores.items()}

        return Scorer(score)

    @cached_property
    def _is_quick(self) -> bool:
        try:
            return exact_cost(self.problem) <= QUICK
        except NoExactValue:
            return False


def _settings(learner: Learner | None) -> dict[str, Any]:
    """Last actions are hidden unless the learner asks for them, since a policy that reads them has no exact value."""
    return {"show_actions": getattr(learner, "show_actions", False), "dtype": np.float64}
