"""Other libraries' linear systems, brought into state space."""

from functools import reduce
from itertools import zip_longest
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from ilc_env.models.systems import System
from ilc_env.validation import per_channel

RANK_TOLERANCE = 1e-8  # the square root of the precision, to which a double pole is known
MAX_STATES = 5_000  # of a sparse system, which is held as a dense one


def sampled_loop(system: object, dt: float | None, controller: object, inject: str, delay: int) -> System:
    """Return the discrete system from the learned signal to the output. See `Plant.from_system`."""
    plant = state_space("system", system, 0.0 if dt else None)
    feedback, dt = _feedback(controller, dt, plant.dt)
    if feedback and plant.dt == feedback.dt == 0 and not delay:
        return plant.closed(feedback, inject).sampled(dt, "zoh")
    plant = plant.sampled(dt, "zoh")
    if delay:
        plant = System.delay(delay, plant.d.shape[1]).then(plant)
    return plant.closed(feedback.sampled(dt, "tustin"), inject) if feedback else plant


def measured_loop(data: Any, dt: float | None, controller: object, inject: str, delay: int) -> dict[str, Any]:
    """Return the `hertz`, `response` and `dt` of the sampled loop around python-control's frequency response data."""
    period = _timebase(data, 0.0)
    feedback, dt = _feedback(controller, dt, period)
    if not dt:
        raise ValueError("dt is missing: a frequency response needs the sampling period")
    moving = data.omega > 0  # a controller's integrator has no finite gain at rest
    angles = data.omega[moving] * dt
    response = data.frdata[..., moving] * np.exp(-1j * delay * angles)
    if period == 0:  # the input is held for a sample
        response = response * (1 - np.exp(-1j * angles)) / (1j * angles)
    response = response.transpose(2, 0, 1)
    if feedback:
        feedback.check_closes(response.shape[1:])
        gains = feedback.sampled(dt, "tustin").at(np.exp(1j * angles))
        loop = response @ gains
        response = np.linalg.solve(np.eye(loop.shape[1]) + loop, loop if inject == "reference" else response)
    return {"hertz": angles / (2 * np.pi * dt), "response": response, "dt": dt}


def state_space(name: str, system: Any, default_dt: float | None) -> System:
    """Return any supported system in state space. One that states no timebase gets `default_dt`."""
    match system:
        # A state space may end in a number too, but its A and C are matrices.
        case [zeros, poles, Real() as gain, Real() as period] if period and np.ndim(zeros) == 1:
            system = SimpleNamespace(zeros=zeros, poles=poles, gain=gain, dt=period)
    dt = _timebase(system, default_dt)
    try:
        converted = _realization(system, continuous=dt == 0)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from None
    if converted is None:
        raise ValueError(
            f"{name} must be a python-control or scipy.signal system, (A, B, C, D), (numerator, denominator) "
            "or (zeros, poles, gain, period)"
        )
    return converted._replace(dt=dt).balanced()


def transfer_function(numerator: ArrayLike, denominator: ArrayLike) -> System:
    """Return the companion form, with an output for each row of `numerator`.

    SciPy's would drop small coefficients, which are real in small units.
    """
    top = np.atleast_2d(np.asarray_chkfinite(numerator, dtype=float))
    bottom = np.atleast_1d(np.asarray_chkfinite(denominator, dtype=float).squeeze())
    if top.ndim > 2 or bottom.ndim > 1:
        raise ValueError("give one denominator, and one numerator or a row for each output")
    bottom = np.trim_zeros(bottom, "f")
    top = np.pad(top, [(0, 0), (len(bottom), 0)])
    if not len(bottom) or top[:, : -len(bottom)].any():
        raise ValueError("the numerator's degree is above the denominator's; give a derivative term a filter")
    top = top[:, -len(bottom) :] / bottom[0]
    bottom = bottom / bottom[0]
    if len(bottom) == 1:
        return System.gain(top)
    a = linalg.companion(bottom)
    d = top[:, :1]
    b = np.eye(len(a), 1)
    c = (top - d * bottom)[:, 1:]
    return System(a, b, c, d).balanced()


def _feedback(controller: object, dt: float | None, period: float | None) -> tuple[System | None, float | None]:
    """Return the controller, if any, and the sampling period of the loop around a plant of this `period`."""
    if dt is not None:
        dt = per_channel("dt", dt, 1, low=1e-300).item()
    feedback = None
    if controller is not None:
        continuous_tuple = dt and isinstance(controller, tuple | list)
        feedback = state_space("controller", controller, 0.0 if continuous_tuple else period)
    periods = [given for given in (dt, period, feedback and feedback.dt) if given]
    if not np.allclose(periods, periods[:1], rtol=1e-9, atol=0):
        raise ValueError(f"dt, the system and the controller must share one sampling period, but have {periods}")
    return feedback, periods[0] if periods else None


def _timebase(system: object, default: float | None) -> float | None:
    """Return `System.dt`. To SciPy, None means continuous; to python-control, whatever the rest of the loop is."""
    if hasattr(system, "to_discrete"):  # a continuous system of SciPy's
        return 0.0
    dt = system[4] if isinstance(system, tuple | list) and len(system) == 5 else getattr(system, "dt", None)
    if dt is None:
        return default
    return None if dt is True else dt


