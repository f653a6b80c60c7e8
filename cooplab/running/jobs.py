"""The unit of work: one learner on one task, for some seeds."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from cooplab.engines import mpi
from cooplab.engines.compiled import CompiledStepper
from cooplab.engines.stepping import Progress, Snapshot, step_rule, step_team
from cooplab.messages import located, unknown
from cooplab.tasks import ForeignTask, Task, estimate_shape
from learners import LearnerWarning, TDLearner
from learners.td.rule import Rule
from learners.td.stepper import Stepper

ENGINES = ("auto", "compiled", "numpy", "env", "mpi")
DIVERGED = 1e3  # times the task's scale, or the first error if that is larger
RECORDED = "recorded "

Outcome = dict[str, np.ndarray]  # every array has a leading axis of seeds


@dataclass(frozen=True)
class Job:
    task: Task
    learner: Any
    engine: str
    seeds: tuple[int, ...]
    checkpoints: tuple[int, ...]
    record: tuple[str, ...] = ()

    def attempt(self, progress: Progress = lambda _: None) -> Outcome | str:
        """Return the outcome or, if the learner raises, the error with its file and line."""
        try:
            return self.run(progress)
        except Exception as error:
            return located(error)

    def run(self, progress: Progress = lambda _: None) -> Outcome:
        scorer = self.task.scorer(self.learner, self.seeds, self.checkpoints[-1])
        rows: list[dict[str, Any]] = []
        with np.errstate(all="ignore"):
            for snapshot in self._snapshots(progress):
                estimate = self._over_agents(snapshot.estimate)
                variables = {**snapshot.variables, **({"estimate": estimate} if "estimate" in self.record else {})}
                scores = scorer.score(estimate, snapshot.env)
                sent = np.full(len(self.seeds), snapshot.floats_sent)
                rows.append({**scores, "floats_sent": sent, **{RECORDED + name: x for name, x in variables.items()}})
        rows += [rows[-1]] * (len(self.checkpoints) - len(rows))  # a fleet that ran away was stopped
        outcome = {name: np.stack([row[name] for row in rows], axis=1) for name in rows[0]}
        for name in scores:  # NaN would vanish from a mean
            outcome[name][np.isnan(outcome[name])] = np.inf
        error = outcome[next(iter(scores))]
        diverged = ~np.isfinite(error).all(axis=1) | (
            error.max(axis=1) > DIVERGED * np.maximum(scorer.scale, error[:, 0])
        )
        notes = np.full(len(self.seeds), " ".join(snapshot.notes))
        return {**outcome, "estimate": estimate, "diverged": diverged, "notes": notes, "seed": np.array(self.seeds)}

    def _snapshots(self, progress: Progress) -> Iterator[Snapshot]:
        task, steps = self.task, self.checkpoints[-1]
        if self.engine == "mpi":
            return mpi.lead(self, progress)
        if self.engine == "env":
            env = task.environment(steps)
            briefing = task.briefing if isinstance(task, ForeignTask) else env.briefing
            return step_team(self.learner, env, briefing, self.seeds[0], self.checkpoints, self.record, progress)
        kind = CompiledStepper if self.engine == "compiled" else Stepper
        stepper = kind(Rule(self.learner, task.briefing), len(self.seeds))
        sampler = task.sampler(self.seeds)  # type: ignore[union-attr]
        return step_rule(stepper, sampler, self.seeds, self.checkpoints, self.record, progress)

    def _over_agents(self, estimate: np.ndarray) -> np.ndarray:
        """A centralised learner's one estimate stands for every agent's."""
        shape = estimate_shape(self.task)
        if estimate.shape[1:] == shape:
            return estimate
        if estimate.shape[1:] != (1, shape[1]):
            raise ValueError(f"estimate: expected shape (agents, features) = {shape}, got {estimate.shape[1:]}")
        return np.repeat(estimate, shape[0], axis=1)


def attempt_pickled(job: bytes) -> Outcome | str:
    """Run a job on another process, which gets a user's classes and functions by value."""
    with warnings.catch_warnings(action="ignore", category=LearnerWarning):
        return cloudpickle.loads(job).attempt()


def choose_engine(asked: str, rule: Rule | None, steps: int, n_seeds: int) -> str:
    """Return the engine that was asked for, or for "auto" the fastest that can run this rule."""
    if asked not in ENGINES:
        raise unknown("engine", asked, ENGINES)
    if asked == "env" or (asked == "auto" and rule is None):
        return "env"
    if rule is None:
        raise ValueError(f"engine: {asked!r} runs only subclasses of TDLearner; use 'env' or 'auto'")
    compiles = rule.update is not None and not rule.update.reads("ridge_solve")
    if asked == "auto":
        numpy_seconds = steps * (5e-5 + 1e-8 * n_seeds * rule.size)
        return "compiled" if compiles and numpy_seconds > 0.05 else "numpy"  # about the time to compile
    if (asked == "compiled" and not compiles) or (asked == "mpi" and rule.update is None):
        obstacle = rule.obstacle or "its update calls ridge_solve"
        raise ValueError(f"engine: {asked!r} cannot run {rule.name}, so use 'auto', or mend this: {obstacle}")
    return asked


def rule_of(learner: Any, task: Task) -> Rule | None:
    """Return the learner as a rule, unless it steps in a way of its own."""
    is_rule = isinstance(learner, TDLearner) and type(learner).start is TDLearner.start
    return Rule(learner, task.briefing) if is_rule else None


def groups_of(
    seeds: Sequence[int], steps: int, task: Task, rule: Rule | None, engine: str, workers: int
) -> list[tuple[int, ...]]:
    """Split the seeds into jobs: large enough to spread the interpreter's cost, and small enough to fit the cache."""
    size = 1
    if rule and rule.update and engine != "env" and not isinstance(task, ForeignTask):
        most = min(max(16, 2**15 // steps), -(-len(seeds) // workers)) if engine == "compiled" else 256
        size = max(1, min(most, 2**16 // (rule.size + 32 * rule.floats_a_step)))
    return [tuple(seeds[first : first + size]) for first in range(0, len(seeds), size)]
