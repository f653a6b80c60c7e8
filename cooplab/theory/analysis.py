"""The mean dynamics of a linear rule at a fixed step size."""

from dataclasses import dataclass

import numpy as np

from cooplab.arguments import require_learner
from cooplab.tasks import ProblemTask
from cooplab.theory.expected_errors import expected_errors
from cooplab.theory.limits import MAX_WORK, NotExact
from cooplab.theory.linear import Labelled, LinearRule
from cooplab.theory.subspaces import LEAST_POLE, moving_directions, ranks_of_powers
from learners import Learner
from learners.rules.schedules import values_of
from mamdp_env import Problem, validation

ROUNDING = 1e-14  # of the entries of E[H] − I, in which the variables' own weights are of order 1


@dataclass(frozen=True)
class Analysis:
    """What the *mean* of a learner's variables does at a constant step, under independent samples.

    Attributes
    ----------
    step_size : float
        The step size at which `rate` and `bias` hold.
    step_limit : float
        The largest constant step at which the mean is stable. Sample paths need a smaller one, so it is no safe step.
    rate : float
        The slowest decay, for each unit of the steps' sum, as in the ODE. It is negative where the mean is unstable.
    bias : float
        The value error of the mean's equilibrium, at the end of a round. It is infinite where the mean is unstable.

    Examples
    --------
    >>> import learners
    >>> problem = Problem.from_chain([[1.0]], [[1.0]], [[1.0]], 0.9, [[0]])
    >>> analyze(problem, learners.CentralizedTD(step_size=30)).bias
    inf
    """

    step_size: float
    step_limit: float
    rate: float
    bias: float


def analyze(problem: Problem, learner: Learner, step: int = 0) -> Analysis:
    """Return the step limit, the decay rate and the bias of a linear rule.

    Parameters
    ----------
    problem : Problem
    learner : TDLearner
    step : int
        The step at which the learner's schedules are held.

    Returns
    -------
    Analysis

    Raises
    ------
    NotExact
        For a rule that is not linear, a network with faults other than a period, or dynamics too slow to resolve.

    Examples
    --------
    >>> import learners
    >>> problem = Problem.from_chain([[1.0]], [[1.0]], [[1.0]], 0.9, [[0]])
    >>> analysis = analyze(problem, learners.CentralizedTD())
    >>> round(analysis.rate, 6), round(analysis.step_limit, 6)
    (0.1, 20.0)
    """
    if not isinstance(problem, Problem):
        raise NotExact(
            "analyze takes a Problem; for local states, pass problem.as_chain(); for a fleet, use ilc_env.oracle"
        )
    require_learner("learner", learner)
    step = validation.count("step", step, least=0)
    return MeanDynamics(ProblemTask(problem, independent=True), learner, step).analysis()


