"""The two algorithms of Lee, Lim and Kim."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learners.td.learner import TDLearner, feature_energy
from learners.td.operations import td_error
from learners.td.schedules import PerAgent, RobbinsMonro, Schedule, require_positive
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class DistributedTD(TDLearner):
    """What both versions share: a `coupling` that multiplies the Laplacian, and a box of half-width `bound`."""

    tolerates = FAULTS

    coupling: Schedule = 1.0
    bound: float | Sequence[float] = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.coupling):
            require_positive("coupling", self.coupling)
        bound = np.asarray(self.bound)
        if bound.dtype.kind not in "iuf" or bound.ndim > 1 or not (bound > 0).all():
            raise ValueError(f"bound: expected a positive number, or one for each agent; got {self.bound!r}")
        if bound.ndim:
            object.__setattr__(self, "bound", PerAgent(bound))

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        coupling = self.coupling(0) if callable(self.coupling) else self.coupling
        stiffness = coupling * int(briefing.network.degrees.max()) + max(1.0, feature_energy(briefing))
        return RobbinsMonro(1 / (2 * stiffness))

    def project(self, x: Any) -> Any:
        """Return the nearest point of this agent's box."""
        bound: Any = self.bound
        return x if isinstance(bound, float) and bound == math.inf else np.clip(x, -bound, bound)


@dataclass(frozen=True, kw_only=True)
class DistributedTDv1(DistributedTD):
    """Algorithm 1: θ⁺ = Γ[θ + α(δφ − Lθ − Lw)] and w⁺ = Γ[w + αLθ]. The estimate is θ.

    `coupling` multiplies L. Γ projects on a box of half-width `bound`, a number or one for each agent. Unlike in the
    paper there is no box by default, since one that is too small moves the limit.
    """

    variables = ("theta", "w")

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        gap, pull = peers.laplacian, alpha * self.coupling
        theta = own.theta + alpha * td_error(own.theta, sample) * sample.phi - pull * (gap.theta + gap.w)
        return self.project(theta), self.project(own.w + pull * gap.theta)


@dataclass(frozen=True, kw_only=True)
class DistributedTDv2(DistributedTD):
    """Algorithm 2: θ⁺ = θ + α(δφ − Lθ), w⁺ = w + α(θ − w − Lw − Lv) and v⁺ = Γ[v + αLw]. The estimate is w.

    The settings are those of `DistributedTDv1`.
    """

    variables = ("theta", "w", "v")

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        gap, pull = peers.laplacian, alpha * self.coupling
        theta = own.theta - pull * gap.theta + alpha * td_error(own.theta, sample) * sample.phi
        w = own.w + alpha * (own.theta - own.w) - pull * (gap.w + gap.v)
        return theta, w, self.project(own.v + pull * gap.w)

    def estimate(self, own: Any) -> Any:
        return own.w
