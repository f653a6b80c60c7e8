"""The TD algorithms, one a file. In their formulas δ is the TD error, ρ the importance ratio and α the step size."""

from learners.td.centralized_lstd import CentralizedLSTD
from learners.td.compressed import CompressedTD
from learners.td.consensus import ConsensusTD
from learners.td.consensus_gtd import ConsensusGTD
from learners.td.consensus_lstd import ConsensusLSTD
from learners.td.diffusion import DiffusionTD
from learners.td.distributed import DistributedTDv1, DistributedTDv2
from learners.td.push_sum import PushSumTD
from learners.td.references import CentralizedTD, IndependentTD
from learners.td.scaffold import ScaffoldTD
from learners.td.tracking import TrackingTD
from learners.td.trimmed import TrimmedTD

__all__ = [
    "CentralizedLSTD",
    "CentralizedTD",
    "CompressedTD",
    "ConsensusGTD",
    "ConsensusLSTD",
    "ConsensusTD",
    "DiffusionTD",
    "DistributedTDv1",
    "DistributedTDv2",
    "IndependentTD",
    "PushSumTD",
    "ScaffoldTD",
    "TrackingTD",
    "TrimmedTD",
]
