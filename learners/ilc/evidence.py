"""What an agent's own trials say about its disturbance, in a form that no assumed similarity enters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Evidence:
    """The likelihood of the first trial's disturbance d, exp(information d − precision d²/2), entry by entry.

    Once it has drifted, today's disturbance is `transition` d + `offset`, with an error of `process_variance`.
    Arrays are `(agents, entries)`, so one object serves a whole fleet.
    """

    precision: np.ndarray
    information: np.ndarray
    transition: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    process_variance: np.ndarray | float = 0.0

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> Self:
        """Return the evidence before any trial."""
        return cls(np.zeros(shape), np.zeros(shape))

    def measured(self, precision: np.ndarray, values: np.ndarray) -> Self:
        """Add a trial whose `values` have this `precision`, which is 0 where they are missing."""
        if not np.ndim(self.transition):
            return type(self)(self.precision + precision, self.information + precision * values)
        kept = 1 / (1 + precision * self.process_variance)
        weight = self.transition * kept * precision
        return type(self)(
            self.precision + weight * self.transition,
            self.information + weight * (values - self.offset),
            kept * self.transition,
            kept * (self.offset + self.process_variance * precision * values),
            kept * self.process_variance,
        )

    def drifted(self, variance: np.ndarray) -> Self:
        """Let the disturbance take a random step."""
        if not variance.any():
            return self
        zeros = np.zeros_like(self.precision)
        return replace(
            self,
            transition=self.transition + zeros,
            offset=self.offset + zeros,
            process_variance=self.process_variance + variance + zeros,
        )

    def shifted(self, change: np.ndarray) -> Self:
        """Return the evidence as if every trial so far had measured `change` more."""
        offset = self.offset + (1 - self.transition) * change if np.ndim(self.transition) else self.offset
        return replace(self, information=self.information + self.precision * change, offset=offset)

    def without(self, agents: np.ndarray) -> Self:
        """Forget all about the agents that the mask `(agents,)` picks."""
        parts = {name: np.where(agents[:, None], float(name == "transition"), x) for name, x in self.parts.items()}
        return type(self)(**parts)

    def alone(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of today's disturbance with no prior at all, NaN where nothing was measured."""
        variance = 1 / np.where(self.precision > 0, self.precision, np.nan)
        mean = self.transition * self.information * variance + self.offset
        return mean, self.transition**2 * variance + self.process_variance

    @property
    def parts(self) -> dict[str, np.ndarray]:
        """The arrays that are in use."""
        return {name: part for name, part in vars(self).items() if np.ndim(part)}
