"""Random draws as hashes of a key and a counter. Any can be drawn alone, and many at once in SIMD lanes."""

import numpy as np

from mamdp_env.compiling import compiled


class HashedUniforms:
    """A stream of uniforms with the `random(out=)` of a NumPy generator, and several times its speed."""

    def __init__(self, key: np.uint64) -> None:
        self._key, self._drawn = key, 0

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


def deliveries(
    keys: np.ndarray,
    steps: np.ndarray,
    turns: np.ndarray,
    present: np.ndarray,
    coins: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Return which messages arrive, as `(rows, links)`.

    Parameters
    ----------
    keys : (rows or 1, 3)
        The `network_keys` of each row's seed.
    steps, turns : (rows,)
        Each row's step, and the graph whose turn it is, or -1 between exchanges.
    present : (graphs, links)
        Which links each graph has.
    coins : (2, links)
        The number of the coin that decides each link's failure, and of the one that decides its loss.
    thresholds : (2,)
        The probabilities of a failure and of a loss, times 2**64.
    """
    arrives = np.zeros((len(steps), present.shape[1]), np.uint8)
    compiled(_toss, splitmix)(keys, steps, turns, present.view(np.uint8), coins, thresholds, arrives)
    return arrives.view(bool)


def gaussians(keys: np.ndarray, steps: np.ndarray, size: int) -> np.ndarray:
    """Return standard normal numbers `(rows, size)`, for `keys` and `steps` as in `deliveries`."""
    step_keys = splitmix(keys[:, 2], steps.astype(np.uint64))
    bits = splitmix(step_keys[:, None], np.arange((size + 1) // 2, dtype=np.uint64))
    # The transform of Box and Muller, on the two halves of each hash. In float32 NumPy runs it in SIMD lanes.
    uniforms = (bits.view(np.uint32).astype(np.float32) + 0.5) * np.float32(2**-32)
    radius = np.sqrt(-2 * np.log(uniforms[:, ::2].copy()))
    angle = np.float32(2 * np.pi) * uniforms[:, 1::2]
    return np.hstack([radius * np.cos(angle), radius * np.sin(angle)], dtype=np.float64)[:, :size]


def _fill(key: np.ndarray, first: int, uniforms: np.ndarray) -> None:
    for place in range(len(uniforms)):
        uniforms[place] = np.int64(splitmix(key, np.uint64(first + place)) >> np.uint64(11)) * 2.0**-53


def _toss(
    keys: np.ndarray,
    steps: np.ndarray,
    turns: np.ndarray,
    present: np.ndarray,
    coins: np.ndarray,
    thresholds: np.ndarray,
    arrives: np.ndarray,
) -> None:
    n_links = arrives.shape[1]
    for row in range(len(steps)):
        if turns[row] < 0:
            continue
        links, result = present[turns[row]], arrives[row]
        for link in range(n_links):
            result[link] = links[link]
        for fault in range(2):
            threshold, coin = thresholds[fault], coins[fault]
            if threshold:
                key = splitmix(keys[min(row, len(keys) - 1), fault], np.uint64(steps[row]))
                for link in range(n_links):
                    result[link] &= splitmix(key, coin[link]) >= threshold
