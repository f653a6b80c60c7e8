"""Gaussian elimination for Markov chains that never subtracts, after Grassmann, Taksar and Heyman.

A chain is held as its `moves` between different states and each state's probability of an `exit`. A pivot is then the
sum of what leaves a state, and not 1 minus what stays, so every entry of the factors is accurate however rarely the
chain crosses between its parts.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

ALWAYS_DENSE = 300  # states
MAX_DENSE = 8000
DENSE_SHARE = 0.03  # of entries, past which dense algebra is faster
MAX_FILL = 10**7  # entries that elimination may add to those of a sparse chain
PANEL = 96


class _Level(NamedTuple):
    """States that were eliminated together, since no move joins two of them."""

    gone: np.ndarray
    kept: np.ndarray
    pivots: np.ndarray  # (gone, 1)
    inward: sparse.csr_array  # the moves from kept states to these
    outward: sparse.csr_array  # and from these to kept states


class Factors:
    """The factors of `I - P`, where `moves` is P without its diagonal and `exits` is what its rows lack of 1."""

    def __init__(self, moves: sparse.csr_array, exits: np.ndarray) -> None:
        self._levels: list[_Level] = []
        rng = np.random.default_rng(0)
        most_entries = 4 * moves.nnz + MAX_FILL
        while len(exits) > MAX_DENSE or (len(exits) > ALWAYS_DENSE and moves.nnz < DENSE_SHARE * len(exits) ** 2):
            if moves.nnz > most_entries:
                raise ValueError(
                    "transitions: the chain mixes too slowly for an iterative answer to be certain, and has too many "
                    "states and crosslinks for an exact one; use fewer states"
                )
            chosen = _independent_states(moves, rng)
            gone = np.flatnonzero(chosen)
            kept = np.flatnonzero(~chosen)
            staying = moves[kept]
            inward = staying[:, gone]
            outward = moves[gone][:, kept]
            pivots = outward.sum(axis=1) + exits[gone]
            self._levels.append(_Level(gone, kept, pivots[:, None], inward, outward))
            detours = inward @ (sparse.diags_array(1 / pivots) @ outward)
            moves = staying[:, kept] + without_diagonal(detours)
            exits = exits[kept] + inward @ (exits[gone] / pivots)
        self._dense = _dense_factors(moves, exits), np.arange(len(exits))

    def solve(self, right: np.ndarray, transposed: bool) -> np.ndarray:
        """Solve the system, or its transpose, for each column of `right`."""
        set_aside = []
        for level in self._levels:
            forward = level.outward.T if transposed else level.inward
            set_aside.append(right[level.gone])
            right = right[level.kept] + forward @ (set_aside[-1] / level.pivots)
        solution = linalg.lu_solve(self._dense, right, trans=int(transposed), check_finite=False)
        for level in reversed(self._levels):
            backward = level.inward.T if transposed else level.outward
            whole = np.empty((len(level.gone) + len(level.kept), right.shape[1]))
            whole[level.kept] = solution
            whole[level.gone] = (set_aside.pop() + backward @ solution) / level.pivots
            solution = whole
        return solution


def without_diagonal(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return a matrix whose diagonal entries are dropped."""
    return sparse.csr_array(matrix - sparse.diags_array(matrix.diagonal()))


def _independent_states(moves: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of states with few neighbours, no two of which are neighbours, so that little fills in."""
    n_states = moves.shape[0]
    n_out = np.diff(moves.indptr)
    n_in = np.bincount(moves.indices, minlength=n_states)
    fill = n_out * n_in.astype(np.float64)
    cost = fill * rng.uniform(1, 1.5, n_states)  # chance breaks the ties of a regular grid
    sources = np.repeat(np.arange(n_states), n_out)
    targets = moves.indices
    chosen = fill <= 2 * np.median(fill)
    chosen[np.where(cost[sources] > cost[targets], sources, targets)] = False
    return chosen


def _dense_factors(moves: sparse.csr_array, exits: np.ndarray) -> np.ndarray:
    """Return the LU factors, packed as LAPACK does. All that is off the diagonal is negative, so terms only add up."""
    n_states = len(exits)
    with_exit = sparse.hstack([moves, exits[:, None]])  # the exit is one more state, which is never eliminated
    matrix = (-with_exit).toarray(order="F")
    for start in range(0, n_states, PANEL):
        panel = slice(start, min(start + PANEL, n_states))
        rest = slice(min(start + PANEL, n_states), None)
        block = np.column_stack([matrix[panel, panel], matrix[panel, rest].sum(axis=1)])
        for state in range(len(block)):
            later = slice(state + 1, None)
            block[state, state] = -block[state, later].sum()
            block[later, state] /= block[state, state]
            block[later, later] -= block[later, state, None] * block[state, later]
        matrix[panel, panel] = square = block[:, :-1]
        if rest.start < n_states:
            matrix[panel, rest] = linalg.solve_triangular(square, matrix[panel, rest], lower=True, unit_diagonal=True)
            matrix[rest, panel] = linalg.solve_triangular(square, matrix[rest, panel].T, trans="T").T
            matrix[rest, rest] -= (matrix[panel, rest].T @ matrix[rest, panel].T).T  # in the matrix's own order
    return matrix[:, :-1]
