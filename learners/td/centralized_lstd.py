"""Least-squares TD: the statistical limit for a given set of samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from learners.rules import Peers, Sample, Value, Variables, outer, ridge_solve
from learners.td.learner import TDLearner
from mamdp_env import validation

STATISTICS = ("moment", "matrix", "energy", "newest")  # `newest` is 1 / steps
LEAST_RIDGE = 1e-12  # above the matrix's rounding error, so that dependent features stay harmless
LEAST_ENERGY = 1e-300  # a feature that was never seen, or is forgotten; the inverse of less would overflow


@dataclass(frozen=True, kw_only=True)
class LSTD(TDLearner):
    """Solves `matrix @ θ = moment`, the running means of ρφ(φ − γφ′)ᵀ and of ρrφ.

    The first few samples give a singular matrix. So each feature is scaled by the root of its `energy`, the running
    mean of its square, and the solution has a ridge of exp(−steps / 2 features). A ridge that fell like a power of the
    steps would outlast the matrix's least singular value, which shrinks with 1 − γ and with correlated features.
    """

    tolerates: ClassVar[tuple[str, ...]] = ("own_trajectories", "unlike_chains", "client_drift", "off_policy")

    forgetting: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is not None:
            raise ValueError(f"step_size: {type(self).__name__} takes none; to favour new samples, set `forgetting`")
        validation.positive("forgetting", self.forgetting)
        validation.fraction("forgetting", self.forgetting)

    @property
    def variables(self) -> tuple[str, ...]:
        return STATISTICS

    def initial(self, n_features: int) -> Mapping[str, ArrayLike]:
        return {"matrix": np.broadcast_to(0.0, (n_features, n_features)), "newest": 1.0}

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        count = sample.step + 1
        newest = 1 / count
        share = newest if self.forgetting == 1 else (1 - self.forgetting) / (1 - self.forgetting**count)
        weighted = share * sample.ratio * sample.phi
        moment = (1 - share) * own.moment + sample.reward * weighted
        matrix = (1 - share) * own.matrix + outer(weighted, sample.phi - sample.discount * sample.next_phi)
        energy = (1 - share) * own.energy + weighted * sample.phi
        return moment, matrix, energy, newest

    def estimate(self, own: Variables) -> Value:
        scale = 1 / np.sqrt(np.where(own.energy > LEAST_ENERGY, own.energy, np.inf))
        steps_per_feature = 1 / (own.newest * len(scale))
        ridge = np.maximum(np.exp(-steps_per_feature / 2), LEAST_RIDGE)
        return scale * ridge_solve(own.matrix * outer(scale, scale), scale * own.moment, ridge)


@dataclass(frozen=True, kw_only=True)
class CentralizedLSTD(LSTD):
    """Least-squares TD by one agent that sees every agent's samples. It takes no step size.

    Parameters
    ----------
    forgetting : float
        A sample that is k steps old has the weight `forgetting**k`. Set it below 1 for a policy that changes.

    Examples
    --------
    >>> from mamdp_env import Briefing
    >>> team = CentralizedLSTD().start(Briefing(network=[[0]], n_features=1, discount=0.999))
    >>> team.update(np.ones((100, 1)), np.ones((100, 1)), np.ones((100, 1)))
    >>> team.estimate.round(6)
    array([[1000.]])
    """

    centralized = True
