"""NetworkX's graph generators, by name, and how large a graph each would make."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress

import networkx as nx
import numpy as np

from cooplab.messages import unknown
from cooplab.studies.toml_tables import TomlTable

MAX_NODES = 10**6
MAX_EDGES = 10**7
MAX_DENSE_NODES = math.isqrt(2 * MAX_EDGES)

# The nodes and edges of the generators that stay sparse. Any other is taken to be dense in the sum of its arguments.
SPARSE: dict[str, Callable[..., tuple[float, float]]] = {
    **dict.fromkeys(
        ("cycle_graph", "path_graph", "star_graph", "wheel_graph", "random_labeled_tree"), lambda n, **_: (n, 2 * n)
    ),
    **dict.fromkeys(("watts_strogatz_graph", "connected_watts_strogatz_graph"), lambda n, k, **_: (n, n * k / 2)),
    "random_regular_graph": lambda n, d, **_: (n, n * d / 2),
    "barabasi_albert_graph": lambda n, m, **_: (n, n * m),
    "gnm_random_graph": lambda n, m, **_: (n, m),
    "fast_gnp_random_graph": lambda n, p, **_: (n, p * n * n / 2),
    "circulant_graph": lambda n, offsets, **_: (n, n * len(offsets)),
    "grid_2d_graph": lambda m, n, **_: (m * n, 2 * m * n),
    "grid_graph": lambda dim, **_: (math.prod(dim), len(dim) * math.prod(dim)),
    "balanced_tree": lambda r, h, **_: (2 * r ** min(h, 64), h),
    **dict.fromkeys(("hypercube_graph", "binomial_tree"), lambda n, **_: (2 ** min(n, 64), n * 2 ** min(n, 64) / 2)),
    **dict.fromkeys(("mycielski_graph", "dorogovtsev_goltsev_mendes_graph"), lambda n, **_: (n, 3 ** min(n + 1, 64))),
}


def generator_for(kind: str, arguments: TomlTable) -> Callable[..., nx.Graph]:
    """Return the generator of this name, unless these arguments would take it past the limits."""
    names = ["complete_bipartite_graph", *(name for name in dir(nx.generators) if name.endswith(("_graph", "_tree")))]
    if kind not in names or not inspect.isfunction(inspect.unwrap(getattr(nx, kind))):
        raise unknown("problem.network: the kind", kind, [*names, "server"])
    if kind in SPARSE:
        with suppress(TypeError):  # a missing or odd argument is named when the generator is called
            check_size(f"problem.network: this {kind}", *SPARSE[kind](**arguments))
        return getattr(nx, kind)
    numbers = [x for key, value in arguments.items() if key != "seed" for x in np.array(value, object).flat]
    if sum(x for x in numbers if isinstance(x, int)) > MAX_DENSE_NODES:
        raise ValueError(
            f"problem.network: this {kind} is past the limit of {MAX_DENSE_NODES:,} nodes for a generator that may "
            "be dense or slow; use a sparse one, such as fast_gnp_random_graph, or an edge list"
        )
    return getattr(nx, kind)


def check_size(graph: str, n_nodes: float, n_edges: float) -> None:
    """Refuse a graph that would be too large, before it is made."""
    if n_nodes > MAX_NODES or n_edges > MAX_EDGES:
        raise ValueError(f"{graph} is past the limit of {MAX_NODES:,} nodes or {MAX_EDGES:,} edges")
