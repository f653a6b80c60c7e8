"""Checks that a learner keeps the contract, and that it learns. Each failure names its cause and its remedy."""

import warnings
from collections.abc import Iterator

import numpy as np

from cooplab.arguments import require_learner
from cooplab.checks import contract, learning
from cooplab.checks.easy import easy_problem
from cooplab.checks.subject import SHORT_RUN, Subject
from cooplab.messages import Failure, located
from cooplab.tasks import Task, task_for
from ilc_env import Fleet
from learners import Learner, LearnerWarning
from learners.settings import name_of
from mamdp_env import Problem

CHECKS = {
    "shapes": contract.shapes,
    "tracing": contract.tracing,
    "determinism": contract.determinism,
    "unchanged inputs": contract.unchanged_inputs,
    "reach": contract.reach,
    "save and load": contract.save_and_load,
    "engines": contract.engines,
    "bounded variables": learning.bounded_variables,
    "target": learning.target,
}


class CheckFailed(Failure, AssertionError):
    """A learner failed one of `check`'s checks. The message names the check, the cause and the remedy.

    Examples
    --------
    >>> import learners
    >>> try:
    ...     check(learners.TDLearner())
    ... except CheckFailed as failure:
    ...     print(str(failure).partition(":")[0])
    TDLearner failed the check of shapes
    """


def check(learner: Learner, problem: Problem | Fleet | Task | None = None) -> None:
    """Try a learner, and stop at the first check that it fails.

    The checks are: shapes, a rule that traces, determinism, unchanged inputs, no reach beyond the neighbours, save and
    load, agreement between engines, bounded variables, and convergence to the declared target.

    Parameters
    ----------
    learner : Learner
        Its class attribute `family` tells what it learns: "td" (the default), "control" or "ilc".
    problem : Problem or Fleet, optional
        By default a small, easy one for that family.

    Raises
    ------
    CheckFailed

    Examples
    --------
    >>> import learners
    >>> check(learners.ConsensusTD())
    """
    for _ in passed(learner, problem):
        pass


def passed(learner: Learner, problem: Problem | Fleet | Task | None = None) -> Iterator[str]:
    """Yield the name of each check as it passes."""
    require_learner("learner", learner)
    task = task_for(easy_problem(learner) if problem is None else problem, sampling="markov", steps=SHORT_RUN)
    subject = Subject(learner, task.for_learner(learner))
    subject.task.target(learner)  # a bad one is refused before any run
    for name, find_fault in CHECKS.items():
        if name == "reach" and not subject.is_networked:
            continue
        failed = f"{name_of(learner)} failed the check of {name}"
        try:
            with warnings.catch_warnings(action="ignore", category=LearnerWarning), np.errstate(all="ignore"):
                fault = find_fault(subject)
        except Exception as error:
            raise CheckFailed(f"{failed}: {located(error)}") from error
        if fault:
            raise CheckFailed(f"{failed}: {fault}")
        yield name
