"""The contract between the runner and whatever learners are run on."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from pettingzoo import ParallelEnv

from cooplab.tasks.result import Result
from learners import Learner
from learners.rules.rule import Rule
from mamdp_env.rollouts import Samples

Arrays = dict[str, np.ndarray]


class Snapshot(NamedTuple):
    """A learner at one checkpoint.

    Attributes
    ----------
    estimate : ndarray (seeds, agents, width) or None
        None for a team that has no `estimate`.
    variables : dict of ndarray (seeds, ...)
        The variables that the user asked to record.
    floats_sent, bits_sent : float or ndarray (seeds,)
        What an average agent has sent so far, or NaN where a team does not count it.
    team, env
        The team and its environment, where the standard loop runs. There is then one seed.
    last : bool
        False where the standard loop has further checkpoints, at which a scorer may spend less.
    """

    estimate: np.ndarray | None
    variables: Mapping[str, np.ndarray]
    floats_sent: float | np.ndarray = math.nan
    bits_sent: float | np.ndarray = math.nan
    team: Any = None
    env: Any = None
    last: bool = True


class Scorer(NamedTuple):
    """How one learner is scored.

    Attributes
    ----------
    score : callable
        From a `Snapshot` to a dict of metrics, each `(seeds,)`. The first is the main one, and lower is better in it.
    scale : float or ndarray (seeds,)
        About the most that the main metric of a sound learner can be. A seed that goes far past it has diverged.

    Examples
    --------
    >>> scorer = Scorer(lambda snapshot: {"error": np.mean(snapshot.estimate**2, axis=(1, 2))})
    >>> scorer.score(Snapshot(np.full((1, 4, 2), 3.0), {}))
    {'error': array([9.])}
    """

    score: Callable[[Snapshot], Arrays]
    scale: float | np.ndarray = math.inf


class SampleSource(Protocol):
    """Transitions in bulk, for the engines that bypass the environment."""

    @property
    def floats_per_step(self) -> int:
        """The memory that one seed's sample takes."""

    def draw(self, steps: int) -> Samples:
        """Return each seed's next transitions."""


@runtime_checkable
class Task(Protocol):
    """A source of samples and a score: all that `cooplab.run` knows of a problem.

    A subclass needs a `briefing`, an `environment` and a `scorer`, and an `estimate_shape` unless its briefing has
    `n_agents` and `n_features`. The other members have defaults.

    Examples
    --------
    Score a TD learner by its worst state and agent:

    >>> import cooplab, learners, mamdp_env
    >>> problem = mamdp_env.problems.boyan_chain([[0, 1], [1, 0]])
    >>> values = mamdp_env.oracle.value_function(problem)
    >>> class WorstState(cooplab.Task):
    ...     briefing = mamdp_env.parallel_env(problem).briefing
    ...
    ...     def environment(self, steps):
    ...         return mamdp_env.parallel_env(problem)
    ...
    ...     def scorer(self, learner, seeds, steps):
    ...         return cooplab.Scorer(lambda at: {"worst": abs(at.estimate @ problem.features.T - values).max((1, 2))})
    >>> cooplab.run(WorstState(), learners.ConsensusTD(), steps=10, seeds=1)["worst"].sel(step=0).item()
    24.0
    """

    #: What a learner may know. A team is started from this, or from its environment's `briefing` if that has one.
    briefing: Any
    #: The `family` of the learners that it takes. A learner that declares none runs on any task.
    family: str = "td"
    #: What one update is called.
    unit: str = "step"
    #: "exact", or "estimate" where the answer against which it scores is itself estimated.
    reference: str = "exact"

    def __str__(self) -> str:
        return type(self).__name__

    @abstractmethod
    def environment(self, steps: int) -> ParallelEnv:
        """Return a new environment for a run of this many steps. The loop resets it whenever an episode ends."""

    @abstractmethod
    def scorer(self, learner: Learner, seeds: Sequence[int], steps: int) -> Scorer:
        """Return how this learner is scored.

        Parameters
        ----------
        learner : Learner
        seeds : sequence of int
            The seeds along the first axis of the snapshots that will be scored.
        steps : int
            The length of the run.
        """

    @property
    def estimate_shape(self) -> tuple[int, int]:
        """The shape of a team's estimate, `(agents, width)`."""
        return self.briefing.n_agents, self.briefing.n_features

    @property
    def period(self) -> int:
        """The steps in a round of communication. Checkpoints lie on the ends of rounds."""
        return 1

    @property
    def digest(self) -> str | None:
        """A hash of all that decides the samples and the scores. Without one, finished work is never reused."""
        return None

    @property
    def nbytes(self) -> int:
        """About how much memory it holds, so that a sweep over too many tasks can be refused."""
        return 0

    def for_learner(self, learner: Learner) -> "Task":
        """Return the task on which this learner runs: this one, or its counterpart for another family."""
        return self

    def rule(self, learner: Learner) -> Rule | None:
        """Return the learner as a rule that engines can run on a `sampler`, or None for the standard loop."""
        return None

    def sampler(self, seeds: Sequence[int]) -> SampleSource:
        """Return the transitions that the environment would give in these seeds. Only rules need it."""
        raise TypeError(f"{type(self).__name__} returns rules, so it needs a method sampler(self, seeds)")

    def target(self, learner: Learner) -> np.ndarray | None:
        """Return the estimate that the learner should reach, `(width,)` or `(agents, width)`, if all seeds share it."""
        return None

    def reference_curves(self, learner: Learner, checkpoints: Sequence[int], work: float) -> Arrays:
        """Return the exact curves by name, each `(checkpoints,)`.

        Parameters
        ----------
        learner : Learner
        checkpoints : sequence of int
        work : float
            The most arithmetic operations that the curves may take.
        """
        return {}

    def describe(self) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        """Return arrays that the results should hold about the task itself, each with its dimensions."""
        return {}

    def diagnose(self, learner: Learner, result: Result) -> Iterable[str]:
        """Return what the user should know about a result, as sentences.

        Parameters
        ----------
        learner : Learner
        result : Result
            Its metrics and final estimates, in all seeds.
        """
        return ()
