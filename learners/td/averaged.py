"""The average of another rule's estimates, after Polyak and Ruppert."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from numpy.typing import ArrayLike

from learners.rules import Peers, RobbinsMonro, Sample, Value, Variables
from learners.rules.agent import by_name
from learners.settings import name_of
from learners.td.learner import Target, TDLearner
from mamdp_env import validation
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class Averaged(TDLearner):
    """Runs a rule unchanged, and estimates by the running average of its estimates. Nothing more is sent.

    The average removes most of the noise that a large step leaves. The rule keeps its own steps, target and tolerance
    of faults. The one new variable is the `lag` of the average behind the rule's estimate.

    Parameters
    ----------
    learner : TDLearner
    power : float
        The estimate after k steps has a weight of about `k**power`. At 0 all weigh alike, and the start fades slowly.
    step_size : float or schedule, optional
        Replaces the rule's.

    Examples
    --------
    >>> import learners
    >>> averaged = Averaged(learners.IndependentTD(step_size=1.0), power=0)
    >>> team = averaged.start(Briefing(network=[[0]], n_features=1, discount=0.0))
    >>> team.update([[1.0]] * 3, [[1.0], [2.0], [6.0]], [[1.0]] * 3)
    >>> team.estimate
    array([[3.]])
    """

    learner: TDLearner = field(kw_only=False)
    power: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.learner, TDLearner) or type(self.learner).start is not TDLearner.start:
            raise TypeError(f"learner: expected a rule, such as DistributedTDv2(), got {self.learner!r}")
        validation.real("power", self.power, least=0)

    @property
    def _full_name(self) -> str:
        return f"{type(self).__name__}({name_of(self.learner)})"

    @property
    def variables(self) -> tuple[str, ...]:
        inner = self.learner.variables
        return (*inner, f"lag_{len(inner)}" if "lag" in inner else "lag")

    @property
    def traces(self) -> tuple[str, ...] | None:
        return self.learner.traces

    @property
    def tolerates(self) -> tuple[str, ...]:
        return self.learner.tolerates

    @property
    def target(self) -> Target:
        return self.learner.target

    @property
    def centralized(self) -> bool:  # type: ignore[override]
        return self.learner.centralized

    @property
    def needs_equal_samples(self) -> bool:  # type: ignore[override]
        return self.learner.needs_equal_samples

    def configure(self, briefing: Briefing) -> Self:
        learner = self.learner
        if self.step_size is not None:
            learner = dataclasses.replace(learner, step_size=self.step_size)
        learner = learner.configure(briefing)
        return dataclasses.replace(self, learner=learner, step_size=learner.step_size)

    def initial(self, n_features: int) -> Mapping[str, ArrayLike]:
        given = self.learner.initial(n_features)
        return given if isinstance(given, Mapping) else by_name(self.learner, "initial", given)

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> tuple[Value, ...]:
        learner = self.learner
        names = tuple(learner.variables)
        old = own._only(names)
        new = by_name(learner, "update", learner.update(old, peers._only(names), sample, alpha))
        move = learner.estimate(old._replace(**new)) - learner.estimate(old)
        kept = sample.step / (sample.step + 1 + self.power)
        return *new.values(), kept * (own[-1] + move)

    def estimate(self, own: Variables) -> Value:
        return self.learner.estimate(own._only(tuple(self.learner.variables))) - own[-1]

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        return self.learner.default_step(briefing)
