"""The exact curves that a report lays over the simulated ones, as far as a few seconds' work reaches."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cooplab.running.cases import Case
from cooplab.tasks import ProblemTask
from cooplab.theory import NotExact
from cooplab.theory.moments import Moments

WORK = 6e10  # arithmetic operations for all the curves of one run; the interpreter costs about 5e5 a step


def curves_of(case: Case, checkpoints: Sequence[int], work: float) -> dict[str, np.ndarray]:
    """Return the task's own curves and, where the theory of linear rules holds, the expected error."""
    curves = case.task.reference_curves(case.learner, checkpoints, work)
    if case.rule and isinstance(case.task, ProblemTask) and case.task.independent:
        n_agents = case.rule.network.n_agents
        size = case.rule.size // n_agents
        per_step = 5e5 + 10 * n_agents * size**3 + 10 * (n_agents + 4) * case.rule.n_features**4
        reached = [step for step in checkpoints if (step + 100) * per_step + 10 * n_agents**3 <= work]
        if len(reached) > 1:
            with suppress(NotExact):
                curves["predicted_error"] = Moments(case.task, case.learner).curves(reached)["value_error"]
    return curves
