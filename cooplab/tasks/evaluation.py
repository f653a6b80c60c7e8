"""What all tasks of policy evaluation share."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from cooplab.tasks.result import Result
from cooplab.tasks.task import Task
from learners import Learner, Target, TDLearner
from learners.rules.assumptions import caveat, refuse_graph
from learners.rules.rule import Rule

MAX_LINKS = 20_000  # a larger graph is left out of the results


class EvaluationTask(Task):
    """A task with a `sampler`, on which the engines can run rules."""

    @property
    def period(self) -> int:
        return self.briefing.network.period

    def describe(self) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        network = self.briefing.network
        arrays: dict = {}
        if len(network.senders) <= MAX_LINKS and not network.is_server:
            arrays["links"] = ("link", "end"), np.column_stack([network.senders, network.receivers])
        if network.byzantine:
            arrays["byzantine"] = ("agent",), ~network.honest
        return arrays

    def of_honest(self, estimates: np.ndarray) -> np.ndarray:
        """Leave the attackers out of estimates `(seeds, agents, features)`."""
        network = self.briefing.network
        return estimates[:, network.honest] if network.byzantine else estimates

    def rule(self, learner: Learner) -> Rule | None:
        if not isinstance(learner, TDLearner) or type(learner).start is not TDLearner.start:
            return None  # it steps in a way of its own
        if id(learner) in self._rules:
            return self._rules[id(learner)][1]
        rule = Rule(learner, self.briefing)
        refuse_graph(rule)
        if rule.update:  # without a tape, a rule finds out as it runs what it sends
            self._rules[id(learner)] = learner, rule
        return rule

    def diagnose(self, learner: Learner, result: Result) -> Iterator[str]:
        rule = self.rule(learner)
        if rule and (note := caveat(rule)):
            yield note

    @cached_property
    def _rules(self) -> dict[int, tuple[Learner, Rule]]:
        """Each learner is traced once, so its key, its jobs and its notes all see one tape. It is kept for its id."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        """A job travels without the other learners."""
        return {**self.__dict__, "_rules": {}}


def declared_target(learner: Learner) -> Target:
    """Return what a learner says that it converges to. A run scores an agent's own value against the team's."""
    return getattr(learner, "target", Target())._replace(own_reward=False)
