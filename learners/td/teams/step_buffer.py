"""The fast way into a team for a single step, whose checks would otherwise cost more than its arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from learners.rules.feeds import Rows
from mamdp_env.briefing import Briefing
from mamdp_env.rollouts import FLAG_TYPES, LARGEST, Shape


class StepBuffer:
    """Fixed arrays for one step of an environment, or of `n_copies` of it, so that a step costs only a few copies.

    `fill` takes only what is plainly sound. All else goes the way of a rollout, whose checks explain what is wrong.
    """

    def __init__(self, briefing: Briefing, n_copies: int | None = None) -> None:
        self._discount = briefing.discount
        self._max_ratio = briefing.max_ratio
        self._leading: Shape = () if n_copies is None else (n_copies,)
        self.n_copies = n_copies or 1
        rewards = (*self._leading, briefing.n_agents)
        self._transitions = self._leading if briefing.shared_state else rewards
        features = (*self._transitions, briefing.n_features)
        self._shapes = features, rewards, features

        self._numbers = np.zeros(2 * math.prod(features) + math.prod(rewards))  # in one piece, to check them at once
        self._vectors = self._numbers[: -math.prod(rewards)].reshape(-1, briefing.n_features)
        self._phi, self._next_phi = self._vectors.reshape(2, *features)
        self._rewards = self._numbers[-math.prod(rewards) :].reshape(rewards)
        self._discounts, self._first, self._ratios = (np.ones(self._transitions) for _ in range(3))
        scalars = (x.reshape(self.n_copies, -1) for x in (self._rewards, self._discounts, self._first, self._ratios))
        self.rows = Rows._make([*np.split(self._vectors, 2), *scalars, np.arange(self.n_copies)])
        self.feeds = self.rows.feeds()

    def fill(self, arguments: Sequence, first: np.ndarray, longest: float) -> int:
        """Take the arguments of `update` if they are sound, and no feature vector is longer than `longest`.

        Return the number of valid rows, and bring `first`, `(copies, trajectories)`, up to date; or else return 0.
        """
        phi, rewards, next_phi, terminated, truncated, valid, ratio = arguments
        if len(first) != self.n_copies or not self._is_plain(arguments):
            return 0
        self._phi[...] = phi
        self._next_phi[...] = next_phi
        self._rewards[...] = rewards
        if not np.vdot(self._numbers, self._numbers) < LARGEST:  # NaN fails too
            return 0
        squared_norms = np.vecdot(self._vectors, self._vectors)
        if squared_norms[squared_norms.argmax()] > longest * longest:  # faster than max() on a few numbers
            return 0
        first = first.reshape(self._transitions)
        self._discounts[...] = self._discount * (terminated ^ True)  # a fast `not`, for a bool or an array
        self._ratios[...] = 1.0 if ratio is None else ratio
        self._first[...] = first
        first[...] = terminated | truncated
        if valid is None:
            return self.n_copies

        [rows] = valid.nonzero()
        self.rows.copy[: len(rows)] = rows
        if len(rows) < self.n_copies:
            first[~valid] = True
            for x in (self._phi, self._next_phi, self._rewards, self._discounts, self._first, self._ratios):
                x[: len(rows)] = x.take(rows, axis=0)
        return len(rows)

    def _is_plain(self, arguments: Sequence) -> bool:
        phi, rewards, next_phi, terminated, truncated, valid, ratio = arguments
        return (
            type(phi) is type(rewards) is type(next_phi) is np.ndarray
            and (phi.shape, rewards.shape, next_phi.shape) == self._shapes
            and phi.dtype.kind == next_phi.dtype.kind == "f"
            and rewards.dtype.kind in "fi"
            and self._is_flag(terminated)
            and self._is_flag(truncated)
            and (bool(valid.any()) if self._leading else valid is None)  # `observe` always passes it for copies
            and (ratio is None or self._is_ratio(ratio))
        )

    def _is_flag(self, value: object) -> bool:
        if type(value) in FLAG_TYPES:
            return True
        return type(value) is np.ndarray and value.dtype == bool and value.shape == self._transitions

    def _is_ratio(self, value: object) -> bool:
        if not (type(value) is np.ndarray and value.dtype.kind == "f" and value.shape == self._transitions):
            return isinstance(value, float) and 0 <= value <= self._max_ratio
        return bool(value.min() >= 0 and float(value.max()) <= self._max_ratio)
