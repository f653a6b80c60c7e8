"""The input that best cancels an expected error, within a machine's limits."""

import warnings
from typing import NamedTuple

import numpy as np

from ilc_env.plant import Plant
from learners.api import LearnerWarning
from learners.ilc.limits import Limits
from learners.ilc.objective import Objective
from learners.ilc.projection import NoSolution, Projection
from learners.ilc.solver import Solver

RELATIVE_PENALTIES = 10.0 ** -np.arange(4, 11)  # of the plant's peak squared gain


class Position(NamedTuple):
    """Where some agents stand. Inputs are `(agents, lifted inputs)`."""

    agents: np.ndarray
    start: np.ndarray
    """The input from which the objective's step counts."""
    last: np.ndarray
    baseline: np.ndarray
    rest: np.ndarray
    unpredictable: np.ndarray
    """The part of the cost a sample that no input can be relied on to remove, `(agents,)`."""
    step_size: np.ndarray


class Planner:
    """Minimises an `Objective` + input_penalty ‖u − baseline‖² + change_penalty ‖u − last u‖², within the limits.

    The penalties are `(inputs,)`, and an `input_penalty` of None is chosen for each agent.
    """

    def __init__(
        self,
        plant: Plant,
        output_weights: np.ndarray,
        input_penalty: np.ndarray | None,
        change_penalty: np.ndarray,
        limits: Limits,
    ) -> None:
        self.plant = plant
        self.output_weights = output_weights
        self.limits = limits
        self._change_penalty = change_penalty
        self._automatic = input_penalty is None
        fixed = change_penalty if input_penalty is None else change_penalty + input_penalty
        self._solver = Solver(plant, output_weights, fixed)
        self._project = Projection(self._solver, limits)
        if not self._automatic and not fixed.all() and self._solver.is_singular():
            raise ValueError("input_penalty is too small for a plant with no inverse; raise it or leave it out")

    def __call__(self, objective: Objective, position: Position) -> np.ndarray:
        """Return the next inputs `(agents, lifted inputs)`."""
        steps, factors = self._unconstrained(objective, position)
        inputs = position.start + steps
        starts = position.start.copy()
        for row in np.flatnonzero(self.limits.violated(starts, position.rest)):
            starts[row] = self.limits.enforce(starts[row], position.rest[row])
        for row in np.flatnonzero(self.limits.violated(inputs, position.rest)):
            penalty = self._solver.penalty(factors)[row]
            try:
                inputs[row] = self._project(
                    objective[row : row + 1], penalty, inputs[row], starts[row], position.rest[row]
                )
            except NoSolution as failure:
                inputs[row] = starts[row]
                message = f"agent_{position.agents[row]} repeats its input, since the solver failed with {failure}"
                warnings.warn(f"{message}; a higher input_penalty may help", LearnerWarning, stacklevel=4)
        inputs += (position.step_size[:, None] - 1) * (inputs - starts)
        for row in np.flatnonzero(self.limits.violated(inputs, position.rest)):  # by rounding alone
            inputs[row] = self.limits.enforce(inputs[row], position.rest[row])
        return inputs

    def _unconstrained(self, objective: Objective, position: Position) -> tuple[np.ndarray, np.ndarray]:
        """Return the best steps, and the factors of the default penalty that they were found with.

        That penalty falls by tenths for as long as each, on average, halves the expected cost. It also falls until it
        gives back nothing that earlier trials have gained.
        """
        n_agents = len(position.start)
        everyone = np.arange(n_agents)
        if not self._automatic:
            return self._step(objective, position, everyone, np.zeros(n_agents)), np.zeros(n_agents)
        gain = np.ones(n_agents) if objective.correction is None else np.maximum(1, objective.correction.gain)
        floor = position.unpredictable
        tolerated = 1.1 * objective.present_cost + 0.02 * floor
        steps, factors = np.zeros_like(position.start), np.zeros(n_agents)
        scores = np.full(n_agents, np.inf)
        for tenths, relative in enumerate(RELATIVE_PENALTIES):
            rows = np.flatnonzero(2**tenths * floor < scores)
            if not len(rows):
                break
            candidates = objective if len(rows) == n_agents else objective[rows]
            step = self._step(candidates, position, rows, relative * gain[rows])
            cost = candidates(step)
            acceptable = (cost <= tolerated[rows]) | (relative == RELATIVE_PENALTIES[-1])
            score = np.where(acceptable, 2**tenths * (cost + floor[rows]), np.inf)
            better = score < scores[rows]
            chosen = rows[better]
            steps[chosen], factors[chosen], scores[chosen] = step[better], relative * gain[chosen], score[better]
        return steps, factors

    def _step(self, objective: Objective, position: Position, rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
        lifted, start = self._solver.lifted, position.start[rows]
        input_penalty = self._solver.penalty(factors) - self._change_penalty
        pull = lifted(input_penalty) * (position.baseline[rows] - start)
        pull += lifted(self._change_penalty) * (position.last[rows] - start)
        return self._solver.minimize(objective, factors, pull)
