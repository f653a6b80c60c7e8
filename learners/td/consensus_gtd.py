"""Gradient TD with averaging, for samples off policy."""

from dataclasses import dataclass

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables, dot, td_error
from learners.td.learner import TDLearner
from learners.td.steps import averaging_step
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class ConsensusGTD(TDLearner):
    """θ⁺ = Wθ + αρ(φ·w)(φ − γφ′) and w⁺ = Ww + α(ρδ − φ·w)φ, after GTD2 (Sutton et al., 2009).

    It descends the MSPBE, so it is stable off policy, where TD need not be. Its slowest rate is about the square of
    TD's. The agents average w too, which makes the limit that of the averaged system on unlike chains.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.

    Examples
    --------
    >>> "off_policy" in ConsensusGTD().tolerates
    True
    """

    variables = ("theta", "w")
    tolerates = (*FAULTS, "switching", "delay", "own_trajectories", "unlike_chains", "off_policy")

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        expected_delta = dot(sample.phi, own.w)
        direction = sample.phi - sample.discount * sample.next_phi
        theta = peers.mixed.theta + alpha * sample.ratio * expected_delta * direction
        w = peers.mixed.w + alpha * (sample.ratio * td_error(own.theta, sample) - expected_delta) * sample.phi
        return theta, w

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return averaging_step(briefing)
