"""An exchange in NumPy: attackers forge their messages, the network drops some, and each agent combines the rest."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from learners.rules.inputs import Input
from mamdp_env.network import Network
from mamdp_env.network.weights import Mixing, Weights
from mamdp_env.streams import network_keys

Arrays = Mapping[str, np.ndarray]


class Carrier:
    """Combines messages `(seeds, all agents, rows, columns)` for a slice of the agents."""

    def __init__(self, network: Network, n_seeds: int, agents: slice) -> None:
        self.network = network
        self.n_seeds = n_seeds
        self.agents = agents
        self._steady_weights: dict[tuple[str, int], Weights] = {}

    def turn(self, step: int) -> int | None:
        """Return which of the network's graphs carries this step's exchange, or None if it has none."""
        exchanges, wait = divmod(step + 1, self.network.period)
        return None if wait else (exchanges - 1) % self.network.n_turns

    def forgeries(self, sent: Arrays, seeds: Sequence[int], step: int) -> np.ndarray:
        """Return the attackers' messages `(seeds, attackers, all variables end to end)`, as `Adversary.forge` does."""
        attackers = list(self.network.byzantine)
        values = [x[:, attackers].reshape(self.n_seeds, len(attackers), -1) for x in sent.values()]
        flat = np.concatenate(values, axis=-1)
        keys = np.array([network_keys(seed) for seed in seeds])
        return self.network.adversary.forge(keys, np.full(len(keys), step), flat)

    def corrupt(self, sent: Arrays, seeds: Sequence[int], step: int) -> Arrays:
        """Return the messages with the attackers' replaced."""
        if not (self.network.byzantine and sent):
            return sent
        ends = np.cumsum([x[0, 0].size for x in sent.values()])
        parts = np.split(self.forgeries(sent, seeds, step), ends[:-1], axis=-1)
        messages = {name: x.copy() for name, x in sent.items()}
        for x, forged in zip(messages.values(), parts, strict=True):
            x[:, list(self.network.byzantine)] = forged.reshape(len(x), -1, *x.shape[2:])
        return messages

    def combine(
        self, wanted: Input, own: np.ndarray, messages: np.ndarray, delivered: np.ndarray | None, turn: int | None
    ) -> np.ndarray:
        """Return one member of `peers`. `delivered` is `(seeds, links)`, or None if nothing is ever lost."""
        if wanted.trim:
            check_trim(self.network, wanted.trim)
        if turn is None:
            return np.zeros_like(own) if wanted.source == "laplacian" else own
        if self.network.is_server:
            return self._through_server(wanted, own, messages, delivered)
        if wanted.source == "trimmed":
            return self._trimmed(wanted.trim, own, messages, delivered, turn)
        weights = self._weights(cast(Mixing, wanted.source), delivered, turn)
        matrix = self._matrix
        matrix.data.reshape(len(own), -1)[:] = weights.link[..., self._links]
        if self.network.byzantine:  # a lost NaN must not arrive as 0 × NaN
            matrix = matrix.copy()
            matrix.eliminate_zeros()
        received = matrix @ messages.reshape(matrix.shape[1], -1)
        return weights.own[..., self.agents, None, None] * own + received.reshape(own.shape)

    @cached_property
    def _links(self) -> slice:
        first, stop, _ = self.agents.indices(self.network.n_agents)
        return slice(*self.network.incoming.indptr[[first, stop]])

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        """Every seed's links, whose weights are filled in before each use."""
        return sparse.block_diag([self.network.incoming[self.agents]] * self.n_seeds, "csr", np.float64)

    def _weights(self, mixing: Mixing, delivered: np.ndarray | None, turn: int) -> Weights:
        if delivered is not None:
            return self.network.weights(mixing, delivered, turn)
        if (mixing, turn) not in self._steady_weights:
            self._steady_weights[mixing, turn] = self.network.weights(mixing, turn=turn)
        return self._steady_weights[mixing, turn]

    def _trimmed(
        self, trim: int, own: np.ndarray, messages: np.ndarray, delivered: np.ndarray | None, turn: int
    ) -> np.ndarray:
        arrived = np.atleast_2d(self._weights("laplacian", delivered, turn).link != 0)
        starts = self.network.incoming.indptr[:-1][self.agents]
        degrees = self.network.degrees[self.agents]
        result = np.empty(own.shape)
        for degree in np.unique(degrees):
            group = degrees == degree
            links = starts[group, None] + np.arange(degree)
            total, count = _trimmed_sum(messages[:, self.network.senders[links]], arrived[:, links], trim)
            result[:, group] = (own[:, group] + total) / (1 + count)
        return result

    def _through_server(
        self, wanted: Input, own: np.ndarray, messages: np.ndarray, delivered: np.ndarray | None
    ) -> np.ndarray:
        if delivered is None:
            delivered = np.ones((1, 2 * self.network.n_agents), bool)
        uploaded, downloaded = np.split(delivered, 2, axis=1)
        if wanted.source == "pushed":  # the total is kept if only those take part whose messages pass both ways
            uploaded = downloaded = uploaded & downloaded
        total, count = _trimmed_sum(messages[:, None], uploaded[:, None], wanted.trim)
        mean = np.where(downloaded[:, self.agents, None, None] & (count > 0), total / np.maximum(count, 1), own)
        return own - mean if wanted.source == "laplacian" else mean


def exchanged(network: Network, steps: np.ndarray, delivered: np.ndarray | None) -> np.ndarray:
    """Return whether these steps end a round and, on a server, its answer arrives, as `(*steps.shape, agents or 1)`."""
    if delivered is None or not network.is_server:
        return (steps[..., None] + 1) % network.period == 0
    uploaded, downloaded = np.split(delivered, 2, axis=-1)
    return downloaded & uploaded.any(axis=-1, keepdims=True)


def check_trim(network: Network, trim: int) -> None:
    """Refuse a trimmed mean for which some agent hears too few."""
    degrees = np.array([network.n_agents - 1]) if network.is_server else network.degrees
    if trim > degrees.min() // 2:
        raise ValueError(
            f"trim: dropping the {trim} largest and the {trim} smallest needs {2 * trim} neighbours, but agent "
            f"{degrees.argmin()} hears {degrees.min()}; trim at most {degrees.min() // 2}, or use a denser graph"
        )


def _trimmed_sum(messages: np.ndarray, arrived: np.ndarray, trim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the count of what is left of `(seeds, receivers, links, rows, columns)`, over the links."""
    kept = arrived[..., None, None]
    if trim:
        messages = np.sort(np.where(kept & ~np.isnan(messages), messages, np.inf), axis=2)
        rank = np.arange(messages.shape[2])[:, None, None]
        kept = (trim <= rank) & (rank < kept.sum(axis=2, keepdims=True) - trim)
    return np.where(kept, messages, 0.0).sum(axis=2), kept.sum(axis=2)
