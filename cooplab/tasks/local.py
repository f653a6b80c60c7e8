"""A problem with local states, for learners of either family."""

from dataclasses import dataclass
from functools import cached_property

from cooplab.tasks.control import ControlTask
from cooplab.tasks.problem import ProblemTask
from cooplab.tasks.task import Task
from learners import Learner
from mamdp_env import LocalProblem


@dataclass(frozen=True, eq=False)
class LocalTask(ControlTask):
    """Control learners play it as it is. TD learners get its joint chain, with `independent` samples or not."""

    problem: LocalProblem
    independent: bool

    def for_learner(self, learner: Learner) -> Task:
        if getattr(learner, "family", "td") == "td":
            return self._evaluation
        return super().for_learner(learner)

    @cached_property
    def _evaluation(self) -> ProblemTask:
        return ProblemTask(self.problem.as_chain(), self.independent)
