"""The mean dynamics of a linear rule at a fixed step size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cooplab.arguments import named
from cooplab.tasks import ProblemTask
from cooplab.theory.linear import LinearRule, NotExact
from mamdp_env import Problem, inputs

ROUNDING = 1e-14


@dataclass(frozen=True)
class Analysis:
    """What the *mean* of a learner's variables does at a constant step, under independent samples."""

    #: The step size at which `rate` and `bias` hold.
    step_size: float
    #: The largest constant step at which the mean is stable. Sample paths need a smaller one, so it is no safe step.
    step_limit: float
    #: The slowest decay, for each unit of the steps' sum, as in the ODE. It is negative where the mean is unstable.
    rate: float
    #: The value error of the point at which the mean comes to rest; infinite where it is unstable.
    bias: float


def analyze(problem: Problem, learner: Any, step: int = 0) -> Analysis:
    """Return the step limit, the decay rate and the bias of a linear rule, with its schedules held at `step`.

    Raises `NotExact` for a rule that is not linear, or a network with faults.
    """
    if not isinstance(problem, Problem):
        raise NotExact("analyze takes a Problem; for a fleet, use ilc_env.oracle")
    [learner] = named([learner]).values()
    return _MeanDynamics(
        ProblemTask(problem, independent=True), learner, inputs.count("step", step, least=0)
    ).analysis()


class _MeanDynamics(LinearRule):
    def __init__(self, task: ProblemTask, learner: Any, step: int) -> None:
        super().__init__(task, learner)
        if self.rule.reads("step"):
            raise NotExact(f"{self.rule.name} reads sample.step, so it has no fixed dynamics; use cooplab.predict")
        self._timed = self.timed(np.array([step]))[0]
        self._safe = self.rule.first_default_step(task.briefing)
        # What is conserved is counted where that is plain to see: in the mean, and in the mode that mixes fastest.
        # In a slow mode, rounding could not tell a conserved direction from one that barely moves.
        changes, _ = self._at(self._safe)
        fastest = np.abs(self.factors - self.factors[0]).sum(axis=1).argmax()
        self._ranks = [_ranks(changes[0]), *[_ranks(changes[fastest])] * (self.n_agents - 1)]
        self._conserved = self.size - np.array([ranks[-1] for ranks in self._ranks])

    def analysis(self) -> Analysis:
        alpha = float(self._timed[1])
        poles = self._poles(alpha, np.arange(self.n_agents))
        if _grows(poles).any():
            return Analysis(alpha, self._step_limit(), float(-np.log(np.nanmax(np.abs(1 + poles))) / alpha), np.inf)
        rate = np.min(-poles.real, initial=np.inf, where=~np.isnan(poles)) / alpha
        return Analysis(alpha, self._step_limit(), float(rate), self._bias(alpha))

    def _at(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        return self.mean_change(self.maps(np.array([self._timed[0], alpha, *self._timed[2:]])))

    def _poles(self, alpha: float, modes: np.ndarray) -> np.ndarray:
        """Return the eigenvalues of E[H] − I in these modes, with NaN for the conserved directions."""
        poles = np.linalg.eigvals(self._at(alpha)[0][modes]).astype(np.complex128)
        poles = np.take_along_axis(poles, np.abs(poles).argsort(axis=1), axis=1)
        return np.where(np.arange(self.size) < self._conserved[modes, None], np.nan, poles)

    def _step_limit(self) -> float:
        def unstable(alpha: float, modes: np.ndarray) -> np.ndarray:
            return modes[_grows(self._poles(alpha, modes)).any(axis=1)]

        everywhere = np.unique(self.factors.round(12), axis=0, return_index=True)[1]
        low, high = 0.0, self._safe
        while not len(suspects := unstable(high, everywhere)):
            low, high = high, 2 * high
            if high > 1e12 * self._safe:
                return np.inf
        while high - low > 1e-12 * high and high > 1e-9 * self._safe:
            middle = (low + high) / 2
            if len(still := unstable(middle, suspects)):
                high, suspects = middle, still
            else:
                low = middle
        return float(low)

    def _bias(self, alpha: float) -> float:
        rest = np.outer(self.shared, self.start)
        for x, change, forcing, ranks in zip(rest, *self._at(alpha), self._ranks, strict=True):
            moving, pull = np.eye(self.size), change @ x + forcing
            for rank in ranks:
                moving = np.linalg.svd(change @ moving, full_matrices=False)[0][:, :rank]
            if np.linalg.norm(pull - moving @ (pull @ moving)) > 1e-6 * np.linalg.norm(pull) + 1e-12 * alpha:
                raise NotExact(f"{self.rule.name} has a variable that drifts without end, so it has no point of rest")
            x -= moving @ np.linalg.solve(moving.T @ change @ moving, pull @ moving)
        return self.expected_errors(rest, np.zeros((self.n_agents, self.size, self.size)))["value_error"]


def _grows(poles: np.ndarray) -> np.ndarray:
    """Whether |1 + pole| > 1, in a form that keeps its accuracy for tiny poles."""
    return 2 * poles.real + np.abs(poles) ** 2 > ROUNDING


def _ranks(change: np.ndarray) -> list[int]:
    """Return the ranks of a matrix's powers, until they stop falling."""
    ranks, moving = [len(change)], np.eye(len(change))
    while ranks[-1]:
        basis, singular, _ = np.linalg.svd(change @ moving, full_matrices=False)
        rank = int(np.sum(singular > 10 * ROUNDING * max(1, singular[0])))
        if rank == ranks[-1]:
            break
        ranks.append(rank)
        moving = basis[:, :rank]
    return ranks
