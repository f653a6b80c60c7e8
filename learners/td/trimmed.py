"""TD(0) with a trimmed mean, for networks with Byzantine agents."""

import dataclasses
from dataclasses import dataclass, field
from typing import Self

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables, td_error
from learners.td.learner import TDLearner, feature_energy
from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class TrimmedTD(TDLearner):
    """θ⁺ = trimmed(θ) + αρδφ: entry by entry, the mean of an agent's own value and those received, less the extremes.

    While the honest agents agree, no attack moves them. Where their rewards or trajectories differ, trimming drops
    honest values too, and the limit is biased.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.
    trim : int, optional
        How many of the largest and of the smallest values to drop. It must be at least the number of attackers that an
        agent hears. By default it is the most that any agent hears, and at least 1.

    Examples
    --------
    >>> TrimmedTD(trim=2).needs_equal_samples
    True
    """

    needs_equal_samples = True

    trim: int | None = None
    _attackers: int = field(default=0, repr=False)  # the most that an honest agent hears

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trim is not None:
            validation.count("trim", self.trim, least=0)

    @property
    def tolerates(self) -> tuple[str, ...]:
        flaws = (*FAULTS, "directed", "switching")
        return (*flaws, "byzantine") if self.trim is None or self.trim >= self._attackers else flaws

    def configure(self, briefing: Briefing) -> Self:
        network = briefing.network
        attacking_neighbors = network.incoming[network.honest] @ (1 * ~network.honest)
        attackers = len(network.byzantine) if network.is_server else int(attacking_neighbors.max())
        trim = max(1, attackers) if self.trim is None else self.trim
        return dataclasses.replace(self, trim=trim, _attackers=attackers)

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> Value:
        trimmed = peers.trimmed(1 if self.trim is None else self.trim)
        return trimmed.theta + alpha * sample.ratio * td_error(own.theta, sample) * sample.phi

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return RobbinsMonro(1 / (4 * feature_energy(briefing)))
