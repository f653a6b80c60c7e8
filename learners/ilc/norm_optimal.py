"""The usual baseline of iterative learning control."""

from dataclasses import dataclass

import numpy as np

from ilc_env.briefing import Briefing
from learners.ilc.team import ILCLearner, ILCTeam


@dataclass(frozen=True, kw_only=True)
class NormOptimalILC(ILCLearner):
    """From its last error e, each agent minimises ‖e + F(u⁺ − u)‖² + input_penalty ‖u⁺‖² + change_penalty ‖u⁺ − u‖².

    That takes the last trial's e − Fu for the disturbance, noise and all. `change_penalty` slows the learning, and so
    averages the noise. A missing sample keeps its earlier estimate.
    """

    def _team(self, briefing: Briefing) -> ILCTeam:
        return _LastTrial(self, briefing)


class _LastTrial(ILCTeam):
    def __init__(self, learner: ILCLearner, briefing: Briefing) -> None:
        super().__init__(learner, briefing)
        self._variables["estimate"] = np.zeros((briefing.n_agents, briefing.lifted_outputs))

    @property
    def estimate(self) -> np.ndarray:
        return self._variables["estimate"].copy()

    def _learn(self, inputs: np.ndarray, residuals: np.ndarray) -> None:
        np.copyto(self._variables["estimate"], residuals, where=~np.isnan(residuals))
