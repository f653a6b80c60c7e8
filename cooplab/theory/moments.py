"""Exact expected learning curves, from the recursion for each block's mean and covariance."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from cooplab.arguments import Learners, log_grid, named
from cooplab.tasks import ProblemTask
from cooplab.theory.expected_errors import expected_errors
from cooplab.theory.limits import MAX_WORK, NotExact
from cooplab.theory.linear import LinearRule
from cooplab.theory.recursion import Recursion
from cooplab.theory.time_basis import anchored, products
from mamdp_env import Problem

STRETCH = 2048  # steps that share their anchors
INTERPRETER = 5e5  # what Python adds to a step, in arithmetic operations


def predict(problem: Problem, learners: Learners, steps: int = 10_000) -> xr.Dataset:
    """Return the exact expectation of `run`'s errors under independent samples. Nothing is sampled.

    Parameters
    ----------
    problem : Problem
    learners : TDLearner, or a list or dict of them
        Linear rules, with any schedules.
    steps : int

    Returns
    -------
    xarray.Dataset
        Each error, `floats_sent` and `bits_sent`, over `(learner, step)`.

    Raises
    ------
    NotExact
        For a rule that is not linear, a network with faults other than a period, or a size past the limits.

    Examples
    --------
    >>> import learners
    >>> problem = Problem.from_chain([[1.0]], [[1.0]], [[1.0]], 0.5, [[0]])
    >>> predict(problem, learners.CentralizedTD(step_size=1.0), steps=2)["value_error"].values
    array([[4.  , 1.  , 0.25]])
    """
    if not isinstance(problem, Problem):
        raise NotExact("predict takes a Problem, such as as_chain() gives; for a fleet, use ilc_env.oracle.variance")
    task = ProblemTask(problem, independent=True)
    checkpoints = log_grid(steps, problem.network.period)
    systems = {name: Moments(task, learner) for name, learner in named(learners).items()}
    for name, system in systems.items():
        if not system.fits(steps, MAX_WORK):
            raise NotExact(
                f"{steps:,} steps of {name} are past the theory's limit of {MAX_WORK:.0e} operations; "
                "use fewer steps, agents or features"
            )
    curves = [system.curves(checkpoints) for system in systems.values()]
    data = {name: (("learner", "step"), [curve[name] for curve in curves]) for name in curves[0]}
    return xr.Dataset(data, {"learner": list(systems), "step": list(checkpoints)}, {"problem": str(task)})


class Moments(LinearRule):
    """The mean and the covariance of a linear rule, step by step."""

    needs_covariance = True

    def fits(self, steps: int, work: float) -> bool:
        """Whether this many steps take at most `work` arithmetic operations."""

        def cost(width: int) -> float:
            covariance = self.n_units * width**2 * self.size**3
            noise = (self.n_units + 4) * self.rule.n_features**4
            a_step = 10 * (covariance + noise)
            return 10 * self.n_units**3 + (steps + 100) * (a_step + INTERPRETER)

        # Finding the blocks is work too, so the cheapest case is tried first.
        return cost(1) <= work and cost(self.blocks.width) <= work

    def curves(self, checkpoints: Sequence[int]) -> dict[str, np.ndarray]:
        """Return each expected error, and what has been sent, at the checkpoints."""
        wanted = set(checkpoints)
        path = enumerate(self._path(checkpoints[-1]))
        with np.errstate(all="ignore"):
            errors = {step: expected_errors(self, *moments) for step, moments in path if step in wanted}
        curves = {name: np.array([errors[step][name] for step in checkpoints]) for name in errors[0]}
        floats_sent, bits_sent = np.array(list(map(self.rule.sent, checkpoints))).T
        return {
            **{name: np.where(np.isfinite(curve), curve, np.inf) for name, curve in curves.items()},
            "floats_sent": floats_sent,
            "bits_sent": bits_sent,
        }

    def _path(self, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield every block's mean and covariance, at the start and after each step."""
        mean = self.initial_mean[..., None]
        covariance = np.zeros_like(mean @ mean.mT)
        yield mean, covariance
        step = 0
        for recursion, weights in self._stretches(steps):
            for weight, pairs in zip(weights, products(weights, weights), strict=True):
                step += 1
                phase = int(step % self.period != 0)
                mean, covariance = recursion.step(mean, covariance, phase, weight, pairs)
                yield mean, covariance

    def _stretches(self, steps: int) -> Iterator[tuple[Recursion, np.ndarray]]:
        """Yield a recursion, and for each of the next steps the weights `(steps, anchors)` that combine its anchors."""
        for first in range(0, steps, STRETCH):
            stretch = np.arange(first, min(first + STRETCH, steps))
            schedules = self.schedules(stretch)
            for anchors, weights in anchored(self.tape, schedules):
                at_anchors = {label: values[anchors] for label, values in schedules.items()}
                yield Recursion(self, self.maps(at_anchors, self.problem.features)), weights
