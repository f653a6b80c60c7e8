"""A graph from a file, in the format that its name ends in."""

import csv
import re
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import scipy.io
from scipy import sparse

from cooplab.studies.edges import parse_edges
from cooplab.studies.generators import check_size
from ilc_env.logs.text import decode


def read_graph(path: Path, directed: bool = False) -> nx.Graph | np.ndarray | sparse.coo_array:
    """Read GraphML, GML or Matrix Market, which say themselves whether they are directed, or else an edge list."""
    reader = READERS.get(path.suffix.lower())
    if reader and directed:
        raise ValueError(f"directed: {path.name} says itself whether it is; this key is for edge lists")
    try:
        return reader(path) if reader else parse_edges(decode(path.read_bytes()), directed)
    except (ValueError, KeyError, ElementTree.ParseError, csv.Error, nx.NetworkXException) as error:
        raise ValueError(f"{path}: {error}") from error
    except (AttributeError, TypeError) as error:  # NetworkX trusts each part of a file to be of the right kind
        raise ValueError(f"{path}: it is not a well-formed {path.suffix} file ({error})") from error


def _read_graphml(path: Path) -> nx.Graph:
    """Lift the nodes and links out of any nested graphs, which NetworkX would drop. A group is no agent."""
    root = ElementTree.parse(path).getroot()
    graphs = root.findall(".//{*}graph")
    if len(root.findall("{*}graph")) != 1 or len({graph.get("edgedefault") == "directed" for graph in graphs}) > 1:
        raise ValueError("expected one graph, whose parts are all directed or all undirected")
    nodes = [node for node in root.iterfind(".//{*}node") if node.find("{*}graph") is None]
    graphs[0][:] = [*nodes, *root.iterfind(".//{*}edge"), *root.iterfind(".//{*}hyperedge")]
    return _numbered(nx.parse_graphml(ElementTree.tostring(root)))


def _read_gml(path: Path) -> nx.Graph:
    """Read it as a multigraph, in which a link may be listed twice."""
    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", decode(path.read_bytes()), count=1)
    graph = nx.parse_gml(text, label=None)  # every node has an id, and some programs write no labels
    labels = nx.get_node_attributes(graph, "label")
    if len(set(labels.values())) == len(graph):
        graph = nx.relabel_nodes(graph, labels)
    return _numbered(graph)


def _read_matrix_market(path: Path) -> np.ndarray | sparse.coo_array:
    rows, columns, entries, *_ = scipy.io.mminfo(path)
    check_size("it", max(rows, columns), entries)
    return scipy.io.mmread(path, spmatrix=False)


def _numbered(graph: nx.Graph) -> nx.Graph:
    """Turn nodes such as "10" back into the numbers that were saved, so that the agents keep their order."""
    if all(str(node).isdecimal() and str(int(node)) == str(node) for node in graph):
        return nx.relabel_nodes(graph, int)
    return graph


READERS = {".graphml": _read_graphml, ".gml": _read_gml, ".mtx": _read_matrix_market}
