"""Learners for both environments, and the language in which to write your own."""

from learners.api import Learner, LearnerWarning, Team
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
    td_error,
    top_k,
)
from learners.td.centralized_lstd import CentralizedLSTD
from learners.td.consensus import ConsensusTD
from learners.td.consensus_lstd import ConsensusLSTD
from learners.td.distributed import DistributedTDv1, DistributedTDv2
from learners.td.learner import Target, TDLearner
from learners.td.push_sum import PushSumTD
from learners.td.references import CentralizedTD, IndependentTD
from learners.td.team import TDTeam
from learners.td.tracking import TrackingTD

__all__ = [
    "CentralizedLSTD",
    "CentralizedTD",
    "ConsensusLSTD",
    "ConsensusTD",
    "DistributedTDv1",
    "DistributedTDv2",
    "IndependentKalman",
    "IndependentTD",
    "JointKalman",
    "Learner",
    "LearnerWarning",
    "NormOptimalILC",
    "Peers",
    "PerAgent",
    "PushSumTD",
    "RobbinsMonro",
    "Sample",
    "TDLearner",
    "TDTeam",
    "Target",
    "Team",
    "TrackingTD",
    "Variables",
    "dot",
    "outer",
    "quantize",
    "ridge_solve",
    "td_error",
    "top_k",
]
