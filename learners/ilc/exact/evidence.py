"""What an agent's own trials say about its disturbance, in a form that no assumed similarity enters."""

from typing import NamedTuple

import numpy as np


class Evidence(NamedTuple):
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
    def empty(cls, shape: tuple[int, int]) -> "Evidence":
        """Return the evidence before any trial."""
        return cls(np.zeros(shape), np.zeros(shape))

    def measured(self, precision: np.ndarray, values: np.ndarray) -> "Evidence":
        """Add a trial whose `values` have this `precision`, which is 0 where they are missing."""
        if not self._has_drifted:
            return Evidence(self.precision + precision, self.information + precision * values)
        kept = 1 / (1 + precision * self.process_variance)
        weight = self.transition * kept * precision
        return Evidence(
            self.precision + weight * self.transition,
            self.information + weight * (values - self.offset),
            kept * self.transition,
            kept * (self.offset + self.process_variance * precision * values),
            kept * self.process_variance,
        )

    def drifted(self, variance: np.ndarray) -> "Evidence":
        """Let the disturbance take a random step."""
        if not variance.any():
            return self
        transition, offset, process_variance = (part + np.zeros_like(self.precision) for part in self[2:])
        return Evidence(self.precision, self.information, transition, offset, process_variance + variance)

    def shifted(self, change: np.ndarray) -> "Evidence":
        """Return the evidence as if every trial so far had measured `change` more."""
        offset = self.offset + (1 - self.transition) * change if self._has_drifted else self.offset
        return self._replace(information=self.information + self.precision * change, offset=offset)

    def alone(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of today's disturbance with no prior at all, NaN where nothing was measured."""
        variance = 1 / np.where(self.precision > 0, self.precision, np.nan)
        mean = self.transition * self.information * variance + self.offset
        return mean, self.transition**2 * variance + self.process_variance

    @property
    def parts(self) -> dict[str, np.ndarray]:
        """The arrays that are in use."""
        return {name: part for name, part in self._asdict().items() if np.ndim(part)}

    @property
    def _has_drifted(self) -> bool:
        return isinstance(self.transition, np.ndarray)
