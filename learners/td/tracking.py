"""TD(0) with gradient tracking, after Wang et al. (2020)."""

from dataclasses import dataclass

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables, td_error
from learners.td.learner import TDLearner, feature_energy
from learners.td.ode import LimitingODE
from learners.td.steps import step_margin
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class TrackingTD(TDLearner):
    """θ⁺ = Wθ + αy and y⁺ = Wy + g(θ⁺) − the previous g, with g = ρδφ. So y tracks the team's mean of g.

    A message that is lost one way breaks that mean for good. On unlike chains, y dies away between exchanges that are
    far apart, and then no longer corrects the agents' drift.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.

    Examples
    --------
    >>> TrackingTD(step_size=0.05).variables
    ('theta', 'tracker', 'previous')
    """

    variables = ("theta", "tracker", "previous")
    ode = LimitingODE("centralized")
    tolerates = ("link_failure", "period", "switching", "own_trajectories", "unlike_chains")

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        theta = peers.mixed.theta + alpha * own.tracker
        gradient = sample.ratio * td_error(theta, sample) * sample.phi
        tracker = peers.mixed.tracker + gradient - own.previous
        return theta, tracker, gradient

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        # A mode of W with eigenvalue w is stable while 2α‖A‖ < (1 + w)², and ‖A‖ is at most 2 max‖φ‖².
        return RobbinsMonro(step_margin(briefing.network) ** 2 / (8 * feature_energy(briefing)))
