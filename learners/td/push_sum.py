"""TD(0) over push-sum averaging, for directed and lossy networks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from learners.td.learner import TDLearner, feature_energy
from learners.td.operations import dot, td_error
from learners.td.schedules import RobbinsMonro
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class PushSumTD(TDLearner):
    """x⁺ = Px + αδφ and y⁺ = Py, with P column-stochastic. The estimate is θ = x/y, and δ is taken after mixing.

    An agent of small weight y moves its θ by α/y, so α is capped at y/‖φ‖², which a falling step soon leaves behind.
    A sender keeps a share that was not delivered, which assumes acknowledgements.
    """

    variables = ("mass", "weight")
    tolerates = (*FAULTS, "directed")

    def initial(self, n_features: int) -> Any:
        return {"weight": 1.0}

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        pushed = peers.pushed
        step = alpha / np.maximum(1.0, alpha * dot(sample.phi, sample.phi) / pushed.weight)
        return pushed.mass + step * td_error(self.estimate(pushed), sample) * sample.phi, pushed.weight

    def estimate(self, own: Any) -> Any:
        return own.mass / own.weight

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return RobbinsMonro(1 / (4 * feature_energy(briefing)))
