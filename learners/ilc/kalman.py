"""Independent and joint estimation of repeating disturbances, after Schöllig and D'Andrea (2011)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ilc_env.briefing import Briefing
from ilc_env.variances import PerChannel, per_channel
from learners.ilc.kalman_team import KalmanTeam
from learners.ilc.team import ILCLearner


@dataclass(frozen=True, kw_only=True)
class IndependentKalman(ILCLearner):
    """Each agent runs a Kalman filter on its own trials."""

    drift_variance: PerChannel | None = None
    """The variance of a disturbance's step between two trials. By default the briefing's."""
    robust: bool = False
    """Whether to leave out runaway trials, and to allow for a model that the trials prove wrong."""

    def _team(self, briefing: Briefing) -> KalmanTeam:
        return KalmanTeam(self, briefing, 0.0, self.drift_variance, self.robust)


@dataclass(frozen=True, kw_only=True)
class JointKalman(ILCLearner):
    """One Kalman filter for the whole fleet, whose disturbances share a common part: the paper's (19) and (21).

    >>> from ilc_env import Fleet
    >>> team = JointKalman(similarity=1).start(Fleet(n_agents=2, disturbance_variance=1).briefing)
    >>> team.record(inputs=[[0.0], [0.0]], outputs=[[1.0], [2.0]])
    >>> team.estimate
    array([[1.],
           [1.]])
    """

    similarity: PerChannel | Literal["learn"] = "learn"
    """The share of the disturbance's variance that is taken to be common. By default the trials tell it."""
    drift_variance: PerChannel | None = None
    """The variance of an individual disturbance's step between two trials. By default the briefing's."""
    robust: bool | None = None
    """Whether to leave out runaway trials, keep broken machines out of the pool, and allow for a model that the
    trials prove wrong. By default only if the similarity is learned, so that a given one yields the paper's filter."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.similarity, str):
            per_channel("similarity", self.similarity, np.size(self.similarity), high=1)
        elif self.similarity != "learn":
            raise ValueError(f"similarity must be 'learn' or lie in [0, 1], not {self.similarity!r}")

    def _team(self, briefing: Briefing) -> KalmanTeam:
        given = None if isinstance(self.similarity, str) else self.similarity
        return KalmanTeam(
            self, briefing, given, self.drift_variance, given is None if self.robust is None else self.robust
        )
