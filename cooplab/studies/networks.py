"""A network from its entry in a study file."""

import inspect
from collections.abc import Collection

import networkx as nx

from cooplab.studies.generators import generator_for
from cooplab.studies.graph_files import read_graph
from cooplab.studies.plugins import Plugins
from cooplab.studies.tables import Table, call, split_kind
from mamdp_env import Network

WHERE = "problem.network"
NETWORK_KEYS = [name for name in inspect.signature(Network).parameters if name != "graph"]


def as_table(network: object) -> Table:
    """Return a network's entry as a table, also where it is only a file's name, a matrix or a list of graphs."""
    if isinstance(network, dict):
        return network
    return {"file": network} if isinstance(network, str) else {"graph": network}


def network_from(entry: object, plugins: Plugins) -> Network:
    """Return the network of a table that holds a graph's keys, and beside them any keywords of `Network`."""
    table = dict(as_table(entry))
    settings = {key: table.pop(key) for key in NETWORK_KEYS if key in table}
    if isinstance(settings.get("mixing"), str):
        settings["mixing"] = read_graph(plugins.folder / settings["mixing"])
    if ".py" in str(settings.get("attack")):
        settings["attack"] = plugins.find(settings["attack"])
    if table.get("kind") == "server":
        return call(WHERE, Network.server, split_kind(WHERE, table)[1] | settings, ["n_agents", *NETWORK_KEYS])
    return call(WHERE, Network, {"graph": _graph_from(table, plugins), **settings})


def _graph_from(table: Table, plugins: Plugins) -> object:
    """Return a graph from a file or a generator, a matrix, or a list of these."""

    def from_file(file: str, directed: bool = False) -> object:
        return read_graph(plugins.folder / file, directed)

    def from_entry(graph: object) -> object:
        if isinstance(graph, str | dict):
            return _graph_from(as_table(graph), plugins)
        if isinstance(graph, list) and any(isinstance(part, str | dict) for part in graph):
            return list(map(from_entry, graph))
        return graph

    if "file" in table:
        return call(WHERE, from_file, table, _with_network_keys(table, ["file", "directed"]))
    if "graph" in table:
        return call(WHERE, from_entry, table, _with_network_keys(table, ["graph"]))
    return _generated(*split_kind(WHERE, table))


def _generated(kind: str, arguments: Table) -> nx.Graph:
    generator = generator_for(kind, arguments)
    parameters = inspect.signature(generator).parameters
    if "seed" in parameters:
        arguments.setdefault("seed", 0)  # a study gives the same numbers every time
    if not isinstance(arguments.get("directed", False), bool):
        raise ValueError(f"{WHERE}.directed: write true or false, without quotes")
    if "directed" not in parameters and arguments.pop("directed", False):
        arguments["create_using"] = nx.DiGraph
    return call(WHERE, generator, arguments, _with_network_keys(arguments, [*parameters, "directed"]))


def _with_network_keys(table: Table, keys: Collection[str]) -> list[str]:
    """Add the keys of a whole network, for the hint after a slip. One of several graphs cannot have them."""
    return [*keys, *(key for key in NETWORK_KEYS if key not in table)]
