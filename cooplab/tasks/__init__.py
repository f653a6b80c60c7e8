"""A problem, a fleet or a foreign environment, as the runner sees it: a source of samples, and a score."""

from collections.abc import Sequence
from typing import Any

from pettingzoo import ParallelEnv

import ilc_env
from cooplab.messages import unknown
from cooplab.tasks.fleet import FleetTask
from cooplab.tasks.foreign import ForeignTask
from cooplab.tasks.problem import ProblemTask
from cooplab.tasks.scores import ValueErrors
from mamdp_env import Briefing, Problem

__all__ = ["FleetTask", "ForeignTask", "ProblemTask", "Task", "ValueErrors", "estimate_shape", "task_for"]

Task = ProblemTask | FleetTask | ForeignTask


def estimate_shape(task: Task) -> tuple[int, int]:
    known: Any = task.briefing
    return known.n_agents, known.n_features if task.family == "td" else known.lifted_outputs


def task_for(problem: Any, sampling: str, briefing: Briefing | None, seeds: Sequence[int], steps: int) -> Task:
    """Return the task for whatever the user asked to run on."""
    if sampling not in ("iid", "markov"):
        raise unknown("sampling", sampling, ("iid", "markov"))
    if isinstance(problem, Problem):
        return ProblemTask(problem, sampling == "iid")
    if isinstance(problem, ilc_env.Fleet):
        return FleetTask(problem)
    if not isinstance(problem, ParallelEnv):
        raise TypeError(
            f"problem: expected a Problem, a Fleet or a PettingZoo ParallelEnv, got {type(problem).__name__}"
        )
    if briefing is None or briefing.policy is None:
        raise ValueError("briefing: an environment needs briefing=Briefing.for_env(env, network, features, discount)")
    return ForeignTask(problem, briefing).collect(seeds, steps)
