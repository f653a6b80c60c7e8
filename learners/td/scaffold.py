"""Federated TD with control variates, after SCAFFLSA (Mangold et al., 2024)."""

import dataclasses
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from learners.rules import Peers, Sample, Value, Variables
from learners.td.diffusion import DiffusionTD, local_step
from learners.td.ode import LimitingODE
from learners.td.steps import step_margin
from mamdp_env import validation
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class ScaffoldTD(DiffusionTD):
    """`DiffusionTD` with a control variate: c⁺ = c + (Wθ − θ) / (α × period) and θ⁺ = Wθ + α(ρδφ + c⁺).

    Between exchanges an agent drifts towards its own fixed point. The control variate c learns to cancel that drift,
    so the mean comes to rest at θ* at any period. The sum of c must stay 0, which a message lost one way breaks.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.
    period : float, optional
        The steps over which c spreads a correction. By default it is the mean time between two uses of a link, and
        longer for weights that overshoot. On a graph the correction is halved, and where agents sit rounds out it is
        divided by 1 + `link_failure`.

    Examples
    --------
    >>> from mamdp_env import Briefing, Network
    >>> briefing = Briefing(network=Network.server(10, period=50), n_features=4, discount=0.9)
    >>> ScaffoldTD().configure(briefing).period
    50.0
    """

    variables = ("theta", "control", "progress")
    ode = LimitingODE("centralized")
    tolerates = ("link_failure", "period", "switching", "own_trajectories", "unlike_chains", "client_drift")

    period: float | None = None
    _gain: float = field(default=1.0, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.period is not None:
            validation.positive("period", self.period)

    def configure(self, briefing: Briefing) -> Self:
        network = briefing.network
        share = step_margin(network) * (1 - network.link_failure) / network.n_turns
        period = self.period or network.period / share
        # The more unevenly an agent takes part, the more the authors' gain of 1 overcorrects.
        gain = 1 / (1 + network.link_failure) if network.is_server else 0.5
        return dataclasses.replace(self, period=period, _gain=gain)

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        gain = self._gain / np.where(alpha > 0, alpha * (self.period or 1), np.inf)  # a schedule may reach 0
        control = own.control + gain * (peers.mixed.theta - own.theta)
        theta, progress = local_step(own, peers, sample, alpha, control)
        return theta, control, progress
