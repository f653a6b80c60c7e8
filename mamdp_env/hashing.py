"""Random draws as hashes of a key and a counter. Any can be drawn alone, and many at once in SIMD lanes."""

import numpy as np

from mamdp_env.compiling import compiled


class HashedUniforms:
    """A stream of uniforms with the `random(out=)` of a NumPy generator, and several times its speed."""

    def __init__(self, key: np.uint64) -> None:
        self._key = key
        self._drawn = 0

    def random(self, *, out: np.ndarray) -> None:
        """Fill a contiguous array with the next uniforms."""
        compiled(_fill, splitmix)(self._key, self._drawn, out.reshape(-1))
        self._drawn += out.size


def splitmix(key: np.ndarray, counter: np.ndarray | np.uint64) -> np.ndarray:
    """Return the 64 bits at place `counter` of the SplitMix64 sequence that starts from `key`."""
    bits = key + counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def gaussians(keys: np.ndarray, steps: np.ndarray, size: int) -> np.ndarray:
    """Return standard normal numbers `(rows, size)`, for `keys` `(rows or 1,)` and `steps` `(rows,)`."""
    step_keys = splitmix(keys, steps.astype(np.uint64))
    bits = splitmix(step_keys[:, None], np.arange((size + 1) // 2, dtype=np.uint64))
    # The transform of Box and Muller, on the two halves of each hash. In float32 NumPy runs it in SIMD lanes.
    uniforms = (bits.view(np.uint32).astype(np.float32) + 0.5) * np.float32(2**-32)
    radius = np.sqrt(-2 * np.log(uniforms[:, ::2].copy()))
    angle = np.float32(2 * np.pi) * uniforms[:, 1::2]
    return np.hstack([radius * np.cos(angle), radius * np.sin(angle)], dtype=np.float64)[:, :size]


def _fill(key: np.ndarray, first: int, uniforms: np.ndarray) -> None:
    for place in range(len(uniforms)):
        bits = splitmix(key, np.uint64(first + place))
        uniforms[place] = np.int64(bits >> np.uint64(11)) * 2.0**-53  # the 53 that a double holds


def toss(
    keys: np.ndarray,
    steps: np.ndarray,
    period: int,
    present: np.ndarray,
    coins: np.ndarray,
    thresholds: np.ndarray,
    arrives: np.ndarray,
) -> None:
    """Mark the messages that arrive in `arrives` `(rows, links)`. This is the compiled loop of `Faults`.

    Parameters
    ----------
    present : (graphs, links)
        Which links each graph has.
    coins : (2, links)
        The number of the coin that decides each link's failure, and of the one that decides its loss.
    thresholds : (2,)
        The probabilities of a failure and of a loss, times 2**64.
    """
    n_links = arrives.shape[1]
    for row in range(len(steps)):
        if (steps[row] + 1) % period:
            continue
        links = present[steps[row] // period % len(present)]
        result = arrives[row]
        for link in range(n_links):
            result[link] = links[link]
        for fault in range(2):
            threshold = thresholds[fault]
            coin = coins[fault]
            if threshold:
                key = splitmix(keys[min(row, len(keys) - 1), fault], np.uint64(steps[row]))
                for link in range(n_links):
                    result[link] &= splitmix(key, coin[link]) >= threshold
