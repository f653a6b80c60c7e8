"""Least-squares TD on a network."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from learners.rules import Peers, Sample, Value, Variables
from learners.td.centralized_lstd import LSTD
from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS

#: For each statistic, what the names of the variables that average it begin with.
PREFIXES = {"moment": "", "matrix": "matrix_", "energy": "energy_", "idle": "idle_"}


@dataclass(frozen=True, kw_only=True)
class ConsensusLSTD(LSTD):
    """Each agent keeps LSTD's statistics b of its own samples, and z⁺ = Wz + b⁺ − b tracks their average.

    On a shared trajectory every agent forms the same matrix, so it sends one vector a step. On own trajectories it
    sends the matrix and two more vectors too. Push-sum adds one number. It takes no step size.

    Parameters
    ----------
    forgetting : float
        A sample that is k steps old has the weight `forgetting**k`. Set it below 1 for a policy that changes.
    ridge : float, optional
        As in `CentralizedLSTD`.
    momentum : float, optional
        Heavy-ball momentum of the mixing, by default 0.8. At 0 the mixing is push-sum. That is the default around
        hubs, where it mixes faster, and with a flaw or a given `mixing`, where momentum may be unstable.
    pooled : bool
        Whether the matrix is averaged even on a shared trajectory, which is more accurate under delay.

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
    pooled: bool = False
    _delay: int = field(default=0, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.momentum is not None and validation.fraction("momentum", self.momentum) == 1:
            raise ValueError("momentum: at 1 the mixing never settles; use a number below 1")
        validation.flag("pooled", self.pooled)

    def configure(self, briefing: Briefing) -> Self:
        network = briefing.network
        flaws = network.flaws - {"disconnected"}
        if self.momentum and flaws:
            raise ValueError(f"momentum: it is unstable on a network with {' and '.join(sorted(flaws))}; leave it out")
        momentum = self.momentum
        if momentum is None:
            has_hub = network.is_server or network.degrees.max() > 4 * network.degrees.mean()
            momentum = 0.0 if flaws or has_hub or network.mixing is not None else 0.8
        pooled = self.pooled or not briefing.shared_state
        return dataclasses.replace(self, momentum=momentum, pooled=pooled, _delay=network.delay)

    @property
    def variables(self) -> tuple[str, ...]:
        """A tracker z goes with its last change by mixing, for the momentum, or under delay with b⁺ − b."""
        pair = ("tracker", "increment" if self._delay else "flow")
        return (*self._statistics, *(prefix + name for prefix in self._tracked.values() for name in pair), "weight")

    def initial(self, n_features: int) -> Mapping[str, ArrayLike]:
        # The weight starts at 0, or a delayed link would deliver it once for each step of the delay.
        return {**super().initial(n_features), "weight": 0.0}

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        local = dict(zip(self._statistics, super().update(own, peers, sample, alpha), strict=True))
        received = peers.mixed if self.momentum else peers.pushed
        # Under delay the statistics are let in over 1 + delay steps, or they would circle the network as one pulse.
        before, after = (np.minimum(1.0, (sample.step + more) / (1 + self._delay)) for more in (0, 1))
        tracked: list[Value] = []
        for statistic, prefix in self._tracked.items():
            old = before * getattr(own, statistic)
            new = after * local[statistic]
            tracker = getattr(own, prefix + "tracker")
            flow = getattr(received, prefix + "tracker") - tracker
            if self.momentum:
                flow = flow + self.momentum * getattr(own, prefix + "flow")
            # The tracking error is forgotten as the samples are, or it would swamp a feature that is no longer seen.
            tracked.append(new + self.forgetting * (tracker + flow - old))
            tracked.append(new - old if self._delay else self.forgetting * flow)
        # Push-sum's weight tracks the constant 1 in the same way.
        mixed_weight = own.weight if self.momentum else received.weight
        weight = after + self.forgetting * (mixed_weight - before)
        return *local.values(), *tracked, weight

    def estimate(self, own: Variables) -> Value:
        weight = np.where(own.weight > 0, own.weight, 1.0)
        averages = {}
        for statistic, prefix in self._tracked.items():
            tracker = getattr(own, prefix + "tracker")
            if self._delay:  # most of the weight is under way, so dividing by the rest would magnify the last sample
                tracker = tracker - (1 - weight) * getattr(own, prefix + "increment")
            averages[statistic] = tracker / weight
        return super().estimate(own._replace(**averages))

    def _damping(self, own: Variables) -> Value | float:
        """A tracked matrix is at first no mean of samples, so it may be singular even with a ridge."""
        return np.exp(-1 / (2 * own.newest * len(own.moment))) if self.pooled and self.ridge is None else 0.0

    def _shares_matrix(self, briefing: Briefing) -> bool:
        return type(self) is ConsensusLSTD and briefing.shared_state and not self.pooled

    @property
    def _tracked(self) -> dict[str, str]:
        return PREFIXES if self.pooled else {"moment": ""}
