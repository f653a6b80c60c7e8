"""The input that best cancels an expected error, within a machine's limits."""

import warnings
from typing import NamedTuple

import numpy as np

from learners.api import LearnerWarning
from learners.ilc.planner.constrained_solver import ConstrainedSolver, NoSolution
from learners.ilc.planner.hessian import Hessian, ModelHessian
from learners.ilc.planner.limits import Limits
from learners.ilc.planner.shape import Shape
from learners.ilc.planner.solver import Solver

DEFAULT_PENALTIES = [1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10]  # of the plant's peak squared gain


class Position(NamedTuple):
    """Where the agents stand. Inputs are `(agents, lifted inputs)`."""

    start: np.ndarray
    """The input from which the step counts."""
    errors: np.ndarray
    """What is expected with no step, `(agents, time, outputs)`."""
    last: np.ndarray
    baseline: np.ndarray
    unpredictable: np.ndarray
    """The part of the cost a sample that no input can be relied on to remove, `(agents,)`."""


class Planner:
    """Minimises the expected cost + input_penalty ‖u − baseline‖² + change_penalty ‖u − last u‖², within the limits.

    The penalties are `(inputs,)`, and an `input_penalty` of None is chosen for each agent.
    """

    def __init__(
        self,
        model: ModelHessian,
        input_penalty: np.ndarray | None,
        change_penalty: np.ndarray,
        limits: Limits,
        shape: Shape | None,
    ) -> None:
        self.model = model
        self.limits = limits
        self.damping = shape.damping * model.peak_gains if shape else 0.0
        self._change_penalty = np.tile(change_penalty, model.plant.horizon)
        self._relative_penalties = DEFAULT_PENALTIES if input_penalty is None else [0.0]
        fixed = change_penalty if input_penalty is None else change_penalty + input_penalty
        self._solver = Solver(model, np.tile(fixed, model.plant.horizon), shape)
        self._constrained = ConstrainedSolver(self._solver, limits) if limits.exist else None
        if input_penalty is not None and self._solver.is_singular():
            raise ValueError("input_penalty is too small for a plant with no inverse; raise it or leave it out")

    def __call__(self, hessian: Hessian, position: Position, step_size: np.ndarray | float = 1.0) -> np.ndarray:
        """Return the next inputs, which go the share `step_size` `(agents, 1)` of the way to the best ones."""
        steps, relative_penalties = self._unconstrained(hessian, position)
        if self._constrained is None:
            return position.start + step_size * steps
        inputs = position.start + steps
        rest = self.limits.rest(position.baseline)
        starts = self.limits.enforce(position.start, rest)
        outside = np.any(self.limits.enforce(inputs, rest) != inputs, axis=1)
        for agent in np.flatnonzero(outside):
            own = hessian[agent : agent + 1]
            penalty = self._solver.penalty(own, relative_penalties[agent])[0]
            try:
                inputs[agent] = self._constrained(own, penalty, inputs[agent], starts[agent], rest[agent])
            except NoSolution as failure:
                inputs[agent] = starts[agent]
                message = f"agent_{agent} repeats its input, since the solver failed with {failure}"
                warnings.warn(f"{message}; a higher input_penalty may help", LearnerWarning, stacklevel=4)
        inputs += (step_size - 1) * (inputs - starts)
        return self.limits.enforce(inputs, rest)  # against rounding alone

    def shaped(self, inputs: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """Return the nearest inputs that have the shape, which a `start` must have."""
        return self._solver.shaped(inputs, self.limits.rest(baseline))

    def _unconstrained(self, hessian: Hessian, position: Position) -> tuple[np.ndarray, np.ndarray]:
        """Return the best steps, and the relative penalty that each was found with.

        The default penalty falls by tenths for as long as each, on average, halves the expected cost. It also falls
        until it gives back nothing that earlier trials have gained.
        """
        start, errors, last, baseline, floor = position
        n_agents = len(errors)
        weights = self.model.sample_weights
        samples = weights.sum()
        gradient = hessian.gradient(errors)
        # Both penalties are taken to pull towards the baseline, and this makes up the difference.
        pull = self._change_penalty * (last - baseline) - gradient
        offset = start - baseline
        present = np.einsum("ato,t,o->a", errors**2, weights, self.model.output_weights) / samples
        tolerated = 1.1 * present + 0.02 * floor

        steps = np.zeros_like(start)
        chosen = np.zeros(n_agents)
        scores = np.full(n_agents, np.inf)
        rows = np.arange(n_agents)
        for tenths, relative in enumerate(self._relative_penalties):
            candidates = hessian[rows]
            penalty = self._solver.penalty(candidates, relative)
            target = pull[rows] - penalty * offset[rows]
            step = self._solver.solve(candidates, relative, target)
            curvature = target - penalty * step  # the Hessian times the step
            cost = present[rows] + np.vecdot(step, 2 * gradient[rows] + curvature) / samples
            score = 2**tenths * (cost + floor[rows])
            acceptable = (cost <= tolerated[rows]) | (relative == self._relative_penalties[-1])
            better = acceptable & (score < scores[rows])
            improved = rows[better]
            steps[improved] = step[better]
            chosen[improved] = relative
            scores[improved] = score[better]
            (rows,) = np.nonzero(2 ** (tenths + 1) * floor < scores)  # the others could not gain even at no cost
            if not len(rows):
                break
        return steps, chosen
