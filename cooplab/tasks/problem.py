"""Policy evaluation on a known model."""

import dataclasses
import functools
import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from pettingzoo import ParallelEnv

import mamdp_env
from cooplab.tasks import dynamics
from cooplab.tasks.actions import ActionAudit
from cooplab.tasks.control import ControlTask
from cooplab.tasks.evaluation import EvaluationTask, declared_target
from cooplab.tasks.result import Result
from cooplab.tasks.scores import TrueValues, ValueErrors
from cooplab.tasks.task import Arrays, Scorer, Snapshot, Task
from learners import Learner, Target
from mamdp_env import Briefing, Problem, oracle, sampling
from mamdp_env.oracle.values import Projection

_LOADING = threading.Lock()


@dataclass(frozen=True, eq=False)
class ProblemTask(EvaluationTask):
    """A problem, with `independent` samples from the weights `d`, or else with samples along a trajectory."""

    problem: Problem
    independent: bool
    _errors: dict[Target, ValueErrors] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        sizes = repr(self.problem).removeprefix("Problem(").removesuffix(")")
        return f"{sizes}, {'independent samples' if self.independent else 'samples along one trajectory'}"

    @cached_property
    def briefing(self) -> Briefing:
        known = {name: getattr(self.problem, name) for name in ("network", "n_features", "discount", "feature_norm")}
        return Briefing(**known)

    @cached_property
    def digest(self) -> str:
        problem, digest = self.problem, hashlib.sha256()
        parts = [getattr(problem.model, field.name) for field in dataclasses.fields(problem.model)]
        parts += [problem.features, problem.policies, problem.start, problem.terminal, problem.discount]
        parts += [problem.network.link_failure, problem.network.message_loss, problem.network.period]
        for part in [*parts, problem.network.senders, problem.network.degrees, self.independent]:
            digest.update(np.ascontiguousarray(0 if part is None else part).data)
        return digest.hexdigest()

    @property
    def nbytes(self) -> int:
        parts = [*vars(self.problem).values(), *vars(self.problem.model).values()]
        return sum(part.nbytes for part in parts if isinstance(part, np.ndarray))

    @cached_property
    def projection(self) -> Projection:
        return Projection.of(self.problem)

    @cached_property
    def scale(self) -> float:
        """meanᵢ E[rᵢ²] times the square of the horizon: about the most that a sound learner's error can be."""
        problem, model = self.problem, self.problem.model
        weights = problem.visit_frequencies[model.row // model.n_summaries] * problem.chances
        energy = weights @ np.einsum("ri,ri->r", model.rewards, model.rewards)[model.reward_row] / problem.n_agents
        if model.action_rewards is not None:
            energy += np.mean(model.action_rewards**2)
        return float(energy / (1 - problem.discount * (weights @ ~problem.terminal[model.next_state])) ** 2)

    @cached_property
    def truth(self) -> TrueValues:
        return TrueValues.of(self.problem)

    @cached_property
    def _control(self) -> ControlTask:
        return ControlTask(self.problem)

    def for_learner(self, learner: Learner) -> Task:
        if getattr(learner, "family", None) == "control":
            return self._control
        return self

    def errors(self, learner: Learner) -> ValueErrors:
        """Return the errors against the θ* that the learner declares."""
        declared = declared_target(learner)
        if declared.trace_decay and self.independent:
            raise ValueError(
                'sampling: traces need one trajectory, or they are never carried over; use sampling="markov"'
            )
        if declared not in self._errors:
            if declared.msbe:
                target = oracle.msbe_minimizer(self.problem)
            elif declared.trace_decay:
                target = oracle.fixed_point(self.problem, declared.trace_decay)
            else:
                target = self.projection.solve(self.projection.forcing.mean(axis=0))
            self._errors[declared] = ValueErrors.of(self.projection, target, self.truth)
        return self._errors[declared]

    def target(self, learner: Learner) -> np.ndarray:
        return self.errors(learner).target

    def environment(self, steps: int) -> ParallelEnv:
        if self.independent:  # episodes of one step, which start from the weights `d`
            problem, max_cycles = dataclasses.replace(self.problem, start=self.problem.visit_frequencies), 1
        else:
            problem, max_cycles = self.problem, steps + 1
        env = mamdp_env.parallel_env(problem, max_cycles=max_cycles, dtype=np.float64)
        return ActionAudit(env, problem.policies) if problem.policies.shape[-1] > 1 else env

    def sampler(self, seeds: Sequence[int]) -> sampling.Sampler:
        with _LOADING:
            return sampling.Sampler(self.problem, seeds, self.independent, _compiled_walk())

    def scorer(self, learner: Learner, seeds: Sequence[int], steps: int) -> Scorer:
        errors = self.errors(learner)

        def score(snapshot: Snapshot) -> Arrays:
            if snapshot.estimate is not None:
                return errors.score(snapshot.estimate)
            if not callable(getattr(snapshot.team, "values", None)):
                raise ValueError(
                    "its team has neither `estimate` nor `values(phi)`; give it one, or, if it learns a `policy`, "
                    'declare family = "control"'
                )
            return self.truth.score(snapshot.team.values)

        return Scorer(score, self.scale)

    def reference_curves(self, learner: Learner, checkpoints: Sequence[int], work: float) -> Arrays:
        rule = self.rule(learner)
        estimates = dynamics.ode_estimates(self.problem, rule, checkpoints, work) if rule else None
        return {} if estimates is None else {"ode_error": self.errors(learner).score(estimates)["value_error"]}

    def diagnose(self, learner: Learner, result: Result) -> Iterator[str]:
        if rule := self.rule(learner):
            if self.independent and rule.update and any(node.key == "first" for node in rule.update.reads("sample")):
                yield 'It reads sample.first, which all independent samples set. For traces, use sampling="markov".'
            if not result.diverged.any():
                yield from dynamics.convergence_notes(self.problem, rule, result, self.scale)


@functools.cache
def _compiled_walk() -> Callable:
    import numba.extending

    numba.extending.register_jitable(forceinline=True)(sampling.pick)
    return numba.njit(sampling.walk, nogil=True, cache=True)
