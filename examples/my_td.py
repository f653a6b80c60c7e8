"""A learner of your own. Try: cooplab check examples/my_td.py:MyTD"""

from dataclasses import dataclass

import learners


@dataclass(frozen=True, kw_only=True)
class MyTD(learners.TDLearner):
    variables = ("theta", "w")  # vectors that start at zero; the first is the estimate
    gain: float = 1.0

    def update(self, own, peers, sample, alpha):
        gap = peers.laplacian  # gap.theta is the sum over neighbours j of own.theta - theta_j
        td = learners.td_error(own.theta, sample) * sample.phi
        return own.theta + alpha * (td - self.gain * (gap.theta + gap.w)), own.w + alpha * self.gain * gap.theta
