"""TD(0) with compressed messages and error feedback, after CHOCO-SGD (Koloskova, Stich and Jaggi, 2019)."""

import dataclasses
from dataclasses import dataclass, field
from typing import Self

from learners.rules import (
    Peers,
    RobbinsMonro,
    Sample,
    Value,
    Variables,
    dot,
    quantize,
    td_error,
    top_k,
)
from learners.rules.operations import require_bits
from learners.td.learner import TDLearner
from learners.td.ode import LimitingODE
from learners.td.steps import averaging_step
from mamdp_env import validation
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class CompressedTD(TDLearner):
    """θ⁺ = θ + gain × (Wp − p) + αρδφ, where p is a public copy of θ: the sum of the agent's messages.

    A message is the compressed θ − p, so what one leaves out is sent later. Each must arrive, or the neighbours' idea
    of p is wrong for good.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.
    bits : int
        Bits an entry, with random rounding. At 1 the message is the signs, scaled by the mean magnitude.
    keep : int, optional
        If given, a message is this many of the largest entries, in full, and `bits` plays no part.
    gain : float, optional
        The strength of the mixing. The default falls from 1 as messages get coarser, which keeps the feedback stable.

    Examples
    --------
    >>> from mamdp_env import Briefing
    >>> team = CompressedTD(bits=4).start(Briefing(network=[[0, 1], [1, 0]], n_features=32, discount=0.9))
    >>> team.update([1.0] * 32, [0.0, 1.0], [1.0] * 32)
    >>> team.bits_sent
    192.0
    """

    variables = ("theta", "message", "public", "pull")
    ode = LimitingODE("centralized")

    bits: int = 4
    keep: int | None = None
    gain: float | None = None
    _period: int = field(default=1, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_bits(self.bits)
        if self.keep is not None:
            validation.count("keep", self.keep)
        if self.gain is not None:
            validation.positive("gain", self.gain)

    @property
    def tolerates(self) -> tuple[str, ...]:
        # With both a period and a delay, the message that arrives is not the one that its sender added to p.
        return ("period" if self._period > 1 else "delay", "own_trajectories", "unlike_chains")

    def configure(self, briefing: Briefing) -> Self:
        fidelity = self.keep / briefing.n_features if self.keep else max(2**self.bits - 1, 2) / 10
        return dataclasses.replace(self, gain=self.gain or min(1.0, fidelity), _period=briefing.network.period)

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        exchange = (sample.step + 1) % self._period == 0 if self._period > 1 else 1.0
        public = own.public + exchange * own.message
        pull = own.pull + (peers.mixed.message - own.message)  # Wp − p, without a copy of each neighbour's p
        gradient = sample.ratio * td_error(own.theta, sample) * sample.phi
        theta = own.theta + exchange * (self.gain or 1.0) * pull + alpha * gradient
        return theta, self.compress(theta - public, sample), public, pull

    def compress(self, x: Value, sample: Sample) -> Value:
        """Return the message that stands for a vector.

        Parameters
        ----------
        x : (features,)
        sample : Sample
            Its `uniform` decides the rounding.
        """
        if self.keep:
            return top_k(x, self.keep)
        if self.bits > 1:
            return quantize(x, self.bits, sample.uniform)
        # Random rounding to one bit would err by more than x itself, and the feedback would diverge.
        signs = 2.0 * (x > 0) - 1
        return signs * (dot(signs, x) / len(x))

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return averaging_step(briefing)
