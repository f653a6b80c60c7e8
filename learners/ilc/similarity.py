"""How alike the agents are, as their trials tell it."""

import numpy as np

from learners.ilc.evidence import Evidence

# The grid crowds towards both ends. Near 1 it is the small individual share that must be right.
_EDGES = np.sin(np.linspace(0, np.pi / 2, 41)) ** 2
GRID, PRIOR = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)


def similarity_belief(evidence: Evidence, pooled: np.ndarray, variance: float, worth: float) -> np.ndarray:
    """Return the posterior probability of each similarity on `GRID`, from a uniform prior.

    Each sample of the pooled agents adds its exact log-likelihood, times `worth`: a sample that is correlated with
    its neighbours is worth less than 1. `variance` is that of a whole disturbance.
    """
    # Agents with the same history enter only through their sums, and most fleets have few histories.
    order = np.argsort(evidence.precision.sum(axis=1), kind="stable")
    order = order[pooled[order]]
    precision = evidence.precision[order]
    means = evidence.information[order] / np.where(precision > 0, precision, 1)
    firsts = np.flatnonzero(np.r_[True, np.any(precision[1:] != precision[:-1], axis=1)][: len(order)])
    counts, precision = np.diff(firsts, append=len(order)), precision[firsts]
    sums, squares = np.add.reduceat(means, firsts), np.add.reduceat(means**2, firsts)

    def log_likelihood(similarity: np.ndarray) -> np.ndarray:
        common, inflation = similarity[:, None] * variance, 1 + (1 - similarity[:, None, None]) * variance * precision
        weight = precision / inflation
        pooling = 1 + common * (counts @ weight)
        own = counts @ np.log(inflation) + np.sum(weight * squares, axis=1)
        return -np.sum(own + np.log(pooling) - common * np.sum(weight * sums, axis=1) ** 2 / pooling, axis=1) / 2

    chunks = np.array_split(GRID, min(len(GRID), 1 + precision.size // 2000))  # to stay in the cache
    scores = worth * np.concatenate([log_likelihood(chunk) for chunk in chunks])
    belief = PRIOR * np.exp(scores - scores.max())
    return belief / belief.sum()
