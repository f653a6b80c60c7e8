"""TD(λ) with averaging, after Doan, Maguluri and Romberg (2019)."""

from dataclasses import dataclass

import numpy as np

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables, td_error
from learners.td.learner import Target, TDLearner
from learners.td.ode import LimitingODE
from learners.td.steps import averaging_step
from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class ConsensusTD(TDLearner):
    """θ⁺ = Wθ + αδz, with the mixing matrix W and the trace z = ρ(γλz + φ).

    At a constant step the agents never quite agree.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.
    trace_decay : float
        λ. Traces need `sampling="markov"`, and lead to TD(λ)'s own fixed point.

    Examples
    --------
    >>> ConsensusTD(trace_decay=0.5).variables
    ('theta', 'trace')
    """

    tolerates = (*FAULTS, "switching", "delay", "own_trajectories", "unlike_chains")

    trace_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.fraction("trace_decay", self.trace_decay)

    @property
    def variables(self) -> tuple[str, ...]:
        return ("theta", "trace") if self.trace_decay else ("theta",)

    @property
    def traces(self) -> tuple[str, ...] | None:
        return ("trace",) if self.trace_decay else None

    @property
    def target(self) -> Target:
        return Target(trace_decay=float(self.trace_decay))

    @property
    def ode(self) -> LimitingODE | None:
        return None if self.trace_decay else LimitingODE("centralized")

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> Value | tuple[Value, ...]:
        trace = sample.phi + np.where(sample.first, 0.0, own.trace) if self.trace_decay else sample.phi
        theta = peers.mixed.theta + alpha * sample.ratio * td_error(own.theta, sample) * trace
        return (theta, sample.ratio * sample.discount * self.trace_decay * trace) if self.trace_decay else theta

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        trace_length = 1 / max(1 - briefing.discount * self.trace_decay, 0.01)
        return averaging_step(briefing, trace_length)
