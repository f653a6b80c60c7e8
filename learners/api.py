"""What every learner offers. Both are protocols: any object with these members can be benchmarked."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike


class LearnerWarning(UserWarning):
    """A learner ran, but its result needs a second look: it diverged, stopped short, or its assumptions failed.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=LearnerWarning):
    ...     warnings.warn("The run was too short.", LearnerWarning)
    """


@runtime_checkable
class Team(Protocol):
    """The agents at work: what they have learned so far. The dicts are keyed by agent, as in PettingZoo.

    In place of `estimate`, a critic may have `values(phi)`, and a control learner's team `policy`. Its agents talk
    through a `Channel`. If they do not, it may count `floats_sent` and `bits_sent` itself, for an average agent.

    Examples
    --------
    >>> import learners, mamdp_env
    >>> env = mamdp_env.parallel_env(mamdp_env.problems.boyan_chain([[0, 1], [1, 0]]))
    >>> team = learners.ConsensusTD().start(env.briefing)
    >>> observations, _ = env.reset(seed=0)
    >>> actions = team.act(observations)
    >>> following, rewards, terminations, truncations, _ = env.step(actions)
    >>> team.observe(observations, actions, rewards, following, terminations, truncations)
    >>> team.estimate.shape
    (2, 4)
    """

    @property
    def estimate(self) -> np.ndarray:
        """Each agent's answer, as float64 `(agents, features)` or `(agents, lifted outputs)`."""

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of the learner's variables, by name."""

    def act(self, observations: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Choose every agent's action."""

    def observe(
        self,
        observations: Mapping[str, np.ndarray],
        actions: Mapping[str, ArrayLike],
        rewards: Mapping[str, float],
        next_observations: Mapping[str, np.ndarray],
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool],
    ) -> None:
        """Learn from one step of the environment.

        Parameters
        ----------
        observations, actions : dict by agent
            What `act` was given, and what it returned.
        rewards, next_observations, terminations, truncations : dict by agent
            What the environment's `step` returned. A truncation bootstraps; a termination does not.
        """

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit."""

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the state of a saved team of the same learner and size."""


@runtime_checkable
class Learner(Protocol):
    """An immutable record of settings, from which any number of teams can be started.

    On a faulty network its team must open a `Channel`, unless the class has `communication = "none"`, for agents that
    send nothing, or `"own"`, for a team that applies the faults itself.

    Examples
    --------
    >>> import learners
    >>> isinstance(learners.ConsensusTD(step_size=0.1), Learner)
    True
    """

    def start(self, briefing: Any, seed: int = 0, state: Mapping[str, ArrayLike] | None = None) -> Team:
        """Return a new team that knows only the briefing.

        Parameters
        ----------
        briefing : mamdp_env.Briefing or ilc_env.Briefing
            An environment's `briefing`.
        seed : int
            It sets all the team's random choices.
        state : dict of arrays, optional
            Starting values of its variables, by name.
        """
