"""Checks that a learner learns, in one long run. Each returns what is wrong, or None."""

import numpy as np

from cooplab.checks.subject import SHORT, TAIL, Subject
from cooplab.tasks import ControlTask, ProblemTask, ValueErrors
from learners import Target

ERROR_LEFT = 0.02  # the share of its first error that a learner may keep
BIAS_LEFT = 0.001  # the same without the noise. Values that are 3% too large leave about this
GAP_LEFT = 0.25  # the same for a policy, which may still explore


def bounded_variables(subject: Subject) -> str | None:
    run = subject.long_run
    steps = run.checkpoints[-1]
    early = np.array(run.checkpoints) <= steps / 10
    # A fleet's filter may rightly count its trials, and a policy's logits grow until it is greedy.
    allowed_growth = 5 if subject.task.family == "td" else 1000
    for name, recorded in run.recorded.items():
        if recorded.dtype.kind != "f":
            continue  # a counter
        path = recorded[0].reshape(len(early), -1).astype(np.float64)
        unused = np.isnan(path) & np.isnan(path[0])  # NaN from the start marks a slot that is not in use
        sizes = np.abs(path).max(axis=1, initial=0, where=~unused)
        if not sizes[-1] <= max(100, allowed_growth * sizes[early].max()):
            return (
                f"{name!r} keeps growing, to {sizes[-1]:.3g} after {steps:,} steps; check the signs and "
                "lower the step size, and keep running means rather than sums"
            )
    return None


def target(subject: Subject) -> str | None:
    task, run = subject.task, subject.long_run
    errors = run.error[0]
    if isinstance(task, ControlTask):
        if errors[-1] <= GAP_LEFT * errors[0]:
            return None
        return (
            f"its optimality gap went from {errors[0]:.3g} to {errors[-1]:.3g}, not below {GAP_LEFT * errors[0]:.3g}; "
            "check that it explores, the sign of its update, and that `policy` is the one that it learned"
        )
    if isinstance(task, ProblemTask):
        return _values(subject, task)
    tracking = run.metrics.get("tracking_error", np.zeros((1, 1)))[0]
    if not tracking[-1] <= tracking[0] / 2:
        return f"its tracking error went from {tracking[0]:.3g} to {tracking[-1]:.3g}; `act` must cancel the estimate"
    return _error_left(errors, _yardstick(subject, errors))


def _values(subject: Subject, task: ProblemTask) -> str | None:
    run, scores = subject.long_run, task.errors(subject.learner)
    if run.estimate is None:
        # Its values may be linear in the features, so it gets as far from the true ones as TD's fixed point is.
        floor = scores.score(scores.target[None, None])["true_value_error"].item()
        return _error_left(run.error[0], _yardstick(subject, run.error[0]), floor)
    misses = run.recorded["estimate"][0] - scores.target
    if getattr(subject.learner, "target", Target()).own_reward:
        misses = run.recorded["estimate"][0] - task.projection.solve(task.projection.forcing)
    misses = misses[:, task.problem.network.honest]
    errors = _value_error(misses, scores)
    yardstick = _yardstick(subject, errors)
    return _error_left(errors, yardstick) or _bias_left(misses[-TAIL:].mean(axis=1), scores, yardstick)


def _error_left(errors: np.ndarray, yardstick: float, floor: float = 0.0) -> str | None:
    allowed = floor + ERROR_LEFT * yardstick
    if errors[-1] <= allowed:
        return None
    return (
        f"its error went from {errors[0]:.3g} to {errors[-1]:.3g}, not below {allowed:.3g}; check "
        "the update and its step size, and that the agents share, or declare another `target`"
    )


def _bias_left(misses: np.ndarray, scores: ValueErrors, yardstick: float) -> str | None:
    """Judge the average of the last `misses` `(checkpoints, features)`, which noise and disagreement barely move."""
    average = misses.mean(axis=0)
    batch_means = misses.reshape(10, -1, len(average)).mean(axis=1)
    bias, spread = _value_error(average[None], scores), _value_error(batch_means - average, scores)
    if bias <= BIAS_LEFT * yardstick + spread:  # the noise in an average is well below that of its terms
        return None
    earlier, later = (_value_error(half.mean(axis=0, keepdims=True), scores) for half in np.split(misses, 2))
    if later < 0.7 * earlier:  # it is still on its way
        return None
    return (
        f"it settles on values that are off by {np.sqrt(bias / yardstick):.0%}; check that the mean of its update "
        "vanishes at TD's fixed point for the mean reward, or declare another `target`"
    )


def _value_error(misses: np.ndarray, scores: ValueErrors) -> np.ndarray:
    """Return the mean squared D-norm of `(..., rows, features)` over the rows."""
    return np.square(misses @ scores.whiten).sum(axis=-1).mean(axis=-1)


def _yardstick(subject: Subject, errors: np.ndarray) -> float:
    """Return the first error or, for a learner that starts at the answer, the task's scale."""
    scale = subject.task.scorer(subject.learner, [0], SHORT).scale
    return float(errors[0] if errors[0] > 1e-20 * scale else scale)
