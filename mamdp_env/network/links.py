"""The one-way links of a network's graphs, numbered by receiver and then by sender."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from mamdp_env.network.graphs import Topology


class Links:
    """Who hears whom, in any of the graphs that take turns. Around a server, each agent has one link, to itself."""

    topology: Topology

    @property
    def n_agents(self) -> int:
        """The number of agents, Byzantine ones included."""
        return self.topology.graphs[0].shape[0]

    @property
    def n_turns(self) -> int:
        """The number of graphs that take turns."""
        return len(self.topology.graphs)

    @property
    def n_links(self) -> int:
        """The number of one-way links. A server has each agent's upload, and then each agent's download."""
        return 2 * self.n_agents if self.is_server else len(self.senders)

    @cached_property
    def is_server(self) -> bool:
        """Whether this came from `Network.server`."""
        return self.topology.is_server

    @cached_property
    def incoming(self) -> sparse.csr_array:
        """The adjacency matrix `(agents, agents)` whose row `i` lists the agents that `i` hears."""
        first, *others = self.topology.graphs
        return sum(others, first).sorted_indices()

    @property
    def senders(self) -> np.ndarray:
        """The sender of each one-way link. Links are ordered by receiver, then by sender."""
        return self.incoming.indices

    @cached_property
    def receivers(self) -> np.ndarray:
        """The receiver of each one-way link."""
        return np.repeat(np.arange(self.n_agents), self.degrees)

    @cached_property
    def degrees(self) -> np.ndarray:
        """How many agents each agent hears."""
        return np.diff(self.incoming.indptr).astype(np.int64)

    @cached_property
    def present(self) -> np.ndarray:
        """The mask `(graphs, links)` of the links that each graph has."""
        if self.n_turns == 1:
            return np.ones((1, self.n_links), bool)
        return entries_on(self, self.topology.graphs).astype(bool)


def entries_on(links: Links, matrices: Sequence[sparse.csr_array]) -> np.ndarray:
    """Return the matrices' entries on each link, as `(matrices, links)`."""
    if not len(links.senders):
        return np.zeros((len(matrices), 0))
    return np.array([matrix[links.receivers, links.senders] for matrix in matrices])
