"""What Byzantine agents send. `keys` and `steps` are as in `hashing.deliveries`."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mamdp_env import hashing

ATTACKS = ("sign_flip", "noise", "constant")

Attack = str | Callable[[np.ndarray], ArrayLike]


def affine_form(
    attack: Attack, scale: float, keys: np.ndarray, steps: np.ndarray, attackers: int, size: int
) -> tuple[float, np.ndarray]:
    """Return a built-in attack as `message = gain * value + offset`, with offsets `(rows, attackers, size)`."""
    shape = (len(steps), attackers, size)
    if attack == "noise":
        return 0.0, scale * hashing.gaussians(keys, steps, attackers * size).reshape(shape)
    if attack == "constant":
        return 0.0, np.full(shape, scale)
    return -1.0, np.zeros(shape)


def forged(attack: Attack, scale: float, keys: np.ndarray, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the messages that stand in for the attackers' `values` `(rows, attackers, size)`."""
    _, attackers, size = values.shape
    if not callable(attack):
        gain, offsets = affine_form(attack, scale, keys, steps, attackers, size)
        return gain * values + offsets if gain else offsets
    messages = np.empty(values.shape)
    for place in np.ndindex(values.shape[:-1]):
        message = np.asarray(attack(values[place].copy()))
        if message.shape not in ((), (size,)) or message.dtype.kind not in "biuf":
            raise ValueError(f"attack: expected it to return a number or shape ({size},), got {message!r}")
        messages[place] = message
    return messages
