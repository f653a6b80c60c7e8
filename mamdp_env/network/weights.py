"""The weights with which agents combine their neighbours' messages."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from mamdp_env import validation
from mamdp_env.network.graphs import is_symmetric
from mamdp_env.network.links import Links, entries_on

Mixing = Literal["laplacian", "mixed", "pushed"]


class Weights(NamedTuple):
    """What each agent gives to its own value `(..., agents)` and to each incoming link `(..., links)`."""

    own: np.ndarray
    link: np.ndarray


class WeightedLinks(Links):
    """Links, with their weights in each way of mixing."""

    def weights(self, mixing: Mixing, delivered: np.ndarray | None = None, turn: int = 0) -> Weights:
        """Return the weights of one way to combine neighbours on a graph.

        Parameters
        ----------
        mixing : {"laplacian", "mixed", "pushed"}
            "laplacian" sums the differences to the neighbours. "mixed" is a weighted average, in which a receiver
            takes back the weight of a lost message. In "pushed" each sender splits its value evenly, and keeps a
            share that was not delivered.
        delivered : (steps, links), optional
            The messages that arrive; by default all.
        turn : int
            The graph, where several take turns.

        Returns
        -------
        own : (agents,) or (steps, agents)
        link : (links,) or (steps, links)

        Examples
        --------
        >>> from mamdp_env import Network
        >>> Network([[0, 1], [1, 0]]).weights("mixed", delivered=np.array([[True, False]])).own
        array([[0.5, 1. ]])
        """
        link = self._link_weights[mixing][turn]
        if delivered is not None:
            link = link * delivered
        incidence = self._by_sender if mixing == "pushed" else self._by_receiver
        given_away = (incidence @ link.T).T
        total = 0.0 if mixing == "laplacian" else 1.0
        return Weights(np.subtract(total, given_away, order="C"), link)

    def matrix(self, mixing: Mixing, turn: int = 0) -> sparse.csr_array:
        """Return the matrix of `weights` when every message arrives.

        Parameters
        ----------
        mixing, turn
            As in `weights`.

        Returns
        -------
        sparse (agents, agents)
            A server's is the mean, and its Laplacian is the difference from that mean.

        Examples
        --------
        >>> from mamdp_env import Network
        >>> Network([[0, 1], [1, 0]]).matrix("laplacian").toarray()
        array([[ 1., -1.],
               [-1.,  1.]])
        """
        if self.is_server:
            validation.refuse_huge("network: a server's matrix", self.incoming.shape)
            mean = np.full(self.incoming.shape, 1 / self.n_agents)
            return sparse.csr_array(np.eye(self.n_agents) - mean if mixing == "laplacian" else mean)
        own, link = self.weights(mixing, turn=turn)
        links = sparse.csr_array((link, self.senders, self.incoming.indptr), shape=self.incoming.shape)
        return sparse.csr_array(links + sparse.diags_array(own))

    @cached_property
    def mixing_margin(self) -> float:
        """How far the least eigenvalue of the mixing weights lies above -1, up to 1: the room left for a TD step."""
        if self.is_server or self.n_agents == 1:
            return 1.0
        least = min(_least_eigenvalue(self.matrix("mixed", turn)) for turn in range(self.n_turns))
        margin = np.clip(round(1 + least, 9), 0, 1)
        return float(f"{margin:.2g}")  # further digits would be the solver's

    @cached_property
    def _by_sender(self) -> sparse.csr_array:
        """The matrix `(agents, links)` that sums over each agent's outgoing links."""
        return sparse.csr_array(sparse.eye_array(self.n_agents, format="csc")[:, self.senders])

    @cached_property
    def _by_receiver(self) -> sparse.csr_array:
        return sparse.csr_array(sparse.eye_array(self.n_agents, format="csc")[:, self.receivers])

    @cached_property
    def _link_weights(self) -> dict[str, np.ndarray]:
        """For each mixing, the links' weights in each graph, as `(graphs, links)`."""
        graphs = self.topology.graphs
        given = self.topology.mixings
        present = self.present[:, : len(self.senders)]
        in_degrees = np.array([graph.sum(axis=1) for graph in graphs])
        out_degrees = np.array([graph.sum(axis=0) for graph in graphs])
        metropolis = present / (1 + np.maximum(in_degrees[:, self.senders], in_degrees[:, self.receivers]))
        return {
            "laplacian": -1.0 * present,
            "mixed": entries_on(self, given) if given else metropolis,
            "pushed": present / (1 + out_degrees[:, self.senders]),
        }


def _least_eigenvalue(matrix: sparse.csr_array) -> float:
    """Return that of a stochastic matrix's symmetric part."""
    if not is_symmetric(matrix):
        matrix = (matrix + matrix.T) / 2
    size = matrix.shape[0]
    guess = np.random.default_rng(0).normal(size=size)
    shifted = matrix - 2 * sparse.eye_array(size)  # away from 0, for a relative tolerance
    return eigsh(shifted, 1, which="SA", v0=guess, tol=1e-4, return_eigenvectors=False)[0] + 2
