"""What an agent's own trials say about its disturbance, in a form that no assumed similarity enters."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Evidence:
    """The likelihood of the first trial's disturbance d, exp(informationᵀd − dᵀ precision d/2).

    Once it has drifted, today's disturbance is `carry` d + `offset`, give or take the covariance `wander`.
    Here every matrix is diagonal and is kept as its diagonal, so one array `(agents, samples)` serves a whole fleet.
    """

    precision: np.ndarray
    information: np.ndarray
    carry: Any = None
    offset: Any = None
    wander: Any = None

    def measured(self, precision: np.ndarray, information: np.ndarray) -> Self:
        """Add a trial, given as the noise's precision W and as W times the residual."""
        if self.wander is None:
            return replace(self, precision=self.precision + precision, information=self.information + information)
        dot, flip = self._dot, self._transpose
        keep = self._resolvent(dot(precision, self.wander))
        back = dot(flip(self.carry), keep)
        return type(self)(
            self.precision + dot(dot(back, precision), self.carry),
            self.information + dot(back, information - dot(precision, self.offset)),
            dot(flip(keep), self.carry),
            dot(flip(keep), self.offset + dot(self.wander, information)),
            dot(flip(keep), self.wander),
        )

    def drifted(self, variance: np.ndarray) -> Self:
        """Let the disturbance take a random step."""
        if not variance.any():
            return self
        one = self._identity()
        if self.wander is None:
            return replace(self, carry=one, offset=np.zeros_like(self.information), wander=variance * one)
        return replace(self, wander=self.wander + variance * one)

    def message(self, individual: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and information about the common part, if the agent's own has this variance."""
        precision = self._solve(individual * self.precision, self.precision)
        return precision, self._solve(individual * self.precision, self.information)

    def mean(self, individual: Any, common: np.ndarray) -> np.ndarray:
        """Return the mean of today's disturbance, given the common part."""
        return self._today(self._solve(individual * self.precision, common + individual * self.information))

    def spread(self, individual: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope of `mean` in the common part, and the covariance that is left once that part is known."""
        keep = self._resolvent(individual * self.precision)
        if self.wander is None:
            return keep, individual * keep
        slope = self._dot(self.carry, keep)
        return slope, individual * self._dot(slope, self._transpose(self.carry)) + self.wander

    def alone(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of today's disturbance with no prior at all, NaN where nothing was measured."""
        variance = 1 / np.where(self.precision > 0, self.precision, np.nan)
        mean = self._today(self.information * variance)
        return mean, variance if self.wander is None else self.carry**2 * variance + self.wander

    def without(self, agents: np.ndarray) -> Self:
        """Forget all about the agents that the mask `(agents,)` picks."""
        parts = {name: np.where(agents[:, None], float(name == "carry"), part) for name, part in self.parts.items()}
        return type(self)(**parts)

    @property
    def parts(self) -> dict[str, np.ndarray]:
        """The arrays that are in use."""
        return {name: part for name, part in vars(self).items() if part is not None}

    def _today(self, first: np.ndarray) -> np.ndarray:
        return first if self.wander is None else self._dot(self.carry, first) + self.offset

    def _identity(self) -> np.ndarray:
        return np.ones_like(self.precision)

    def _dot(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * b

    def _transpose(self, a: np.ndarray) -> np.ndarray:
        return a

    def _solve(self, a: np.ndarray, b: Any) -> np.ndarray:
        """Return (I + a)⁻¹b."""
        return b / (1 + a)

    def _resolvent(self, a: np.ndarray) -> np.ndarray:
        return self._solve(a, self._identity())


class DenseEvidence(Evidence):
    """The same for one agent, with full matrices `(samples, samples)`: gaps in correlated noise call for them."""

    @classmethod
    def of(cls, fleet: Evidence, agent: int) -> Self:
        """Return one agent's part of a fleet's evidence."""
        vectors = ("information", "offset")
        return cls(**{k: v[agent].copy() if k in vectors else np.diag(v[agent]) for k, v in fleet.parts.items()})

    def _identity(self) -> np.ndarray:
        return np.eye(len(self.precision))

    def _dot(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def _transpose(self, a: np.ndarray) -> np.ndarray:
        return a.T

    def _solve(self, a: np.ndarray, b: Any) -> np.ndarray:
        return np.linalg.solve(self._identity() + a, b)
