"""The messages that agents publish in an environment, on their way through the network."""

import numpy as np

from mamdp_env import validation
from mamdp_env.network import Network
from mamdp_env.problems.observations import MAX_MESSAGE, Received


class MessageQueue:
    """Holds each copy's outgoing messages, and as many earlier ones as the network's delay needs."""

    def __init__(self, network: Network, n_copies: int, message_size: int) -> None:
        shape = (n_copies, network.n_agents, message_size)
        validation.refuse_huge("message_size", (network.delay + 1, *shape), "use shorter messages, or less delay")
        self._network = network
        self.outbox = np.zeros(shape)
        self._sent = np.zeros((network.delay + 1, *shape)) if network.delay and message_size else None

    def carry(self, keys: np.ndarray, steps: np.ndarray, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `messages` and `arrived` of `Received`.

        Parameters
        ----------
        keys : (copies, 3)
            The `network_keys` of each copy's seed.
        steps : (copies,)
            The number of the step that each copy has just taken.
        moved : (copies,)
            False where a copy was reset instead, and so sent nothing.
        """
        network = self._network
        nothing = Received()
        arrived = nothing.arrived if network.steady else network.faults.delivered(keys, steps)
        messages = self._received(keys, steps, moved) if self.outbox.size else nothing.messages
        if not network.is_server:
            return messages, arrived
        if network.steady:
            arrived = np.ones((len(steps), network.n_links), bool)
        uploads, downloads = np.hsplit(arrived, 2)
        n_uploads = uploads.sum(axis=1, keepdims=True)
        if self.outbox.size:
            mean = (uploads / np.maximum(n_uploads, 1))[:, None] @ messages
            messages = np.repeat(mean, network.n_agents, axis=1)
        return messages, downloads & (n_uploads > 0)

    def _received(self, keys: np.ndarray, steps: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """Return what is heard of each sender in this step, `(copies, agents, message_size)`."""
        network = self._network
        messages = self.outbox
        if self._sent is not None:
            self._sent[steps[moved] % len(self._sent), moved] = messages[moved]
            sent_at = np.maximum(steps - network.delay, 0)
            messages = self._sent[sent_at % len(self._sent), np.arange(len(steps))]
        if network.byzantine:
            messages = messages.copy()
            attackers = list(network.byzantine)
            forged = network.adversary.forge(keys, steps, messages[:, attackers])
            messages[:, attackers] = np.nan_to_num(forged, nan=MAX_MESSAGE).clip(-MAX_MESSAGE, MAX_MESSAGE)
        return messages


def checked_messages(name: str, messages: validation.Table, shape: tuple[int, ...], meaning: str) -> np.ndarray:
    """Return messages of this shape that fit in an observation."""
    array = validation.shaped(name, messages, shape, meaning)
    if (np.abs(array) > MAX_MESSAGE).any():
        raise ValueError(f"{name}: an entry is past the limit of {MAX_MESSAGE:g}")
    return array
