"""Independent and joint estimation of repeating disturbances, after Schöllig and D'Andrea (2011)."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from ilc_env.briefing import Briefing
from ilc_env.validation import PerChannel, per_channel
from learners.ilc.adaptive_team import AdaptiveTeam
from learners.ilc.exact.fleet_filter import FleetFilter
from learners.ilc.kalman_team import KalmanTeam
from learners.ilc.learner import ILCLearner


@dataclass(frozen=True, kw_only=True)
class _Kalman(ILCLearner[KalmanTeam | AdaptiveTeam]):
    drift_variance: PerChannel | None = None

    def _filtering(self, briefing: Briefing, given: PerChannel | None, robust: bool) -> KalmanTeam | AdaptiveTeam:
        """Return the team for a `given` similarity, or for one that is learned."""
        name = type(self).__name__
        channels = briefing.n_outputs
        similarity = None if given is None else per_channel("similarity", given, channels, high=1)
        stated_drift = briefing.drift_variance if self.drift_variance is None else self.drift_variance
        drift = per_channel("drift_variance", stated_drift, channels)
        planner = partial(self._planner, briefing)
        if robust:
            return AdaptiveTeam(name, briefing, planner, similarity, drift)
        if not briefing.stated:
            raise ValueError(
                f"briefing: the exact {name} needs disturbance_variance and noise_variance; "
                "state both, or learn them with robust=True"
            )
        return KalmanTeam(name, briefing, planner(briefing.output_sizes), FleetFilter(briefing, similarity, drift))


@dataclass(frozen=True, kw_only=True)
class IndependentKalman(_Kalman):
    """Each agent runs a Kalman filter on its own trials.

    Parameters
    ----------
    drift_variance : float or (outputs,), optional
        The variance of a disturbance's step between two trials. By default the briefing's.
    robust : bool
        Whether to learn the variances and how the model is wrong, and to take back a step that does harm.

    Examples
    --------
    >>> from ilc_env import Fleet
    >>> team = IndependentKalman().start(Fleet(n_agents=2, disturbance_variance=1).briefing)
    >>> team.record(inputs=None, outputs=[[1.0], [2.0]])
    >>> team.estimate
    array([[0.5],
           [1. ]])
    """

    robust: bool = False

    def _team(self, briefing: Briefing) -> KalmanTeam | AdaptiveTeam:
        return self._filtering(briefing, 0.0, self.robust)


@dataclass(frozen=True, kw_only=True)
class JointKalman(_Kalman):
    """One Kalman filter for the whole fleet, whose disturbances share a common part: the paper's (19) and (21).

    Parameters
    ----------
    similarity : float, (outputs,) or "learn"
        The share of the disturbance's variance that is taken to be common. By default the trials tell it.
    drift_variance : float or (outputs,), optional
        The variance of an individual disturbance's step between two trials. By default the briefing's.
    robust : bool, optional
        Whether to learn the variances and how the model is wrong, and to take back a step that does harm.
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
    robust: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.similarity, str):
            per_channel("similarity", self.similarity, np.size(self.similarity), high=1)
        elif self.similarity != "learn":
            raise ValueError(f"similarity must be 'learn' or lie in [0, 1], not {self.similarity!r}")

    def _team(self, briefing: Briefing) -> KalmanTeam | AdaptiveTeam:
        given = None if isinstance(self.similarity, str) else self.similarity
        return self._filtering(briefing, given, given is None if self.robust is None else self.robust)
