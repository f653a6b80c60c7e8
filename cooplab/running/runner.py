"""Runs learners on a problem and scores them."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import xarray as xr

from cooplab.engines import mpi
from cooplab.messages import Failure, located, raised_by_user
from cooplab.reporting import compare
from cooplab.running import diagnosis, overlays, results
from cooplab.running.cases import Case, log_grid, named, seed_list
from cooplab.running.execution import Report, execute
from cooplab.running.grid import Grid, Point
from cooplab.running.jobs import Job, choose_engine, groups_of, rule_of
from cooplab.running.store import Store
from cooplab.tasks import ProblemTask, Task, task_for
from learners import LearnerWarning
from mamdp_env import Briefing, inputs


class LearnerFailed(Failure):
    """Some learners raised errors. `results` holds those of the others, or None if there are none."""

    def __init__(self, message: str, results: xr.Dataset | None = None) -> None:
        super().__init__(message)
        self.results = results


def run(
    problem: Any,
    learners: Any,
    steps: int = 10_000,
    seeds: int | Sequence[int] = 8,
    *,
    sampling: str = "iid",
    engine: str = "auto",
    threads: int | None = None,
    record: Sequence[str] = (),
    sweep: Mapping[str, Sequence[Any]] | None = None,
    theory: bool = False,
    briefing: Briefing | None = None,
    executor: Executor | None = None,
) -> xr.Dataset:
    """Run each learner on the same samples, and return the errors over learner, seed and step.

    :param problem: A `Problem`, a `Fleet`, or any PettingZoo parallel environment together with a `briefing`.
    :param learners: A dict from names to learners, a list, or one learner.
    :param steps: The number of updates, which for a fleet are trials.
    :param seeds: A count, or the seeds themselves.
    :param sampling: "iid" for independent samples from the weights `d`, or "markov" for one trajectory.
    :param engine: "compiled", "numpy", "env", "mpi", or "auto" for the fastest that can run each learner.
    :param threads: For compiled rules; by default one for each core.
    :param record: Names of variables to keep at every checkpoint. "estimate" keeps the estimates, as `trajectory`.
    :param sweep: Lists of values, by keys such as "learners.mine.gain", "learners.*.step_size" or
        "problem.network.link_failure". Each key becomes a dimension of the results.
    :param theory: Whether to add the exact curves, `predicted_error` and `ode_error`, where they exist.
    :param executor: Any `concurrent.futures.Executor`, to run the jobs in place of the threads.

    A run that needs a second look gives a `LearnerWarning`, whose text is also in the results' `notes`. If a learner
    raises an error, the others still run, and `LearnerFailed` carries their results.
    """
    plan = Plan(steps, seeds, sampling, engine, threads, record, sweep, theory, briefing)

    def work() -> xr.Dataset:
        return plan.carry_out(problem, named(learners), executor=executor)

    found = mpi.on_every_rank(work) if engine == "mpi" else work()
    for note in compare.notes(found):
        warnings.warn(note, LearnerWarning, stacklevel=2)
    return found


@dataclass
class Plan:
    """How to run: all of `run`'s arguments but the problem, the learners and the executor."""

    steps: int
    seeds: int | Sequence[int]
    sampling: str = "iid"
    engine: str = "auto"
    threads: int | None = None
    record: Sequence[str] = ()
    sweep: Mapping[str, Sequence[Any]] | None = None
    theory: bool = False
    briefing: Briefing | None = None

    def __post_init__(self) -> None:
        self._seeds, self._checkpoints = seed_list(self.seeds), log_grid(self.steps)
        self._record = (self.record,) if isinstance(self.record, str) else tuple(map(str, self.record))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._threads = cores if self.threads is None else inputs.count("threads", self.threads)

    def carry_out(
        self,
        problem: Any,
        learners: Mapping[str, Any],
        build: Callable[[str | None, Any], Any] = lambda _, given: given,
        executor: Executor | None = None,
        store: Store | None = None,
        report: Report | None = None,
    ) -> xr.Dataset:
        """A study passes tables for the problem and the learners, with `build(name, table)` to make objects of them."""
        if executor and self.engine == "mpi":
            raise ValueError("engine: 'mpi' runs on its own ranks, so it takes no executor or scheduler")
        grid = Grid(self.sweep, list(learners))
        cases = self._cases(grid, problem, learners, build, store)
        results.refuse_huge(cases, grid, len(self._seeds), len(self._checkpoints), self._record)
        jobs = [(case, job) for case in cases if not case.failure for job in self._jobs(case, store)]
        with warnings.catch_warnings(action="ignore", category=LearnerWarning):  # these become notes
            execute(jobs, store.keep if store else lambda *_: None, self._threads, executor, report)

        failures = {case.name: f"{case.name} failed: {case.failure}" for case in cases if case.failure}
        sound = [case for case in cases if case.name not in failures]
        for case in sound:
            case.notes += diagnosis.notes(case, self._seeds, self._checkpoints)
        if self.theory:
            overlays.add(sound, self._checkpoints)
        found = results.assemble(sound, grid, self._seeds, self._checkpoints) if sound else None
        if found is None or failures:
            raise LearnerFailed("\n".join(failures.values()), found)
        return found

    def _cases(
        self, grid: Grid, problem: Any, learners: Mapping[str, Any], build: Callable, store: Store | None
    ) -> list[Case]:
        """Build and check everything first, so that bad input is refused before any work is done."""
        tasks: dict[Point, Task] = {}
        problems, cases = {}, []
        for name, given in learners.items():
            for point in grid.points(name):
                setting = grid.of_problem(point)
                if setting not in tasks:
                    problems[setting] = grid.apply(problem, setting, "problem.")
                    built = build(None, problems[setting])
                    tasks[setting] = task_for(built, self.sampling, self.briefing, self._seeds, self._checkpoints[-1])
                cases.append(case := Case(name, point, tasks[setting], None))
                try:
                    learner = grid.apply(given, point, "learners.*.", f"learners.{name}.")
                    self._prepare(case, build(name, learner), stored=store is not None)
                except Exception as error:
                    if not isinstance(error, Failure) and not raised_by_user(error):
                        raise
                    case.failure = str(error) if isinstance(error, Failure) else located(error)
                if store and not case.failure:
                    # A problem may come from more than its table, as from a registered Gymnasium environment.
                    content = case.task.digest if isinstance(case.task, ProblemTask) else None
                    how = [self._checkpoints, self.sampling, self.engine, self._record, content]
                    case.key = store.key(problems[setting], learner, how)
        return cases

    def _prepare(self, case: Case, learner: Any, stored: bool) -> None:
        task = case.task
        if not callable(getattr(learner, "start", None)):
            raise ValueError(f"learners: {case.name!r} is a {type(learner).__name__}, which has no method `start`")
        if getattr(learner, "family", task.family) != task.family:
            needs = "a Fleet" if task.family == "td" else "a Problem"
            raise ValueError(f"learners: {type(learner).__name__} runs on {needs}, and cannot run on this")
        case.learner, case.rule = learner, rule_of(learner, task)
        case.engine = choose_engine(self.engine, case.rule, self.steps, len(self._seeds))
        if isinstance(task, ProblemTask):
            case.exact["target"] = task.target(learner)
        if case.rule is None and type(learner).__module__.startswith("learners."):
            learner.start(task.briefing)  # settings that do not suit the task are bad input, not a failure
        elif case.rule is None and stored:  # so that the files which it reads as it starts enter the key
            with suppress(Exception):  # its job reports the error
                learner.start(task.briefing, seed=self._seeds[0])

    def _jobs(self, case: Case, store: Store | None) -> list[Job]:
        case.outcomes = store.kept(case) if store else []
        done = {seed for outcome in case.outcomes for seed in outcome["seed"].tolist()}
        missing = [seed for seed in self._seeds if seed not in done]
        groups = groups_of(missing, self._checkpoints[-1], case.task, case.rule, case.engine, self._threads)
        return [Job(case.task, case.learner, case.engine, seeds, self._checkpoints, self._record) for seeds in groups]
