"""The exact curves that a report lays over the simulated ones, as far as a few seconds' work reaches."""

from collections.abc import Sequence

import numpy as np

from cooplab.running.cases import Case
from cooplab.tasks import ProblemTask
from cooplab.theory import NotExact
from cooplab.theory.moments import Moments

WORK = 6e10  # arithmetic operations for all the curves of one run; the interpreter costs about 5e5 a step
TOO_DEAR = "a run spends only seconds on it; cooplab.predict goes further"


def curves_of(case: Case, checkpoints: Sequence[int], work: float) -> tuple[dict[str, np.ndarray], str | None]:
    """Return the task's own curves and the expected error, and a note on why that is missing or cut short."""
    curves = case.task.reference_curves(case.learner, checkpoints, work)
    try:
        if "predicted_error" not in curves:
            curves["predicted_error"] = _expected_error(case, checkpoints, work)
    except NotExact as reason:
        return curves, f"It has no predicted curve: {reason}."
    reached = len(curves["predicted_error"])
    if reached < len(checkpoints):
        return curves, f"Its predicted curve ends at step {checkpoints[reached - 1]:,}: {TOO_DEAR}."
    return curves, None


def _expected_error(case: Case, checkpoints: Sequence[int], work: float) -> np.ndarray:
    """Return it at the first checkpoints, as many as the work allows."""
    if case.task.family == "ilc":
        raise NotExact("the closed form is for the paper's filter with a given similarity, on the paper's fleet")
    if not isinstance(case.task, ProblemTask):
        raise NotExact("the theory covers policy evaluation on a Problem")
    if not case.task.independent:
        raise NotExact('the theory takes independent samples, which are sampling="iid"')
    moments = Moments(case.task, case.learner)
    reached = [step for step in checkpoints if moments.fits(step, work)]
    if not any(reached):
        raise NotExact(TOO_DEAR)
    return moments.curves(reached)["value_error"]