class MeanDynamics(LinearRule):
    """Over one round, each block's mean moves by `change @ x + forcing`. The poles are the eigenvalues of `change`."""

    def __init__(self, task: ProblemTask, learner: Learner, step: int) -> None:
        super().__init__(task, learner)
        if self.rule.reads("step"):
            raise NotExact(f"{self.rule.name} reads sample.step, so it has no fixed dynamics; use cooplab.predict")
        self._schedules = self.schedules(np.array([step]))
        self._dimension = self.blocks.width * self.size
        if 1000 * self._dimension**3 > MAX_WORK:  # some fifty eigendecompositions
            raise NotExact(f"a system of {self._dimension:,} coupled variables is past the theory's limit")
        self._ranks, self._drifts = self._structure(task)

    def analysis(self) -> Analysis:
        alpha = self._schedules["schedule.step_size"].item()
        poles = self._poles(alpha, np.arange(len(self._ranks)))
        if (np.abs(poles) < LEAST_POLE).any():
            raise NotExact(
                f"the slowest decay of {self.rule.name} is lost in rounding; scale each feature to a size of about 1, "
                "remove nearly dependent ones, raise the step size, or shorten the period"
            )
        limit = self._step_limit()
        if _grows(poles).any():
            growth = np.log(np.nanmax(np.abs(1 + poles))) / self.period
            return Analysis(alpha, limit, float(-growth / alpha), np.inf)
        step_poles = (1 + poles) ** (1 / self.period) - 1 if self.period > 1 else poles
        rate = np.min(-step_poles.real, initial=np.inf, where=~np.isnan(poles)) / alpha
        return Analysis(alpha, limit, float(rate), self._bias(alpha))

    def _round(self, alpha: float, schedules: Labelled, period: int, features: np.ndarray) -> np.ndarray:
        """Return `[change | forcing]` over `period - 1` silent steps and an exchange, `(blocks, n - 1, n)`."""

        def step_change(phase: int) -> np.ndarray:
            now = {"schedule.step_size": np.array([alpha]), "sample.exchanged": np.array([1.0 - phase])}
            return self.mean_change(self.maps({**schedules, **now}, features))[phase, 0]

        if period == 1:
            return step_change(0)[:, :-1]
        identity = np.eye(self._dimension + 1)
        exchange, silent = identity + step_change(0), identity + step_change(1)
        with np.errstate(all="ignore"):
            change = exchange @ np.linalg.matrix_power(silent, period - 1) - identity
        return np.nan_to_num(change[:, :-1], nan=1e150).clip(-1e150, 1e150)  # an overflow is still unstable

    def _structure(self, task: ProblemTask) -> tuple[list[list[int]], bool]:
        """Return the ranks of the powers of each block's `change`, and whether a variable drifts without end.

        Neither depends on the features' units, so both are read where rounding cannot decide them: with orthonormal
        features, a large step and short rounds.
        """
        white = task.projection.coordinates.features
        white = np.pad(white, ((0, 0), (0, self.problem.n_features - white.shape[1])))
        schedules = {**self._schedules, "sample.feature_norm": np.ones(1)}
        rounds = self._round(0.1, schedules, min(self.period, 2), white)
        # All modes but the mean conserve the same directions, which are plainest in the one that mixes fastest.
        couplings = self.blocks.couplings
        distances = np.abs(couplings - couplings[:, :1]).sum(axis=(0, 2, 3))
        fastest = distances.argmax()
        changes = rounds[..., :-1]
        forcings = rounds[..., -1]
        ranks = [ranks_of_powers(changes[0])] + [ranks_of_powers(changes[fastest])] * (len(rounds) - 1)
        tolerance = 1e-6 * np.abs(forcings).max() + LEAST_POLE
        for block in {0, fastest}:
            moving = moving_directions(changes[block], ranks[block])
            velocity = rounds[block] @ self.initial_mean[block]
            drift = velocity - moving @ (velocity @ moving)
            if np.linalg.norm(drift) > tolerance:
                return ranks, True
        return ranks, False

    def _poles(self, alpha: float, blocks: np.ndarray) -> np.ndarray:
        """Return the poles of these blocks, with NaN for the conserved directions."""
        changes = self._round(alpha, self._schedules, self.period, self.problem.features)[blocks, :, :-1]
        poles = np.linalg.eigvals(changes).astype(np.complex128)
        poles = np.take_along_axis(poles, np.abs(poles).argsort(axis=1), axis=1)
        conserved = self._dimension - np.array([self._ranks[block][-1] for block in blocks])
        return np.where(np.arange(self._dimension) < conserved[:, None], np.nan, poles)

    def _step_limit(self) -> float:
        """Double the step until a block is unstable, then bisect on the blocks that still are."""

        def unstable(alpha: float, blocks: np.ndarray) -> np.ndarray:
            return blocks[_grows(self._poles(alpha, blocks)).any(axis=1)]

        distinct = np.unique(self.blocks.couplings.round(12), axis=1, return_index=True)[1]
        default = values_of("step_size", self.rule.learner.default_step(self.problem.briefing), np.arange(1)).item()
        low = 0.0
        high = default
        while not len(suspects := unstable(high, distinct)):
            low = high
            high = 2 * high
            if high > 1e12 * default:
                return np.inf
        while high - low > 1e-12 * high and high > 1e-6 * default:
            middle = (low + high) / 2
            if len(still := unstable(middle, suspects)):
                high = middle
                suspects = still
            else:
                low = middle
        return float(low)

    def _bias(self, alpha: float) -> float:
        if self._drifts:
            raise NotExact(f"{self.rule.name} has a variable that drifts without end, so it has no equilibrium")
        equilibrium = self.initial_mean
        rounds = self._round(alpha, self._schedules, self.period, self.problem.features)
        for x, affine, ranks in zip(equilibrium, rounds, self._ranks, strict=True):
            change = affine[:, :-1]
            moving = moving_directions(change, ranks)
            x[:-1] -= moving @ np.linalg.solve(moving.T @ change @ moving, affine @ x @ moving)
        covariance = np.zeros(equilibrium.shape + equilibrium.shape[1:])
        return expected_errors(self, equilibrium, covariance)["value_error"]


def _grows(poles: np.ndarray) -> np.ndarray:
    """Whether |1 + pole| > 1, in a form that keeps its accuracy for tiny poles."""
    return 2 * poles.real + np.abs(poles) ** 2 > ROUNDING
