"""The Gaussian posterior of one output channel's disturbances, at a cost that is linear in the number of agents.

Given the common part, the agents are independent. So each sends a message about it, the messages add up, and each
agent then combines the result with its own evidence. No prior is ever inverted, so a similarity of 0 or 1 is exact.
"""

from collections.abc import Mapping

import numpy as np
from scipy import linalg

from ilc_env.variances import correlation_matrix
from learners.ilc.evidence import DenseEvidence, Evidence

MAX_DENSE_BYTES = 2 * 2**30


class Channel:
    """A channel with no correlation in time, where each sample is a problem of its own. Arrays are `(agents, time)`.

    `individual` `(agents, 1)` and `common` are the prior variances of the two parts of a disturbance, and the mask
    `pooled` `(agents,)` picks the agents whose trials count towards the common part.
    """

    def __init__(self, shape: tuple[int, int], noise: float) -> None:
        self.noise = noise
        self.samples = Evidence(np.zeros(shape), np.zeros(shape))

    def check_room(self, residuals: np.ndarray) -> None:
        """Refuse a trial that would need too much memory."""

    def record(self, residuals: np.ndarray) -> None:
        """Add a trial, with NaN where a sample is missing."""
        seen = ~np.isnan(residuals)
        self.samples = self.samples.measured(seen / self.noise, np.where(seen, residuals, 0) / self.noise)

    def drift(self, variance: np.ndarray) -> None:
        """Let each agent's disturbance take a step of this variance `(agents, 1)`."""
        self.samples = self.samples.drifted(variance)

    def forget(self, agents: np.ndarray) -> None:
        """Forget the trials of the agents that the mask picks."""
        self.samples = self.samples.without(agents)

    def mean(self, individual: np.ndarray, common: float, pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean of each agent's disturbance, and of the common part `(time,)`."""
        precision, information = (pooled @ part for part in self.samples.message(individual))
        shared = common * information / (1 + common * precision)
        return self.samples.mean(individual, shared), shared

    def variance(self, individual: np.ndarray, common: float, pooled: np.ndarray) -> np.ndarray:
        """Return the posterior variance of each agent's disturbance."""
        precision = pooled @ self.samples.message(individual)[0]
        slope, own = self.samples.spread(individual)
        return own + slope**2 * common / (1 + common * precision)

    @property
    def evidence(self) -> dict[str, Evidence]:
        """All that was learned, by name."""
        return {"samples": self.samples}

    def restore(self, parts: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        """Take over the `parts` of each entry of `evidence`."""
        self.samples = Evidence(**parts["samples"])


class CorrelatedChannel(Channel):
    """A channel with correlation in time, in the basis that makes the prior white and the noise diagonal.

    There a complete trial is again a set of scalar problems. Only an agent with gaps in a trial needs full matrices.
    """

    def __init__(self, shape: tuple[int, int], noise: float, correlation: float, noise_correlation: float) -> None:
        super().__init__(shape, noise)
        prior = correlation_matrix(correlation, shape[1])
        self.noise_correlation = noise_correlation
        self.mode_noise, self.to_modes = linalg.eigh(noise * correlation_matrix(noise_correlation, shape[1]), prior)
        self.basis = prior @ self.to_modes
        self.modes = self.samples
        self.gapped: dict[int, DenseEvidence] = {}

    def check_room(self, residuals: np.ndarray) -> None:
        agents = len({*self.gapped, *_with_gaps(residuals)})
        if agents * self.basis.nbytes * (1 if self.modes.wander is None else 3) > MAX_DENSE_BYTES:
            raise ValueError(
                f"outputs: gaps in {agents} agents' correlated trials would need over {MAX_DENSE_BYTES >> 30} GiB; "
                "fill the gaps, leave those trials out, or set both correlations to 0"
            )

    def record(self, residuals: np.ndarray) -> None:
        super().record(residuals)
        for agent in _with_gaps(residuals):
            if agent not in self.gapped:
                self.gapped[agent] = DenseEvidence.of(self.modes, agent)
        for agent, evidence in self.gapped.items():
            if not np.isnan(residuals[agent]).all():
                self.gapped[agent] = evidence.measured(*self._whitened(residuals[agent]))
        precision = (~np.isnan(residuals).any(axis=1, keepdims=True)) / self.mode_noise
        self.modes = self.modes.measured(precision, precision * (np.nan_to_num(residuals) @ self.to_modes))

    def drift(self, variance: np.ndarray) -> None:
        super().drift(variance)
        self.modes = self.modes.drifted(variance)
        for agent, evidence in self.gapped.items():
            self.gapped[agent] = evidence.drifted(variance[agent])

    def forget(self, agents: np.ndarray) -> None:
        super().forget(agents)
        self.modes = self.modes.without(agents)
        self.gapped = {agent: evidence for agent, evidence in self.gapped.items() if not agents[agent]}

    def mean(self, individual: np.ndarray, common: float, pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared = self._common(individual, common, pooled).mean(common, np.zeros(len(self.basis)))
        means = self.modes.mean(individual, shared)
        for agent, evidence in self.gapped.items():
            means[agent] = evidence.mean(individual[agent], shared)
        return means @ self.basis.T, self.basis @ shared

    def variance(self, individual: np.ndarray, common: float, pooled: np.ndarray) -> np.ndarray:
        shared = self._common(individual, common, pooled).spread(common)[1]
        slopes, own = self.modes.spread(individual)
        if not self.gapped:
            return (own + slopes**2 * shared) @ self.basis.T**2
        slopes, cohort = np.unique(slopes, axis=0, return_inverse=True)
        from_common = np.array([_diagonal(self.basis * slope, shared) for slope in slopes])
        variances = own @ self.basis.T**2 + from_common[cohort.ravel()]
        for agent, evidence in self.gapped.items():
            slope, covariance = evidence.spread(individual[agent])
            variances[agent] = _diagonal(self.basis, covariance + slope @ shared @ slope.T)
        return variances

    @property
    def evidence(self) -> dict[str, Evidence]:
        return {"samples": self.samples, "modes": self.modes} | {str(k): v for k, v in self.gapped.items()}

    def restore(self, parts: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        super().restore(parts)
        self.modes = Evidence(**parts["modes"])
        self.gapped = {int(name): DenseEvidence(**part) for name, part in parts.items() if name.isdigit()}

    def _common(self, individual: np.ndarray, common: float, pooled: np.ndarray) -> Evidence:
        """Return the sum of the agents' messages, which is the evidence about the common part."""
        complete = pooled.copy()
        complete[list(self.gapped)] = False
        precision, information = (complete @ part for part in self.modes.message(individual))
        if not self.gapped:
            return Evidence(precision, information)
        total = DenseEvidence(np.diag(precision), information)
        for agent, evidence in self.gapped.items():
            if pooled[agent] and common > 0:
                total = total.measured(*evidence.message(individual[agent]))
        return total

    def _whitened(self, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and information of one trial. The noise is Markov, even across a gap."""
        seen = np.flatnonzero(~np.isnan(residual))
        rows = np.column_stack([self.basis[seen], residual[seen]]) / np.sqrt(self.noise)
        link = self.noise_correlation ** np.diff(seen)[:, None]
        rows[1:] = (rows[1:] - link * rows[:-1]) / np.sqrt(1 - link**2)
        products = rows.T @ rows
        return products[:-1, :-1], products[:-1, -1]


def _with_gaps(residuals: np.ndarray) -> list[int]:
    missing = np.isnan(residuals)
    return np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1)).tolist()


def _diagonal(matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.sum(matrix @ covariance * matrix, axis=1)
