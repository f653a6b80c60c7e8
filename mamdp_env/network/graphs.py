"""Users' graphs and mixing weights, as sparse matrices in which row `i` lists the agents that `i` hears."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple, TypeAlias

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mamdp_env import validation
from mamdp_env.labels import Labels, arranged
from mamdp_env.validation import Table


@dataclass(frozen=True)
class Server:
    """The graph of `Network.server`: each agent has one link, to a server that is no agent."""

    n_agents: int


Graph: TypeAlias = nx.Graph | Table | Server


class Topology(NamedTuple):
    """The graphs that take turns, the weights that the user gave for each, if any, and the agents' names."""

    graphs: list[sparse.csr_array]
    mixings: list[sparse.csr_array]
    names: Sequence[Hashable] | None
    is_server: bool = False

    @classmethod
    def of(cls, graph: Graph | Sequence[Graph], mixing: Table | Sequence[Table] | None) -> "Topology":
        """Check the arguments of `Network`."""
        if isinstance(graph, Server):
            if mixing is not None:
                raise ValueError("mixing: a server takes the plain mean; give a graph to weigh its links")
            n_agents = validation.count("n_agents", graph.n_agents)
            validation.refuse_huge("n_agents", (n_agents, 10))
            return cls([sparse.eye_array(n_agents, dtype=bool, format="csr")], [], None, is_server=True)

        given = _in_turn(graph)
        names = _node_names(given[0])
        labels = Labels("agents", names) if names else Labels.of_rows("network", given[0], "agents")
        matrices = [_adjacency(graph, names, labels) for graph in given]
        for turn, matrix in enumerate(matrices):
            if matrix.shape != matrices[0].shape:
                raise ValueError(
                    f"network: graph {turn} has {matrix.shape[0]} nodes, but graph 0 has {matrices[0].shape[0]}; "
                    "every graph needs all the agents, those without links too"
                )

        if mixing is None and any(map(_looks_like_weights, matrices)):
            if not all(map(_is_doubly_stochastic, given, matrices)):
                raise ValueError(
                    "network: a stochastic matrix W is taken as the weights only if it, and any others in turn, are "
                    "doubly stochastic; write Network(W.T > 0, mixing=W), or pass W > 0 for the Metropolis weights"
                )
            graphs = [_links(matrix) for matrix in matrices]
            weights = matrices
        else:
            graphs = [_links(matrix.T) for matrix in matrices]
            weights = [] if mixing is None else [_matrix("mixing", table, labels) for table in _in_turn(mixing)]
        if weights and len(weights) != len(graphs):
            raise ValueError(f"mixing: expected a matrix for each of {len(graphs)} graphs, got {len(weights)}")
        weights = [_checked_mixing(*pair) for pair in zip(weights, graphs, strict=False)]
        if len(weights) == 1 and _is_periodic(weights[0]):
            raise ValueError(
                "mixing: the weights are periodic, so values go round the agents and never agree; let each agent keep "
                "some weight for itself, as (W + I) / 2 does, or pass W > 0 as the network for the Metropolis weights"
            )
        if len(graphs) > 1 and not is_connected(graphs):
            raise ValueError(
                "network: the graphs are disconnected even when taken together; "
                "add links until a path leads from every agent to every other"
            )
        return cls(graphs, weights, names or labels.names)


def _in_turn(graphs: Graph | Sequence[Graph]) -> list[Graph]:
    """Return a list of graphs or matrices as it is, and a single one as a list of one."""
    if isinstance(graphs, np.ndarray) and graphs.ndim == 3 and len(graphs):
        return list(graphs)
    if not isinstance(graphs, list | tuple) or not graphs:
        return [graphs]
    first = graphs[0]
    has_rows = isinstance(first, list | tuple) and any(isinstance(row, list | tuple | np.ndarray) for row in first)
    is_graph = has_rows or isinstance(first, nx.Graph) or getattr(first, "ndim", 0) == 2
    return list(graphs) if is_graph else [graphs]


def is_connected(matrices: Sequence[sparse.csr_array]) -> bool:
    """Tell whether, over the links of all these matrices, a path leads from every agent to every other."""
    return connected_components(sum(matrices[1:], matrices[0]), connection="strong")[0] == 1


