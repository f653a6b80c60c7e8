"""Checks that a learner learns, in one long run. Each returns what is wrong, or None."""

from dataclasses import replace

import numpy as np

from cooplab.checks.subject import SHORT_RUN, TAIL, Subject
from cooplab.tasks import ControlTask, ProblemTask
from learners import Target

ERROR_LEFT = 0.02  # the share of its first error that a learner may keep
BIAS_LEFT = 0.001  # the same without the noise. Values that are 3% too large leave about this
GAP_LEFT = 0.25  # the same for a policy, which may still explore
SECOND_RUN = 8  # how many times as long a second run is, where the first leaves a doubt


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
    task = subject.task
    run = subject.long_run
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
    misses, floor = _misses(subject, task)
    errors = _mean_square(misses)
    yardstick = _yardstick(subject, errors)
    if fault := _error_left(errors, yardstick, floor):
        return fault
    bias, noise = _bias(misses)
    if bias + noise <= floor + BIAS_LEFT * yardstick:
        return None

    # A bias, noise and a slow approach all look like this, but only a bias outlasts a much longer run.
    bias, noise = _bias(_misses(replace(subject, multiple=SECOND_RUN), task)[0])
    if bias <= floor + BIAS_LEFT * yardstick + noise:
        return None
    return (
        f"it settles on values that are off by {np.sqrt((bias - floor) / yardstick):.0%}; check that the mean of its "
        "update vanishes at TD's fixed point for the mean reward, or declare another `target`"
    )


def _misses(subject: Subject, task: ProblemTask) -> tuple[np.ndarray, float]:
    """Return how far the honest agents' values are off, and the squared length that is no fault.

    The misses are `(checkpoints, agents, coordinates)`, in which the norm weighted by `d` is the plain one.
    """
    scores = task.errors(subject.learner)
    honest = task.problem.network.honest
    if "estimate" not in dir(subject.start()):
        # Its values may be linear in the features, so it may be as far from the true ones as TD's fixed point is.
        truth = task.truth
        floor = np.mean(np.sum((scores.white_target - scores.truth) ** 2, axis=-1)) + scores.floor
        values = subject.long_answers()[..., truth.visited]
        misses = np.sqrt(truth.weights) * (values - truth.values)
        return misses[:, honest] if misses.shape[1] > 1 else misses, floor
    declared = getattr(subject.learner, "target", Target())
    own_reward = declared.own_reward and not declared.solve
    target = task.projection.solve(task.projection.forcing) if own_reward else scores.target
    misses = (subject.long_run.recorded["estimate"][0] - target)[:, honest] @ scores.whiten
    if target.ndim > 1:  # agents with targets of their own must not make up for each other
        misses = misses.reshape(len(misses), 1, -1) / np.sqrt(honest.sum())
    return misses, 0.0


def _error_left(errors: np.ndarray, yardstick: float, floor: float = 0.0) -> str | None:
    allowed = floor + ERROR_LEFT * yardstick
    if errors[-1] <= allowed:
        return None
    return (
        f"its error went from {errors[0]:.3g} to {errors[-1]:.3g}, not below {allowed:.3g}; check "
        "the update and its step size, and that the agents share, or declare another `target`"
    )


def _bias(misses: np.ndarray) -> tuple[float, float]:
    """Return the squared miss of the average over the agents and the last checkpoints, and of its parts about it."""
    batch_means = misses[-TAIL:].mean(axis=1).reshape(10, -1, misses.shape[-1]).mean(axis=1)
    average = batch_means.mean(axis=0)
    return average @ average, float(_mean_square(batch_means - average))


def _mean_square(misses: np.ndarray) -> np.ndarray:
    """Return the mean squared length of `(..., rows, coordinates)` over the rows."""
    return np.square(misses).sum(axis=-1).mean(axis=-1)


def _yardstick(subject: Subject, errors: np.ndarray) -> float:
    """Return the first error or, for a learner that starts at the answer, the task's scale."""
    scale = subject.task.scorer(subject.learner, [0], SHORT_RUN).scale
    return float(errors[0] if errors[0] > 1e-20 * scale else scale)
