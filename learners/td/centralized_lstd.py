"""Least-squares TD: the statistical limit for a given set of samples."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from learners.rules import Peers, Sample, Value, Variables, outer, ridge_solve
from learners.td.learner import TDLearner
from learners.td.teams.least_squares import LeastSquaresTeam
from learners.td.teams.team import TDTeam
from mamdp_env import validation
from mamdp_env.briefing import Briefing

STATISTICS = ("moment", "energy", "idle", "leak", "newest", "matrix")  # `newest` is 1 / steps
FEW_FEATURES = 32  # up to here, matrix products save less than they cost to call
SLOWEST_FADING = 5  # samples a feature; less is wild on tiles, and more is still felt after 100
SAFE_OVERLAP = 16  # features a sample; the more there are, the wilder plain LSTD is on rare states
DAMPING = 1.5  # less is wilder on Fourier features, and more is still felt after 100 samples a feature
WINDOWS = 10  # times 1 / (1 − forgetting) steps count as evidence; older samples are gone
LEAST_RIDGE = 1e-12  # above the matrix's rounding error, so that dependent features stay harmless
LEAST_ENERGY = 1e-300  # a feature that was never seen, or is forgotten; the inverse of less would overflow


@dataclass(frozen=True, kw_only=True)
class LSTD(TDLearner):
    """Solves `matrix @ θ = moment`, the running means of ρφ(φ − γφ′)ᵀ and of ρrφ.

    Few samples give a singular matrix, or wild values. So by default a ridge is added to the diagonal, in units of each
    feature's `energy`, the running mean of its square. It fades exponentially with the feature's evidence. Each sample
    is one unit of evidence, shared out among the features that are not `idle`, or 0. So a tile that is seldom visited
    keeps its ridge for longer than the others.

    Many overlapping features have combinations that only rare states show, and there the matrix can be singular with
    any ridge. So the solve is also damped, with a bias that falls as 1 / steps². The damping is in proportion to the
    `leak`, the running mean of 1 − γ, as the matrix's singular value for constant values is.
    """

    tolerates: ClassVar[tuple[str, ...]] = ("own_trajectories", "unlike_chains", "client_drift", "off_policy")

    forgetting: float = 1.0
    ridge: float | None = None
    _matrix_apart: bool = field(default=False, repr=False)  # the team holds it, and solves for `estimate`

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is not None:
            raise ValueError(f"step_size: {type(self).__name__} takes none; to favour new samples, set `forgetting`")
        validation.positive("forgetting", self.forgetting)
        validation.fraction("forgetting", self.forgetting)
        if self.ridge is not None:
            validation.real("ridge", self.ridge, least=0)

    @property
    def variables(self) -> tuple[str, ...]:
        return self._statistics

    def initial(self, n_features: int) -> Mapping[str, ArrayLike]:
        matrices = [name for name in self.variables if name.startswith("matrix")]
        return {**dict.fromkeys(matrices, np.broadcast_to(0.0, (n_features, n_features))), "leak": 0.0, "newest": 1.0}

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        count = sample.step + 1
        share = self.share(count)
        weighted = share * sample.ratio * sample.phi
        moment = (1 - share) * own.moment + sample.reward * weighted
        energy = (1 - share) * own.energy + weighted * sample.phi
        idle = (1 - share) * own.idle + np.where(sample.phi == 0, share, 0.0)
        leak = (1 - share) * own.leak + share * (1 - sample.discount)
        if self._matrix_apart:
            return moment, energy, idle, leak, 1 / count
        matrix = (1 - share) * own.matrix + outer(weighted, sample.phi - sample.discount * sample.next_phi)
        return moment, energy, idle, leak, 1 / count, matrix

    def estimate(self, own: Variables) -> Value:
        if self._matrix_apart:
            return own.moment
        scale, diagonal, damping = self.regularizer(own)
        matrix = own.matrix * outer(scale, scale) + np.eye(len(scale)) * diagonal
        return scale * ridge_solve(matrix, scale * own.moment, damping + self._damping(own))

    def share(self, count: Value) -> Value:
        """Return the weight of the newest of `count` samples in a running mean."""
        return 1 / count if self.forgetting == 1 else (1 - self.forgetting) / (1 - self.forgetting**count)

    def regularizer(self, own: Variables) -> tuple[Value, Value, Value | float]:
        """Return the factors that give the features unit energy; in those units, the ridge of each and the damping."""
        scale = 1 / np.sqrt(np.where(own.energy > LEAST_ENERGY, own.energy, np.inf))
        steps = 1 / own.newest
        share = self.share(steps)
        if self.ridge is not None:
            return scale, LEAST_RIDGE + self.ridge * share * scale**2, 0.0
        if self.forgetting < 1:
            steps = np.minimum(steps, WINDOWS / (1 - self.forgetting))
        active = np.maximum(1 - own.idle, 0.0)
        overlap = np.maximum(active @ np.ones(len(active)), 1.0)  # how many features a sample has; np.sum has no tape
        visits = np.maximum(steps * active, 1.0)
        left = np.exp(-visits / overlap / np.minimum(overlap, SLOWEST_FADING))
        ridge = left / (1 - left)  # far above 1 while the evidence is scant
        return scale, LEAST_RIDGE + ridge, DAMPING * own.leak * share * np.maximum(overlap - SAFE_OVERLAP, 0.0)

    def _team(self, briefing: Briefing, seed: int, state: Mapping[str, ArrayLike] | None) -> TDTeam:
        if not state and self._shares_matrix(briefing) and briefing.n_features > FEW_FEATURES:
            return LeastSquaresTeam(self, briefing, seed)
        return super()._team(briefing, seed, state)

    @property
    def _statistics(self) -> tuple[str, ...]:
        return STATISTICS[:-1] if self._matrix_apart else STATISTICS

    def _damping(self, own: Variables) -> Value | float:
        """Return what to add to the damping, the singular value below which the solve gives up on a direction."""
        return 0.0

    def _shares_matrix(self, briefing: Briefing) -> bool:
        """A subclass of a user's may form its matrix in another way."""
        return type(self) is CentralizedLSTD


@dataclass(frozen=True, kw_only=True)
class CentralizedLSTD(LSTD):
    """Least-squares TD by one agent that sees every agent's samples. It takes no step size.

    Parameters
    ----------
    forgetting : float
        A sample that is k steps old has the weight `forgetting**k`. Set it below 1 for a policy that changes.
    ridge : float, optional
        Added to the diagonal of the sum of φ(φ − γφ′)ᵀ over the steps, which draws θ towards 0. The default suits
        features of any scale, and fades for each as its samples come in. At 0 this is plain LSTD.

    Examples
    --------
    >>> from mamdp_env import Briefing
    >>> team = CentralizedLSTD().start(Briefing(network=[[0]], n_features=1, discount=0.999))
    >>> team.update(np.ones((100, 1)), np.ones((100, 1)), np.ones((100, 1)))
    >>> team.estimate.round(4)
    array([[1000.]])
    """

    centralized = True
