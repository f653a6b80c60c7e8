"""Learners for both environments, and the language in which to write your own."""

from learners.api import Learner, LearnerWarning, Team
from learners.control import IndependentQ, ScalableActorCritic
from learners.ilc import IndependentKalman, JointKalman, NormOptimalILC
from learners.rules import (
    Peers,
    PerAgent,
    RobbinsMonro,
    Sample,
    Variables,
    dot,
    outer,
    quantize,
    ridge_solve,
    send_if,
    td_error,
    top_k,
)
from learners.rules.channel import Channel
from learners.td import (
    CentralizedLSTD,
    CentralizedTD,
    CompressedTD,
    ConsensusGTD,
    ConsensusLSTD,
    ConsensusTD,
    DiffusionTD,
    DistributedTDv1,
    DistributedTDv2,
    IndependentTD,
    PushSumTD,
    ScaffoldTD,
    TrackingTD,
    TrimmedTD,
)
from learners.td.averaged import Averaged
from learners.td.learner import Target, TDLearner
from learners.td.ode import LimitingODE
from learners.td.teams.team import TDTeam

__all__ = [
    "Averaged",
    "CentralizedLSTD",
    "CentralizedTD",
    "Channel",
    "CompressedTD",
    "ConsensusGTD",
    "ConsensusLSTD",
    "ConsensusTD",
    "DiffusionTD",
    "DistributedTDv1",
    "DistributedTDv2",
    "IndependentKalman",
    "IndependentQ",
    "IndependentTD",
    "JointKalman",
    "Learner",
    "LearnerWarning",
    "LimitingODE",
    "NormOptimalILC",
    "Peers",
    "PerAgent",
    "PushSumTD",
    "RobbinsMonro",
    "Sample",
    "ScaffoldTD",
    "ScalableActorCritic",
    "TDLearner",
    "TDTeam",
    "Target",
    "Team",
    "TrackingTD",
    "TrimmedTD",
    "Variables",
    "dot",
    "outer",
    "quantize",
    "ridge_solve",
    "send_if",
    "td_error",
    "top_k",
]
