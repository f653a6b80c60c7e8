"""TD(0) with gradient tracking, after Wang et al. (2020)."""

from dataclasses import dataclass
from typing import Any

from learners.td.learner import TDLearner, feature_energy
from learners.td.operations import td_error
from learners.td.schedules import RobbinsMonro
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class TrackingTD(TDLearner):
    """θ⁺ = Wθ + αy and y⁺ = Wy + g(θ⁺) − the previous g, with g = δφ. So y tracks the team's mean of g.

    A message that is lost one way breaks that mean for good.
    """

    variables = ("theta", "tracker", "previous")
    tolerates = ("link_failure", "period")

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        theta = peers.mixed.theta + alpha * own.tracker
        g = td_error(theta, sample) * sample.phi
        return theta, peers.mixed.tracker + g - own.previous, g

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        # A mode of W with eigenvalue w is stable while 2α‖A‖ < (1 + w)², and ‖A‖ is at most 2 max‖φ‖².
        return RobbinsMonro(briefing.network.mixing_margin**2 / (8 * feature_energy(briefing)))
