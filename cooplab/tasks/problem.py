"""Policy evaluation on a known model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from pettingzoo import ParallelEnv

import mamdp_env
from cooplab.tasks.actions import ActionAudit
from cooplab.tasks.assumptions import broken_assumptions
from cooplab.tasks.control import ControlTask
from cooplab.tasks.convergence import convergence_notes, td_poles
from cooplab.tasks.dynamics import ode_estimates
from cooplab.tasks.evaluation import EvaluationTask, declared_target
from cooplab.tasks.result import Result
from cooplab.tasks.scores import TrueValues, ValueErrors
from cooplab.tasks.task import Arrays, Scorer, Snapshot, Task
from learners import Learner, Target
from learners.settings import name_of
from mamdp_env import Briefing, Problem, oracle, validation
from mamdp_env.environments import sampling
from mamdp_env.oracle.projection import Projection


@dataclass(frozen=True, eq=False)
class ProblemTask(EvaluationTask):
    """A problem, with `independent` samples from the weights `d`, or else with samples along a trajectory."""

    problem: Problem
    independent: bool
    # By the target, or by the id of a learner that solves for its own. The learner is kept for that id.
    _errors: dict[Target | int, tuple[Learner | None, ValueErrors]] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        sizes = repr(self.problem).removeprefix("Problem(").removesuffix(")")
        along = "samples along one trajectory" if self.problem.shared_state else "samples along each trajectory"
        return f"{sizes}, {'independent samples' if self.independent else along}"

    @cached_property
    def briefing(self) -> Briefing:
        return self.problem.briefing

    @property
    def digest(self) -> str | None:
        if callable(self.problem.network.attack):
            return None  # what a user's function computes cannot be hashed
        return f"{self.problem.digest} {self.independent}"

    @property
    def nbytes(self) -> int:
        parts = [*vars(self.problem).values(), *vars(self.problem.model).values()]
        return sum(part.nbytes for part in parts if isinstance(part, np.ndarray))

    @cached_property
    def projection(self) -> Projection:
        return Projection.of(self.problem)

    @cached_property
    def truth(self) -> TrueValues:
        return TrueValues(self.problem)

    @cached_property
    def _control(self) -> ControlTask:
        return ControlTask(self.problem.on_policy())  # the team chooses its own

    def for_learner(self, learner: Learner) -> Task:
        if getattr(learner, "family", None) == "control":
            return self._control.for_learner(learner)
        return self

    def errors(self, learner: Learner) -> ValueErrors:
        """Return the errors against the θ* that the learner declares."""
        declared = declared_target(learner)
        if declared.trace_decay and self.independent:
            raise ValueError(
                'sampling: traces need one trajectory, or they are never carried over; use sampling="markov"'
            )
        key = id(learner) if declared.solve else declared  # a property may give a new function each time
        if key not in self._errors:
            if not self.independent:
                self.problem.check_one_trajectory()
            errors = ValueErrors.of(self.projection, self._solve(learner, declared), self.truth)
            self._errors[key] = learner, errors._replace(honest=self.problem.network.honest)
        return self._errors[key][1]

    def _solve(self, learner: Learner, declared: Target) -> np.ndarray:
        if declared.solve is not None:
            return _checked_target(f"{name_of(learner)}.target", declared.solve, self.problem)
        if declared.msbe:
            return oracle.msbe_minimizer(self.problem)
        if declared.trace_decay:
            return oracle.fixed_point(self.problem, declared.trace_decay)
        return self.projection.fixed_point

    def __getstate__(self) -> dict[str, object]:
        known = {key: (None, errors) for key, (_, errors) in self._errors.items() if isinstance(key, Target)}
        return {**super().__getstate__(), "_errors": known}

    def target(self, learner: Learner) -> np.ndarray:
        return self.errors(learner).target

    def environment(self, steps: int) -> ParallelEnv:
        if self.independent:  # episodes of one step, which start from the weights `d`
            problem = self.problem.stationary()
            max_cycles = 1
        else:
            problem = self.problem
            max_cycles = steps + 1
        env = mamdp_env.parallel_env(problem, max_cycles=max_cycles, dtype=np.float64)
        return ActionAudit(env) if problem.behavior.shape[-1] > 1 else env

    def sampler(self, seeds: Sequence[int]) -> sampling.Sampler:
        return sampling.Sampler(self.problem, seeds, self.independent)

    def scorer(self, learner: Learner, seeds: Sequence[int], steps: int) -> Scorer:
        errors = self.errors(learner)

        def score(snapshot: Snapshot) -> Arrays:
            if snapshot.estimate is not None:
                return errors.score(self.of_honest(snapshot.estimate))
            if not callable(getattr(snapshot.team, "values", None)):
                raise ValueError(
                    "its team has neither `estimate` nor `values(phi)`; give it one, or, if it learns a `policy`, "
                    'declare family = "control"'
                )
            return self.truth.score(snapshot.team.values)

        return Scorer(score, self.problem.error_scale)

    def reference_curves(self, learner: Learner, checkpoints: Sequence[int], work: float) -> Arrays:
        rule = self.rule(learner)
        estimates = ode_estimates(self.problem, rule, checkpoints, work) if rule else None
        return {} if estimates is None else {"ode_error": self.errors(learner).score(estimates)["value_error"]}

    def diagnose(self, learner: Learner, result: Result) -> Iterator[str]:
        rule = self.rule(learner)
        if rule is None:
            return
        if self.independent and rule.update and rule.reads("first"):
            yield 'It reads sample.first, which all independent samples set. For traces, use sampling="markov".'
        if declared_target(learner).solve:  # the notes below are about reaching TD's fixed point
            yield from super().diagnose(learner, result)
            return
        trace_decay = declared_target(learner).trace_decay
        projection = Projection.of(self.problem, trace_decay) if trace_decay else self.projection
        unstable = self.problem.off_policy and bool((td_poles(projection).real > 0).any())
        broken = [*super().diagnose(learner, result), *broken_assumptions(self.problem, rule, unstable)]
        yield from broken
        if not (broken or result.diverged.any()):
            yield from convergence_notes(self.problem, projection, rule, result.checkpoints[-1])


def _checked_target(name: str, solve: Callable, problem: Problem) -> np.ndarray:
    if not callable(solve):
        raise ValueError(f"{name}: expected `solve` to be a function of the problem, got {type(solve).__name__}")
    target = np.array(validation.finite(name, solve(problem)), np.float64)
    for_each = (problem.n_agents, problem.n_features)
    if target.shape not in (for_each[1:], for_each):
        raise ValueError(
            f"{name}: expected shape (features,) = {for_each[1:]} or (agents, features) = {for_each}, "
            f"got {target.shape}"
        )
    return target
