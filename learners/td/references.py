"""Plain TD(0), with no network: the two references between which every distributed learner lies."""

from dataclasses import dataclass

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables, td_error
from learners.td.learner import Target, TDLearner, feature_energy
from learners.td.ode import LimitingODE
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class PlainTD(TDLearner):
    """θ⁺ = θ + αρδφ."""

    tolerates = ("own_trajectories", "unlike_chains")

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> Value:
        return own.theta + alpha * sample.ratio * td_error(own.theta, sample) * sample.phi

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return RobbinsMonro(1 / (2 * feature_energy(briefing)))


@dataclass(frozen=True, kw_only=True)
class CentralizedTD(PlainTD):
    """TD(0) by one agent that takes the mean of all agents' steps: θ⁺ = θ + α mean(ρδφ).

    Parameters
    ----------
    step_size : float or schedule, optional
        α.

    Examples
    --------
    >>> from mamdp_env import Briefing
    >>> team = CentralizedTD(step_size=0.5).start(Briefing(network=[[0, 1], [1, 0]], n_features=1, discount=0.9))
    >>> team.update([1.0], [0.0, 4.0], [1.0])
    >>> team.estimate.ravel()
    array([1., 1.])
    """

    centralized = True
    ode = LimitingODE("centralized")


@dataclass(frozen=True, kw_only=True)
class IndependentTD(PlainTD):
    """TD(0) by each agent on its own reward. Its error against the team's θ* shows what communication is worth.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.

    Examples
    --------
    >>> from mamdp_env import Briefing
    >>> team = IndependentTD(step_size=0.5).start(Briefing(network=[[0, 1], [1, 0]], n_features=1, discount=0.9))
    >>> team.update([1.0], [0.0, 4.0], [1.0])
    >>> team.estimate.ravel()
    array([0., 2.])
    """

    @property
    def target(self) -> Target:
        return Target(own_reward=True)
