"""Sums along the paths of a Markov chain, and its long-run frequencies. They are accurate or refused, never wrong."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import bicgstab

from mamdp_env.markov.elimination import Factors, without_diagonal

ITERATE_FROM = 2000  # states; beyond that, the factors of a well-mixed chain are dense and slow
TOLERANCE = 1e-9  # the relative error that an iterative answer must be proved to meet
LEAK = 1e-280  # every state exits with this probability too, so that nothing overflows and underflow does no harm
LONGEST = 1e-12 / LEAK  # the expected number of steps up to which the leak changes no answer


class AbsorbingChain:
    """A chain that runs while it stays `inside` a mask of states, and goes on after each step with `continuation`.

    All vectors are over the states inside. With Q the chain's part there, `total` and `visits` solve with I - Q.
    """

    def __init__(self, transitions: sparse.csr_array, inside: np.ndarray, continuation: float = 1.0) -> None:
        rows = continuation * transitions[inside]
        self._moves = without_diagonal(rows[:, inside])
        self._exits = (1 - continuation) + rows @ (1.0 * ~inside) + LEAK

    def total(self, rewards: np.ndarray) -> np.ndarray:
        """Return the expected sum of `rewards` `(states, ...)` from each state on."""
        return self._solve(rewards, transposed=False)

    def visits(self, start: np.ndarray) -> np.ndarray:
        """Return the expected number of steps taken from each state, from the distributions `(states, ...)`."""
        return self._solve(start, transposed=True)

    @cached_property
    def too_long(self) -> np.ndarray:
        """The mask of states from which the way out takes more steps than floating point can count."""
        return (self.total(np.ones(len(self._exits))) if self._durations is None else self._durations) > LONGEST

    def _solve(self, right: np.ndarray, transposed: bool) -> np.ndarray:
        if not right.size:
            return np.zeros(right.shape)
        columns = right.reshape(len(right), -1)
        solutions = []
        for column in columns.T:
            solution = self._iterate(column, transposed)
            if solution is None:
                return self._factors.solve(columns, transposed).reshape(right.shape)
            solutions.append(solution)
        return np.column_stack(solutions).reshape(right.shape)

    def _iterate(self, right: np.ndarray, transposed: bool) -> np.ndarray | None:
        """Return an iterative solution if its error is proved small. A small residual alone would prove nothing."""
        if self._durations is None:
            return None
        matrix = self._matrix.T if transposed else self._matrix
        solution = np.zeros(len(right))
        for _ in range(3):
            solution += _approximate(matrix, right - matrix @ solution, 1e-9)
        rounding = np.finfo(float).eps * (abs(matrix) @ np.abs(solution))
        residual = np.abs(right - matrix @ solution) + rounding
        # The inverse has no negative entry and its rows sum to the durations, so these bound the error.
        if transposed:
            error = residual @ self._durations
            size = np.abs(solution).sum()
        else:
            error = residual.max() * self._durations.max()
            size = np.abs(solution).max()
        return solution if error <= TOLERANCE * size else None

    @cached_property
    def _durations(self) -> np.ndarray | None:
        """A proved upper bound on the expected steps from each state, or None where iteration finds none."""
        if len(self._exits) < ITERATE_FROM:
            return None
        guess = _approximate(self._matrix, np.ones(len(self._exits)), 1e-6)
        least = (self._matrix @ guess).min()
        return guess / least if least > 0.5 and np.abs(guess).max() < 1e12 else None

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        return sparse.csr_array(sparse.diags_array(self._moves.sum(axis=1) + self._exits) - self._moves)

    @cached_property
    def _factors(self) -> Factors:
        return Factors(self._moves, self._exits)


def reachable(transitions: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    """Return the mask of states to which a path leads from the mask `sources`, these included."""
    if not sources.any():
        return sources
    return np.isfinite(csgraph.dijkstra(transitions, indices=np.flatnonzero(sources), unweighted=True, min_only=True))


def restarting(transitions: sparse.csr_array, start: np.ndarray, terminal: np.ndarray) -> sparse.csr_array:
    """Return the chain with one added state, which leads from every terminal state to `start` and keeps it sparse."""
    going_on = sparse.diags_array(1.0 * ~terminal) @ transitions
    chain = sparse.block_array([[going_on, 1.0 * terminal[:, None]], [start[None], None]], format="csr")
    chain.eliminate_zeros()
    return chain


def closed_classes(chain: sparse.csr_array, sources: np.ndarray) -> np.ndarray:
    """Number the closed classes that can be reached from the mask `sources`, and give all other states -1."""
    _, component = csgraph.connected_components(chain, connection="strong")
    origins, targets = chain.nonzero()
    left = component[origins[component[origins] != component[targets]]]
    recurrent = ~np.isin(component, left) & reachable(chain, sources)
    classes = np.full(len(component), -1)
    classes[recurrent] = np.unique(component[recurrent], return_inverse=True)[1]
    return classes


def long_run_frequencies(chain: sparse.csr_array, start: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the expected long-run share of steps in each state, given the chain's `closed_classes`."""
    recurrent = classes >= 0
    shares: np.ndarray = np.ones(1)
    if classes.max() > 0:
        transient = ~recurrent & reachable(chain, start > 0)
        absorbing = AbsorbingChain(chain, transient)
        _refuse_too_long(absorbing)
        arrivals = start + absorbing.visits(start[transient]) @ chain[transient]
        shares = np.bincount(classes[recurrent], arrivals[recurrent])
    frequencies = np.zeros(len(classes))
    frequencies[recurrent] = stationary(chain[recurrent][:, recurrent], classes[recurrent]) * shares[classes[recurrent]]
    return frequencies


def stationary(chain: sparse.csr_array, classes: np.ndarray) -> np.ndarray:
    """Return each closed class's stationary distribution, as the visits between two returns to one of its states."""
    roots = _largest_in_each(classes, chain.sum(axis=0))
    absorbing = AbsorbingChain(chain, ~roots)
    if absorbing.too_long.any():  # a root is all but never visited, so take the states in which the chain lingers
        lingering = 1.0 * roots
        lingering[~roots] = absorbing.visits(1.0 * absorbing.too_long)
        roots = _largest_in_each(classes, lingering)
        absorbing = AbsorbingChain(chain, ~roots)
        _refuse_too_long(absorbing)
    visits = np.ones(len(classes))
    visits[~roots] = np.maximum(absorbing.visits((1.0 * roots @ chain)[~roots]), 0)
    return visits / np.bincount(classes, visits)[classes]


def _largest_in_each(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the mask of the state with the highest score in each class."""
    order = np.argsort(-scores)
    _, firsts = np.unique(classes[order], return_index=True)
    return np.isin(np.arange(len(classes)), order[firsts])


def _refuse_too_long(absorbing: AbsorbingChain) -> None:
    if absorbing.too_long.any():
        raise ValueError(
            f"transitions: the chain takes over {LONGEST:.0e} steps to cross between its parts, so floating point "
            "cannot weigh them against each other; lower the barriers, or make each part a problem of its own"
        )


def _approximate(matrix: sparse.sparray, right: np.ndarray, tolerance: float) -> np.ndarray:
    """Return a Krylov method's best effort, which the caller must check."""
    scale = np.abs(right).max() or 1.0  # the method's tests for a breakdown are absolute
    # A right side with few entries would break the method down at once, unless it starts from somewhere else.
    guess = np.random.default_rng(0).random(len(right)) * np.abs(right / scale).mean()
    with np.errstate(all="ignore"):
        return scale * bicgstab(matrix, right / scale, guess, rtol=tolerance, maxiter=200)[0]
