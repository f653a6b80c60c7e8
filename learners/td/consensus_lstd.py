"""Least-squares TD on a network."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from learners.rules import Peers, Sample, Value, Variables
from learners.td.centralized_lstd import LSTD
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS

#: For each statistic, the variables that hold its average over the team and that average's last change by mixing.
TRACKERS = {
    "moment": ("tracker", "flow"),
    "matrix": ("matrix_tracker", "matrix_flow"),
    "energy": ("energy_tracker", "energy_flow"),
}


@dataclass(frozen=True, kw_only=True)
class ConsensusLSTD(LSTD):
    """Each agent keeps LSTD's statistics b of its own samples, and z⁺ = Wz + b⁺ − b tracks their average.

    On a shared trajectory every agent forms the same matrix, so it sends one vector a step. On own trajectories it
    sends the matrix and the features' energy too. Push-sum adds one number. It takes no step size.

    Parameters
    ----------
    forgetting : float
        A sample that is k steps old has the weight `forgetting**k`. Set it below 1 for a policy that changes.
    momentum : float, optional
        Heavy-ball momentum of the mixing, by default 0.8. At 0 the mixing is push-sum. That is the default around
        hubs, where it mixes faster, and with a flaw or a given `mixing`, where momentum may be unstable.
    pooled : bool, optional
        Whether the matrix is averaged too. By default it is where the agents' trajectories differ.

    Examples
    --------
    >>> from mamdp_env import Briefing
    >>> team = ConsensusLSTD().start(Briefing(network=[[0, 1], [1, 0]], n_features=1, discount=0.9))
    >>> team.update(np.ones((200, 1)), np.tile([0.0, 2.0], (200, 1)), np.ones((200, 1)))
    >>> team.estimate.round(6).ravel()
    array([10., 10.])
    """

    tolerates = (*FAULTS, *LSTD.tolerates, "directed", "switching", "delay")

    momentum: float | None = None
    pooled: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.momentum is not None and not (isinstance(self.momentum, Real) and 0 <= self.momentum < 1):
            raise ValueError(f"momentum: expected a number from 0 to below 1, got {self.momentum!r}")

    def configure(self, briefing: Briefing) -> Self:
        network = briefing.network
        flaws = network.flaws - {"disconnected"}
        if self.momentum and flaws:
            raise ValueError(f"momentum: it is unstable on a network with {' and '.join(sorted(flaws))}; leave it out")
        momentum = self.momentum
        if momentum is None:
            has_hub = network.is_server or network.degrees.max() > 4 * network.degrees.mean()
            momentum = 0.0 if flaws or has_hub or network.mixing is not None else 0.8
        return dataclasses.replace(self, momentum=momentum, pooled=self.pooled or not briefing.shared_state)

    @property
    def variables(self) -> tuple[str, ...]:
        return (*LSTD.variables, *(name for pair in self._trackers.values() for name in pair), "weight")

    def initial(self, n_features: int) -> Mapping[str, ArrayLike]:
        local = super().initial(n_features)
        # The weight starts at 0, or a delayed link would deliver it once for each step of the delay.
        return {**local, **dict.fromkeys(self._trackers.get("matrix", ()), local["matrix"]), "weight": 0.0}

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        local = dict(zip(LSTD.variables, super().update(own, peers, sample, alpha), strict=True))
        received = peers.mixed if self.momentum else peers.pushed
        tracked: list[Value] = []
        for statistic, (tracker_name, flow_name) in self._trackers.items():
            tracker = getattr(own, tracker_name)
            flow = self.momentum * getattr(own, flow_name) + getattr(received, tracker_name) - tracker
            # The tracking error is forgotten as the samples are, or it would swamp a feature that is no longer seen.
            error = self.forgetting * (tracker + flow - getattr(own, statistic))
            tracked += [local[statistic] + error, self.forgetting * flow]
        # Push-sum's weight tracks the constant 1 in the same way.
        mixed_weight = own.weight if self.momentum else received.weight
        weight = 1 + self.forgetting * (mixed_weight - (sample.step > 0))
        return *local.values(), *tracked, weight

    def estimate(self, own: Variables) -> Value:
        weight = np.where(own.weight > 0, own.weight, 1.0)
        averages = {statistic: getattr(own, tracker) / weight for statistic, (tracker, _) in self._trackers.items()}
        return super().estimate(own._replace(**averages))

    @property
    def _trackers(self) -> dict[str, tuple[str, str]]:
        return TRACKERS if self.pooled else {"moment": TRACKERS["moment"]}
