"""The input within limits that is nearest to the best one, by PIQP's interior-point method."""

from functools import cached_property

import numpy as np
import piqp
from scipy import optimize, sparse

from ilc_env.plant import MAX_MATRIX
from ilc_env.systems import System
from learners.ilc.limits import Limits
from learners.ilc.objective import Objective
from learners.ilc.solver import Solver

MAX_ROUNDS = 4
SLACK = 1e-8
FAR = 1e5
MAX_ENTRIES = 50_000_000  # samples × (states + inputs)²


class NoSolution(Exception):
    """The solver gave up on one agent's problem."""


class Projection:
    """Minimises the distance from the unconstrained optimum, in the objective's own metric, within the limits.

    The quadratic program uses the model's metric. With the states among its unknowns it is sparse, and its cost is
    linear in the samples. Where the machine differs from the model, a few programs are steps of an outer iteration.
    """

    def __init__(self, solver: Solver, limits: Limits) -> None:
        self.solver = solver
        self.limits = limits
        plant = solver.plant
        width = len(plant.system.a) + plant.n_inputs if plant.system else plant.shape[1]
        # Each sample of the sparse form costs about a cube of its width, and the dense form a cube of its size.
        self.dense = plant.shape[1] <= MAX_MATRIX and plant.shape[1] ** 3 < 100 * plant.horizon * width**3
        paths = plant.impulse_response[0] != 0
        self._separable = solver.static and paths.sum(axis=1).max() == 1 and np.isinf(limits.rate).all()
        if limits.exist and not self.dense and plant.horizon * width**2 > MAX_ENTRIES:
            raise ValueError(
                f"under limits, horizon × (states + inputs)², dead time included, must be at most {MAX_ENTRIES:,}, "
                f"not {plant.horizon * width**2:,}; sample more slowly, or reduce the model"
            )

    def __call__(
        self, objective: Objective, penalty: np.ndarray, optimum: np.ndarray, start: np.ndarray, rest: np.ndarray
    ) -> np.ndarray:
        """Return one agent's input. `penalty` is `(inputs,)`, and `start` is an input within the limits."""
        lifted_penalty = self.solver.lifted(penalty)

        def hessian(step: np.ndarray) -> np.ndarray:
            return objective.hessian(step[None])[0] + lifted_penalty * step

        if self._separable and objective.correction is None:
            return self.limits.enforce(optimum, rest)
        gain = 1.0 if objective.correction is None else objective.correction.gain.item()
        nearest = self._descend(optimum, np.zeros_like(optimum), penalty / gain, rest)
        if objective.correction is None:
            return nearest

        points = [start, nearest]
        gradients = [hessian(point - optimum) for point in points]
        distance = np.inf
        for round_ in range(MAX_ROUNDS):
            products = (np.array(points) - optimum) @ np.transpose(gradients)
            shares = _nearest_in_hull(products)
            best, gradient = shares @ points, shares @ gradients
            previous, distance = distance, shares @ products @ shares
            if round_ == MAX_ROUNDS - 1 or distance > 0.98 * previous:
                break
            points.append(self._descend(best, gradient / gain, penalty / gain, rest))
            gradients.append(hessian(points[-1] - optimum))
        return best

    def _descend(self, centre: np.ndarray, gradient: np.ndarray, penalty: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Minimise ‖F step‖² + penalty × step² + 2 gradient × step, with `centre` + step within the limits."""
        lifted, limits = self.solver.lifted, self.limits
        size, channels = len(centre), len(rest)
        # The solver's tolerances are absolute, so the steps are brought to unit gain and unit size.
        unit = lifted(self.solver.peak_gains**-0.5)
        scale = max(np.abs((limits.enforce(centre, rest) - centre) / unit).max(), np.abs(gradient * unit).max())
        if scale == 0:
            return centre
        linear, unit = gradient * unit / scale, unit * scale
        diagonal = sparse.diags_array(lifted(penalty / self.solver.peak_gains))
        low, high = (lifted(limits.low) - centre) / unit, (lifted(limits.high) - centre) / unit

        rated = np.isfinite(lifted(limits.rate))
        differences = (sparse.eye_array(size) - sparse.eye_array(size, k=-channels)).tocsr()[rated]
        changes = centre - np.r_[rest, centre[:-channels]]
        slowest, fastest = (((sign * lifted(limits.rate) - changes) / unit)[rated] for sign in (-1, 1))

        # An interior point stops just short of a limit. Past a slightly wider one, it is clipped onto the real one.
        # A limit that is far out of reach would only spoil the scaling.
        low, slowest = (np.where(bound > -FAR, bound - SLACK, -np.inf) for bound in (low, slowest))
        high, fastest = (np.where(bound < FAR, bound + SLACK, np.inf) for bound in (high, fastest))

        if self.dense:
            program = piqp.DenseSolver()
            cost = np.asfortranarray(self._dense_cost + diagonal)
            program.setup(cost, linear, None, None, differences.toarray("F"), slowest, fastest, low, high)
            inputs = np.arange(size)
        else:
            program = piqp.SparseSolver()
            cost, dynamics, inputs = self._sparse_form
            pick = sparse.eye_array(cost.shape[0], format="csr")[inputs]
            lowest, highest = np.full((2, cost.shape[0]), [[-np.inf], [np.inf]])
            lowest[inputs], highest[inputs] = low, high
            cost = (cost + pick.T @ diagonal @ pick).tocsc()
            zeros, rates = np.zeros(dynamics.shape[0]), (differences @ pick).tocsc()
            program.setup(cost, linear @ pick, dynamics, zeros, rates, slowest, fastest, lowest, highest)
        program.settings.eps_abs = program.settings.eps_duality_gap_abs = 1e-10
        status = program.solve()
        if status != piqp.PIQP_SOLVED:
            raise NoSolution(status.name)
        return limits.enforce(centre + unit * program.result.x[inputs], rest)

    @cached_property
    def _dense_cost(self) -> np.ndarray:
        unit = self.solver.lifted(self.solver.peak_gains**-0.5)
        return self.solver.model_hessian * np.outer(unit, unit)

    @cached_property
    def _sparse_form(self) -> tuple[sparse.csc_array, sparse.csc_array, np.ndarray]:
        """The cost and the dynamics over each sample's states and then its inputs, and where the inputs stand."""
        plant = self.solver.plant
        assert plant.system is not None
        a, b, c, d, _ = plant.system
        unit, weights = self.solver.peak_gains**-0.5, np.sqrt(self.solver.output_weights)[:, None]
        a, b, c, d, _ = _whitened(System(a, b * unit, weights * c, weights * d * unit), plant.horizon)
        now, before = sparse.eye_array(plant.horizon), sparse.eye_array(plant.horizon, k=-1)
        output, transition = np.hstack([c, d]), np.hstack([a, b])
        cost = sparse.kron(now, sparse.csr_array(output.T @ output), "csc")
        states = sparse.kron(now, sparse.csr_array(np.eye(*transition.shape)), "csc")
        dynamics = states - sparse.kron(before, sparse.csr_array(transition), "csc")
        inputs = np.flatnonzero(np.arange(cost.shape[0]) % output.shape[1] >= len(a))
        return cost, dynamics, inputs


def _whitened(system: System, horizon: int) -> System:
    """Return the system with uncorrelated states of like size, as an interior-point solver wants them."""
    responses = system.state_responses(horizon).swapaxes(1, 2)
    if not responses.size:
        return system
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
    shares, _ = optimize.nnls(np.vstack([root, lengths.min() / lengths]), np.eye(len(root) + 1)[-1])
    return shares / lengths / np.sum(shares / lengths)
