"""The unit of work: one learner on one task, for some seeds."""

import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np

from cooplab.engines import mpi
from cooplab.engines.stepping import Progress, step_rule
from cooplab.messages import located, unknown
from cooplab.running.loop import standard_loop
from cooplab.tasks import Result, Snapshot, Task
from learners import Learner, LearnerWarning
from learners.rules.compiler.stepper import CompiledStepper
from learners.rules.feeds import seeded_floats
from learners.rules.rule import Rule
from learners.rules.stepper import Stepper

ENGINES = ("auto", "compiled", "numpy", "env", "mpi")
DIVERGED = 1e3  # times the scorer's scale, or the first error if that is larger

_WARNINGS = threading.RLock()  # the filters belong to the whole process


@dataclass(frozen=True)
class JobFailure:
    """Why a job gave no result: an error with its file and line, or the loss of its worker."""

    cause: str


@dataclass(frozen=True)
class Job:
    """All that a thread or another process needs to compute a `Result`. On the engine "env" there is one seed."""

    task: Task
    learner: Learner
    engine: str
    seeds: tuple[int, ...]
    checkpoints: tuple[int, ...]
    record: Sequence[str] = ()

    @property
    def size(self) -> int:
        """Its steps, over all seeds."""
        return len(self.seeds) * self.checkpoints[-1]

    def attempt(self, progress: Progress = lambda _: None) -> Result | JobFailure:
        """As `run`, but return a failure in place of an error."""
        try:
            return self.run(progress)
        except Exception as error:
            return JobFailure(located(error))

    def run(self, progress: Progress = lambda _: None) -> Result:
        """Run the learner and score it at each checkpoint. `progress` is called with each batch of steps."""
        scorer = self.task.scorer(self.learner, self.seeds, self.checkpoints[-1])
        scores = []
        costs = []
        recorded = []
        # Only teams warn, and jobs on the other engines must not wait for one another.
        listening: AbstractContextManager[list[str]] = _collecting_notes() if self.engine == "env" else nullcontext([])
        with np.errstate(all="ignore"), listening as notes:
            for snapshot in self._snapshots(progress):
                variables = dict(snapshot.variables)
                if snapshot.estimate is not None:
                    estimate = self._for_each_agent(snapshot.estimate)
                    snapshot = snapshot._replace(estimate=estimate)
                    if "estimate" in self.record:
                        variables["estimate"] = estimate
                scores.append(scorer.score(snapshot))
                costs.append((snapshot.floats_sent, snapshot.bits_sent))
                recorded.append(variables)
            notes += getattr(snapshot.team, "notes", ())

        # A NaN would vanish from a mean over the seeds.
        metrics = {name: np.where(np.isnan(x), np.inf, x) for name, x in _stacked(scores).items()}
        error = next(iter(metrics.values()))
        limit = DIVERGED * np.maximum(scorer.scale, error[:, 0])
        floats_sent, bits_sent = np.array(costs, float).reshape(len(costs), 2, -1).transpose(1, 2, 0)
        return Result(
            checkpoints=self.checkpoints,
            seeds=np.array(self.seeds),
            diverged=np.isinf(error).any(axis=1) | (error.max(axis=1) > limit),
            notes=np.full(len(self.seeds), "\n".join(dict.fromkeys(notes))),
            metrics=metrics,
            costs={"floats_sent": floats_sent, "bits_sent": bits_sent},
            recorded=_stacked(recorded),
            estimate=snapshot.estimate,
        )

    def _snapshots(self, progress: Progress) -> Iterator[Snapshot]:
        if self.engine == "env":
            [seed] = self.seeds
            return standard_loop(self.task, self.learner, seed, self.checkpoints, self.record, progress)
        if self.engine == "mpi":
            return mpi.lead(self, progress)
        kind = CompiledStepper if self.engine == "compiled" else Stepper
        rule = self.task.rule(self.learner)
        assert rule is not None
        stepper = kind(rule, self.seeds)
        return step_rule(stepper, self.task.sampler(self.seeds), self.checkpoints, self.record, progress)

    def _for_each_agent(self, estimate: np.ndarray) -> np.ndarray:
        """A centralised learner's one estimate stands for every agent's."""
        n_agents, width = shape = self.task.estimate_shape
        if estimate.shape[1:] == shape:
            return estimate
        if estimate.shape[1:] != (1, width):
            raise ValueError(f"estimate: expected shape (agents, features) = {shape}, got {estimate.shape[1:]}")
        return np.repeat(estimate, n_agents, axis=1)


def _stacked(rows: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Stack each variable's values at the checkpoints, as `(seeds, checkpoints, ...)`."""
    return {name: np.stack([row[name] for row in rows], axis=1) for name in rows[0]}


@contextmanager
def _collecting_notes() -> Iterator[list[str]]:
    """Yield a list that receives the text of each `LearnerWarning`. Other warnings are shown as usual."""
    notes: list[str] = []
    with _WARNINGS, warnings.catch_warnings(action="always", category=LearnerWarning):
        show = warnings.showwarning

        def collect(message: Warning | str, category: type[Warning], *place: object) -> None:
            if issubclass(category, LearnerWarning):
                notes.append(str(message))
            else:
                show(message, category, *place)  # type: ignore[arg-type]

        warnings.showwarning = collect  # type: ignore[assignment]
        yield notes


def choose_engine(asked: str, rule: Rule | None, steps: int, n_seeds: int) -> str:
    """Return the engine that was asked for, or for "auto" the fastest that can run this rule."""
    if asked not in ENGINES:
        raise unknown("engine", asked, ENGINES)
    if asked == "env" or (asked == "auto" and rule is None):
        return "env"
    if rule is None:
        raise ValueError(f"engine: {asked!r} runs only subclasses of TDLearner; use 'env' or 'auto'")
    if asked == "auto":
        numpy_seconds = steps * (5e-5 + 1e-8 * n_seeds * rule.size)
        return "compiled" if rule.compiles and numpy_seconds > 0.05 else "numpy"  # about the time to compile
    if (asked == "compiled" and not rule.compiles) or (asked == "mpi" and rule.update is None):
        obstacle = rule.obstacle or "its update calls ridge_solve"
        raise ValueError(f"engine: {asked!r} cannot run {rule.name}, so use 'auto', or mend this: {obstacle}")
    return asked


def groups_of(seeds: Sequence[int], steps: int, rule: Rule | None, engine: str, workers: int) -> list[tuple[int, ...]]:
    """Split the seeds into jobs: large enough to spread the interpreter's cost, and small enough to fit the cache."""
    size = 1
    if rule and rule.update and engine != "env":
        most = 256
        if engine == "compiled":
            per_worker = math.ceil(len(seeds) / workers)
            most = min(max(16, 2**15 // steps), per_worker)
        floats_per_seed = rule.size + 32 * seeded_floats(rule)
        size = max(1, min(most, 2**16 // floats_per_seed))
    return [tuple(seeds[first : first + size]) for first in range(0, len(seeds), size)]
