"""Which messages arrive, when links fail and messages are lost."""

import numpy as np

from mamdp_env.compiling import compiled
from mamdp_env.network.links import Links
from mamdp_env.streams import splitmix


class Faults:
    """Decides each fault by a coin, which is a hash of the seed, the step and the coin's number."""

    def __init__(self, links: Links, link_failure: float, message_loss: float, period: int) -> None:
        # Both directions of a link share the coin for a failure, and each has its own for a loss.
        lower, upper = np.sort([links.senders, links.receivers], axis=0)
        pairs = np.resize(lower * links.n_agents + upper, links.n_links)  # a server's downloads repeat its uploads
        self._coins = np.array([pairs, np.arange(links.n_links)], np.uint64)
        self._thresholds = np.array([int(float(x) * 2**64) for x in (link_failure, message_loss)], np.uint64)
        self._present = links.present.view(np.uint8)
        self._period = period

    def delivered(self, keys: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the mask `(rows, links)` for `steps` `(rows,)`, whose seeds have `network_keys` `(rows or 1, 3)`."""
        arrives = np.zeros((len(steps), self._present.shape[1]), np.uint8)
        compiled(_toss, splitmix)(keys, steps, self._period, self._present, self._coins, self._thresholds, arrives)
        return arrives.view(bool)


def _toss(
    keys: np.ndarray,
    steps: np.ndarray,
    period: int,
    present: np.ndarray,
    coins: np.ndarray,
    thresholds: np.ndarray,
    arrives: np.ndarray,
) -> None:
    """Mark the messages that arrive in `arrives` `(rows, links)`.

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
