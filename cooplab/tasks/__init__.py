"""What learners are run on: a source of samples, and a way to score. Each kind of task is one file."""

from collections.abc import Sequence

from pettingzoo import ParallelEnv

from cooplab.messages import unknown
from cooplab.tasks.control import ControlTask
from cooplab.tasks.external import ExternalTask
from cooplab.tasks.fleet import FleetTask
from cooplab.tasks.local import LocalTask
from cooplab.tasks.problem import ProblemTask
from cooplab.tasks.result import Result
from cooplab.tasks.scores import ValueErrors
from cooplab.tasks.task import Scorer, Snapshot, Task
from ilc_env import Fleet
from mamdp_env import Briefing, LocalProblem, Problem

__all__ = [
    "ControlTask",
    "ExternalTask",
    "FleetTask",
    "ProblemTask",
    "Result",
    "Scorer",
    "Snapshot",
    "Task",
    "ValueErrors",
    "task_for",
]

SAMPLINGS = ("iid", "markov")


def task_for(
    problem: object,
    sampling: str = "iid",
    briefing: Briefing | None = None,
    seeds: Sequence[int] = (0,),
    steps: int = 1,
) -> Task:
    """Return the task for whatever the user asked to run on. The arguments are those of `cooplab.run`."""
    if sampling not in SAMPLINGS:
        raise unknown("sampling", sampling, SAMPLINGS)
    if isinstance(problem, Task):
        return problem
    if isinstance(problem, Problem):
        return ProblemTask(problem, independent=sampling == "iid")
    if isinstance(problem, LocalProblem):
        return LocalTask(problem, independent=sampling == "iid")
    if isinstance(problem, Fleet):
        return FleetTask(problem)
    if isinstance(problem, ParallelEnv):
        return ExternalTask.record(problem, briefing, seeds, steps)
    kinds = "a Problem, a LocalProblem, a Fleet, a PettingZoo ParallelEnv or a subclass of cooplab.Task"
    raise TypeError(f"problem: expected {kinds}, got {type(problem).__name__}")
