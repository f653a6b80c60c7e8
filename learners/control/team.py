"""What the control learners share: acting from a table, gathering rollouts, and saving."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from learners.storage import load_arrays, save_arrays
from mamdp_env.adapters import Ends, Flags, Observations
from mamdp_env.briefing import Briefing
from mamdp_env.lookup import TableBriefing

ROLLOUT = 8  # steps of each copy between two updates
NUM_ENVS = 32
STEP_DECAY = 0.6


class Rollout(NamedTuple):
    """Transitions, each `(steps, copies, agents)`. The agents' tables lie end to end, so no two share a row."""

    rows: np.ndarray
    actions: np.ndarray
    next_rows: np.ndarray
    valid: np.ndarray  # false where the step only reset a copy
    rewards: np.ndarray
    discounts: np.ndarray  # 0 where the episode terminated
    goes_on: np.ndarray  # 0 where it ended in any way


class TableTeam(ABC):
    """Agents with a row of their tables for each thing that they can see. It plays dicts and arrays alike."""

    #: The learner's variables, by name, each with a first axis of rows.
    tables: dict[str, np.ndarray]

    def __init__(self, briefing: Briefing, seed: int) -> None:
        if not isinstance(briefing, TableBriefing):
            raise ValueError("briefing: a learner with tables needs that of one of mamdp_env's environments")
        self.briefing = briefing
        self._features: Any = briefing.features
        self._n_rows = n_rows = [rows.max() + 1 for rows in briefing.lookup.table_rows]
        self._first_rows = np.cumsum([0, *n_rows[:-1]])
        #: Which actions each row's agent has, `(rows, most actions)`.
        self.allowed = np.arange(max(briefing.n_actions)) < np.repeat(briefing.n_actions, n_rows)[:, None]
        self._rng = briefing.action_stream(seed)
        self._steps: list[np.ndarray] = []  # of the rollout under way, each (fields, copies, agents)
        self._ends = Ends()
        self._cumulative: np.ndarray | None = None

    @abstractmethod
    def probabilities(self) -> np.ndarray:
        """Return the policy that has been learned, `(rows, most actions)`."""

    @abstractmethod
    def learn(self, rollout: Rollout) -> None:
        """Update the tables."""

    def behavior(self) -> np.ndarray:
        """Return the policy that is played."""
        return self.probabilities()

    @property
    def policy(self) -> list[np.ndarray]:
        """A table for each agent, as `with_policy` and `mamdp_env.evaluate` take it."""
        probabilities = self.probabilities()
        parts = zip(self._first_rows, self.briefing.lookup.table_rows, self.briefing.n_actions, strict=True)
        return [probabilities[first + rows, :n] for first, rows, n in parts]

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of the tables."""
        return {name: table.copy() for name, table in self.tables.items()}

    def act(self, observations: Observations) -> dict[str, int] | np.ndarray:
        """Choose every agent's action: as a dict for a dict of observations, and else as `(envs, agents)`."""
        if self._cumulative is None:
            totals = self.behavior().cumsum(axis=1)
            self._cumulative = (totals[:, :-1] / totals[:, -1:]).T.copy()
        rows = self._rows(self._features(observations))
        actions = (self._cumulative.take(rows, axis=1) <= self._rng.random(rows.shape)).sum(axis=0)
        return actions if actions.ndim > 1 else dict(zip(self.briefing.agents, actions.tolist(), strict=True))

    def observe(
        self,
        observations: Observations,
        actions: Any,
        rewards: Any,
        next_observations: Observations,
        terminations: Flags,
        truncations: Flags,
        infos: Mapping[str, Any] | None = None,
    ) -> None:
        """Take in one step of a parallel or a vector environment, and learn whenever a rollout is full."""
        briefing = self.briefing
        if isinstance(actions, Mapping):
            actions = [actions[agent] for agent in briefing.agents]
        n_copies = len(actions) if np.ndim(actions) > 1 else 1
        if n_copies != len(self._ends.copies):
            self._steps = []
            self._ends = Ends(np.zeros(n_copies, bool))
        ended = self._ends.not_yet_reset(observations, n_copies)
        batch = briefing.transition(observations, rewards, next_observations, terminations, truncations, ended, infos)
        if not np.isfinite(batch.rewards).all():
            raise ValueError("rewards: every entry must be finite")
        terminated = np.reshape(batch.terminated, (n_copies, -1))
        ending = terminated | np.reshape(batch.truncated, (n_copies, -1))
        valid = True if batch.valid is None else np.reshape(batch.valid, (n_copies, 1))
        rows, next_rows = self._rows(batch.phi), self._rows(batch.next_phi)
        step = np.empty((len(Rollout._fields), n_copies, briefing.n_agents))
        for place, part in enumerate([rows, actions, next_rows, valid, batch.rewards, ~terminated, ~ending]):
            step[place] = part
        self._steps.append(step)
        if batch.valid is not None:
            self._ends = Ends.of(np.logical_or(terminations, truncations), next_observations)
        if len(self._steps) == ROLLOUT:
            fields = np.stack(self._steps, axis=1)
            rows, actions, next_rows = fields[:3].astype(np.intp)
            valid, rewards, survives, goes_on = fields[3:]
            self.learn(Rollout(rows, actions, next_rows, valid > 0, rewards, briefing.discount * survives, goes_on))
            self._steps = []
            self._cumulative = None

    def save(self, path: str | PathLike[str]) -> None:
        """Write all that `load` needs to carry on bit for bit."""
        save_arrays(path, type(self).__name__, self._saved())

    def load(self, path: str | PathLike[str]) -> None:
        """Take over the state of a saved team of the same learner, on a problem of the same size."""
        saved = load_arrays(path, type(self).__name__)
        if any(saved[name].shape != table.shape for name, table in self.tables.items()):
            raise ValueError(f"{path} holds a team whose tables have other sizes than this one's")
        self._restore(saved)

    def _values(self, name: str, rollout: Rollout) -> np.ndarray:
        """Return a table of values. It starts optimistic, from the best of the first rewards, whatever their offset."""
        if not self.tables["visits"].any():
            fading = 1 - rollout.discounts.mean(axis=(0, 1))
            worth = rollout.rewards.max(axis=(0, 1)) / np.where(fading > 0, fading, np.inf)
            self.tables[name].T[:] = np.repeat(worth, self._n_rows)
        return self.tables[name]

    def _saved(self) -> dict[str, Any]:
        generator = json.dumps(self._rng.bit_generator.state)
        return self.tables | self._ends._asdict() | {"steps": np.array(self._steps), "generator": generator}

    def _restore(self, saved: Mapping[str, np.ndarray]) -> None:
        self.tables = {name: saved[name] for name in self.tables}
        self._steps = list(saved["steps"])
        self._ends = Ends(saved["copies"], saved["seen"])
        self._rng.bit_generator.state = json.loads(str(saved["generator"]))
        self._cumulative = None

    def _rows(self, features: Any) -> np.ndarray:
        return self._first_rows + self.briefing.lookup.rows(features)


def move_towards(table: np.ndarray, visits: np.ndarray, entries: np.ndarray, errors: np.ndarray) -> None:
    """Correct entries of a flat table by their errors, and count the visits. The nth visit has a step of n^−0.6."""
    counts = np.bincount(entries, minlength=len(table))
    visits += counts
    seen = np.flatnonzero(counts)
    share = 1 - (1 - visits[seen] ** -STEP_DECAY) ** counts[seen]  # what that many steps in a row would cover
    table[seen] += share * np.bincount(entries, errors)[seen] / counts[seen]
