"""Federated TD with control variates, after SCAFFLSA (Mangold et al., 2024)."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables, td_error
from learners.td.learner import TDLearner
from learners.td.ode import LimitingODE
from learners.td.steps import averaging_step, step_margin
from mamdp_env import validation
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class ScaffoldTD(TDLearner):
    """θ⁺ = Wθ + α(ρδφ + c) and c⁺ = c + (Wθ − θ) / (2α × period).

    Between exchanges an agent drifts towards its own fixed point. The control variate c learns to cancel that drift,
    so the mean comes to rest at θ* at any period. The sum of c must stay 0, which a message lost one way breaks.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.
    period : float, optional
        The steps over which c spreads a correction. By default it is the mean time between two uses of a link, and
        longer for weights that overshoot. With a shorter one c overcorrects, at any step size.

    Examples
    --------
    >>> from mamdp_env import Briefing, Network
    >>> briefing = Briefing(network=Network.server(10, period=50), n_features=4, discount=0.9)
    >>> ScaffoldTD().configure(briefing).period
    50.0
    """

    variables = ("theta", "control")
    ode = LimitingODE("centralized")
    tolerates = ("link_failure", "period", "switching", "own_trajectories", "unlike_chains", "client_drift")

    period: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.period is not None:
            validation.positive("period", self.period)

    def configure(self, briefing: Briefing) -> Self:
        network = briefing.network
        share = step_margin(network) * (1 - network.link_failure) / network.n_turns
        return dataclasses.replace(self, period=self.period or network.period / share)

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        gradient = sample.ratio * td_error(own.theta, sample) * sample.phi
        theta = peers.mixed.theta + alpha * (gradient + own.control)
        gain = 1 / np.where(alpha > 0, 2 * alpha * (self.period or 1), np.inf)  # a schedule may reach 0
        return theta, own.control + gain * (peers.mixed.theta - own.theta)

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return averaging_step(briefing)
