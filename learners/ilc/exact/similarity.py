"""How alike the agents are, as their trials tell it."""

import numpy as np

from learners.ilc.blocks import block_slices
from learners.ilc.exact.evidence import Evidence

# The grid crowds towards both ends. Near 1 it is the small individual share that must be right.
_EDGES = np.sin(np.linspace(0, np.pi / 2, 41)) ** 2
GRID = (_EDGES[1:] + _EDGES[:-1]) / 2
PRIOR = np.diff(_EDGES)


def similarity_belief(evidence: Evidence, variance: float, worth: np.ndarray | float) -> np.ndarray:
    """Return the posterior probability of each similarity on `GRID`, from a uniform prior.

    Each sample adds its exact log-likelihood, times `worth`: a sample that is correlated with
    its neighbours is worth less than 1. `variance` is that of a whole disturbance.
    """
    # Agents with the same history enter only through their sums, and most fleets have few histories.
    order = evidence.precision.sum(axis=1).argsort(kind="stable")
    precision = evidence.precision[order]
    means = evidence.information[order] / np.where(precision > 0, precision, 1)
    is_first = np.ones(len(order), dtype=bool)
    is_first[1:] = (precision[1:] != precision[:-1]).any(axis=1)
    (firsts,) = is_first.nonzero()
    counts, sums, squares = (np.add.reduceat(part, firsts) for part in (np.ones(len(order)), means, means**2))
    precision = precision[firsts]

    log_likelihood = np.empty_like(GRID)
    for block in block_slices(len(GRID), 32 * precision.size):  # small enough to stay in the cache
        common = GRID[block, None] * variance
        inflation = 1 + (variance - common[:, None]) * precision  # (similarities, histories, samples)
        weight = precision / inflation
        pooling = 1 + common * (counts @ weight)
        individual_term = counts @ np.log(inflation) + (weight * squares).sum(axis=1)
        common_term = np.log(pooling) - common * (weight * sums).sum(axis=1) ** 2 / pooling
        log_likelihood[block] = -np.sum(worth * (individual_term + common_term), axis=1) / 2
    belief = PRIOR * np.exp(log_likelihood - log_likelihood.max())
    return belief / belief.sum()
