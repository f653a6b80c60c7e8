"""The base of every TD learner: one rule, written once, for one agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from numpy.typing import ArrayLike

from learners.rules import Peers, RobbinsMonro, Sample, Schedule, Value, Variables
from learners.rules.channel import register
from learners.rules.rule import Rule
from learners.rules.units import is_scale_free
from learners.settings import refuse_shadowed
from learners.td.ode import LimitingODE
from learners.td.teams.team import TDTeam
from mamdp_env import validation
from mamdp_env.briefing import Briefing


class Target(NamedTuple):
    """What a learner converges to. The default is TD(0)'s fixed point for the mean reward.

    Parameters
    ----------
    trace_decay : float
        The λ of TD(λ)'s fixed point.
    msbe : bool
        Whether it is the minimiser of the Bellman error, and not a fixed point.
    own_reward : bool
        Whether it is each agent's own value. `run` still scores it against the team's.
    solve : callable, optional
        Any other answer: a function from the `Problem` to `(features,)`, or to `(agents, features)` if each agent has
        its own. Only the scorer calls it, and it takes the place of the other fields' answer.

    Examples
    --------
    >>> Target(trace_decay=0.8)
    Target(trace_decay=0.8, msbe=False, own_reward=False, solve=None)
    """

    trace_decay: float = 0.0
    msbe: bool = False
    own_reward: bool = False
    solve: Callable[[Any], ArrayLike] | None = None


@dataclass(frozen=True, kw_only=True)
class TDLearner:
    """Subclass this as a frozen, keyword-only dataclass, name the `variables`, and write `update`.

    A setting may be a number, a function of the step or a `PerAgent`; the rule reads its current value. One that is
    annotated as a `Callable` is passed as it is.

    Parameters
    ----------
    step_size : float or callable, optional
        A number, a `RobbinsMonro` schedule or a function of the step. The default is safe on the briefing's graph and
        features.

    Examples
    --------
    >>> from learners import td_error
    >>> class Gossip(TDLearner):
    ...     def update(self, own, peers, sample, alpha):
    ...         return peers.mixed.theta + alpha * sample.ratio * td_error(own.theta, sample) * sample.phi
    >>> Gossip(step_size=0.1).start(Briefing(network=[[0, 1], [1, 0]], n_features=3, discount=0.9))
    TDTeam(Gossip, 2 agents, 3 features, 0 steps)
    """

    family: ClassVar[str] = "td"
    #: Whether it runs as one agent that sees every trajectory and the mean reward.
    centralized: ClassVar[bool] = False
    #: Whether it is biased as soon as the honest agents' rewards or trajectories differ.
    needs_equal_samples: ClassVar[bool] = False

    step_size: Schedule | None = None

    if TYPE_CHECKING:  # a subclass may make each a property
        variables: ClassVar[Any]
        traces: ClassVar[Any]
        tolerates: ClassVar[Any]
    else:
        #: The names of each agent's variables. The first is the estimate.
        variables = ("theta",)
        #: The variables that belong to one episode, which each copy of an environment keeps for itself. A rule that
        #: reads `sample.first` must name them, or say `()`, to learn from more than one copy.
        traces = None
        #: The flaws of the network, and of the data, that it copes with.
        tolerates = ()

    def __post_init__(self) -> None:
        refuse_shadowed(self)
        if self.step_size is not None and not callable(self.step_size):
            validation.positive("step_size", self.step_size)

    def update(self, own: Variables, peers: Peers, sample: Sample, alpha: Value) -> Value | tuple[Value, ...]:
        """Return one agent's new variables, in the order of `variables`. It must be a pure function.

        Parameters
        ----------
        own : Variables
            The agent's variables, by name.
        peers : Peers
            The same, combined with its neighbours'.
        sample : Sample
            Its transition.
        alpha : scalar
            This step's step size.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method update(self, own, peers, sample, alpha)")

    def initial(self, n_features: int) -> Mapping[str, ArrayLike] | Sequence[ArrayLike]:
        """Return the starting values, in order or by name. Each is a scalar, a vector or a matrix; by default zeros."""
        return {}

    def estimate(self, own: Variables) -> Value:
        """Return one agent's estimate of θ*, `(features,)`, from its variables."""
        return own[0]

    @property
    def target(self) -> Target:
        """What the estimate converges to."""
        return Target()

    @property
    def ode(self) -> LimitingODE | None:
        """The `LimitingODE` that the rule's mean follows, for the exact curve beside its results, or None."""
        return None

    def default_step(self, briefing: Briefing) -> RobbinsMonro:
        """Return the steps to use if none are given: below both 1/λmax(L) and 1/max‖φ‖².

        Features shorter than 1 get a larger step, if the tape shows that they are then learned just as long ones are.
        """
        energy = feature_energy(briefing)
        start = 1 / (2 * int(briefing.network.degrees.max()) + 2 * max(1.0, energy))
        if energy < 1 - 1e-9:
            rule = Rule(self, replace(briefing, feature_norm=1.0))
            if rule.update and is_scale_free(rule.update, rule.names):
                start /= energy
        return RobbinsMonro(start)

    def configure(self, briefing: Briefing) -> Self:
        """Return the learner with any other settings filled in that depend on the briefing."""
        return self

    def start(self, briefing: Briefing, seed: int = 0, state: Mapping[str, ArrayLike] | None = None) -> TDTeam:
        """Return a new team.

        Parameters
        ----------
        briefing : Briefing
            All that the agents know of their problem.
        seed : int
            It sets their actions, `sample.uniform`, and the network's faults.
        state : dict, optional
            Starting values of variables, for all agents alike or with a leading axis of agents.

        Examples
        --------
        >>> import learners
        >>> briefing = Briefing(network=[[0, 1], [1, 0]], n_features=1, discount=0.9)
        >>> learners.ConsensusTD().start(briefing, state={"theta": [[1.0], [3.0]]}).estimate.ravel()
        array([1., 3.])
        """
        team = self._team(briefing, seed, state)
        register(team)
        return team

    def _team(self, briefing: Briefing, seed: int, state: Mapping[str, ArrayLike] | None) -> TDTeam:
        return TDTeam(self, briefing, seed, state)


def feature_energy(briefing: Briefing) -> float:
    """Return max ρ‖φ‖². On policy, TD(0) alone is stable in mean square at any step below its inverse."""
    return briefing.max_ratio * (briefing.feature_norm or 1.0) ** 2
