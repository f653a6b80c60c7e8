"""A networked MDP with local states: the model of Qu, Wierman and Li, and of SysAdmin."""

import copy
import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mamdp_env import validation
from mamdp_env.briefing import Briefing
from mamdp_env.network import Network, NetworkLike, in_order
from mamdp_env.problems.local.observations import LocalLayout
from mamdp_env.problems.policies import PolicyLike, one_each, tabulate
from mamdp_env.problems.problem import Problem

MAX_CHAIN_STATES = 2500
AXES = "own state, each neighbour's state, own action"


class LocalProblem:
    """Each agent's state moves with its neighbours' states and its own action. It sees those states and its reward.

    Parameters
    ----------
    graph : NetworkX graph, adjacency matrix or Network
        Who affects whom. An agent's neighbours are those with an edge to it, and come in the agents' order. That is
        the order of the nodes' numbers, or of `list(graph)` where they have other names.
    transitions : list of (own state, each neighbour's state, own action, next state)
        A table for each agent. Agents may differ in their numbers of neighbours, states and actions.
    rewards : list of (own state, each neighbour's state, own action)
    discount : float
        Below 1, since no episode ends of itself.
    start : (states,), or a list of one for each agent, optional
        The distribution of an agent's first state; by default uniform.
    network : Network, NetworkX graph or adjacency matrix, optional
        What carries messages and last actions; by default `graph`, to whose nodes it is matched by name. Its faults
        never hide a neighbour's state.

    Examples
    --------
    Two agents choose their next states, and are paid for differing:

    >>> own, other, action = np.indices((2, 2, 2))
    >>> LocalProblem([[0, 1], [1, 0]], [np.eye(2)[action]] * 2, [own != other] * 2, discount=0.9)
    LocalProblem(2 agents, 1 link, 2 states each, discount 0.9)
    """

    #: Who affects whom.
    graph: Network
    #: Who talks to whom.
    network: Network
    #: For each agent, its own number and then its neighbours': whose states the axes of its tables stand for.
    scopes: list[list[int]]
    #: Each agent's number of states. An array over the joint states can be reshaped to this.
    shape: tuple[int, ...]
    #: The policy that is evaluated, with a table like `rewards[i]` for each agent. At first it is uniform.
    policies: list[np.ndarray]

    def __init__(
        self,
        graph: NetworkLike,
        transitions: Sequence[ArrayLike],
        rewards: Sequence[ArrayLike],
        discount: float,
        start: ArrayLike | Sequence[ArrayLike] | None = None,
        network: NetworkLike | None = None,
    ) -> None:
        self.graph = checked_graph(graph)
        self.network = self.graph if network is None else Network.of(network)
        if self.network.n_agents != self.n_agents:
            raise ValueError(f"network: it has {self.network.n_agents} nodes, but the graph has {self.n_agents}")
        if network is not None:
            self.network = in_order(self.network, self.graph.topology.names or ())
        self.discount = validation.fraction("discount", discount)
        if self.discount == 1:
            raise ValueError("discount: expected a number below 1, since no episode ends of itself")
        neighbours = np.split(self.graph.senders, self.graph.incoming.indptr[1:-1])
        self.scopes = [[agent, *others.tolist()] for agent, others in enumerate(neighbours)]

        tables = self._checked("transitions", transitions, validation.finite)
        for agent, (table, scope) in enumerate(zip(tables, self.scopes, strict=True)):
            if table.ndim != len(scope) + 2 or not table.size:
                raise ValueError(
                    f"transitions of agent {agent}: it has {validation.counted(len(scope) - 1, 'neighbour')}, so "
                    f"expected {len(scope) + 2} axes ({AXES}, next state); got shape {table.shape}"
                )
        self.shape = tuple(table.shape[0] for table in tables)
        self.n_actions = tuple(table.shape[-2] for table in tables)
        shapes = [(*(self.shape[j] for j in scope), n) for scope, n in zip(self.scopes, self.n_actions, strict=True)]
        with_next = [(*shape, shape[0]) for shape in shapes]
        self.transitions = self._checked("transitions", tables, _distributions, with_next, f"({AXES}, next state)")
        self.rewards = self._checked("rewards", rewards, validation.shaped, shapes, f"({AXES})")
        self.starts = self._checked_starts(start)
        uniform = {shape: np.broadcast_to(1 / shape[-1], shape) for shape in set(shapes)}
        self.policies = self._uniform = [uniform[shape] for shape in shapes]

        self._builder: Callable[..., LocalProblem] = LocalProblem
        self._arguments: dict[str, object] = {"transitions": self.transitions, "rewards": self.rewards}

    @property
    def n_agents(self) -> int:
        """The number of agents."""
        return self.graph.n_agents

    @property
    def n_states(self) -> int:
        """The number of joint states."""
        return math.prod(self.shape)

    @property
    def behavior(self) -> list[np.ndarray]:
        """The policy that is followed, which is the one that is evaluated."""
        return self.policies

    @cached_property
    def start(self) -> np.ndarray:
        """The distribution of the first joint state, `(joint states,)`, with agent 0 as the slowest axis."""
        validation.refuse_huge("start", self.shape, "use `starts`, which has each agent's, or mamdp_env.evaluate")
        return functools.reduce(np.kron, self.starts)

    @cached_property
    def briefing(self) -> Briefing:
        """What a team may know of the problem. The features are an agent's view of its neighbourhood."""
        widest = max(map(len, self.scopes))
        return Briefing(
            network=self.network,
            n_features=widest * max(self.shape),
            discount=self.discount,
            feature_norm=math.sqrt(widest),
            shared_state=False,
            n_actions=self.n_actions,
        )

    @property
    def digest(self) -> str:
        """A hash that changes with any number in the problem, its graph or its network."""
        digest = hashlib.sha256(f"{self.graph.digest} {self.network.digest} {self.discount}".encode())
        for table in (*self.transitions, *self.rewards, *self.starts, *self.policies):
            digest.update(str(table.shape).encode() + table.tobytes())
        return digest.hexdigest()

    @property
    def settings(self) -> dict[str, object]:
        """The arguments that built this problem, which are the keys that `replace` takes."""
        common = {"graph": self.graph, "discount": self.discount, "start": self._given_start, "network": self.network}
        return self._arguments | common

    def replace(self, **changes: object) -> "LocalProblem":
        """Return the problem built again with other arguments. A network that was left to follow the graph still does.

        Parameters
        ----------
        **changes
            Any of its `settings`.

        Examples
        --------
        >>> from mamdp_env import problems
        >>> problems.epidemic([[0]]).replace(graph=1 - np.eye(3), cost=0.5)
        LocalProblem(3 agents, 3 links, 2 states each, discount 0.95)
        """
        settings = self.settings
        if unknown := changes.keys() - settings.keys():
            raise ValueError(f"{min(unknown)}: there is no such setting; this problem has {', '.join(settings)}")
        if self.network is self.graph:
            settings["network"] = None
        problem = self._builder(**settings | changes)
        return problem if self.policies is self._uniform else problem.with_policy(self.policies)

    def with_policy(
        self, policy: PolicyLike, *, show_actions: bool = True, message_size: int = 0, dtype: DTypeLike = np.float32
    ) -> "LocalProblem":
        """Return the problem under another policy, for the oracles to score.

        Parameters
        ----------
        policy : table, function, or a list or dict of one for each agent
            A table is shaped like the agent's `rewards`. A function maps one agent's observation to its action
            probabilities, and may depend only on the states in it. `mamdp_env.evaluate` takes any other.
        show_actions, message_size, dtype
            Those of the environment whose observations a function expects.

        Examples
        --------
        >>> from mamdp_env import problems
        >>> problems.epidemic([[0]]).with_policy(lambda seen: seen[:2]).policies  # act when sick
        [array([[1., 0.],
               [0., 1.]])]
        """
        shapes = [table.shape for table in self.rewards]
        tables = one_each(policy, self.n_agents, min(map(len, shapes)))
        if callable(tables[0]):
            tables = tabulate(tables, self.briefing, self.layout(message_size, dtype), show_actions)
        played = copy.copy(self)
        played.policies = self._checked("policy", tables, _distributions, shapes, f"({AXES})")
        return played

    def on_policy(self) -> "LocalProblem":
        """Return the problem itself, since its agents have no behaviour apart from the policy."""
        return self

    def layout(self, message_size: int = 0, dtype: DTypeLike = np.float32) -> LocalLayout:
        """Return what writes and reads the agents' observations."""
        return LocalLayout(self.briefing, self.scopes, self.shape, message_size, dtype)

    def as_chain(self) -> Problem:
        """Return a small team's joint chain under the policy, on which TD learners can be scored.

        Its features are the environment's `state()`, and each agent is paid its expected reward in the state.

        Examples
        --------
        >>> from mamdp_env import problems
        >>> problems.epidemic(1 - np.eye(3)).as_chain()
        Problem(3 agents, 8 states, 6 features, discount 0.95)
        """
        if self.n_states > MAX_CHAIN_STATES:
            raise ValueError(
                f"problem: TD learners are scored on its joint chain, which may have {MAX_CHAIN_STATES:,} states, and "
                f"these {self.n_agents} agents have more; use fewer, or a control learner, which takes any number"
            )
        states = np.array(list(np.ndindex(self.shape))).T
        chain = np.ones((self.n_states, 1))
        rewards = []
        for agent, scope in enumerate(self.scopes):
            moves, paid = (table[tuple(states[scope])] for table in self.under_policy(agent))
            chain = (chain[:, :, None] * moves[:, None]).reshape(self.n_states, -1)
            rewards.append(paid)
        features = np.hstack([np.eye(n)[own] for n, own in zip(self.shape, states, strict=True)])
        return Problem.from_chain(chain, np.array(rewards), features, self.discount, self.network, self.start)

    def under_policy(self, agent: int) -> tuple[np.ndarray, np.ndarray]:
        """Return an agent's transitions and rewards, averaged over its actions."""
        policy = self.policies[agent]
        return np.einsum("...a,...at->...t", policy, self.transitions[agent]), np.vecdot(policy, self.rewards[agent])

    def __repr__(self) -> str:
        states = " to ".join(map(str, sorted({min(self.shape), max(self.shape)})))
        return f"LocalProblem({self.graph.size_in_words}, {states} states each, discount {self.discount:g})"

    def _checked(
        self, name: str, given: Sequence, check: Callable[..., np.ndarray], shapes: Sequence = (), axes: str = ""
    ) -> list[np.ndarray]:
        """Return a checked copy of each agent's table. Agents that were given one object go on sharing it."""
        tables = list(given) if isinstance(given, Sequence | np.ndarray) else []
        if len(tables) != self.n_agents:
            raise ValueError(f"{name}: expected a list with a table for each of {self.n_agents} agents")
        copies: dict[tuple, np.ndarray] = {}
        checked = []
        for agent, table in enumerate(tables):
            expected = (shapes[agent], axes) if shapes else ()
            key = id(table), *expected
            if key not in copies:
                copies[key] = check(f"{name} of agent {agent}", table, *expected)
            checked.append(copies[key])
        return checked

    def _checked_starts(self, start: ArrayLike | Sequence[ArrayLike] | None) -> list[np.ndarray]:
        self._given_start = copy.deepcopy(start)
        if start is None:
            return [np.full(n, 1 / n) for n in self.shape]
        starts = one_each(start, self.n_agents, 1, "start")
        return self._checked("start", starts, _distributions, [(n,) for n in self.shape], "(states,)")


def checked_graph(graph: NetworkLike) -> Network:
    """Return the links along which agents affect one another."""
    network = Network.of(graph)
    if network.is_server or network.n_turns > 1:
        raise ValueError("graph: expected one fixed graph; pass a server, or graphs that take turns, as `network=`")
    return network


def _distributions(name: str, table: ArrayLike, shape: tuple[int, ...], axes: str) -> np.ndarray:
    return validation.distributions(name, validation.shaped(name, table, shape, axes))
