"""The usual baseline of iterative learning control."""

from dataclasses import dataclass

import numpy as np

from ilc_env.briefing import Briefing
from ilc_env.statistics import filled
from learners.ilc.learner import ILCLearner
from learners.ilc.planner.planner import Planner
from learners.ilc.team import ILCTeam


@dataclass(frozen=True, kw_only=True)
class NormOptimalILC(ILCLearner[ILCTeam]):
    """From its last error e, each agent minimises ‖e + F(u⁺ − u)‖² plus the penalties of `ILCLearner`.

    That takes the last trial's e − Fu for the disturbance, noise and all. `change_penalty` slows the learning, and so
    averages the noise. A missing sample keeps its earlier estimate.

    Parameters
    ----------
    input_penalty, change_penalty, output_weights, input_limits, rate_limit
        As in `ILCLearner`.

    Examples
    --------
    >>> from ilc_env import Fleet
    >>> team = NormOptimalILC(input_penalty=0, change_penalty=1).start(Fleet(n_agents=1).briefing)
    >>> team.record(inputs=None, outputs=[[4.0]])
    >>> team.next_inputs()
    array([[-2.]])
    """

    def _team(self, briefing: Briefing) -> ILCTeam:
        return _LastTrialTeam(type(self).__name__, briefing, self._planner(briefing, briefing.output_sizes))


class _LastTrialTeam(ILCTeam):
    _VARIABLES = (*ILCTeam._VARIABLES, "estimate")

    def __init__(self, name: str, briefing: Briefing, planner: Planner) -> None:
        super().__init__(name, briefing, planner)
        self._estimate = np.zeros((briefing.n_agents, briefing.lifted_outputs))

    def _learn(self, inputs: np.ndarray, outputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        expected = self._disturbances(inputs)
        if not self._has_run.all():
            # Until a sample has been measured, the first applied input is taken to leave no error in it.
            unknown = ~self._has_run & self._baseline.any(axis=1)
            expected = np.where(unknown[:, None, None], -self._response(self._baseline), expected)
        self._estimate = filled(residuals, expected).reshape(self._estimate.shape)
        return residuals - expected

    def _disturbances(self, inputs: np.ndarray) -> np.ndarray:
        return self._estimate.reshape(self._shape)

    def _forget(self, disturbances: np.ndarray) -> None:
        self._estimate = disturbances
