"""TD(0) over push-sum averaging, for directed and lossy networks."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables, dot, td_error
from learners.td.learner import TDLearner, feature_energy
from learners.td.ode import LimitingODE
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class PushSumTD(TDLearner):
    """x⁺ = Px + αρδφ and y⁺ = Py, with P column-stochastic. The estimate is θ = x/y, and δ is taken after mixing.

    A sender keeps a share that was not delivered, which assumes acknowledgements.

    Parameters
    ----------
    step_size : float or schedule, optional
        α. An agent of small weight y moves its θ by α/y, so α is capped at y/‖φ‖². A falling step soon drops below.

    Examples
    --------
    >>> "directed" in PushSumTD().tolerates
    True
    """

    variables = ("mass", "weight")
    ode = LimitingODE("centralized")
    tolerates = (*FAULTS, "directed", "switching", "delay", "own_trajectories", "unlike_chains")

    def initial(self, n_features: int) -> Mapping[str, ArrayLike]:
        return {"weight": 1.0}

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        pushed = peers.pushed
        step = alpha / np.maximum(1.0, alpha * dot(sample.phi, sample.phi) / pushed.weight)
        delta = td_error(self.estimate(pushed), sample)
        return pushed.mass + step * sample.ratio * delta * sample.phi, pushed.weight

    def estimate(self, own: Variables) -> Value:
        return own.mass / own.weight

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return RobbinsMonro(1 / (4 * feature_energy(briefing)))
