"""The stages of a run: build and check the cases, run their jobs, and gather what was found."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import xarray as xr

from cooplab.arguments import log_grid, seed_list
from cooplab.messages import Failure, located, raised_by_user, unknown
from cooplab.running import execution, reference_curves, results
from cooplab.running.cases import Case, Finding
from cooplab.running.diagnosis import notes_on
from cooplab.running.execution import ProgressCallback
from cooplab.running.grid import Grid, Point, Sweep
from cooplab.running.jobs import Job, JobFailure, choose_engine, groups_of
from cooplab.running.store import Store
from cooplab.tasks import Result, Task, task_for
from learners import Learner, LearnerWarning
from mamdp_env import Briefing, validation

MAX_TASK_BYTES = 4e9  # for all the problems of a sweep, which are held at once
RUNS_ON = {"td": "a Problem", "control": "a Problem", "ilc": "a Fleet"}

Build = Callable[[str | None, Any], Any]  # (a learner's name, or None for the problem; its description) -> the object
Tasks = Iterator[tuple[Point, Task]]


class LearnerFailed(Failure):
    """Some learners raised errors, or lost their workers. The message gives each cause.

    Attributes
    ----------
    results : xarray.Dataset or None
        The results of the other learners, if there are any.

    Examples
    --------
    >>> import cooplab, learners, mamdp_env
    >>> problem = mamdp_env.problems.boyan_chain([[0]])
    >>> try:
    ...     cooplab.run(problem, {"sound": learners.CentralizedLSTD(), "empty": learners.TDLearner()}, steps=10)
    ... except cooplab.LearnerFailed as failure:
    ...     print(failure.results["learner"].values)
    ['sound']
    """

    def __init__(self, message: str, results: xr.Dataset | None = None) -> None:
        super().__init__(message)
        self.results = results


@dataclass
class Plan:
    """What to compute for each learner. The fields are arguments of `cooplab.run`."""

    steps: int = 10_000
    seeds: int | Sequence[int] = 8
    sampling: str = "iid"
    engine: str = "auto"
    record: Sequence[str] = ()
    sweep: Sweep = field(default_factory=dict)
    theory: bool | Literal["auto"] = False

    def __post_init__(self) -> None:
        self.steps = validation.count("steps", self.steps)
        self._seeds = seed_list(self.seeds)
        is_list = isinstance(self.record, Iterable) and not isinstance(self.record, str)
        self.record = tuple(map(str, self.record if is_list else [self.record]))

    def run(
        self,
        problem: object,
        learners: Mapping[str, object],
        *,
        build: Build = lambda _, given: given,
        briefing: Briefing | None = None,
        threads: int | None = None,
        executor: Executor | None = None,
        store: Store | None = None,
        progress: ProgressCallback | None = None,
    ) -> xr.Dataset:
        """Return the results. A study passes descriptions, which the sweep edits and `build` turns into objects."""
        if executor and self.engine == "mpi":
            raise ValueError("engine: 'mpi' runs on its own ranks, so it takes no executor or scheduler")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = cores if threads is None else validation.count("threads", threads)
        grid = Grid(self.sweep, list(learners))
        failures: dict[str, str] = {}  # by the learner's name
        with warnings.catch_warnings(action="ignore", category=LearnerWarning):  # the jobs turn them into notes
            cases = self._cases(grid, self._tasks(grid, problem, build, briefing), learners, build, failures)
        self._check_record(cases)
        checkpoints = log_grid(self.steps, math.gcd(*(case.task.period for case in cases)) or 1)
        measured = self._measure(cases, checkpoints, failures, threads, executor, store, progress)

        work = reference_curves.WORK / max(1, len(measured))
        findings = [self._finding(case, result, work) for case, result in measured.items()]
        dataset = results.assemble(findings, grid, checkpoints) if findings else None
        if store:
            store.finish()
        if dataset is None or failures:
            raise LearnerFailed("\n".join(f"{name} failed: {cause}" for name, cause in failures.items()), dataset)
        return dataset

    def _tasks(self, grid: Grid, problem: object, build: Build, briefing: Briefing | None) -> Tasks:
        """Build the problems one by one, and refuse them as soon as it is plain that they will not all fit."""
        held = previous = 0  # bytes
        for count, (point, description) in enumerate(grid.variants(problem, "problem."), start=1):
            task = task_for(build(None, description), self.sampling, briefing, self._seeds, self.steps)
            size = task.nbytes
            held += size
            needed = held + (grid.n_problems - count) * min(size, previous)
            if previous and needed > MAX_TASK_BYTES:
                raise ValueError(
                    f"sweep: its {grid.n_problems:,} problems would take about {needed / 1e9:.0f} GB, past the limit "
                    f"of {MAX_TASK_BYTES / 1e9:.0f} GB; split it into several runs"
                )
            previous = size
            yield point, task

    def _cases(
        self, grid: Grid, tasks: Tasks, learners: Mapping[str, object], build: Build, failures: dict[str, str]
    ) -> list[Case]:
        """Build and check everything first, so that bad input is refused before any work is done."""
        outer_shape = (len(learners), *grid.shape, len(self._seeds))
        n_checkpoints = len(log_grid(self.steps))
        cases = []
        for of_problem, task in tasks:
            for name in [name for name in learners if name not in failures]:
                try:
                    for point, description in grid.variants(learners[name], "learners.*.", f"learners.{name}."):
                        case = self._case(name, of_problem | point, task, build(name, description))
                        results.refuse_oversized(case, outer_shape, n_checkpoints, self.record)
                        cases.append(case)
                except Exception as error:
                    if not raised_by_user(error):
                        raise
                    failures[name] = located(error)
        return [case for case in cases if case.name not in failures]

    def _case(self, name: str, point: Point, task: Task, learner: Learner) -> Case:
        kind = type(learner)
        task = task.for_learner(learner)
        family = getattr(learner, "family", task.family)
        if family != task.family:
            needed = RUNS_ON.get(family, f"a task of the family {family!r}")
            raise ValueError(f"learners: {kind.__name__} runs on {needed}, and cannot run on this: {task}")
        rule = task.rule(learner)
        if rule is None and kind.__module__.startswith("learners."):
            learner.start(task.briefing)  # settings that do not suit the task are bad input, not a failure
        engine = choose_engine(self.engine, rule, self.steps, len(self._seeds))
        return Case(name, point, task, learner, rule, engine, task.target(learner))

    def _check_record(self, cases: Sequence[Case]) -> None:
        """Refuse a variable that no learner has. Only a rule's variables are known before it starts."""
        if cases and all(case.rule for case in cases):
            known = {"estimate", *(name for case in cases if case.rule for name in case.rule.names)}
            if absent := set(self.record) - known:
                raise unknown("record: the variable", min(absent), sorted(known))

    def _measure(
        self,
        cases: Sequence[Case],
        checkpoints: tuple[int, ...],
        failures: dict[str, str],
        threads: int,
        executor: Executor | None,
        store: Store | None,
        progress: ProgressCallback | None,
    ) -> dict[Case, Result]:
        """Run the seeds that the store lacks. A learner with a failed job enters `failures`, and has no result."""
        parts: dict[Case, list[Result]] = {case: [] for case in cases}
        shelves = {}
        work = []
        for case in cases:
            # In a sweep over periods, a step within one of this case's rounds shows the end of the last one.
            ends = (step - step % case.task.period for step in checkpoints[:-1])
            job = Job(case.task, case.learner, case.engine, self._seeds, (*ends, self.steps), self.record)
            if store:
                shelves[case] = store.shelf(case, job)
                parts[case] += shelves[case].load()
            stored = {seed for part in parts[case] for seed in part.seeds.tolist()}
            missing = [seed for seed in self._seeds if seed not in stored]
            for seeds in groups_of(missing, self.steps, case.rule, case.engine, threads):
                work.append((case, replace(job, seeds=seeds)))

        count = execution.counter(work, progress)
        if executor:
            outcomes = execution.on_executor(work, failures, count, executor)
        else:
            outcomes = execution.on_threads(work, failures, count, threads)
        with closing(outcomes):
            for case, outcome in outcomes:
                if isinstance(outcome, JobFailure):
                    failures.setdefault(case.name, outcome.cause)
                    continue
                parts[case].append(outcome)
                if store:
                    shelves[case].save(outcome)
        return {case: Result.join(parts[case], self._seeds) for case in cases if case.name not in failures}

    def _finding(self, case: Case, result: Result, work: float) -> Finding:
        """Add the notes and the exact curves. An error in these must not cost the user the finished work."""
        notes = []
        curves: dict = {}
        try:
            notes = notes_on(case, result)
            if self.theory:
                curves, missing = reference_curves.curves_of(case, result.checkpoints, work)
                if missing and self.theory != "auto":
                    notes.append(missing)
        except Exception as error:
            notes.append(f"Its diagnosis or exact curves are missing, after an error: {located(error)}")
        return Finding(case, result, notes, curves)
