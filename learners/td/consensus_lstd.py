"""Least-squares TD on a network."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from learners.td.centralized_lstd import LSTD
from learners.td.learner import FAULTS
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class ConsensusLSTD(LSTD):
    """All agents see the same features, so each forms the LSTD matrix alone. They share only the running mean of φr.

    On a steady, undirected network they average it with heavy-ball `momentum`, 0.8 by default. Momentum is unstable
    on any other, so there they use push-sum, which keeps the team's total under every fault. An agent sends each
    neighbour one vector a step, and for push-sum one more number.
    """

    variables = (*LSTD.variables, "flow", "weight")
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
        return self if self.momentum is not None else dataclasses.replace(self, momentum=0.0 if flaws else 0.8)

    def initial(self, n_features: int) -> Any:
        return {**super().initial(n_features), "weight": 1.0}

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        moment, matrix, energy, newest = super().update(own, peers, sample, alpha)
        heard = peers.mixed if self.momentum else peers.pushed
        flow = (1 - newest) * (self.momentum * own.flow + heard.moment - own.moment)
        weight = own.weight if self.momentum else (1 - newest) * heard.weight + newest
        return moment + flow, matrix, energy, newest, flow, weight

    def estimate(self, own: Any) -> Any:
        return super().estimate(own) / own.weight
