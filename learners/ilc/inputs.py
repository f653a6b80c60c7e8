"""The input that best cancels an estimated disturbance, within a machine's limits."""

import daqp
import numpy as np
from scipy import linalg

from ilc_env.briefing import Briefing
from ilc_env.variances import PerChannel, per_channel

RELATIVE_PENALTY = 1e-4
TOLERANCE = 1e-9


class Planner:
    """Minimises ‖Fu + d‖² + input_penalty ‖u‖² + change_penalty ‖u − last u‖². `ILCLearner` explains the settings."""

    def __init__(
        self,
        briefing: Briefing,
        input_penalty: PerChannel | None,
        change_penalty: PerChannel,
        output_weights: PerChannel | None,
        input_limits: tuple[PerChannel | None, PerChannel | None] | None,
        rate_limit: PerChannel | None,
    ) -> None:
        self.channels, size = briefing.n_inputs, briefing.lifted_inputs

        def lifted(name: str, value: PerChannel | None, default: float, low: float = 0.0) -> np.ndarray:
            return np.resize(default if value is None else per_channel(name, value, self.channels, low), size)

        low, high = input_limits or (None, None)
        self.low, self.high = (
            lifted("input_limits", low, -np.inf, -np.inf),
            lifted("input_limits", high, np.inf, -np.inf),
        )
        if np.any(self.low > self.high):
            raise ValueError(f"input_limits must be (lowest, highest), not {input_limits!r}")
        self.rate = lifted("rate_limit", rate_limit, np.inf)
        self.rest = np.clip(0.0, self.low, self.high)[: self.channels]
        self.limited = input_limits is not None or rate_limit is not None

        weights = np.resize(_output_weights(briefing, output_weights), briefing.lifted_outputs)
        # Without a plant, F is the identity and every matrix is kept as its diagonal.
        self.pull = weights[:, None] * briefing.plant.matrix if briefing.plant else weights
        hessian = briefing.plant.matrix.T @ self.pull if briefing.plant else weights
        self.change = lifted("change_penalty", change_penalty, 0.0)
        default = RELATIVE_PENALTY * _largest_gains(hessian, self.channels) if input_penalty is None else 0.0
        penalty = lifted("input_penalty", input_penalty, 0.0) + default + self.change
        self.hessian = hessian + (np.diag(penalty) if briefing.plant else penalty)
        try:
            self.factor = linalg.cho_factor(self.hessian) if briefing.plant else None
        except linalg.LinAlgError:
            raise ValueError(
                "input_penalty is too small for a plant with no inverse; raise it or leave it out"
            ) from None

    def __call__(self, disturbances: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Return the next inputs `(agents, lifted inputs)`."""
        if self.factor is None:
            force = self.change * last - disturbances * self.pull
            inputs = force / self.hessian
        else:
            force = self.change * last - disturbances @ self.pull
            inputs = linalg.cho_solve(self.factor, force.T, check_finite=False).T
        if self.limited:
            steps = np.abs(inputs - np.hstack([np.tile(self.rest, (len(inputs), 1)), inputs[:, : -self.channels]]))
            for agent in np.flatnonzero(np.any((inputs < self.low) | (inputs > self.high) | (steps > self.rate), 1)):
                inputs[agent] = self._within_limits(force[agent], inputs[agent])
        return inputs

    def _within_limits(self, force: np.ndarray, free: np.ndarray) -> np.ndarray:
        size, channels = len(free), self.channels
        if self.factor is None and np.isinf(self.rate).all():
            return np.clip(free, self.low, self.high)
        hessian = np.diag(self.hessian) if self.factor is None else self.hessian
        # The solver's tolerances are absolute, so the problem is brought to unit size.
        stiffness = np.resize(np.sqrt(np.diag(hessian).reshape(-1, channels).max(axis=0)), size)
        reach = max(np.abs(free * stiffness).max(), np.abs(self.rest * stiffness[:channels]).max())
        unit, start = reach / stiffness, np.r_[self.rest, np.zeros(size - channels)]
        rows = size if np.isfinite(self.rate).any() else 0
        upper = np.r_[self.high / unit, ((start + self.rate) / unit)[:rows]]
        lower = np.r_[self.low / unit, ((start - self.rate) / unit)[:rows]]
        solution, _, status, _ = daqp.solve(
            hessian / np.outer(stiffness, stiffness),
            -force / stiffness / reach,
            np.eye(rows, size) - np.eye(rows, size, -channels),
            upper,
            lower,
            primal_tol=TOLERANCE,
            iter_limit=100 * size,
        )
        if status < 1:
            raise ValueError(f"no input within the limits was found (DAQP status {status}); raise input_penalty")
        # A machine must not see even the solver's tolerance.
        samples, before = np.clip(solution * unit, self.low, self.high).reshape(-1, channels), self.rest
        for sample in samples:
            before = np.clip(sample, before - self.rate[:channels], before + self.rate[:channels], out=sample)
        return samples.ravel()


def _output_weights(briefing: Briefing, given: PerChannel | None) -> np.ndarray:
    if given is not None:
        return per_channel("output_weights", given, briefing.n_outputs, low=1e-300)
    variance = np.add(briefing.disturbance_variance, briefing.noise_variance)
    variance = np.where(variance > 0, variance, variance.max() or 1.0)
    return variance[0] / variance


def _largest_gains(hessian: np.ndarray, channels: int) -> np.ndarray:
    """Return, for each lifted input, the largest eigenvalue of its channel's part of FᵀF."""
    if hessian.ndim == 1:
        return hessian
    gains = np.array([linalg.eigvalsh(hessian[k::channels, k::channels])[-1] for k in range(channels)])
    return np.resize(np.where(gains > 0, gains, gains.max()), len(hessian))
