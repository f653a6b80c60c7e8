"""What every learner offers. Both are protocols: any object with these members can be benchmarked."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Protocol, runtime_checkable

import numpy as np


class LearnerWarning(UserWarning):
    """A learner ran, but its result needs a second look: it diverged, stopped short, or its assumptions failed."""


@runtime_checkable
class Team(Protocol):
    """The agents at work: what they have learned so far. The dicts are keyed by agent, as in PettingZoo."""

    @property
    def estimate(self) -> np.ndarray:
        """Each agent's answer, as float64 `(agents, features)` or `(agents, lifted outputs)`."""

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of the learner's variables, by name."""

    def act(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        """Choose every agent's action."""

    def observe(
        self,
        observations: Mapping[str, Any],
        actions: Mapping[str, Any],
        rewards: Mapping[str, float],
        next_observations: Mapping[str, Any],
        terminations: Mapping[str, bool],
        truncations: Mapping[str, bool],
    ) -> None:
        """Learn from one step of the environment. A truncation bootstraps; a termination does not."""

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit."""

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the state of a saved team of the same learner and size."""


@runtime_checkable
class Learner(Protocol):
    """An immutable record of settings, from which any number of teams can be started."""

    def start(self, briefing: Any, seed: int = 0, state: Mapping[str, Any] | None = None) -> Team:
        """Return a new team that knows only the `briefing`. `state` sets the initial values of its variables."""
