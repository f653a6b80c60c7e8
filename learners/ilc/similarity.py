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
    precision, information = evidence.precision[pooled], evidence.information[pooled]
    means = information / np.where(precision > 0, precision, 1)
    squares, counts = means**2, np.ones(len(precision))
    if (precision == precision[:1]).all():  # agents with the same history enter only through their sums
        counts = np.array([len(precision)], dtype=float)[: len(precision)]
        precision, means, squares = precision[:1], *(x.sum(0, keepdims=True) / max(1, len(x)) for x in (means, squares))

    def log_likelihood(similarity: np.ndarray) -> np.ndarray:
        common, inflation = similarity[:, None] * variance, 1 + (1 - similarity[:, None, None]) * variance * precision
        weight = precision / inflation
        pooling = 1 + common * (counts @ weight)
        own = counts @ (np.log(inflation) + weight * squares)
        return -np.sum(own + np.log(pooling) - common * (counts @ (weight * means)) ** 2 / pooling, axis=1) / 2

    chunks = np.array_split(GRID, min(len(GRID), 1 + precision.size // 2000))  # to stay in the cache
    scores = worth * np.concatenate([log_likelihood(chunk) for chunk in chunks])
    belief = PRIOR * np.exp(scores - scores.max())
    return belief / belief.sum()
