"""Plain TD(0), with no network: the two references between which every distributed learner lies."""

from dataclasses import dataclass
from typing import Any

from learners.td.learner import Target, TDLearner, feature_energy
from learners.td.operations import td_error
from learners.td.schedules import RobbinsMonro
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class PlainTD(TDLearner):
    """θ⁺ = θ + αδφ."""

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        return own.theta + alpha * td_error(own.theta, sample) * sample.phi

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return RobbinsMonro(1 / (2 * feature_energy(briefing)))


@dataclass(frozen=True, kw_only=True)
class CentralizedTD(PlainTD):
    """TD(0) by one agent that sees the mean reward."""

    centralized = True


@dataclass(frozen=True, kw_only=True)
class IndependentTD(PlainTD):
    """TD(0) by each agent on its own reward. Its error against the team's θ* shows what talking is worth."""

    @property
    def target(self) -> Target:
        return Target(own_reward=True)
