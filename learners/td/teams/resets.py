"""Which rows of a vector environment's step are automatic resets, and so no transitions."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class EndedCopies:
    """The mask `(envs,)` of the copies whose episodes ended in the last step, and what those copies showed last."""

    mask: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    observations: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def resetting(self, observations: np.ndarray, rewards: np.ndarray, handed_on: bool) -> np.ndarray:
        """Return which copies this step only resets: those that ended, unless the user has reset them since.

        `handed_on` says that `observations` is the very array that the last step returned. After a reset by hand it
        is a new one, and the copy shows another state, or pays a reward.
        """
        if observations.shape[:1] != self.mask.shape or observations.shape[1:] != self.observations.shape[1:]:
            return np.zeros(len(observations), bool)
        resetting = self.mask.copy()
        if len(self.observations):
            unchanged = (observations[self.mask] == self.observations).all(axis=(1, 2))
            resetting[self.mask] = unchanged if handed_on else unchanged & ~rewards[self.mask].any(axis=1)
        return resetting
