"""Least-squares TD on a network."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from learners.td.centralized_lstd import LSTD
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class ConsensusLSTD(LSTD):
    """All agents see the same features, so each forms the LSTD matrix alone. Only the running mean b of φr differs.

    z⁺ = Wz + b⁺ − b tracks its average. The mixing has heavy-ball `momentum`, 0.8 by default, or at 0 it is push-sum.
    Push-sum is the default around hubs, where it mixes faster, and on faulty or directed networks, where it keeps the
    team's total and momentum is unstable. An agent sends each neighbour one vector a step, and for push-sum one more
    number.
    """

    variables = (*LSTD.variables, "tracker", "flow", "weight")
    tolerates = (*FAULTS, "directed")

    momentum: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.momentum is not None and not (isinstance(self.momentum, int | float) and 0 <= self.momentum < 1):
            raise ValueError(f"momentum: expected a number from 0 to below 1, got {self.momentum!r}")

    def configure(self, briefing: Briefing) -> Self:
        flaws = briefing.network.flaws - {"disconnected"}
        if self.momentum and flaws:
            raise ValueError(f"momentum: it is unstable on a network with {' and '.join(sorted(flaws))}; leave it out")
        degrees = briefing.network.degrees
        default = 0.0 if flaws or degrees.max() > 4 * degrees.mean() else 0.8
        return self if self.momentum is not None else dataclasses.replace(self, momentum=default)

    def initial(self, n_features: int) -> Any:
        return {**super().initial(n_features), "weight": 1.0}

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        moment, *others = super().update(own, peers, sample, alpha)
        heard = peers.mixed if self.momentum else peers.pushed
        flow = self.momentum * own.flow + heard.tracker - own.tracker
        weight = own.weight if self.momentum else heard.weight
        return moment, *others, own.tracker + flow + (moment - own.moment), flow, weight

    def estimate(self, own: Any) -> Any:
        return super().estimate(own._replace(moment=own.tracker / own.weight))
