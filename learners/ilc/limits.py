"""The limits on a machine's input and on its rate of change."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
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

    @cached_property
    def exist(self) -> bool:
        """Whether there is any limit."""
        return bool(np.isfinite([self.low, self.high, self.rate]).any())

    def rest(self, baseline: np.ndarray) -> np.ndarray:
        """Return where each machine stands before a trial, `(agents, inputs)`, from its first applied input.

        An input of 0 says only that nothing was applied, so it stands for the allowed input nearest to 0.
        """
        start = baseline[:, : len(self.rate)]
        if not self.exist:
            return start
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

    def violated(self, inputs: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Return which agents' `inputs` `(agents, lifted inputs)` break a limit."""
        if not self.exist:
            return np.zeros(len(inputs), dtype=bool)
        samples = inputs.reshape(len(inputs), -1, len(self.rate))
        changes = np.abs(np.diff(samples, axis=1, prepend=rest[:, None]))
        return np.any((samples < self.low) | (samples > self.high) | (changes > self.rate), axis=(1, 2))

    def enforce(self, inputs: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Clip one agent's `inputs` `(lifted inputs,)` sample by sample, as an actuator would."""
        samples = np.clip(inputs.reshape(-1, len(self.rate)), self.low, self.high)
        for channel in np.flatnonzero(np.isfinite(self.rate)):
            samples[:, channel] = _slew(samples[:, channel].tolist(), float(rest[channel]), float(self.rate[channel]))
        return samples.ravel()

    def in_float32(self, inputs: np.ndarray) -> np.ndarray:
        """Round `inputs` `(agents, lifted inputs)`, but never across `low` or `high`."""
        samples = inputs.reshape(-1, len(self.rate)).astype(np.float32)
        inward = np.where(samples > self.high, -np.inf, np.where(samples < self.low, np.inf, samples))
        return np.nextafter(samples, inward).reshape(inputs.shape)

    def reached(self, inputs: np.ndarray) -> np.ndarray:
        """Return which samples of `inputs` `(agents, lifted inputs)` sit on `low` or `high`."""
        samples = np.reshape(inputs, (len(inputs), -1, len(self.rate)))
        margin = 1e-5 * np.abs(samples).max(axis=1, keepdims=True)  # an interior-point solver stops just short
        return ((samples <= self.low + margin) | (samples >= self.high - margin)).reshape(np.shape(inputs))


def _slew(wanted: list[float], rest: float, rate: float) -> list[float]:
    followed = accumulate(wanted, lambda last, value: min(max(value, last - rate), last + rate), initial=rest)
    return list(followed)[1:]
