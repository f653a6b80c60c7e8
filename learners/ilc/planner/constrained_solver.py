"""The input within limits that is nearest to the best one, by PIQP's interior-point method."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import piqp
from scipy import optimize, sparse

from ilc_env.models.plant import MAX_MATRIX
from ilc_env.models.systems import System
from learners.ilc.planner.hessian import Hessian
from learners.ilc.planner.limits import Limits
from learners.ilc.planner.solver import Solver

MEASURED_STATES = 12  # for each input
MAX_PROGRAMS = 4  # for one input
SLACK = 1e-8  # of a typical step
FAR = 1e5  # typical steps
MAX_ENTRIES = 50_000_000  # samples × (states + inputs)²


class NoSolution(Exception):
    """The solver gave up on one agent's problem."""


class Program(NamedTuple):
    """The matrices of the quadratic program, whose unknowns are the inputs and, in the sparse form, the states."""

    cost: np.ndarray | sparse.csc_array
    dynamics: sparse.csc_array
    """The equations that the unknowns must bring to 0."""
    inputs: sparse.csr_array
    """Takes the unknowns to the inputs."""
    changes: sparse.csc_array
    """Takes the unknowns to the changes of input that have a rate limit."""


class ConstrainedSolver:
    """Minimises the distance from the unconstrained optimum, in the metric of the Hessian, within the limits.

    The quadratic program uses the model's metric. With the states among its unknowns it is sparse, and its cost is
    linear in the samples. Where the machine differs from the model, a few programs are steps of an outer iteration.
    """

    def __init__(self, solver: Solver, limits: Limits) -> None:
        self._model = solver.model
        self._limits = limits
        self._solver = solver
        plant = solver.plant
        self._dead_time = int(plant.impulse_response.any(axis=(1, 2)).argmax())
        system = plant.system
        if plant.measurement:  # a long trial needs states, and near the optimum a close metric serves as well
            system = System.approximating(plant.impulse_response, MEASURED_STATES * plant.n_inputs)
        self._system = system and _advanced(system, self._dead_time, plant.horizon)
        width = len(self._system.a) + plant.n_inputs if self._system else plant.shape[1]
        # Each sample of the sparse form costs about a cube of its width, and the dense form a cube of its size.
        self._dense = plant.shape[1] <= MAX_MATRIX and plant.shape[1] ** 3 < 100 * plant.horizon * width**3
        if solver.shape:
            if plant.shape[1] > MAX_MATRIX:
                raise ValueError(f"under limits, bandwidth and at_rest take at most {MAX_MATRIX:,} samples × inputs")
            self._dense |= solver.shape.half_waves > 0
        paths = plant.impulse_response[0] != 0
        one_input_an_output = paths.sum(axis=1).max() == 1
        self._separable = solver.static and one_input_an_output and np.isinf(limits.rate).all()
        if not self._dense and plant.horizon * width**2 > MAX_ENTRIES:
            raise ValueError(
                f"under limits, horizon × (states + inputs)² must be at most {MAX_ENTRIES:,}, "
                f"not {plant.horizon * width**2:,}; dead time within a loop counts as states. "
                "Sample more slowly, or reduce the model"
            )

    def __call__(
        self, hessian: Hessian, penalty: np.ndarray, optimum: np.ndarray, start: np.ndarray, rest: np.ndarray
    ) -> np.ndarray:
        """Return one agent's input. `start` is an input within the limits, and all but `rest` are lifted."""
        if self._separable and hessian is self._model:
            return self._limits.enforce(optimum, rest)
        gain = hessian.gain.item()
        nearest = self._descend(optimum, np.zeros_like(optimum), penalty / gain, rest)
        if hessian is self._model:
            return nearest

        def gradient_at(point: np.ndarray) -> np.ndarray:
            step = point - optimum
            return hessian(step[None])[0] + penalty * step

        if self._solver.shape:  # clipping has spoilt it
            start = self._descend(self._solver.shaped(start[None], rest)[0], 0 * start, penalty / gain, rest)
        # Each program adds a point, and the best input so far is the best mixture of the points.
        points = [start, nearest]
        gradients = [gradient_at(start), gradient_at(nearest)]
        distance = np.inf
        while True:
            products = (np.array(points) - optimum) @ np.transpose(gradients)
            shares = _nearest_in_hull(products)
            best = shares @ points
            previous = distance
            distance = shares @ products @ shares
            if len(points) > MAX_PROGRAMS or distance > 0.98 * previous:
                return best
            points.append(self._descend(best, shares @ gradients / gain, penalty / gain, rest))
            gradients.append(gradient_at(points[-1]))

    def _descend(self, centre: np.ndarray, gradient: np.ndarray, penalty: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Minimise ‖F step‖² + penalty × step² + 2 gradient × step, with `centre` + step within the limits."""
        limits = self._limits
        size = len(centre)
        # The solver's tolerances are absolute, so the steps are brought to unit gain and unit size.
        unit = self._model.peak_gains**-0.5
        violation = (limits.enforce(centre, rest) - centre) / unit
        scale = max(np.abs(violation).max(), np.abs(gradient * unit).max())
        if scale == 0:
            return centre
        cost, dynamics, inputs, changes = self._program
        cost = cost + inputs.T @ sparse.diags_array(penalty * unit**2) @ inputs
        linear = (gradient * unit / scale) @ inputs
        unit = unit * scale

        # The states, which follow the inputs among the unknowns, have no bounds.
        low, high, rate = np.tile([limits.low, limits.high, limits.rate], size // len(rest))
        bounds = np.full((2, len(linear)), [[-np.inf], [np.inf]])
        bounds[:, :size] = _widened(([low, high] - centre) / unit)
        present = centre - np.r_[rest, centre[: -len(rest)]]
        change_bounds = _widened(([-rate, rate] - present) / unit)[:, np.isfinite(rate)]
        binding = np.isfinite(change_bounds).any(axis=0)  # of any other row, PIQP would complain on the terminal
        changes, change_bounds = changes[binding], change_bounds[:, binding]

        zeros = np.zeros(dynamics.shape[0])
        if self._dense:
            program = piqp.DenseSolver()
            program.setup(
                np.asfortranarray(cost),
                linear,
                dynamics.toarray("F"),
                zeros,
                changes.toarray("F"),
                *change_bounds,
                *bounds,
            )
        else:
            program = piqp.SparseSolver()
            program.setup(cost.tocsc(), linear, dynamics, zeros, changes, *change_bounds, *bounds)
        program.settings.eps_abs = program.settings.eps_duality_gap_abs = 1e-10
        status = program.solve()
        if status != piqp.PIQP_SOLVED:
            raise NoSolution(status.name)
        return limits.enforce(centre + unit * program.result.x[:size], rest)

    @cached_property
    def _program(self) -> Program:
        plant = self._model.plant
        unit = self._model.peak_gains**-0.5
        if self._dense:
            cost = self._model.matrix * np.outer(unit, unit)
            dynamics = sparse.csc_array((0, len(unit)))
        else:
            assert self._system is not None
            a, b, c, d, _ = self._system
            input_unit = unit[: plant.n_inputs]
            weights = np.sqrt(self._model.output_weights)[:, None]
            scaled = System(a, b * input_unit, weights * c, weights * d * input_unit)
            cost, dynamics = _sparse_form(_whitened(scaled, plant.horizon), self._model.sample_weights, self._dead_time)
        inputs = sparse.eye_array(len(unit), cost.shape[0], format="csr")
        if shape := self._solver.shape:
            forbidden = np.eye(len(unit)) - shape(np.eye(len(unit)))
            dynamics = sparse.vstack([dynamics, sparse.csr_array(forbidden) @ inputs], format="csc")
        differences = inputs - sparse.eye_array(len(unit), k=-plant.n_inputs) @ inputs
        rated = np.tile(np.isfinite(self._limits.rate), plant.horizon)
        return Program(cost, dynamics, inputs, differences[rated].tocsc())


def _widened(bounds: np.ndarray) -> np.ndarray:
    """Return the lower and upper `bounds` `(2, unknowns)` as an interior-point solver needs them.

    It stops just short of a bound, so it gets slightly wider ones, and its result is clipped onto the real ones.
    A bound that is far out of reach would only spoil its scaling.
    """
    outward = np.array([[-1], [1]])
    return np.where(outward * bounds < FAR, bounds + outward * SLACK, outward * np.inf)


def _advanced(system: System, samples: int, horizon: int) -> System:
    """Return the system whose outputs come earlier by its dead time, without the states that only held that."""
    a, b, c, _, _ = system
    if samples == 0:
        return system
    ahead = c @ np.linalg.matrix_power(a, samples - 1)
    dual = _whitened(System(a.T, (ahead @ a).T, b.T, (ahead @ b).T), horizon)  # it reaches what the outputs show
    return System(dual.a.T, dual.c.T, dual.b.T, dual.d.T)


def _sparse_form(system: System, weights: np.ndarray, dead_time: int) -> tuple[sparse.csc_array, sparse.csc_array]:
    """Return the cost and the dynamics, over a trial's inputs and then its states."""
    a, b, c, d = map(sparse.csr_array, system[:4])
    horizon = len(weights)
    now = sparse.diags_array(np.sqrt(weights[dead_time:]), shape=(horizon - dead_time, horizon))
    before = sparse.eye_array(horizon, k=-1)
    lifted = partial(sparse.kron, format="csc")  # the default format would store the zeros within each block
    outputs = sparse.hstack([lifted(now, d), lifted(now, c)])
    states = sparse.eye_array(horizon * len(system.a))
    dynamics = sparse.hstack([lifted(before, b), lifted(before, a) - states])
    return (outputs.T @ outputs).tocsc(), dynamics.tocsc()


def _whitened(system: System, horizon: int) -> System:
    """Return the system with uncorrelated states of like size, as an interior-point solver wants them."""
    responses = system.state_responses(horizon).swapaxes(1, 2)
    if not responses.size:
        return System.gain(system.d)
    responses = responses.reshape(-1, len(system.a))
    sizes = np.linalg.norm(responses, axis=0)
    sizes[sizes == 0] = 1
    _, singular, directions = np.linalg.svd(responses / sizes, full_matrices=False)
    reached = singular > 1e-12 * singular[0]
    into = directions[reached] / singular[reached, None] / sizes
    back = sizes[:, None] * directions[reached].T * singular[reached]
    return System(into @ system.a @ back, into @ system.b, system.c @ back, system.d)


def _nearest_in_hull(products: np.ndarray) -> np.ndarray:
    """Return the convex combination of points, with these inner products, that lies nearest to 0."""
    lengths = np.sqrt(np.maximum(np.diag(products), 1e-300))
    values, vectors = np.linalg.eigh(products / np.outer(lengths, lengths))
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    # Scaled to sum to 1, the least-squares solution of these rows is the minimum on the simplex.
    rows = np.vstack([root, lengths.min() / lengths])
    shares, _ = optimize.nnls(rows, np.eye(len(rows))[-1])
    return shares / lengths / np.sum(shares / lengths)
