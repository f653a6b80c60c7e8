"""Other libraries' linear systems, brought into state space, closed under feedback and sampled."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, signal

from ilc_env.variances import per_channel

MAX_GROWTH = 1e6  # in a trial
MAX_LOOP_GROWTH = 2  # a machine's own loop is stable, so more shows a mistake in its model


class System(NamedTuple):
    """State-space matrices. `dt` is 0 in continuous time, and None for a discrete system of unknown period."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray
    dt: float | None = 0.0

    def sampled(self, dt: float | None, method: str) -> "System":
        """Return the system in discrete time."""
        if self.dt != 0:
            return self._replace(dt=dt)
        if dt is None:
            raise ValueError("dt is missing: a continuous system needs the sampling period")
        return System(*signal.cont2discrete(self[:4], dt, method))

    def then(self, other: "System") -> "System":
        """Return this system with its output fed into `other`."""
        a = np.block([[self.a, np.zeros((len(self.a), len(other.a)))], [other.b @ self.c, other.a]])
        b, c = np.vstack([self.b, other.b @ self.d]), np.hstack([other.d @ self.c, other.c])
        return System(a, b, c, other.d @ self.d, other.dt)

    def impulse_response(self, horizon: int, closed: bool) -> np.ndarray:
        """Return D, CB, CAB, ... as `(horizon, outputs, inputs)`. `closed` says that a controller is part of it."""
        radius = np.abs(linalg.eigvals(self.a)).max(initial=0)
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
        response, state = [self.d], self.b
        for _ in range(horizon - 1):
            response.append(self.c @ state)
            state = self.a @ state
        return np.array(response)


def sampled_loop(system: Any, dt: float | None, controller: Any, inject: str, delay: int) -> System:
    """Return the discrete system from the learned signal to the output. See `Plant.from_system`."""
    if dt is not None:
        dt = per_channel("dt", dt, 1, low=1e-300).item()
    plant = _convert("system", system, 0.0 if dt else None)
    feedback = None if controller is None else _convert("controller", controller, 0.0 if dt else plant.dt)
    periods = [period for period in (dt, plant.dt, feedback and feedback.dt) if period]
    if not np.allclose(periods, periods[:1], rtol=1e-9, atol=0):
        raise ValueError(f"dt, the system and the controller must share one sampling period, but have {periods}")
    dt = periods[0] if periods else None
    if feedback and plant.dt == feedback.dt == 0 and not delay:
        return _close(plant, feedback, inject).sampled(dt, "zoh")
    plant = plant.sampled(dt, "zoh")
    if delay:
        width, size = plant.d.shape[1], delay * plant.d.shape[1]
        shift = np.eye(size, k=-width), np.eye(size, width), np.eye(width, size, size - width), np.zeros((width, width))
        plant = System(*shift).then(plant)
    return _close(plant, feedback.sampled(dt, "bilinear"), inject) if feedback else plant


def _close(plant: System, controller: System, inject: str) -> System:
    if controller.d.shape != plant.d.T.shape:
        raise ValueError(f"controller has (outputs, inputs) {controller.d.shape}; the system needs {plant.d.T.shape}")
    if inject == "reference":
        forward, (n_outputs, _) = controller.then(plant), plant.d.shape
        plant, controller = forward, _gain(np.eye(n_outputs))
    # Around the loop the plant's input is v = u - (c x + d v), which is solved for v.
    loop = plant.then(controller)
    try:
        through = linalg.inv(np.eye(len(loop.d)) + loop.d)
    except linalg.LinAlgError:
        raise ValueError("controller: its feedthrough cancels the system's, so the loop has no solution") from None
    c = np.hstack([plant.c, np.zeros((len(plant.c), len(controller.a)))])
    back = through @ loop.c
    return System(loop.a - loop.b @ back, loop.b @ through, c - plant.d @ back, plant.d @ through, plant.dt)


def _convert(name: str, system: Any, tuple_dt: float | None) -> System:
    """Return any supported system in state space. python-control's are known by their attributes, not imported."""
    try:
        if isinstance(system, tuple | list):
            if len(system) == 2:
                return transfer_function(*system)._replace(dt=tuple_dt)
            if len(system) in (4, 5):
                return _matrices(*system[:4])._replace(dt=system[4] if len(system) == 5 else tuple_dt)
        elif hasattr(system, "dt"):
            dt = None if system.dt is True else system.dt or 0.0
            if hasattr(system, "A"):
                return _matrices(system.A, system.B, system.C, system.D)._replace(dt=dt)
            if isinstance(system, signal.ZerosPolesGain):  # in sections, since a long polynomial loses its roots
                sections = signal.zpk2sos(system.zeros, system.poles, system.gain, analog=True)
                return reduce(System.then, (transfer_function(row[:3], row[3:]) for row in sections))._replace(dt=dt)
            if isinstance(system, signal.TransferFunction):
                return _grid([[transfer_function(row, system.den)] for row in np.atleast_2d(system.num)])._replace(
                    dt=dt
                )
            if hasattr(system, "num"):
                rows = zip(system.num, system.den, strict=True)
                return _grid([list(map(transfer_function, *row)) for row in rows])._replace(dt=dt)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from None
    raise ValueError(
        f"{name} must be a python-control or scipy.signal system, (A, B, C, D) or (numerator, denominator)"
    )


def _matrices(*matrices: Any) -> System:
    a, b, c, d = (np.atleast_2d(np.asarray_chkfinite(matrix, dtype=float)) for matrix in matrices)
    b = b.T if np.ndim(matrices[1]) == 1 else b
    d = np.zeros((len(c), b.shape[1])) if d.size == 1 and not d.any() else d
    if not len(a) == a.shape[1] == len(b) == c.shape[1] or d.shape != (len(c), b.shape[1]):
        raise ValueError(f"the shapes of A {a.shape}, B {b.shape}, C {c.shape} and D {d.shape} do not fit together")
    return System(a, b, c, d)


def _gain(d: np.ndarray) -> System:
    return System(np.zeros((0, 0)), np.zeros((0, d.shape[1])), np.zeros((len(d), 0)), d)


def transfer_function(numerator: Any, denominator: Any) -> System:
    """Return the companion form. SciPy's would drop small coefficients, which are real in small units."""
    top, bottom = (np.trim_zeros(np.asarray_chkfinite(p, dtype=float).ravel(), "f") for p in (numerator, denominator))
    if not len(bottom) or len(top) > len(bottom):
        raise ValueError("the numerator's degree is above the denominator's; give a derivative term a filter")
    top, bottom = np.r_[np.zeros(len(bottom) - len(top)), top] / bottom[0], bottom / bottom[0]
    if len(bottom) == 1:
        return _gain(top[None])
    a, (scale, _) = linalg.matrix_balance(linalg.companion(bottom), permute=False, separate=True)
    return System(a, np.eye(len(a), 1) / scale[0], ((top - top[0] * bottom)[1:] * scale)[None], top[None, :1])


def _grid(entries: list[list[System]]) -> System:
    """Return the system whose path from input j to output i is `entries[i][j]`."""
    a, b, c, d = (linalg.block_diag(*(entry[part] for row in entries for entry in row)) for part in range(4))
    n_outputs, n_inputs = len(entries), len(entries[0])
    spread, gather = np.tile(np.eye(n_inputs), (n_outputs, 1)), np.repeat(np.eye(n_outputs), n_inputs, axis=1)
    return System(a, b @ spread, gather @ c, gather @ d @ spread)
