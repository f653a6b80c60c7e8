"""The built-in problems with local states. In each, an agent's action bears on its neighbours' rewards."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mamdp_env import validation
from mamdp_env.network import NetworkLike
from mamdp_env.problems.local.problem import LocalProblem, checked_graph

MAX_TABLE = 2**23

#: From an agent's state, its neighbours' and its action, as arrays that broadcast, to its transitions and rewards.
Rule = Callable[[np.ndarray, list[np.ndarray], np.ndarray], tuple[np.ndarray, np.ndarray]]


def epidemic(
    graph: NetworkLike,
    infection: float = 0.5,
    protected: float = 0.05,
    recovery: float = 0.3,
    treated: float = 0.5,
    cost: float = 1.0,
    outside: float = 0.02,
    discount: float = 0.95,
    start: ArrayLike | None = None,
    network: NetworkLike | None = None,
) -> LocalProblem:
    """Build an epidemic in which an agent is healthy (0) or sick (1), and may pay to be protected or treated.

    This is the SIS model on a network, made a control problem after Qu, Wierman and Li. A step of sickness costs 1.

    Parameters
    ----------
    graph, discount, start, network
        As in `LocalProblem`.
    infection, protected : float
        The probability that a sick neighbour infects a healthy agent that takes action 0, and action 1.
    recovery, treated : float
        The probability that a sick agent recovers under action 0, and action 1.
    cost : float
        The price of action 1.
    outside : float
        The probability of an infection from outside the graph.

    Examples
    --------
    >>> import networkx as nx
    >>> epidemic(nx.cycle_graph(6))
    LocalProblem(6 agents, 6 links, 2 states each, discount 0.95)
    """
    settings = _fractions(infection=infection, protected=protected, recovery=recovery, treated=treated, outside=outside)
    settings["cost"] = validation.real("cost", cost)

    def rule(own: np.ndarray, neighbours: list[np.ndarray], action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spared = (1 - outside) * (1 - np.where(action, protected, infection)) ** sum(neighbours)
        healthy = np.where(own, np.where(action, treated, recovery), spared)
        return np.stack([healthy, 1 - healthy], axis=-1), -own - cost * action

    return _build(epidemic, settings, rule, 2, graph, discount, start, network)


def sysadmin(
    graph: NetworkLike,
    failure: float = 0.05,
    spread: float = 0.3,
    repair: float = 0.05,
    cost: float = 3.0,
    discount: float = 0.95,
    start: ArrayLike | None = None,
    network: NetworkLike | None = None,
) -> LocalProblem:
    """Build a network of machines that are up (0) or down (1), and may pay to reboot, which always brings one up.

    This is SysAdmin, after Guestrin, Koller and Parr (2001), with an administrator at each machine. A step up earns 1.

    Parameters
    ----------
    graph, discount, start, network
        As in `LocalProblem`.
    failure : float
        The probability that a machine fails of itself.
    spread : float
        The probability that a neighbour that is down brings it down.
    repair : float
        The probability that a machine comes up without a reboot.
    cost : float
        The price of a reboot, which is action 1.

    Examples
    --------
    >>> import networkx as nx
    >>> sysadmin(nx.star_graph(4))
    LocalProblem(5 agents, 4 links, 2 states each, discount 0.95)
    """
    settings = _fractions(failure=failure, spread=spread, repair=repair)
    settings["cost"] = validation.real("cost", cost)

    def rule(own: np.ndarray, neighbours: list[np.ndarray], action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        survives = (1 - failure) * (1 - spread) ** sum(neighbours)
        up = np.where(action, 1.0, np.where(own, repair, survives))
        return np.stack([up, 1 - up], axis=-1), 1 - own - cost * action

    return _build(sysadmin, settings, rule, 2, graph, discount, start, network)


def channel_choice(
    graph: NetworkLike,
    n_channels: int = 2,
    drift: float = 0.1,
    cost: float = 6.0,
    discount: float = 0.95,
    start: ArrayLike | None = None,
    network: NetworkLike | None = None,
) -> LocalProblem:
    """Build radios that each lose 1 a step for every neighbour on their own channel, and may pay to move to another.

    This is graph colouring as channel selection, after Leith and Clifford (2006). A radio's state is its channel, and
    its action the channel that it wants next.

    Parameters
    ----------
    graph, discount, start, network
        As in `LocalProblem`.
    n_channels : int
    drift : float
        The probability that a radio lands on a random channel instead, as when interference drives it off.
    cost : float
        The price of asking for another channel than the present one.

    Examples
    --------
    >>> import networkx as nx
    >>> channel_choice(nx.cycle_graph(5), n_channels=3)
    LocalProblem(5 agents, 5 links, 3 states each, discount 0.95)
    """
    n_channels = validation.count("n_channels", n_channels, least=2)
    settings = {"n_channels": n_channels, **_fractions(drift=drift), "cost": validation.real("cost", cost)}

    def rule(own: np.ndarray, neighbours: list[np.ndarray], action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        clashes = sum(other == own for other in neighbours)
        return (1 - drift) * np.eye(n_channels)[action] + drift / n_channels, -cost * (action != own) - clashes

    return _build(channel_choice, settings, rule, n_channels, graph, discount, start, network)


def _fractions(**given: float) -> dict[str, float]:
    return {name: validation.fraction(name, value) for name, value in given.items()}


def _build(
    builder: Callable[..., LocalProblem],
    settings: dict[str, float],
    rule: Rule,
    n: int,
    graph: NetworkLike,
    discount: float,
    start: ArrayLike | None,
    network: NetworkLike | None,
) -> LocalProblem:
    """Tabulate a rule over `n` states and `n` actions, once for each degree, and keep the recipe for `replace`."""
    graph = checked_graph(graph)
    degrees = graph.degrees.tolist()
    if n ** (max(degrees) + 3) > MAX_TABLE:
        most = int(np.log2(MAX_TABLE) / np.log2(n)) - 3
        raise ValueError(
            f"graph: agent {np.argmax(degrees)} has {max(degrees)} neighbours, and its table has an axis for each; "
            f"with {n} states an agent can have {most}, so thin out the hubs. The `network=` may keep them."
        )
    tables = {}
    for degree in set(degrees):
        shape = (n,) * (degree + 2)
        own, *neighbours, action = np.indices(shape, sparse=True)
        moves, paid = rule(own, neighbours, action)
        tables[degree] = np.broadcast_to(moves, (*shape, n)), np.broadcast_to(paid, shape)
    transitions, rewards = zip(*map(tables.get, degrees), strict=True)
    problem = LocalProblem(graph, transitions, rewards, discount, start, network)
    problem._builder = builder
    problem._arguments = dict(settings)
    return problem
