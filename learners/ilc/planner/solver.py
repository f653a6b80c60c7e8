"""Linear equations in a Hessian plus a diagonal penalty, for many agents at once."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import fft, linalg

from ilc_env.models.convolution import small_matvec
from learners.ilc.blocks import block_slices
from learners.ilc.planner.hessian import Hessian, ModelHessian
from learners.ilc.planner.shape import Shape

MAX_DIRECT = 512  # lifted inputs

Operator = Callable[[np.ndarray], np.ndarray]


class Solver:
    """Conjugate gradients, preconditioned by the frequency response of a plant or the eigenvectors of a matrix.

    For the model's own Hessian the eigenvectors give the answer at once, so a short trial uses them too.
    The penalty is `fixed` `(lifted inputs,)`, plus a `relative` one: that share of the peak gain.
    """

    def __init__(self, model: ModelHessian, fixed: np.ndarray, shape: Shape | None) -> None:
        self.model = model
        self.fixed = fixed
        self.plant = plant = model.plant
        self.shape = shape
        plain = not shape and np.all(model.sample_weights == 1)
        # A static plant poses one small problem for each sample.
        self.static = plain and plant.time_invariant and len(plant.impulse_response) == 1
        self._decomposable = self.static or not plant.time_invariant or plant.shape[1] <= MAX_DIRECT

    def penalty(self, hessian: Hessian, relative: float) -> np.ndarray:
        """Return the penalty `(agents or 1, lifted inputs)`."""
        return self.fixed + _factors(hessian, relative) * self.model.peak_gains

    def solve(self, hessian: Hessian, relative: float, targets: np.ndarray) -> np.ndarray:
        """Return the steps for which (Hessian + penalty) step = target, both `(agents, lifted inputs)`."""
        if self._decomposable and hessian is self.model and not self.shape:
            return self._by_mode(hessian, relative)(targets)
        blocks = block_slices(len(targets), 32 * self.plant.shape[0])
        return np.vstack([self._iterate(hessian[agents], relative, targets[agents]) for agents in blocks])

    def shaped(self, inputs: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Return the nearest inputs that have the shape."""
        if not self.shape:
            return inputs
        rest = np.tile(rest, self.plant.horizon)
        return rest + self.shape(inputs - rest)

    def is_singular(self) -> bool:
        """Tell whether some input has no cost at all, with the fixed penalty alone."""
        if self.fixed.all():
            return False
        if not self.plant.time_invariant:
            return bool(self._modes[0].min() <= 1e-15)
        feedthrough = self.plant.impulse_response[0][:, self.fixed[: self.plant.n_inputs] == 0]
        return bool(np.linalg.matrix_rank(feedthrough) < feedthrough.shape[1])

    def _iterate(self, hessian: Hessian, relative: float, targets: np.ndarray) -> np.ndarray:
        penalty = self.penalty(hessian, relative)
        guess = (self._by_frequency if self.plant.time_invariant else self._by_mode)(hessian, relative)
        shape = self.shape or np.asarray
        return conjugate_gradients(
            lambda steps: hessian(steps) + penalty * steps,
            lambda residuals: shape(guess(shape(residuals))),
            targets,
            hessian.tolerance,
            hessian.iterations,
            hessian.negligible,
        )

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """One eigendecomposition, in units of the peak gains, serves every relative penalty."""
        feedthrough = self.plant.impulse_response[0]
        matrix = feedthrough.T * self.model.output_weights @ feedthrough if self.static else self.model.matrix
        scale = self.model.peak_gains[: len(matrix)] ** -0.5
        matrix = matrix + np.diag(self.fixed[: len(matrix)])
        values, vectors = linalg.eigh(matrix * np.outer(scale, scale), driver="evd")
        return np.maximum(values, 0), scale[:, None] * vectors

    def _by_mode(self, hessian: Hessian, relative: float) -> Operator:
        values, vectors = self._modes
        stiffness = (hessian.gain[:, None] * values + _factors(hessian, relative))[:, None]

        def solve(targets: np.ndarray) -> np.ndarray:
            modes = targets.reshape(-1, len(values)) @ vectors
            steps = modes.reshape(len(targets), -1, len(values)) / stiffness
            return (steps.reshape(-1, len(values)) @ vectors.T).reshape(targets.shape)

        return solve

    def _by_frequency(self, hessian: Hessian, relative: float) -> Operator:
        horizon = self.plant.horizon
        n_inputs = self.plant.n_inputs
        size = fft.next_fast_len(2 * horizon, real=True)
        # A zero on the unit circle is no zero of the trial's matrix.
        penalty = self.penalty(hessian, relative + 1e-14)[:, None, :n_inputs]
        spectrum = hessian.spectrum(size) + penalty[..., None] * np.eye(n_inputs)
        inverse = 1 / spectrum.real if n_inputs == 1 else np.linalg.inv(spectrum)

        # The last inputs, by their dead time, reach no output within the trial and feel only the penalty.
        dead_time = self.plant.impulse_response.any(axis=1).argmax(axis=0)
        # So do those whose first effect falls on a sample with no weight.
        weights = np.pad(self.model.sample_weights, (0, horizon))
        late = weights[np.arange(horizon)[:, None] + dead_time] == 0

        def solve(targets: np.ndarray) -> np.ndarray:
            samples = targets.reshape(-1, horizon, n_inputs)
            spectra = fft.rfft(samples * ~late, size, axis=1)
            filtered = fft.irfft(small_matvec(inverse, spectra), size, axis=1)[:, :horizon]
            return np.where(late, samples / penalty, filtered).reshape(targets.shape)

        return solve


def _factors(hessian: Hessian, relative: float) -> np.ndarray:
    """Return the penalty over the model's peak gain, `(agents or 1, 1)`. A stronger machine gets a larger one."""
    return relative * np.maximum(1, hessian.gain[:, None])


def conjugate_gradients(
    matrix: Operator,
    precondition: Operator,
    targets: np.ndarray,
    tolerance: float,
    iterations: int,
    negligible: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Solve for `targets` `(..., unknowns)`, all together. SciPy's `cg` would take them one by one."""
    steps = np.zeros_like(targets)
    residual = targets.copy()
    direction = precondition(residual)
    energy = np.vecdot(residual, direction)
    decrease = np.zeros_like(energy)
    for _ in range(iterations):
        active = energy > tolerance**2 * decrease + negligible
        if not active.any():
            break
        product = matrix(direction)
        length = energy / np.where(active, np.vecdot(direction, product), np.inf)
        steps += length[..., None] * direction
        residual -= length[..., None] * product
        decrease += length * energy
        preconditioned = precondition(residual)
        previous = energy
        energy = np.vecdot(residual, preconditioned)
        ratio = energy / np.where(active, previous, np.inf)
        direction = preconditioned + ratio[..., None] * direction
    return steps
