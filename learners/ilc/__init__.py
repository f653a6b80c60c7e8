"""Iterative learning control for fleets."""

from learners.ilc.adaptive.verdicts import Verdict
from learners.ilc.adaptive_team import AdaptiveTeam
from learners.ilc.kalman import IndependentKalman, JointKalman
from learners.ilc.kalman_team import KalmanTeam
from learners.ilc.learner import ILCLearner
from learners.ilc.norm_optimal import NormOptimalILC
from learners.ilc.team import ILCTeam

__all__ = [
    "AdaptiveTeam",
    "ILCLearner",
    "ILCTeam",
    "IndependentKalman",
    "JointKalman",
    "KalmanTeam",
    "NormOptimalILC",
    "Verdict",
]