def is_symmetric(matrix: sparse.csr_array) -> bool:
    """Tell whether a matrix equals its transpose, within the rounding of float32."""
    return abs(1.0 * matrix - matrix.T).max() <= validation.ROW_TOLERANCE


def is_stochastic(matrix: sparse.sparray) -> bool:
    """Tell whether every row sums to 1."""
    return bool(validation.sums_to_one(matrix.sum(axis=1), matrix.count_nonzero(axis=1)).all())


def _node_names(graph: Graph) -> list[Hashable] | None:
    if not isinstance(graph, nx.Graph):
        return None
    return sorted(graph) if all(isinstance(node, Integral) for node in graph) else list(graph)


def _adjacency(graph: Graph, names: list[Hashable] | None, labels: Labels) -> sparse.csr_array:
    if isinstance(graph, nx.Graph):
        if names is None or len(names) != len(graph):
            names = _node_names(graph)
        elif missing := [name for name in names if name not in graph]:
            raise ValueError(f"network: the first graph has the node {missing[0]!r}, but a later one does not")
        graph = nx.to_scipy_sparse_array(graph, names, weight=None) if names else np.zeros((0, 0))
    matrix = _matrix("network", graph, labels)
    if (matrix.data < 0).any():
        raise ValueError("network: the matrix has a negative entry; pass the adjacency matrix, not the Laplacian")
    return matrix


def _matrix(name: str, table: Table, labels: Labels) -> sparse.csr_array:
    given = table if isinstance(table, sparse.sparray | sparse.spmatrix) else _dense(name, table, labels)
    if given.ndim != 2 or given.shape[0] != given.shape[1] or given.shape[0] == 0:
        raise ValueError(f"{name}: expected a graph with nodes or a square matrix, got shape {given.shape}")
    matrix = sparse.csr_array(given, copy=True)
    matrix.data = validation.finite(name, matrix.data)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _dense(name: str, table: Table, labels: Labels) -> np.ndarray:
    return validation.finite(name, arranged(name, table, labels, labels))


def _links(matrix: sparse.sparray) -> sparse.csr_array:
    """Return where a matrix has entries off its diagonal."""
    rows, columns = matrix.nonzero()
    links = rows != columns
    return sparse.csr_array((np.ones(links.sum(), bool), (rows[links], columns[links])), shape=matrix.shape)


def _looks_like_weights(matrix: sparse.csr_array) -> bool:
    """A stochastic matrix with fractional entries is used as weights or refused, but never taken for a graph."""
    return bool((matrix.data % 1).any() and _sums_near_one(matrix).any())


def _is_doubly_stochastic(given: Graph, matrix: sparse.csr_array) -> bool:
    return not isinstance(given, nx.Graph) and bool(_sums_near_one(matrix).all())


def _sums_near_one(matrix: sparse.csr_array) -> np.ndarray:
    """Tell it for the columns and for the rows, loosely enough for weights that were typed with a few digits."""
    return np.array([np.allclose(matrix.sum(axis=axis), 1, atol=0.02) for axis in (0, 1)])


def _is_periodic(weights: sparse.csr_array) -> bool:
    if weights.diagonal().any() or not is_connected([weights]):
        return False
    return not nx.is_aperiodic(nx.from_scipy_sparse_array(weights, create_using=nx.DiGraph))


def _checked_mixing(weights: sparse.csr_array, graph: sparse.csr_array) -> sparse.csr_array:
    if weights.shape != graph.shape:
        raise ValueError(f"mixing: expected shape (agents, agents) = {graph.shape}, got {weights.shape}")
    if (weights.data < 0).any():
        agent, other = np.column_stack((weights < 0).nonzero())[0]
        raise ValueError(f"mixing: agent {agent} gives agent {other} a negative weight; it must be stochastic")
    if not is_stochastic(weights):
        totals = weights.sum(axis=1)
        agent = np.abs(totals - 1).argmax()
        remedy = "its columns do, so transpose it" if is_stochastic(weights.T) else "divide each row by its sum"
        raise ValueError(f"mixing: agent {agent}'s row sums to {totals[agent]:.9g}, not 1; {remedy}")
    strays = np.column_stack((_links(weights) > graph).nonzero())
    if len(strays):
        agent, other = strays[0]
        raise ValueError(f"mixing: agent {agent} gives weight to agent {other}, but the graph has no link from it")
    return weights
