"""Sparse algebra for Markov chains, periodic and reducible ones included."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

DIRECT_UP_TO = 1000  # states; beyond that, the factors of a well-mixed chain are dense and slow


def solve(matrix: sparse.sparray, right: np.ndarray) -> np.ndarray:
    """Solve a regular sparse system to rounding error."""
    if len(right) > DIRECT_UP_TO:
        solution, failed = linalg.gmres(matrix, right, rtol=1e-13, restart=60, maxiter=5)
        if not failed:
            return solution
    return linalg.splu(sparse.csc_array(matrix)).solve(right)


def reachable(transitions: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    """Return the mask of states to which a path leads from the mask `sources`, these included."""
    if not sources.any():
        return sources
    return np.isfinite(csgraph.dijkstra(transitions, indices=np.flatnonzero(sources), unweighted=True, min_only=True))


def visit_frequencies(transitions: sparse.csr_array, start: np.ndarray, terminal: np.ndarray) -> np.ndarray:
    """Return the long-run share of steps taken from each state, when episodes start, and restart, from `start`."""
    # One added state leads from every terminal state to the start, which keeps the chain sparse.
    going_on = sparse.diags_array(1.0 * ~terminal) @ transitions
    chain = sparse.block_array([[going_on, 1.0 * terminal[:, None]], [start[None], None]], format="csr")
    chain.eliminate_zeros()
    _, group = csgraph.connected_components(chain, connection="strong")
    sources, targets = chain.nonzero()
    transient = np.isin(group, group[sources[group[sources] != group[targets]]])
    arrivals = np.append(start, 0.0)
    if transient.any():
        staying = sparse.eye_array(transient.sum()) - chain[transient][:, transient]
        arrivals = arrivals + solve(staying.T, arrivals[transient]) @ chain[transient]
    recurrent = ~transient & reachable(chain, np.append(start > 0, False))
    frequencies = np.zeros(len(group))
    frequencies[recurrent] = _stationary(chain[recurrent][:, recurrent], group[recurrent], arrivals[recurrent])
    frequencies = np.where(terminal, 0.0, np.maximum(frequencies[:-1], 0.0))
    return frequencies / frequencies.sum()


def _stationary(chain: sparse.csr_array, group: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """In each closed group one balance equation is redundant, so the group's total mass is added to that one."""
    size = len(group)
    _, first, member_of = np.unique(group, return_index=True, return_inverse=True)
    totals = sparse.csr_array((np.ones(size), (first[member_of], np.arange(size))), shape=(size, size))
    return solve(sparse.eye_array(size) - chain.T + totals, totals @ arrivals)
