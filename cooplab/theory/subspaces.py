"""Tells the directions in which a linear system moves from those that it conserves."""

import numpy as np

LEAST_POLE = 1e-13  # that can be told from rounding


def ranks_of_powers(change: np.ndarray) -> list[int]:
    """Return the ranks of a matrix's powers, until they stop falling."""
    ranks = [len(change)]
    moving = np.eye(len(change))
    while ranks[-1]:
        basis, singular, _ = np.linalg.svd(change @ moving, full_matrices=False)
        rank = int(np.sum(singular > LEAST_POLE * max(1, singular[0])))
        if rank == ranks[-1]:
            break
        ranks.append(rank)
        moving = basis[:, :rank]
    return ranks


def moving_directions(change: np.ndarray, ranks: list[int]) -> np.ndarray:
    """Return an orthonormal basis of the directions that are not conserved: the range of a high power of `change`."""
    moving = np.eye(len(change))
    for rank in ranks[1:]:
        moving = np.linalg.svd(change @ moving, full_matrices=False)[0][:, :rank]
    return moving
