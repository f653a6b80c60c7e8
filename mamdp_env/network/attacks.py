"""What Byzantine agents send."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mamdp_env.streams import splitmix

#: Each built-in attack sends this multiple of the attacker's value, plus an offset.
GAINS = {"sign_flip": -1.0, "noise": 0.0, "constant": 0.0}

Attack = str | Callable[[np.ndarray], ArrayLike]


class Adversary(NamedTuple):
    """Forges messages, for rows of `steps` `(rows,)` whose seeds have the `network_keys` `(rows or 1, 3)`."""

    attack: Attack
    scale: float
    n_attackers: int

    @property
    def gain(self) -> float:
        """The multiple of an attacker's value in its message, apart from what a user's function makes of it."""
        return 0.0 if callable(self.attack) else GAINS[self.attack]

    def offsets(self, keys: np.ndarray, steps: np.ndarray, size: int) -> np.ndarray:
        """Return what a built-in attack adds to that, as `(rows, attackers, size)`."""
        shape = (len(steps), self.n_attackers, size)
        if self.attack == "noise":
            return self.scale * _gaussians(keys[:, 2], steps, self.n_attackers * size).reshape(shape)
        return np.full(shape, self.scale if self.attack == "constant" else 0.0)

    def forge(self, keys: np.ndarray, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the messages that stand in for the attackers' `values` `(rows, attackers, size)`."""
        size = values.shape[-1]
        if self.gain:
            return self.gain * values
        if not callable(self.attack):
            return self.offsets(keys, steps, size)
        messages = np.empty(values.shape)
        for place in np.ndindex(values.shape[:-1]):
            message = np.asarray(self.attack(values[place].copy()))
            if message.shape not in ((), (size,)) or message.dtype.kind not in "biuf":
                raise ValueError(f"attack: expected it to return a number or shape ({size},), got {message!r}")
            messages[place] = message
        return messages


def _gaussians(keys: np.ndarray, steps: np.ndarray, size: int) -> np.ndarray:
    """Return standard normal numbers `(rows, size)`, for `keys` `(rows or 1,)` and `steps` `(rows,)`."""
    step_keys = splitmix(keys, steps.astype(np.uint64))
    bits = splitmix(step_keys[:, None], np.arange((size + 1) // 2, dtype=np.uint64))
    # The transform of Box and Muller, on the two halves of each hash. In float32 NumPy runs it in SIMD lanes.
    uniforms = (bits.view(np.uint32).astype(np.float32) + 0.5) * np.float32(2**-32)
    radius = np.sqrt(-2 * np.log(uniforms[:, ::2].copy()))
    angle = np.float32(2 * np.pi) * uniforms[:, 1::2]
    return np.hstack([radius * np.cos(angle), radius * np.sin(angle)], dtype=np.float64)[:, :size]
