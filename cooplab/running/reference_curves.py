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
        with suppress(NotExact):
            moments = Moments(case.task, case.learner)
            reached = [step for step in checkpoints if moments.fits(step, work)]
            if any(reached):
                curves["predicted_error"] = moments.curves(reached)["value_error"]
    return curves
