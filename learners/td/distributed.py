"""The two algorithms of Lee, Lim and Kim."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from learners.rules import Peers, PerAgent, RobbinsMonro, Sample, Schedule, Value, Variables, td_error
from learners.td.learner import TDLearner, feature_energy
from learners.td.ode import LimitingODE
from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.network import FAULTS


@dataclass(frozen=True, kw_only=True)
class DistributedTD(TDLearner):
    """What both versions share: a `coupling` that multiplies the Laplacian, and a box of half-width `bound`."""

    tolerates: ClassVar[tuple[str, ...]] = (*FAULTS, "switching", "delay", "own_trajectories")

    coupling: Schedule = 1.0
    bound: float | Sequence[float] = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.coupling):
            validation.positive("coupling", self.coupling)
        bound = np.asarray(self.bound)
        if bound.dtype.kind not in "iuf" or bound.ndim > 1 or not (bound > 0).all():
            raise ValueError(f"bound: expected a positive number, or one for each agent; got {self.bound!r}")
        if bound.ndim:
            object.__setattr__(self, "bound", PerAgent(bound))

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        coupling = self.coupling(0) if callable(self.coupling) else self.coupling
        network = briefing.network
        energy = min(feature_energy(briefing), briefing.max_ratio * self.feature_norms[1] ** 2)
        stiffness = coupling * int(network.degrees.max()) * (1 + network.delay) + max(1.0, energy)
        return RobbinsMonro(1 / (2 * stiffness))

    @property
    def feature_norms(self) -> tuple[float, float]:
        """The range into which the features are scaled. The default α also drives consensus, so it cannot suit all."""
        return (0.5, 10.0) if self.step_size is None else (0.0, math.inf)

    def td_step(self, theta: Value, sample: Sample, alpha: Value) -> Value:
        """Return αρδφ."""
        if self.step_size is None:
            alpha = alpha * (np.clip(sample.feature_norm, *self.feature_norms) / sample.feature_norm) ** 2
        return alpha * sample.ratio * td_error(theta, sample) * sample.phi

    def project(self, x: Value) -> Value:
        """Return the nearest point of this agent's box."""
        if isinstance(self.bound, float) and self.bound == math.inf:
            return x
        return np.clip(x, np.negative(self.bound), self.bound)


@dataclass(frozen=True, kw_only=True)
class DistributedTDv1(DistributedTD):
    """Algorithm 1: θ⁺ = Γ[θ + α(ρδφ − Lθ − Lw)] and w⁺ = Γ[w + αLθ]. The estimate is θ.

    Parameters
    ----------
    step_size : float or schedule, optional
        α.
    coupling : float or schedule
        Multiplies the Laplacian L.
    bound : float or (agents,) array_like
        The half-width of the box on which Γ projects. Unlike in the paper there is no box by default, since one that
        is too small moves the limit.

    Examples
    --------
    >>> DistributedTDv1(step_size=0.05, bound=100).ode.boxed
    ('theta', 'w')
    """

    variables = ("theta", "w")
    tolerates = (*DistributedTD.tolerates, "unlike_chains")

    @property
    def ode(self) -> LimitingODE:
        return LimitingODE("v1", self.coupling, ("theta", "w"), self.bound, self.feature_norms)

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        laplacian = peers.laplacian
        pull = alpha * self.coupling
        theta = own.theta + self.td_step(own.theta, sample, alpha) - pull * (laplacian.theta + laplacian.w)
        w = own.w + pull * laplacian.theta
        return self.project(theta), self.project(w)


@dataclass(frozen=True, kw_only=True)
class DistributedTDv2(DistributedTD):
    """Algorithm 2: θ⁺ = θ + α(ρδφ − Lθ), w⁺ = w + α(θ − w − Lw − Lv) and v⁺ = Γ[v + αLw]. The estimate is w.

    w finds the agents' mean of θ, which is θ* only if their chains are alike.

    Parameters
    ----------
    step_size, coupling, bound
        As for `DistributedTDv1`.

    Examples
    --------
    >>> DistributedTDv2(coupling=0.5).variables
    ('theta', 'w', 'v')
    """

    variables = ("theta", "w", "v")

    @property
    def ode(self) -> LimitingODE:
        return LimitingODE("v2", self.coupling, ("v",), self.bound, self.feature_norms)

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        laplacian = peers.laplacian
        pull = alpha * self.coupling
        theta = own.theta - pull * laplacian.theta + self.td_step(own.theta, sample, alpha)
        w = own.w + alpha * (own.theta - own.w) - pull * (laplacian.w + laplacian.v)
        v = own.v + pull * laplacian.w
        return theta, w, self.project(v)

    def estimate(self, own: Variables) -> Value:
        return own.w

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        """Graphs that take turns feed the oscillation of w and v by about α², which only a smaller step outweighs."""
        start = super().default_step(briefing).start
        return RobbinsMonro(start / 4 if briefing.network.n_turns > 1 else start)
