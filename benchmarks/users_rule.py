"""Version 2 as a user would write it in a file of their own, with a helper method."""

from dataclasses import dataclass

import learners


@dataclass(frozen=True, kw_only=True)
class UsersRule(learners.TDLearner):
    variables = ("w", "theta", "v")
    gain: float = 1.0

    def direction(self, theta, sample):
        return learners.td_error(theta, sample) * sample.phi

    def update(self, own, peers, sample, alpha):
        gap = peers.laplacian
        return (
            own.w + alpha * (own.theta - own.w - self.gain * (gap.w + gap.v)),
            own.theta + alpha * (self.direction(own.theta, sample) - self.gain * gap.theta),
            own.v + alpha * self.gain * gap.w,
        )
