"""One step of a linear rule's moments: m⁺ = E[H] m and C⁺ = E[H] C E[H]ᵀ + the covariance that the sample adds."""

import numpy as np

from cooplab.theory.limits import require_small
from cooplab.theory.linear import LinearRule


class Recursion:
    """The matrices of that step at some anchor steps. Those at any other step are combinations of them.

    The noise is quadratic, so it has a term for each pair of anchors. It covers only the rows of x⁺ and the columns of
    the inputs that the samples touch, which for most rules are θ's alone.

    Parameters
    ----------
    system : LinearRule
    maps : ndarray (anchors, chains, outcomes, size, inputs)
    """

    def __init__(self, system: LinearRule, maps: np.ndarray) -> None:
        change = system.mean_change(maps)
        n_phases, n_anchors, n_blocks, n, _ = change.shape
        self._transitions = (np.eye(n) + change).reshape(n_phases, n_anchors, -1)

        varies = np.ptp(maps, axis=2).any(axis=(0, 1))
        rows = np.flatnonzero(varies.any(axis=1) | maps[..., -2].any(axis=(0, 1, 2)))
        columns = np.flatnonzero(varies[:, :-2].any(axis=0))
        self._readers = _readers(system, columns)
        own_rows = np.arange(n - 1).reshape(-1, system.size, 1)[:, rows]
        self._written = np.arange(n_blocks * n**2).reshape(-1, n, n)[:, own_rows, own_rows.mT].ravel()
        # Where the agents draw their samples apart, every mode gets the same share of their noise.
        self._is_spread = system.blocks.width == 1 and not system.problem.shared_state

        # The noise is symmetric, so only its upper triangle is computed.
        i, j = np.triu_indices(len(rows))
        self._mirror = np.empty((len(rows), len(rows)), int)
        self._mirror[i, j] = self._mirror[j, i] = np.arange(len(i))
        from_state, from_reward = _noise_terms(system, maps, rows, columns)
        self._state_shape = (system.problem.n_chains, len(columns) ** 2, len(i))
        self._from_state = from_state[..., i, j].reshape(n_anchors**2, -1).copy()
        self._from_reward = from_reward[..., i, j].reshape(system.n_units, n_anchors**2 * (len(columns) + 1), -1).copy()

    def step(
        self, mean: np.ndarray, covariance: np.ndarray, phase: int, weights: np.ndarray, pairs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the next mean and covariance.

        Parameters
        ----------
        mean : ndarray (blocks, n, 1)
        covariance : ndarray (blocks, n, n)
        phase : int
            0 in a step with an exchange, and else 1.
        weights, pairs : ndarray (anchors,) and (anchors²,)
            This step's weights of the anchors, and their products.
        """
        reader = self._readers[phase]
        inputs = (reader @ mean[:, None]).mT
        squares = reader @ covariance[:, None] @ reader.mT
        squares += inputs.mT * inputs

        n_units = len(self._from_reward)
        noise = (pairs[:, None] * inputs).reshape(n_units, 1, -1) @ self._from_reward
        from_state = (pairs @ self._from_state).reshape(self._state_shape)
        by_chain = squares[..., :-1, :-1].reshape(len(from_state), n_units // len(from_state), -1)
        noise += (by_chain @ from_state).reshape(noise.shape)
        if self._is_spread:
            noise[:] = noise.mean(axis=0)

        transition = (weights @ self._transitions[phase]).reshape(covariance.shape)
        covariance = transition @ covariance @ transition.mT
        np.add.at(covariance.ravel(), self._written, noise.take(self._mirror, axis=-1).ravel())
        return transition @ mean, covariance


def _readers(system: LinearRule, columns: np.ndarray) -> np.ndarray:
    """Return the matrices from a block's x to each unit's `[columns | 1]`, `(phases, blocks, width, inputs, n)`."""
    source, variable = np.divmod(columns, system.size)
    width = system.blocks.width
    identity = np.eye(width * system.size + 1)
    selectors = identity[:-1].reshape(width, system.size, -1)[:, variable]
    readers = np.einsum("pcbij,jcn->pbicn", system.phases[:, source], selectors, order="C")
    return np.insert(readers, len(columns), identity[-1], axis=-2)


def _noise_terms(
    system: LinearRule, maps: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariance of `H x + g` over outcomes: its terms in the inputs' squares, and in `[columns | 1]`."""
    n_terms = max(system.problem.n_chains * len(columns) ** 2, system.n_units * (len(columns) + 1))
    require_small((len(maps) * len(rows)) ** 2 * n_terms)

    def centred(x: np.ndarray) -> np.ndarray:
        deviation = x - system.expectation(x)[:, :, None]
        return np.sqrt(system.outcomes.probability)[..., None, None] * deviation

    # a, b: anchors; n: chains; o: outcomes; u: units; i, j: rows; c, d: columns.
    h = centred(maps[..., rows[:, None], columns])
    g = centred(system.exogenous @ maps[..., rows, -2:].mT)
    from_state = np.einsum("anoic,bnojd->abncdij", h, h, optimize=True)
    cross = np.einsum("anoic,bnouj->nuabcij", h, g, optimize=True)
    alone = np.einsum("anoui,bnouj->nuabij", g, g, optimize=True)
    return from_state, np.concatenate([cross + cross.mT, alone[..., None, :, :]], axis=-3)
