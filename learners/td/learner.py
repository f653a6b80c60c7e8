"""The base of every TD learner: one rule, written once, for one agent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from learners.settings import refuse_shadowed
from learners.td.schedules import RobbinsMonro, Schedule, require_positive
from learners.td.team import TDTeam
from mamdp_env.briefing import Briefing


class Target(NamedTuple):
    """What a learner converges to. The default is TD(0)'s fixed point for the mean reward."""

    trace_decay: float = 0.0
    msbe: bool = False  # the minimiser of the Bellman error, and not a fixed point
    own_reward: bool = False  # each agent's own value; `run` still scores it against the team's


@dataclass(frozen=True, kw_only=True)
class TDLearner:
    """Subclass this as a frozen, keyword-only dataclass, name the `variables`, and write `update`.

    `step_size` is a number, a `RobbinsMonro` schedule or a function of the step. The default is safe on the briefing's
    graph and features. Any other setting may be a schedule too, unless it is annotated as a `Callable`.
    """

    family: ClassVar[str] = "td"
    #: Whether it runs as one agent that sees the mean reward.
    centralized: ClassVar[bool] = False
    #: Which of "link_failure", "message_loss", "period", "directed" and "disconnected" it copes with.
    tolerates: ClassVar[tuple[str, ...]] = ()

    step_size: Schedule | None = None

    if TYPE_CHECKING:
        variables: ClassVar[Any]
    else:
        #: The names of each agent's variables. The first is the estimate.
        variables = ("theta",)

    def __post_init__(self) -> None:
        refuse_shadowed(self)
        if self.step_size is not None and not callable(self.step_size):
            require_positive("step_size", self.step_size)

    def update(self, own: Any, peers: Any, sample: Any, alpha: Any) -> Any:
        """Return one agent's new variables, in the order of `variables`.

        `own` holds its variables by name, and so do `peers.laplacian`, `peers.mixed` and `peers.pushed`, which combine
        them with its neighbours'. `sample` has `phi`, `next_phi`, `reward`, `discount`, `step` and `first`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method update(self, own, peers, sample, alpha)")

    def initial(self, n_features: int) -> Any:
        """Return the starting values, in order or by name. Each is a scalar, a vector or a matrix; by default zeros."""
        return {}

    def estimate(self, own: Any) -> Any:
        """Return one agent's estimate of θ*, from its variables."""
        return own[0]

    @property
    def target(self) -> Target:
        """What the estimate converges to."""
        return Target()

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        """Return the steps to use if none are given: below both 1/λmax(L) and 1/max‖φ‖²."""
        return RobbinsMonro(1 / (2 * int(briefing.network.degrees.max()) + 2 * max(1.0, feature_energy(briefing))))

    def configure(self, briefing: Briefing) -> Self:
        """Return the learner with any other settings filled in that depend on the briefing."""
        return self

    def start(self, briefing: Briefing, seed: int = 0, state: Mapping[str, Any] | None = None) -> TDTeam:
        """Return a new team. `seed` sets its actions and the network's faults, and `state` its initial values."""
        return TDTeam(self, briefing, seed, state)


def feature_energy(briefing: Briefing) -> float:
    """Return max‖φ‖². TD(0) alone is stable in mean square at any step below its inverse."""
    return float(np.square(briefing.feature_norm or 1.0))
