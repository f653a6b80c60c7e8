"""TD(λ) with averaging, after Doan, Maguluri and Romberg (2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from learners.td.learner import Target, TDLearner, feature_energy
from learners.td.operations import td_error
from learners.td.schedules import RobbinsMonro
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class ConsensusTD(TDLearner):
    """θ⁺ = Wθ + αδz, with the Metropolis weights W and the trace z = γλz + φ, where λ is `trace_decay`.

    Traces need one trajectory, and lead to TD(λ)'s own fixed point. At a constant step the agents never quite agree.
    """

    tolerates = FAULTS

    trace_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.trace_decay, int | float) or not 0 <= self.trace_decay <= 1:
            raise ValueError(f"trace_decay: expected a number from 0 to 1, got {self.trace_decay!r}")

    @property
    def variables(self) -> tuple[str, ...]:
        return ("theta", "trace") if self.trace_decay else ("theta",)

    @property
    def target(self) -> Target:
        return Target(trace_decay=self.trace_decay)

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        z = sample.phi + np.where(sample.first, 0.0, own.trace) if self.trace_decay else sample.phi
        theta = peers.mixed.theta + alpha * td_error(own.theta, sample) * z
        return (theta, sample.discount * self.trace_decay * z) if self.trace_decay else theta

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        memory = 1 / max(1 - briefing.discount * self.trace_decay, 0.01)
        return RobbinsMonro(briefing.network.mixing_margin / (4 * memory * feature_energy(briefing)))
