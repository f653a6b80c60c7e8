"""Independent Q-learning (Tan, 1993)."""

from dataclasses import dataclass

import numpy as np

from learners.control.team import NUM_ENVS, Rollout, TableTeam, move_towards
from mamdp_env import validation
from mamdp_env.briefing import Briefing


@dataclass(frozen=True, kw_only=True)
class IndependentQ:
    """Each agent runs Q-learning on what it sees, for its own reward, and sends nothing. It is the selfish baseline.

    Q(o, a) moves towards r + γ max Q(o′, ·), with steps that shrink as that entry is visited. Its policy is greedy.

    Parameters
    ----------
    exploration : float
        The probability of a random action while it learns.
    num_envs : int
        The copies of the environment that `cooplab.run` lets it play at once.

    Examples
    --------
    >>> import cooplab, mamdp_env
    >>> results = cooplab.run(mamdp_env.problems.sysadmin([[0]]), IndependentQ(), steps=20_000, seeds=1)
    >>> results["optimality_gap"].sel(step=20_000).round(6).item()
    0.0
    """

    family = "control"
    communication = "none"

    exploration: float = 0.1
    num_envs: int = NUM_ENVS

    def __post_init__(self) -> None:
        validation.fraction("exploration", self.exploration)

    def start(self, briefing: Briefing, seed: int = 0) -> "QTeam":
        """Return a new team, given an environment's briefing."""
        return QTeam(self, briefing, seed)


class QTeam(TableTeam):
    """The team of `IndependentQ`."""

    def __init__(self, learner: IndependentQ, briefing: Briefing, seed: int) -> None:
        super().__init__(briefing, seed)
        self._exploration = learner.exploration
        self.tables = {"q": np.zeros(self.allowed.shape), "visits": np.zeros(self.allowed.shape, np.int64)}

    def probabilities(self) -> np.ndarray:
        return _uniform_over(self.allowed & (self.tables["q"] == self._best()[:, None]))

    def behavior(self) -> np.ndarray:
        return (1 - self._exploration) * self.probabilities() + self._exploration * _uniform_over(self.allowed)

    def learn(self, rollout: Rollout) -> None:
        q = self._values("q", rollout).ravel()
        entries = rollout.rows * self.allowed.shape[1] + rollout.actions
        errors = rollout.rewards + rollout.discounts * self._best()[rollout.next_rows] - q[entries]
        move_towards(q, self.tables["visits"].ravel(), entries[rollout.valid], errors[rollout.valid])

    def _best(self) -> np.ndarray:
        return self.tables["q"].max(axis=1, where=self.allowed, initial=-np.inf)


def _uniform_over(chosen: np.ndarray) -> np.ndarray:
    return chosen / chosen.sum(axis=1, keepdims=True)
