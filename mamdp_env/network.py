"""Who talks to whom, and which messages arrive."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, NamedTuple

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from mamdp_env import inputs
from mamdp_env.streams import FAILURES, LOSSES, stream

FAULTS = ("link_failure", "message_loss", "period")
FLAWS = (*FAULTS, "directed", "disconnected")

Mixing = Literal["laplacian", "mixed", "pushed"]


class Weights(NamedTuple):
    """What each agent gives to its own value `(..., agents)` and to each incoming link `(..., links)`."""

    own: np.ndarray
    link: np.ndarray


@dataclass(frozen=True, eq=False)
class Network:
    """A communication graph, with its faults.

    `graph` is a NetworkX graph, or an adjacency matrix, in which entry `(i, j)` lets `i` send to `j`. The agents are
    numbered nodes in their order, or other nodes in the graph's. Edge weights and self-loops play no part. In each step
    a link fails, both ways, with probability `link_failure`, and a message is lost, one way, with probability
    `message_loss`. Agents exchange messages only in every `period`-th step.

    >>> Network(nx.cycle_graph(4), link_failure=0.2).degrees
    array([2, 2, 2, 2])
    """

    graph: Any
    _: KW_ONLY
    link_failure: float = 0.0
    message_loss: float = 0.0
    period: int = 1
    incoming: sparse.csr_array = field(init=False, repr=False)  # row i lists the agents that i hears

    def __post_init__(self) -> None:
        for name in ("link_failure", "message_loss"):
            if inputs.fraction(name, getattr(self, name)) == 1:
                raise ValueError(f"{name}: at 1 no message ever arrives; use a probability below 1")
        object.__setattr__(self, "period", inputs.count("period", self.period))
        object.__setattr__(self, "incoming", _incoming(self.graph))

    def __getstate__(self) -> dict[str, Any]:
        """Leave the NetworkX graph behind: on a large network it is far slower to copy than its matrix."""
        return {**self.__dict__, "graph": self.incoming.T}

    @classmethod
    def of(cls, network: Any) -> "Network":
        """Return a `Network` as it is, and a graph or an adjacency matrix as a network without faults."""
        return network if isinstance(network, cls) else cls(network)

    @property
    def n_agents(self) -> int:
        return self.incoming.shape[0]

    @property
    def senders(self) -> np.ndarray:
        """The sender of each one-way link. Links are ordered by receiver, then by sender."""
        return self.incoming.indices

    @cached_property
    def receivers(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_agents), self.degrees)

    @cached_property
    def degrees(self) -> np.ndarray:
        """How many agents each agent hears."""
        return np.diff(self.incoming.indptr).astype(np.int64)

    @cached_property
    def flaws(self) -> frozenset[str]:
        """Which of "disconnected", "directed", "link_failure", "message_loss" and "period" hold."""
        holds = {
            "disconnected": connected_components(self.incoming, connection="strong")[0] > 1,
            "directed": (self.incoming != self.incoming.T).nnz > 0,
            "link_failure": self.link_failure > 0,
            "message_loss": self.message_loss > 0,
            "period": self.period > 1,
        }
        return frozenset(name for name, true in holds.items() if true)

    @property
    def steady(self) -> bool:
        """Whether every message arrives in every step."""
        return not (self.link_failure or self.message_loss or self.period > 1)

    def delivered(self, seed: int, first_step: int, steps: int) -> np.ndarray:
        """Return which messages arrive, as `(steps, links)`. A step's faults depend on the seed and its number only."""
        on_time = np.arange(first_step, first_step + steps) % self.period == 0
        arrives = np.repeat(on_time[:, None], len(self.senders), axis=1)

        def spared(purpose: int, count: int, chance: float) -> np.ndarray:
            return stream(seed, purpose, skip=count * first_step).random((steps, count)) >= chance

        if self.link_failure:
            arrives &= spared(FAILURES, int(self._pairs.max(initial=-1)) + 1, self.link_failure).take(
                self._pairs, axis=1
            )
        if self.message_loss:
            arrives &= spared(LOSSES, len(self.senders), self.message_loss)
        return arrives

    def weights(self, mixing: Mixing, delivered: np.ndarray | None = None) -> Weights:
        """Return the weights of one way to combine neighbours, given the messages that arrive `(steps, links)`.

        "laplacian" sums the differences to the neighbours. "mixed" is the Metropolis average, in which a receiver
        takes back the weight of a lost message. In "pushed" each sender splits its value evenly, and keeps a share
        that was not delivered.
        """
        shares, totals = self._shares[mixing]
        arrived = np.ones(len(shares), bool) if delivered is None else delivered
        given = (totals @ np.ascontiguousarray(arrived.T)).T
        return Weights(np.subtract(mixing != "laplacian", given, order="C"), shares * arrived)

    def matrix(self, mixing: Mixing) -> sparse.csr_array:
        """Return the `(agents, agents)` matrix of `weights` when every message arrives."""
        own, link = self.weights(mixing)
        links = sparse.csr_array((link, self.senders, self.incoming.indptr), shape=self.incoming.shape)
        return sparse.csr_array(links + sparse.diags_array(own))

    @cached_property
    def mixing_margin(self) -> float:
        """How far the Metropolis matrix's least eigenvalue lies above -1, up to 1: the room left for a TD step."""
        if self.n_agents < 3:
            return 1.0
        shifted = self.matrix("mixed") - 2 * sparse.eye_array(self.n_agents)  # away from 0, for a relative tolerance
        guess = np.random.default_rng(0).normal(size=self.n_agents)
        least = eigsh(shifted, 1, which="SA", v0=guess, tol=1e-4, return_eigenvectors=False)[0] + 2
        return min(1.0, float(f"{1 + least:.2g}"))

    @cached_property
    def _pairs(self) -> np.ndarray:
        """Give both directions of a link one number."""
        low, high = np.minimum(self.senders, self.receivers), np.maximum(self.senders, self.receivers)
        return np.unique(low * self.n_agents + high, return_inverse=True)[1]

    @cached_property
    def _shares(self) -> dict[str, tuple[np.ndarray, sparse.csr_array]]:
        """For each mixing, the links' weights, and the matrix that sums them for the agents that give them up."""
        links = np.arange(len(self.senders))
        ways = {
            "laplacian": (-np.ones(len(links)), self.receivers),
            "mixed": (1 / (1 + np.maximum(self.degrees[self.senders], self.degrees[self.receivers])), self.receivers),
            "pushed": (1 / (1 + np.bincount(self.senders)[self.senders]), self.senders),
        }
        shape = (self.n_agents, len(links))
        return {name: (share, sparse.csr_array((share, (ends, links)), shape)) for name, (share, ends) in ways.items()}


def _incoming(graph: Any) -> sparse.csr_array:
    if isinstance(graph, nx.Graph):
        nodes = sorted(graph) if all(isinstance(node, Integral) for node in graph) else None
        graph = nx.to_scipy_sparse_array(graph, nodes, weight=None) if len(graph) else np.zeros((0, 0))
    elif not sparse.issparse(graph):
        graph = inputs.finite("network", graph)
    if graph.ndim != 2 or graph.shape[0] != graph.shape[1] or graph.shape[0] == 0:
        raise ValueError(f"network: expected a graph with nodes or a square adjacency matrix, got shape {graph.shape}")
    entries = sparse.coo_array(graph)
    if (inputs.finite("network", entries.data) < 0).any():
        raise ValueError("network: the matrix has a negative entry; pass the adjacency matrix, not the Laplacian")
    links = (entries.row != entries.col) & (entries.data != 0)
    return sparse.csr_array((np.ones(links.sum(), bool), (entries.col[links], entries.row[links])), shape=graph.shape)
