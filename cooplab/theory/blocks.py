"""Splits a team into blocks whose means evolve apart: the network's modes, or else all agents as one block."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

SAME = 1e-9  # mixing weights are of order 1, so eigenvalues and eigenvectors this close differ only by rounding


class Blocks(NamedTuple):
    """A team in an orthonormal basis. Each basis vector is a *unit*: a mode of the network, or an agent.

    Attributes
    ----------
    basis : ndarray (agents, units)
    couplings : ndarray (sources, blocks, width, width)
        Within each block, the matrix that gives a unit each source of its inputs: its own variables, then each mixing.
    ones : ndarray (blocks, width)
        The part in each unit of a value that all agents share.
    """

    basis: np.ndarray
    couplings: np.ndarray
    ones: np.ndarray

    @classmethod
    def agents(cls, matrices: Sequence[np.ndarray]) -> Self:
        """Return one block, whose units are the agents."""
        n_agents = len(matrices[0])
        return cls(np.eye(n_agents), np.array(matrices)[:, None], np.ones((1, n_agents)))

    @classmethod
    def modes(cls, matrices: Sequence[np.ndarray]) -> Self | None:
        """Return a block for each common eigenvector, the agents' mean first, or None if the matrices have none."""
        n_agents = len(matrices[0])
        # The last matrix is a mixing, if there is any. Lowering the mean's eigenvalue below all others makes it mode 0.
        basis = np.linalg.eigh(matrices[-1] - 4)[1]
        basis[:, 0] = np.abs(basis[:, 0])
        eigenvalues = np.empty((len(matrices), n_agents))
        for values, matrix in zip(eigenvalues, matrices, strict=True):
            images = matrix @ basis
            values[:] = np.vecdot(basis.T, images.T) / np.vecdot(basis.T, basis.T)
            if not np.allclose(images, basis * values, rtol=0, atol=SAME):
                return None
        eigenvalues[:, 0] = eigenvalues[:, 0].round()  # the mean is kept or annihilated, exactly
        ones = np.sqrt(n_agents) * np.eye(n_agents, 1)
        return cls(basis, eigenvalues[..., None, None], ones)

    @property
    def width(self) -> int:
        """The number of units in a block."""
        return self.ones.shape[1]

    @property
    def treats_agents_alike(self) -> bool:
        """Whether every agent has the same part in each eigenspace, as on a ring, a torus or a server.

        Noise that is independent between agents then spreads evenly over the modes.
        """
        changes = np.abs(np.diff(self.couplings[..., 0, 0], prepend=np.inf)).max(axis=0)
        parts = np.add.reduceat(self.basis**2, np.flatnonzero(changes > SAME), axis=1)
        return bool(np.ptp(parts, axis=0).max() < SAME)