def _realization(system: Any, continuous: bool) -> System | None:
    """Return the matrices. A library's systems are known by their attributes, so it need not be imported."""
    match system:
        case [numerator, denominator] | object(num=numerator, den=np.ndarray(ndim=1) as denominator):
            return transfer_function(numerator, denominator)
        case [a, b, c, d] | [a, b, c, d, _] | object(A=a, B=b, C=c, D=d):
            matrices = _matrices(a, b, c, d)
            return _real_form(matrices, continuous) if any(map(np.iscomplexobj, matrices[:4])) else matrices
        case object(gain=gain, zeros=zeros, poles=poles):
            return _sections(zeros, poles, gain)
        case object(num=numerators, den=denominators):  # python-control's, with an entry for each path
            rows = zip(numerators, denominators, strict=True)
            grid = _grid([list(map(transfer_function, *row)) for row in rows])
            return grid if grid.d.size == 1 else _merge_unstable_poles(grid, continuous)
    return None


def _matrices(*matrices: ArrayLike) -> System:
    a, b, c, d = map(_dense, matrices)
    if np.ndim(matrices[1]) == 1:
        b = b.T
    if d.size == 1 and not d.any():
        d = np.zeros((len(c), b.shape[1]))
    if not len(a) == a.shape[1] == len(b) == c.shape[1] or d.shape != (len(c), b.shape[1]):
        raise ValueError(f"the shapes of A {a.shape}, B {b.shape}, C {c.shape} and D {d.shape} do not fit together")
    return System(a, b, c, d)


def _dense(matrix: Any) -> np.ndarray:
    if sparse.issparse(matrix):
        if max(matrix.shape) > MAX_STATES:
            raise ValueError(f"a matrix has the shape {matrix.shape}, and the limit is {MAX_STATES:,} states")
        matrix = matrix.toarray()
    return np.atleast_2d(np.asarray_chkfinite(matrix, dtype=complex if np.iscomplexobj(matrix) else float))


def _real_form(system: System, continuous: bool) -> System:
    """Return a complex state space, such as a modal form, with its states' real and imaginary parts for states."""
    a, b, c, d, _ = system
    gains = system.at(np.pi * abs(np.linalg.eigvals(a)) + 1)  # a real system is real on the real axis
    if abs(gains.imag).max() > RANK_TOLERANCE * abs(gains).max():
        raise ValueError("a real input gives a complex output; complex modes must come in conjugate pairs")
    a = np.block([[a.real, -a.imag], [a.imag, a.real]])
    doubled = System(a, np.vstack([b.real, b.imag]), np.hstack([c.real, -c.imag]), d.real)
    return _merge_unstable_poles(doubled, continuous)


def _sections(zeros: np.ndarray, poles: np.ndarray, gain: float) -> System:
    """Return a chain of second-order sections, since one long polynomial would lose its roots.

    SciPy's `zpk2sos` fails on some mixes of real and complex roots.
    """
    pairs = zip_longest(_quadratics(zeros), _quadratics(poles), fillvalue=np.ones(1))
    return reduce(System.then, (transfer_function(*pair) for pair in pairs), transfer_function(gain, 1))


def _quadratics(roots: np.ndarray) -> list[np.ndarray]:
    """Return real polynomials with these roots, from slow to fast. Only the last may be of first degree."""
    roots = np.ravel(roots)
    roots = roots[np.argsort(np.abs(roots))]
    is_real = np.abs(roots.imag) <= 1e-14 * np.abs(roots)
    real = roots[is_real].real
    upper = roots[~is_real & (roots.imag > 0)]
    if len(real) + 2 * len(upper) != len(roots):
        raise ValueError("complex zeros and poles must come in conjugate pairs")
    pairs = [np.poly([root, root.conjugate()]).real for root in upper]
    return pairs + [np.poly(real[start : start + 2]) for start in range(0, len(real), 2)]


def _grid(entries: list[list[System]]) -> System:
    """Return the system whose path from input j to output i is `entries[i][j]`."""
    paths = [entry for row in entries for entry in row]
    a, b, c, d = (linalg.block_diag(*(path[part] for path in paths)) for part in range(4))
    n_outputs = len(entries)
    n_inputs = len(entries[0])
    spread = np.tile(np.eye(n_inputs), (n_outputs, 1))
    gather = np.repeat(np.eye(n_outputs), n_inputs, axis=1)
    return System(a, b @ spread, gather @ c, gather @ d @ spread)


def _merge_unstable_poles(system: System, continuous: bool) -> System:
    """Keep one copy of an unstable pole that several entries share: no controller could move the other copies."""
    a, b, c, d, _ = system
    margin = RANK_TOLERANCE * np.abs(a).max(initial=0)

    def is_stable(real: float, imaginary: float) -> bool:
        return real <= margin if continuous else np.hypot(real, imaginary) <= 1 + margin

    for _ in range(2):  # the controllable part, and by transposing, the observable part
        triangle, rotation, n = linalg.schur(a, sort=is_stable)
        if n == len(a):
            return system
        unstable = rotation[:, n:]
        kept = np.hstack([rotation[:, :n], unstable @ _krylov_basis(triangle[n:, n:], unstable.T @ b)])
        a, b, c = kept.T @ a.T @ kept, kept.T @ c.T, b.T @ kept
    return System(a, b, c, d)


def _krylov_basis(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the states that B, AB, A²B, ... reach."""
    sizes = np.linalg.norm(b, axis=0)
    basis = linalg.orth(b / np.where(sizes > 0, sizes, 1), RANK_TOLERANCE)
    for _ in a:
        basis = linalg.orth(np.hstack([basis, a @ basis / np.abs(a).max()]), RANK_TOLERANCE)
    return basis
