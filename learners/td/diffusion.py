"""TD(0) that adapts and then combines. On a server with a period this is federated TD."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables, td_error
from learners.td.learner import TDLearner
from learners.td.ode import LimitingODE
from learners.td.steps import averaging_step
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class DiffusionTD(TDLearner):
    """θ⁺ = Wθ + αρδφ, with δ taken at Wθ. The estimate is Wθ of the last exchange: on a server, the server's model.

    An agent's own θ holds local steps that nobody has averaged yet, whose noise does not fall with the number of
    agents. `progress` is their sum.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.

    Examples
    --------
    >>> from mamdp_env import Network
    >>> team = DiffusionTD(step_size=0.5).start(Briefing(network=Network.server(2), n_features=1, discount=0.0))
    >>> team.update([[1.0]] * 2, [[0.0, 4.0]] * 2, [[1.0]] * 2)
    >>> team.estimate.ravel(), team.state["theta"].ravel()
    (array([1., 1.]), array([0.5, 2.5]))
    """

    variables: ClassVar[tuple[str, ...]] = ("theta", "progress")
    ode = LimitingODE("centralized")
    tolerates: ClassVar[tuple[str, ...]] = (*FAULTS, "switching", "delay", "own_trajectories", "unlike_chains")

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        return local_step(own, peers, sample, alpha)

    def estimate(self, own: Variables) -> Value:
        return own.theta - own.progress

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return averaging_step(briefing)


def local_step(
    own: Variables, peers: Peers, sample: Sample, alpha: Value, control: Value | None = None
) -> tuple[Value, Value]:
    """Return θ after one step from the combined value, and its progress since the last exchange."""
    combined = peers.mixed.theta
    direction = sample.ratio * td_error(combined, sample) * sample.phi
    step = alpha * (direction if control is None else direction + control)
    return combined + step, np.where(sample.exchanged, 0.0, own.progress) + step
