"""Linear systems in state space: connected, sampled and simulated."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from ilc_env.models.convolution import Convolution

MAX_GROWTH = 1e6  # in a trial
MAX_LOOP_GROWTH = 2  # a machine's own loop is stable, so more shows a mistake in its model
NEGLIGIBLE = 1e-18  # of a state's peak


class System(NamedTuple):
    """State-space matrices. `dt` is 0 in continuous time, and None for a discrete system of unknown period."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray
    dt: float | None = 0.0

    @classmethod
    def gain(cls, d: np.ndarray) -> "System":
        """Return a system with no state."""
        return cls(np.zeros((0, 0)), np.zeros((0, d.shape[1])), np.zeros((len(d), 0)), d)

    @classmethod
    def delay(cls, samples: int, channels: int) -> "System":
        """Return dead time on every channel."""
        size = samples * channels
        c = np.eye(channels, size, size - channels)
        return cls(np.eye(size, k=-channels), np.eye(size, channels), c, np.zeros((channels, channels)), None)

    @classmethod
    def approximating(cls, taps: np.ndarray, n_states: int) -> "System":
        """Return a stable system of few states whose impulse response is near `taps` (Kung, 1978)."""
        lags, n_outputs, n_inputs = taps.shape
        later = np.pad(taps[1:], [(0, 1), (0, 0), (0, 0)])
        # The states span what random past inputs leave in the future outputs, which is the Hankel matrix's range.
        pasts = np.random.default_rng(0).standard_normal((2 * n_states, lags, n_inputs))
        futures = Convolution(later[::-1], lags)(pasts)[:, ::-1]
        basis = linalg.orth(futures.reshape(len(pasts), -1).T)[:, :n_states]
        a = basis[:-n_outputs].T @ basis[n_outputs:]
        return cls(a, basis.T @ later.reshape(-1, n_inputs), basis[:n_outputs], taps[0], None)

    def balanced(self) -> "System":
        """Return the same system with its states scaled by powers of 2, so that no entry of A dwarfs the others."""
        if not len(self.a):
            return self
        a, _, _, scale, _ = linalg.lapack.dgebal(self.a, scale=True)
        return System(a, self.b / scale[:, None], self.c * scale, self.d, self.dt)

    def sampled(self, dt: float | None, method: Literal["zoh", "tustin"]) -> "System":
        """Return the system in discrete time. `scipy.signal` would do it too, but takes half a second to import."""
        if self.dt != 0 or not len(self.a):
            return self._replace(dt=dt)
        if dt is None:
            raise ValueError("dt is missing: a continuous system needs the sampling period")
        a, b, c, d, _ = self.balanced()
        n_states, n_inputs = b.shape
        if method == "tustin":
            inverse = np.linalg.inv(np.eye(n_states) - a * dt / 2)
            b = inverse @ b * dt
            return System(2 * inverse - np.eye(n_states), b, c @ inverse, d + c @ b / 2, dt)
        # B enters the matrix exponential beside A, where a huge one would cost accuracy.
        size = np.abs(b).max() * dt or 1.0
        augmented = np.pad(np.hstack([a, b / size]), [(0, n_inputs), (0, 0)])
        held = linalg.expm(augmented * dt)[:n_states]
        return System(held[:, :n_states], held[:, n_states:], c * size, d, dt)

    def then(self, other: "System") -> "System":
        """Return this system with its output fed into `other`."""
        no_feedback = np.zeros((len(self.a), len(other.a)))
        a = np.block([[self.a, no_feedback], [other.b @ self.c, other.a]])
        b = np.vstack([self.b, other.b @ self.d])
        c = np.hstack([other.d @ self.c, other.c])
        return System(a, b, c, other.d @ self.d, other.dt)

    def closed(self, controller: "System", inject: str) -> "System":
        """Return the loop under negative feedback, from a signal added to the `"input"` or to the `"reference"`."""
        controller.check_closes(self.d.shape)
        if inject == "reference":
            return controller.then(self).closed(System.gain(np.eye(len(self.d))), "input")
        # Around the loop the plant's input is v = u - (c x + d v), which is solved for v.
        loop = self.then(controller)
        try:
            through = linalg.inv(np.eye(len(loop.d)) + loop.d)
        except linalg.LinAlgError:
            raise ValueError("controller: its feedthrough cancels the system's, so the loop has no solution") from None
        c = np.hstack([self.c, np.zeros((len(self.c), len(controller.a)))])
        back = through @ loop.c
        return System(loop.a - loop.b @ back, loop.b @ through, c - self.d @ back, self.d @ through, self.dt)

    def check_closes(self, plant: tuple[int, ...]) -> None:
        """Refuse this controller unless it fits a plant with these `(outputs, inputs)`."""
        if self.d.shape != plant[::-1]:
            raise ValueError(f"controller has (outputs, inputs) {self.d.shape}; the system needs {plant[::-1]}")

    def at(self, points: np.ndarray) -> np.ndarray:
        """Return the transfer function at these values of s or z, `(points, outputs, inputs)`."""
        return np.array([self.c @ np.linalg.solve(x * np.eye(len(self.a)) - self.a, self.b) for x in points]) + self.d

    def check_growth(self, horizon: int, closed: bool) -> None:
        """Refuse a discrete system that blows up within a trial. `closed` says that a controller is part of it."""
        radius = np.abs(np.linalg.eigvals(self.a)).max(initial=0)
        if closed and radius > MAX_LOOP_GROWTH ** (1 / horizon):
            raise ValueError(
                f"controller: the loop is unstable, with a pole of size {radius:.4g}; "
                "check its sign and gains, the delay and dt"
            )
        if radius > MAX_GROWTH ** (1 / horizon):
            raise ValueError(
                f"system is unstable: it grows more than {MAX_GROWTH:,.0f}-fold in a trial. "
                "Give a controller that stabilises it, or dt if it is continuous"
            )

    def state_responses(self, lags: int) -> np.ndarray:
        """Return B, AB, A²B, ... as `(at most lags, states, inputs)`, up to where every state has died away."""
        a = sparse.csr_array(self.a) if len(self.a) > 100 else self.a  # so many states are mostly dead time
        state = self.b
        peak = np.abs(self.b)
        states = np.empty((lags, *state.shape))
        for lag in range(lags):
            if lag % 128 == 0:
                recent = states[max(0, lag - 128) : lag]
                peak = np.maximum(peak, np.abs(recent).max(axis=0, initial=0))
                if np.all(np.abs(state) <= NEGLIGIBLE * peak):
                    return states[:lag]
            states[lag] = state
            state = a @ state
        return states

    def impulse_response(self, horizon: int) -> np.ndarray:
        """Return D, CB, CAB, ... as `(at most horizon, outputs, inputs)`, up to where it has died away."""
        return np.concatenate([self.d[None], self.c @ self.state_responses(horizon - 1)])
