"""The Gaussian posterior of a fleet's disturbances, at a cost that is linear in the number of agents.

Given the common part, the agents are independent. So each sends a message about it, the messages add up, and each
agent then combines the result with its own evidence. No prior is ever inverted, so a similarity of 0 or 1 is exact.
"""

from typing import NamedTuple

import numpy as np

from learners.ilc.exact.evidence import Evidence


class Prior(NamedTuple):
    """The variances of the two parts of a disturbance."""

    individual: np.ndarray  # () or (entries,), as is the next
    common: np.ndarray


def pooling(evidence: Evidence, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of each agent's evidence that bears on the common part, and that part's posterior variance."""
    kept = 1 / (1 + prior.individual * evidence.precision)
    return kept, prior.common / (1 + prior.common * np.sum(kept * evidence.precision, axis=0))


def posterior_mean(evidence: Evidence, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each agent's disturbance `(agents, entries)`, and of the common part `(entries,)`."""
    kept, common_variance = pooling(evidence, prior)
    common = common_variance * np.sum(kept * evidence.information, axis=0)
    first = kept * (common + prior.individual * evidence.information)
    return evidence.transition * first + evidence.offset, common


def posterior_variance(evidence: Evidence, prior: Prior) -> np.ndarray:
    """Return the variance of each agent's disturbance `(agents, entries)`."""
    kept, common_variance = pooling(evidence, prior)
    first = kept * prior.individual + kept**2 * common_variance
    return evidence.transition**2 * first + evidence.process_variance
