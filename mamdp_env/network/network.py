"""A network as the user states it: a graph, its faults and its attackers."""

import copy
import dataclasses
import hashlib
from collections.abc import Collection, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from mamdp_env import validation
from mamdp_env.network.attacks import GAINS, Adversary, Attack
from mamdp_env.network.faults import Faults
from mamdp_env.network.graphs import Graph, Server, Topology, is_connected, is_stochastic, is_symmetric
from mamdp_env.network.weights import WeightedLinks
from mamdp_env.streams import network_keys
from mamdp_env.validation import Table, counted

FAULTS = ("link_failure", "message_loss", "period")
FLAWS = (*FAULTS, "delay", "switching", "byzantine", "directed", "disconnected", "unbalanced")


@dataclass(frozen=True, eq=False, repr=False)
class Network(WeightedLinks):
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
        if not callable(self.attack) and str(self.attack) not in GAINS:
            raise ValueError(f"attack: expected one of {', '.join(GAINS)}, or a function; got {self.attack!r}")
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
        turns = [f"{self.n_turns} graphs in turn"] if self.n_turns > 1 else []
        weights = ["given mixing"] if self.topology.mixings else []
        return f"Network({', '.join([self.size_in_words, *turns, *weights, *settings])})"

    @property
    def size_in_words(self) -> str:
        """The numbers of agents and links, such as "4 agents, 3 links"."""
        both_ways = is_symmetric(self.incoming)
        links = counted(self.n_links // 2, "link") if both_ways else counted(self.n_links, "one-way link")
        return f"{counted(self.n_agents, 'agent')}, {links}"

    @cached_property
    def honest(self) -> np.ndarray:
        """The mask of agents that are not Byzantine."""
        return ~np.isin(np.arange(self.n_agents), self.byzantine)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each agent's weight in the team's mean, which leaves the attackers out."""
        return self.honest / self.honest.sum()

    @property
    def lossy(self) -> bool:
        """Whether links fail or messages are lost, at random."""
        return self.link_failure > 0 or self.message_loss > 0

    @cached_property
    def steady(self) -> bool:
        """Whether every link delivers in every step, be it late or forged."""
        return not (self.lossy or self.period > 1 or self.n_turns > 1)

    @cached_property
    def flaws(self) -> frozenset[str]:
        """The ways, out of `FLAWS`, in which this is not one perfect, connected, undirected graph."""
        graphs = self.topology.graphs
        mixings = self.topology.mixings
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
        for array in (self.senders, self.degrees, self.present, self._link_weights["mixed"]):
            digest.update(array.astype(np.float64).tobytes())
        return digest.hexdigest()

    @cached_property
    def listeners(self) -> np.ndarray:
        """How many messages each agent sends in an exchange, `(graphs, agents)`.

        A lost message was sent, and a failed link carries none. Failures count at their expected number.
        """
        return (1 - self.link_failure) * np.array([graph.sum(axis=0) for graph in self.topology.graphs])

    def messages_sent(self, steps: int) -> float:
        """Return how many messages an average agent sends in the first `steps` steps, counted as in `listeners`."""
        sent = self.listeners.sum(axis=1)
        cycles, remainder = divmod(steps // self.period, self.n_turns)
        return float(cycles * sent.sum() + sent[:remainder].sum()) / self.n_agents

    def delivered(self, seed: int, first_step: int, steps: int) -> np.ndarray:
        """Return which messages arrive. A step's faults depend only on the seed and the step's number.

        Parameters
        ----------
        seed : int
        first_step, steps : int
            The number of the first step, and how many steps are wanted.

        Returns
        -------
        (steps, links) of bool

        Examples
        --------
        >>> Network([[0, 1], [1, 0]], period=2).delivered(seed=0, first_step=0, steps=2)
        array([[False, False],
               [ True,  True]])
        """
        return self.faults.delivered(network_keys(seed)[None], np.arange(first_step, first_step + steps))

    @cached_property
    def faults(self) -> Faults:
        """What decides `delivered`, for many seeds at once."""
        return Faults(self, self.link_failure, self.message_loss, self.period)

    @property
    def adversary(self) -> Adversary:
        """What forges the Byzantine agents' messages."""
        return Adversary(self.attack, self.attack_scale, len(self.byzantine))


NetworkLike: TypeAlias = Network | Graph | Sequence[Graph]


def in_order(network: Network, agents: Sequence[Hashable]) -> Network:
    """Renumber a network whose nodes are the agents' names, so that it follows their order."""
    graphs, mixings, names, _ = network.topology
    if names is None or set(names) != set(agents):
        if set(agents).intersection(names or ()):
            raise ValueError(f"network: some of its nodes bear the agents' names, but not all; those are {agents[:8]}")
        return network
    number_of = {name: number for number, name in enumerate(names)}
    order = [number_of[agent] for agent in agents]
    return dataclasses.replace(
        network,
        graph=[graph[order][:, order].T for graph in graphs],
        mixing=[mixing[order][:, order] for mixing in mixings] or None,
        byzantine=np.flatnonzero(~network.honest[order]).tolist(),
    )


def _snapshot(given: Graph | Sequence[Graph] | None) -> Graph | Sequence[Graph] | None:
    """Return a copy, so that later changes to the user's graph reach no network that is built from this one."""
    if isinstance(given, nx.Graph):
        return given.copy()
    if isinstance(given, list | tuple) and any(isinstance(graph, nx.Graph) for graph in given):
        return [_snapshot(graph) for graph in given]
    return copy.deepcopy(given)
