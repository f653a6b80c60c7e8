"""The unconstrained minimum of an `Objective` plus a diagonal penalty, for many agents at once."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import fft, linalg

from ilc_env.convolution import matvec
from ilc_env.plant import Plant
from learners.ilc.objective import Objective

MAX_DIRECT = 512  # lifted inputs
MAX_ITERATIONS = 500
TOLERANCE = 1e-9  # of the step, in the objective's own norm

Operator = Callable[[np.ndarray], np.ndarray]


class Solver:
    """Conjugate gradients, preconditioned by the frequency response of a state space or the eigenvectors of a matrix.

    Where the model is taken to be right, the eigenvectors give the answer at once, so a short trial uses them too.
    The penalty on each input channel is `fixed` plus a factor, which differs by agent, times `peak_gains`.
    """

    def __init__(self, plant: Plant, output_weights: np.ndarray, fixed: np.ndarray) -> None:
        self.plant = plant
        self.output_weights = output_weights
        self.fixed = fixed
        self.static = plant.system is not None and not len(plant.system.a)  # one small problem for each sample
        self._channels = np.arange(plant.shape[1]) % plant.n_inputs
        self._decomposable = self.static or plant.system is None or plant.shape[1] <= MAX_DIRECT

    def penalty(self, factors: np.ndarray) -> np.ndarray:
        """Return the penalty `(agents, inputs)`."""
        return self.fixed + factors[:, None] * self.peak_gains

    def lifted(self, per_input: np.ndarray) -> np.ndarray:
        """Repeat `(..., inputs)` for each sample."""
        return per_input[..., self._channels]

    def minimize(self, objective: Objective, factors: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """Return the steps that minimise the objective + penalty × step² − 2 pull × step."""
        residual = pull - objective.gradient
        if self._decomposable and objective.correction is None:
            return self._by_mode(objective, factors)(residual)
        precondition = (self._by_frequency if self.plant.system else self._by_mode)(objective, factors)
        penalty = self.lifted(self.penalty(factors))
        steps = np.zeros_like(residual)
        direction = precondition(residual)
        energy = np.vecdot(residual, direction)
        decrease = np.zeros_like(energy)
        for _ in range(MAX_ITERATIONS):
            active = energy > TOLERANCE**2 * decrease
            if not active.any():
                break
            product = objective.hessian(direction) + penalty * direction
            length = np.divide(energy, np.vecdot(direction, product), out=np.zeros_like(energy), where=active)
            steps += length[:, None] * direction
            residual -= length[:, None] * product
            decrease += length * energy
            preconditioned = precondition(residual)
            previous, energy = energy, np.vecdot(residual, preconditioned)
            ratio = np.divide(energy, previous, out=np.zeros_like(energy), where=active)
            direction = preconditioned + ratio[:, None] * direction
        return steps

    @cached_property
    def peak_gains(self) -> np.ndarray:
        """The largest weighted, squared gain of each input channel over a trial, by power iteration."""
        plant = self.plant
        weights = np.tile(self.output_weights, plant.horizon)
        channels = self.lifted(np.eye(plant.n_inputs))
        vectors = channels * np.random.default_rng(0).standard_normal(plant.shape[1])
        for _ in range(20):
            vectors = channels * plant.adjoint(weights * plant(vectors))
            gains = np.linalg.norm(vectors, axis=1)
            vectors /= np.where(gains > 0, gains, 1)[:, None]
        return np.where(gains > 0, gains, gains.max())

    @cached_property
    def model_hessian(self) -> np.ndarray:
        """FᵀWF as a matrix."""
        weighted = np.sqrt(np.tile(self.output_weights, self.plant.horizon))[:, None] * self.plant.matrix
        return weighted.T @ weighted

    def is_singular(self) -> bool:
        """Tell whether some input has no cost at all, with the fixed penalty alone."""
        if self.plant.system is None:
            return bool(self._modes[0].min() <= 1e-15)
        feedthrough = self.plant.system.d[:, self.fixed == 0]
        return bool(feedthrough.size and np.linalg.matrix_rank(feedthrough) < feedthrough.shape[1])

    @cached_property
    def _modes(self) -> tuple[np.ndarray, np.ndarray]:
        """One decomposition serves every factor."""
        gain = self.plant.impulse_response[0]
        hessian = gain.T * self.output_weights @ gain if self.static else self.model_hessian
        scale = np.resize(self.peak_gains**-0.5, len(hessian))
        hessian = hessian + np.diag(np.resize(self.fixed, len(hessian)))
        values, vectors = linalg.eigh(hessian * np.outer(scale, scale), driver="evd")
        return np.maximum(values, 0), scale[:, None] * vectors

    def _by_mode(self, objective: Objective, factors: np.ndarray) -> Operator:
        values, vectors = self._modes
        gain = 1.0 if objective.correction is None else objective.correction.gain[:, None]
        stiffness = (gain * values + factors[:, None])[:, None]

        def solve(residual: np.ndarray) -> np.ndarray:
            modes = (residual.reshape(-1, len(values)) @ vectors).reshape(len(residual), -1, len(values))
            return ((modes / stiffness).reshape(-1, len(values)) @ vectors.T).reshape(residual.shape)

        return solve

    def _by_frequency(self, objective: Objective, factors: np.ndarray) -> Operator:
        horizon, n_inputs = self.plant.horizon, self.plant.n_inputs
        size = fft.next_fast_len(2 * horizon, real=True)
        penalty = self.penalty(factors + 1e-14)  # a zero on the unit circle is no zero of the trial's matrix
        spectrum = objective.spectrum(size) + penalty[:, None, :, None] * np.eye(n_inputs)
        inverse = 1 / spectrum.real if n_inputs == 1 else np.linalg.inv(spectrum)

        # The last inputs, by their dead time, reach no output within the trial and feel only the penalty.
        dead_time = self.plant.impulse_response.any(axis=1).argmax(axis=0)
        late = np.arange(horizon)[:, None] >= horizon - dead_time

        def precondition(residual: np.ndarray) -> np.ndarray:
            samples = residual.reshape(-1, horizon, n_inputs)
            spectra = fft.rfft(samples * ~late, size, axis=1)
            filtered = fft.irfft(matvec(inverse, spectra), size, axis=1)[:, :horizon]
            return np.where(late, samples / penalty[:, None], filtered).reshape(residual.shape)

        return precondition
