"""Who talks to whom, with what weights, and which messages arrive."""

import copy
import dataclasses
import hashlib
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from mamdp_env import hashing, validation
from mamdp_env.attacks import ATTACKS, Attack, affine_form, forged
from mamdp_env.graphs import Graph, Server, Topology, is_connected, is_stochastic, is_symmetric
from mamdp_env.streams import network_keys
from mamdp_env.validation import Table, counted

FAULTS = ("link_failure", "message_loss", "period")
FLAWS = (*FAULTS, "delay", "switching", "byzantine", "directed", "disconnected", "unbalanced")

Mixing = Literal["laplacian", "mixed", "pushed"]


class Weights(NamedTuple):
    """What each agent gives to its own value `(..., agents)` and to each incoming link `(..., links)`."""

    own: np.ndarray
    link: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A communication graph, with its weights, faults and attackers.

    Parameters
    ----------
    graph : NetworkX graph, matrix (agents, agents), or a list of either
        Entry `(i, j)` of an adjacency matrix lets `i` send to `j`. The agents are numbered nodes in their order, or
        other nodes in the graph's. Edge weights and self-loops play no part, but a doubly stochastic matrix with
        fractional entries is taken as `mixing`. The graphs of a list take turns, one an exchange.
    link_failure : float
        The probability that a link fails, both ways, in an exchange.
    message_loss : float
        The probability that a message is lost, one way.
    period : int
        The steps in a round. Messages pass in its last step: with 5, in steps 4, 9, ...
    delay : int
        An agent hears what its neighbours held this many steps before, and until then their starting values.
    mixing : (agents, agents), or a list with one for each graph, optional
        The weights of `peers.mixed`: `i` gives `mixing[i, j]` to `j`. By default they are the Metropolis weights.
    byzantine : sequence of int
        The agents whose messages are forged, counted from 0 whatever the nodes are called. They are left out of the
        errors and of the target.
    attack : {"sign_flip", "noise", "constant"} or callable
        What they send: minus their value, Gaussian noise, a constant, or `attack(value)` for a flat vector.
    attack_scale : float
        The noise's standard deviation, and the constant.

    Examples
    --------
    >>> network = Network(nx.cycle_graph(4), link_failure=0.2)
    >>> network
    Network(4 agents, 4 links, link_failure=0.2)
    >>> network.degrees
    array([2, 2, 2, 2])
    """

    graph: Graph | Sequence[Graph]
    _: KW_ONLY
    link_failure: float = 0.0
    message_loss: float = 0.0
    period: int = 1
    delay: int = 0
    mixing: Table | Sequence[Table] | None = None
    byzantine: Sequence[int] = ()
    attack: Attack = "sign_flip"
    attack_scale: float = 100.0
    topology: Topology = field(init=False)

    def __post_init__(self) -> None:
        for name in ("link_failure", "message_loss"):
            if validation.fraction(name, getattr(self, name)) == 1:
                raise ValueError(f"{name}: at 1 no message ever arrives; use a probability below 1")
        if not callable(self.attack) and str(self.attack) not in ATTACKS:
            raise ValueError(f"attack: expected one of {', '.join(ATTACKS)}, or a function; got {self.attack!r}")
        topology = Topology.of(self.graph, self.mixing)
        attackers = validation.members("byzantine", self.byzantine, topology.graphs[0].shape[0], "agents")
        if attackers.all():
            raise ValueError("byzantine: every agent is an attacker, so none is left to score")
        checked = {
            "topology": topology,
            "graph": _snapshot(self.graph),
            "mixing": _snapshot(self.mixing),
            "period": validation.count("period", self.period),
            "delay": validation.count("delay", self.delay, least=0),
            "byzantine": tuple(np.flatnonzero(attackers).tolist()),
            "attack_scale": validation.real("attack_scale", self.attack_scale),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @classmethod
    def server(cls, n_agents: int, **settings: Any) -> "Network":
        """Return agents around a server, which sends back the mean of the uploads that reach it.

        Parameters
        ----------
        n_agents : int
            The agents. The server is not one of them.
        **settings
            Any keyword of `Network` but `mixing`. An agent whose link fails sits the round out, and uploads and
            downloads are lost one by one.

        Examples
        --------
        >>> Network.server(100, period=50)
        Network.server(100, period=50)
        """
        return cls(Server(n_agents), **settings)

    @classmethod
    def of(cls, network: "NetworkLike") -> "Network":
        """Return a `Network` as it is, and a graph or an adjacency matrix as a network without faults."""
        return network if isinstance(network, Network) else cls(network)

    def __getstate__(self) -> dict[str, object]:
        """Leave NetworkX graphs behind: on a large network they are far slower to copy than their matrices."""
        if self.is_server:
            return self.__dict__
        matrices = [graph.T for graph in self.topology.graphs]
        return {**self.__dict__, "graph": matrices, "mixing": self.topology.mixings or None}

    def __repr__(self) -> str:
        settings = []
        for setting in dataclasses.fields(self):
            value = getattr(self, setting.name)
            if setting.default not in (None, dataclasses.MISSING) and value != setting.default:
                settings.append(f"{setting.name}={getattr(value, '__name__', None) or repr(value)}")
        if self.is_server:
            return f"Network.server({', '.join([str(self.n_agents), *settings])})"
        both_ways = is_symmetric(self.incoming)
        links = counted(self.n_links // 2, "link") if both_ways else counted(self.n_links, "one-way link")
        turns = [f"{self.n_turns} graphs in turn"] if self.n_turns > 1 else []
        weights = ["given mixing"] if self.topology.mixings else []
        return f"Network({', '.join([counted(self.n_agents, 'agent'), links, *turns, *weights, *settings])})"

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

    @property
    def is_server(self) -> bool:
        """Whether this came from `Network.server`."""
        return isinstance(self.graph, Server)

    @cached_property
    def incoming(self) -> sparse.csr_array:
        """Row `i` lists the agents that `i` hears in any of the graphs. Around a server, that is `i`'s own link."""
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
    def honest(self) -> np.ndarray:
        """The mask of agents that are not Byzantine."""
        return ~np.isin(np.arange(self.n_agents), self.byzantine)

    @property
    def steady(self) -> bool:
        """Whether every link delivers in every step, be it late or forged."""
        return not (self.link_failure or self.message_loss or self.period > 1 or self.n_turns > 1)

    @cached_property
    def flaws(self) -> frozenset[str]:
        """The ways, out of `FLAWS`, in which this is not one perfect, connected, undirected graph."""
        graphs, mixings, _ = self.topology
        # A receiver takes back a failed link's weight, which keeps the columns' sums only if both ends gave the same.
        balanced = [is_symmetric(x) if self.link_failure else is_stochastic(x.T) for x in mixings]
        holds = {
            "link_failure": self.link_failure > 0,
            "message_loss": self.message_loss > 0,
            "period": self.period > 1,
            "delay": self.delay > 0,
            "switching": self.n_turns > 1,
            "byzantine": len(self.byzantine) > 0,
            "directed": not all(map(is_symmetric, graphs)),
            "disconnected": not (self.is_server or is_connected(mixings or graphs)),
            "unbalanced": not all(balanced),
        }
        return frozenset(name for name, true in holds.items() if true)

    def flaws_for(self, mixings: Collection[str]) -> frozenset[str]:
        """Return the flaws that matter to a rule which combines its neighbours in these ways."""
        if "mixed" not in mixings:
            return self.flaws - {"unbalanced"}
        if self.topology.mixings and set(mixings) == {"mixed"}:
            return self.flaws - {"directed"}
        return self.flaws

    @cached_property
    def digest(self) -> str:
        """A hash that changes with any link, weight or setting. A user's attack counts by its name only."""
        digest = hashlib.sha256(repr(self).encode())
        for array in (self.senders, self.degrees, self._present, self._shares["mixed"]):
            digest.update(array.astype(np.float64).tobytes())
        return digest.hexdigest()

    def turns(self, first_step: int, steps: int) -> np.ndarray:
        """Return the graph whose turn it is in each of these steps, or -1 where no messages pass."""
        return self._turns_at(np.arange(first_step, first_step + steps))

    def exchanges(self, steps: int) -> int:
        """Return the number of exchanges in the first `steps` steps."""
        return steps // self.period

    def messages_sent(self, steps: int) -> float:
        """Return how many messages an average agent sends in the first `steps` steps, whether or not they arrive."""
        links = [graph.nnz for graph in self.topology.graphs]
        cycles, remainder = divmod(self.exchanges(steps), self.n_turns)
        return (cycles * sum(links) + sum(links[:remainder])) / self.n_agents

    def delivered(self, seed: int, first_step: int, steps: int) -> np.ndarray:
        """Return which messages arrive, as `(steps, links)`. A step's faults depend on the seed and its number only."""
        return self.delivered_at(network_keys(seed)[None], np.arange(first_step, first_step + steps))

    def delivered_at(self, keys: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return `delivered` for any steps `(rows,)`, given the `network_keys` of their seeds `(rows or 1, 3)`."""
        return hashing.deliveries(keys, steps, self._turns_at(steps), self._present, self._coins, self._thresholds)

    def forgery(self, seed: int, first_step: int, steps: int, size: int) -> tuple[float, np.ndarray]:
        """Return a built-in attack as `message = gain * value + offset`, with offsets `(steps, attackers, size)`."""
        keys, numbers = network_keys(seed)[None], np.arange(first_step, first_step + steps)
        return affine_form(self.attack, self.attack_scale, keys, numbers, len(self.byzantine), size)

    def forge(self, values: np.ndarray, seed: int, step: int) -> np.ndarray:
        """Return what is heard of the Byzantine agents in this step, in place of their values `(attackers, size)`."""
        return self.forge_at(values[None], network_keys(seed)[None], np.array([step]))[0]

    def forge_at(self, values: np.ndarray, keys: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return `forge` for values `(rows, attackers, size)`, with `keys` and `steps` as in `delivered_at`."""
        return forged(self.attack, self.attack_scale, keys, steps, values)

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
        """
        link = self._shares[mixing][turn] if delivered is None else self._shares[mixing][turn] * delivered
        by_giver = self._by_sender if mixing == "pushed" else self._by_receiver
        total = 0.0 if mixing == "laplacian" else 1.0
        return Weights(np.subtract(total, (by_giver @ link.T).T, order="C"), link)

    def matrix(self, mixing: Mixing, turn: int = 0) -> sparse.csr_array:
        """Return the `(agents, agents)` matrix of `weights` when every message arrives.

        A server's is the mean, and its Laplacian is the difference from that mean.
        """
        if self.is_server:
            validation.refuse_huge("network: a server's matrix", (self.n_agents, self.n_agents))
            mean = np.full((self.n_agents, self.n_agents), 1 / self.n_agents)
            return sparse.csr_array(np.eye(self.n_agents) - mean if mixing == "laplacian" else mean)
        own, link = self.weights(mixing, turn=turn)
        links = sparse.csr_array((link, self.senders, self.incoming.indptr), shape=self.incoming.shape)
        return sparse.csr_array(links + sparse.diags_array(own))

    @cached_property
    def mixing_margin(self) -> float:
        """How far the least eigenvalue of the mixing weights lies above -1, up to 1: the room left for a TD step."""
        if self.is_server or self.n_agents == 1:
            return 1.0
        margins = [1.0]
        guess = np.random.default_rng(0).normal(size=self.n_agents)
        for turn in range(self.n_turns):
            matrix = self.matrix("mixed", turn)
            if not is_symmetric(matrix):
                matrix = (matrix + matrix.T) / 2
            shifted = matrix - 2 * sparse.eye_array(self.n_agents)  # away from 0, for a relative tolerance
            least = eigsh(shifted, 1, which="SA", v0=guess, tol=1e-4, return_eigenvectors=False)[0] + 2
            margins.append(float(f"{max(round(1 + least, 9), 0):.2g}"))
        return min(margins)

    def _turns_at(self, steps: np.ndarray) -> np.ndarray:
        if self.period == self.n_turns == 1:
            return np.zeros_like(steps)
        rounds, place = np.divmod(steps, self.period)
        return np.where(place == self.period - 1, rounds % self.n_turns, -1)

    def _on_links(self, matrices: Sequence[sparse.csr_array]) -> np.ndarray:
        """Return the matrices' entries on each link, as `(matrices, links)`."""
        if not len(self.senders):
            return np.zeros((len(matrices), 0))
        return np.array([matrix[self.receivers, self.senders] for matrix in matrices])

    @cached_property
    def _by_sender(self) -> sparse.csr_array:
        """The matrix `(agents, links)` that sums over each agent's outgoing links."""
        return sparse.csr_array(sparse.eye_array(self.n_agents, format="csc")[:, self.senders])

    @cached_property
    def _by_receiver(self) -> sparse.csr_array:
        return sparse.csr_array(sparse.eye_array(self.n_agents, format="csc")[:, self.receivers])

    @cached_property
    def _present(self) -> np.ndarray:
        """Which links each graph has, as `(graphs, links)`."""
        if self.n_turns == 1:
            return np.ones((1, self.n_links), bool)
        return self._on_links(self.topology.graphs).astype(bool)

    @cached_property
    def _coins(self) -> np.ndarray:
        """Both directions of a link share the coin for a failure, and each has its own for a loss."""
        senders, receivers = self.senders.astype(np.int64), self.receivers
        pairs = np.minimum(senders, receivers) * self.n_agents + np.maximum(senders, receivers)
        if self.is_server:
            pairs = np.tile(pairs, 2)
        return np.array([pairs, np.arange(self.n_links)], np.uint64)

    @cached_property
    def _thresholds(self) -> np.ndarray:
        return np.array([int(float(x) * 2**64) for x in (self.link_failure, self.message_loss)], np.uint64)

    @cached_property
    def _shares(self) -> dict[str, np.ndarray]:
        """For each mixing, the links' weights in each graph, as `(graphs, links)`."""
        graphs, mixings, _ = self.topology
        present = self._present[:, : len(self.senders)]
        hears = np.array([graph.sum(axis=1) for graph in graphs])
        tells = np.array([graph.sum(axis=0) for graph in graphs])
        metropolis = present / (1 + np.maximum(hears[:, self.senders], hears[:, self.receivers]))
        return {
            "laplacian": -1.0 * present,
            "mixed": self._on_links(mixings) if mixings else metropolis,
            "pushed": present / (1 + tells[:, self.senders]),
        }


NetworkLike: TypeAlias = Network | Graph | Sequence[Graph]


def _snapshot(given: Graph | Sequence[Graph] | None) -> Graph | Sequence[Graph] | None:
    """Return a copy, so that later changes to the user's graph reach no network that is built from this one."""
    if isinstance(given, nx.Graph):
        return given.copy()
    if isinstance(given, list | tuple) and any(isinstance(graph, nx.Graph) for graph in given):
        return [_snapshot(graph) for graph in given]
    return copy.deepcopy(given)
