"""The forms in which transitions pass from an environment or a sampler to a learner."""

from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    """A block of transitions. All but the tables are `(seeds, steps)`, and on own trajectories `(..., agents)`."""

    features: np.ndarray  # (rows, features)
    rewards: np.ndarray  # (rows, agents)
    state: np.ndarray  # a row of `features`
    next_state: np.ndarray
    reward_row: np.ndarray
    discount: np.ndarray  # 0 where the transition ends an episode. Where none can, the agents' axis has length 1.
    first: np.ndarray  # 1 where it begins one; shaped as `discount`
    ratio: np.ndarray | None = None  # the policy's probability of the action over the behaviour's; None on policy

    def part(self, start: int, stop: int) -> "Samples":
        """Return some of the steps."""
        features, rewards, *by_step = self
        return Samples(features, rewards, *(x[:, start:stop] for x in by_step if x is not None))


class Batch(NamedTuple):
    """The arguments of a TD team's `update`, not yet checked."""

    phi: np.ndarray
    rewards: np.ndarray
    next_phi: np.ndarray
    terminated: np.ndarray | bool
    truncated: np.ndarray | bool
    valid: np.ndarray | None = None
    ratio: np.ndarray | None = None

    def check_follows(self, last_next_phi: bytes, first: np.ndarray | bool) -> bytes:
        """Refuse a `phi` that has moved on with the environment since the last step, unless it is an episode's `first`.

        Return `next_phi` as bytes for the next call, since the environment may reuse the array.
        """
        phi = np.asarray(self.phi).tobytes()
        next_phi = np.asarray(self.next_phi).tobytes()
        moved_on = phi == next_phi and phi != last_next_phi
        if moved_on and not np.any(first):
            raise ValueError(
                "features: its answer for the earlier observations changed with the step. Let it read only its "
                "argument, not env.state(), and copy observations whose arrays the environment reuses"
            )
        return next_phi


class Transition(NamedTuple):
    """One checked step on a shared state."""

    phi: np.ndarray
    rewards: np.ndarray
    next_phi: np.ndarray
    terminated: bool
    truncated: bool
