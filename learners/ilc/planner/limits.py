"""The limits on a machine's input and on its rate of change."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ilc_env.validation import PerChannel, per_channel

InputLimits = tuple[PerChannel | None, PerChannel | None]


@dataclass(frozen=True, eq=False)
class Limits:
    """Arrays `(inputs,)`, infinite where there is no limit. The rate counts from `rest` to the first sample too."""

    low: np.ndarray
    high: np.ndarray
    rate: np.ndarray

    @classmethod
    def of(cls, input_limits: InputLimits | None, rate_limit: PerChannel | None, channels: int) -> Self:
        """Check a learner's settings."""

        def setting(name: str, value: PerChannel | None, default: float, lowest: float) -> np.ndarray:
            return np.full(channels, default) if value is None else per_channel(name, value, channels, lowest)

        lowest, highest = input_limits or (None, None)
        low = setting("input_limits", lowest, -np.inf, -np.inf)
        high = setting("input_limits", highest, np.inf, -np.inf)
        if np.any(low > high):
            raise ValueError(f"input_limits must be (lowest, highest), not {input_limits!r}")
        return cls(low, high, setting("rate_limit", rate_limit, np.inf, 0.0))

    @property
    def exist(self) -> bool:
        """Whether there is any limit."""
        return bool(np.isfinite([self.low, self.high, self.rate]).any())

    def rest(self, baseline: np.ndarray) -> np.ndarray:
        """Return where each machine stands before a trial, `(agents, inputs)`, from its first applied input.

        An input of 0 says only that nothing was applied, so it stands for the allowed input nearest to 0.
        """
        start = baseline[:, : len(self.rate)]
        allowed = np.clip(start, self.low, self.high)
        rest = np.where(start == 0, allowed, start)
        if (out_of_reach := np.abs(allowed - rest) > self.rate).any():
            agent, channel = np.argwhere(out_of_reach)[0]
            raise ValueError(
                f"no input can meet the limits: agent_{agent} runs at {rest[agent, channel]:g}, and rate_limit "
                f"{self.rate[channel]:g} does not reach input_limits [{self.low[channel]:g}, {self.high[channel]:g}] "
                "from there in one sample; widen one of them"
            )
        return rest

    def enforce(self, inputs: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Clip `inputs` `(..., lifted inputs)` sample by sample from `rest` `(..., inputs)`, as an actuator would."""
        rest = rest.reshape(-1, len(self.rate))
        samples = np.clip(inputs.reshape(len(rest), -1, len(self.rate)), self.low, self.high)
        changes = np.abs(np.diff(samples, axis=1, prepend=rest[:, None]))
        for agent, channel in np.argwhere(changes.max(axis=1) > self.rate):
            samples[agent, :, channel] = _slew(samples[agent, :, channel], rest[agent, channel], self.rate[channel])
        return samples.reshape(inputs.shape)

    def in_float32(self, inputs: np.ndarray) -> np.ndarray:
        """Round `inputs` `(agents, lifted inputs)`, but never across `low` or `high`."""
        samples = inputs.reshape(-1, len(self.rate)).astype(np.float32)
        inward = np.where(samples > self.high, -np.inf, np.where(samples < self.low, np.inf, samples))
        return np.nextafter(samples, inward).reshape(inputs.shape)


def _slew(wanted: np.ndarray, rest: float, rate: float) -> list[float]:
    last, rate, followed = float(rest), float(rate), []  # Python's floats are the faster ones in a loop
    for value in wanted.tolist():
        last = min(max(value, last - rate), last + rate)
        followed.append(last)
    return followed
