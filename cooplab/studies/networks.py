"""A network from its entry in a study file."""

import inspect
from pathlib import Path

import networkx as nx

from cooplab.studies.generators import generator_for
from cooplab.studies.graph_files import read_graph
from cooplab.studies.plugins import Plugins
from cooplab.studies.toml_tables import TomlTable, call, check_keys, refuse_text, split_kind
from mamdp_env import Network

WHERE = "problem.network"
NETWORK_KEYS = [name for name in inspect.signature(Network).parameters if name != "graph"]


def as_table(network: object) -> TomlTable:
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
    return call(WHERE, Network, {"graph": _graph_from(table, plugins.folder), **settings})


def _graph_from(entry: object, folder: Path) -> object:
    """Return a graph from a file or a generator, a server, a matrix, or a list of these."""
    if isinstance(entry, list):
        return [_graph_from(part, folder) for part in entry]
    if not isinstance(entry, str | dict):
        return entry  # a number in a matrix
    table = as_table(entry)
    hints = [key for key in NETWORK_KEYS if key not in table]  # for a slip; one of several graphs cannot have them
    if "graph" in table:
        check_keys(WHERE, table, ["graph", *hints])
        return _graph_from(table["graph"], folder)
    if "file" in table:
        path = folder / str(table["file"])
        return call(WHERE, lambda file, directed=False: read_graph(path, directed), table, ["file", "directed", *hints])

    kind, arguments = split_kind(WHERE, table)
    for key, value in arguments.items():
        refuse_text(WHERE, key, value)  # NetworkX would take n = "10" for the nodes "1" and "0"
    if kind == "server":
        return call(WHERE, Network.server, arguments, ["n_agents", *hints]).graph
    generator = generator_for(kind, arguments)
    parameters = inspect.signature(generator).parameters
    if "seed" in parameters:
        arguments.setdefault("seed", 0)  # a study gives the same numbers every time
    if "directed" not in parameters and arguments.pop("directed", False):
        arguments["create_using"] = nx.DiGraph
    return call(WHERE, generator, arguments, [*parameters, "directed", *hints])
