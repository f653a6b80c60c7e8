"""Independent and joint estimation of repeating disturbances, after Schöllig and D'Andrea (2011)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ilc_env.briefing import Briefing
from ilc_env.validation import PerChannel, per_channel
from learners.ilc.exact.fleet_filter import FleetFilter
from learners.ilc.kalman_team import KalmanTeam
from learners.ilc.learner import ILCLearner
from learners.ilc.planner.planner import Planner
from learners.ilc.robust_team import RobustTeam


@dataclass(frozen=True, kw_only=True)
class IndependentKalman(ILCLearner[KalmanTeam]):
    """Each agent runs a Kalman filter on its own trials.

    Parameters
    ----------
    drift_variance : float or (outputs,), optional
        The variance of a disturbance's step between two trials. By default the briefing's.
    robust : bool
        Whether to learn how the model is wrong, and to leave out runaway trials.

    Examples
    --------
    >>> from ilc_env import Fleet
    >>> team = IndependentKalman().start(Fleet(n_agents=2, disturbance_variance=1).briefing)
    >>> team.record(inputs=None, outputs=[[1.0], [2.0]])
    >>> team.estimate
    array([[0.5],
           [1. ]])
    """

    drift_variance: PerChannel | None = None
    robust: bool = False

    def _team(self, briefing: Briefing, planner: Planner) -> KalmanTeam:
        team = RobustTeam if self.robust else KalmanTeam
        return team(type(self).__name__, briefing, planner, FleetFilter(briefing, 0, self.drift_variance, self.robust))


@dataclass(frozen=True, kw_only=True)
class JointKalman(ILCLearner[KalmanTeam]):
    """One Kalman filter for the whole fleet, whose disturbances share a common part: the paper's (19) and (21).

    Parameters
    ----------
    similarity : float, (outputs,) or "learn"
        The share of the disturbance's variance that is taken to be common. By default the trials tell it.
    drift_variance : float or (outputs,), optional
        The variance of an individual disturbance's step between two trials. By default the briefing's.
    robust : bool, optional
        Whether to learn how the model is wrong, leave out runaway trials, and keep broken machines out of the pool.
        By default only if the similarity is learned, so that a given one yields the paper's filter.

    Examples
    --------
    >>> from ilc_env import Fleet
    >>> team = JointKalman(similarity=1).start(Fleet(n_agents=2, disturbance_variance=1).briefing)
    >>> team.record(inputs=[[0.0], [0.0]], outputs=[[1.0], [2.0]])
    >>> team.estimate
    array([[1.],
           [1.]])
    """

    similarity: PerChannel | Literal["learn"] = "learn"
    drift_variance: PerChannel | None = None
    robust: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.similarity, str):
            per_channel("similarity", self.similarity, np.size(self.similarity), high=1)
        elif self.similarity != "learn":
            raise ValueError(f"similarity must be 'learn' or lie in [0, 1], not {self.similarity!r}")

    def _team(self, briefing: Briefing, planner: Planner) -> KalmanTeam:
        given = None if isinstance(self.similarity, str) else self.similarity
        robust = given is None if self.robust is None else self.robust
        team = RobustTeam if robust else KalmanTeam
        return team(type(self).__name__, briefing, planner, FleetFilter(briefing, given, self.drift_variance, robust))
