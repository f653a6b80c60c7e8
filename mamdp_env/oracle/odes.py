"""The three ODEs of Lee, Lim and Kim, solved exactly.

In the eigenbasis of the Laplacian, each eigenvalue λ has a small system of its own: the variables are mixed by a matrix
`couplings(λ)`, and θ also feels Aθ + b. So no matrix over all agents and features is ever formed.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.linalg import expm

from mamdp_env import inputs
from mamdp_env.oracle.values import Projection
from mamdp_env.problem import Problem

MAX_AGENTS = 5000  # the eigendecomposition is dense


class ODE:
    """A linear ODE over each agent's `variables`, of which the first is θ."""

    def __init__(
        self, problem: Problem, variables: tuple[str, ...], couplings: Callable[[float], Any], coupling: float | None
    ) -> None:
        self.variables, self._shape = variables, (problem.n_agents, problem.n_features)
        basis, scales, drift, forcing = Projection.of(problem)
        self._basis, self._drift = basis, scales[:, None] * drift * scales
        if coupling is None:  # every agent has the mean reward, and no neighbours
            self._modes, eigenvalues = None, np.zeros(1)
            forcing = forcing.mean(axis=0, keepdims=True)
        else:
            eigenvalues, self._modes = _spectrum(problem, coupling)
            forcing = self._modes.T @ forcing
        self._forcing = forcing * scales
        self._couplings = np.array([couplings(eigenvalue) for eigenvalue in eigenvalues], dtype=np.float64)

    def solve(self, times: Any, start: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
        """Return each variable at `times`, as `(times, agents, features)`. What `start` leaves out starts at zero."""
        times = inputs.finite("times", times).ravel()
        if (times < 0).any():
            raise ValueError("times: the trajectory starts at 0, so no time may be negative")
        inputs.refuse_huge("times", (len(times), len(self.variables), *self._shape), "ask for fewer times")
        begin = self._to_modes(start)
        path = np.empty((len(times), *begin.shape))
        for mode, (couplings, x) in enumerate(zip(self._couplings, begin, strict=True)):
            rest, felt = self._rest(mode, x), x @ self._basis
            gap = (felt - rest @ self._basis).ravel()
            for index, time in enumerate(times):
                # Not eigenvectors: version 2's block is defective at λ = 1, which every star has.
                moved = (expm(time * self._block(mode)) @ gap).reshape(felt.shape) + rest @ self._basis
                path[index, mode] = moved @ self._basis.T + expm(time * couplings) @ (x - felt @ self._basis.T)
        return self._from_modes(path)

    def equilibrium(self, start: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
        """Return the very point that `start` leads to, with each variable as `(agents, features)`."""
        return self._from_modes(np.array([self._rest(mode, x) for mode, x in enumerate(self._to_modes(start))]))

    @property
    def rate(self) -> float:
        """The slowest decay: far out, the distance to the equilibrium shrinks like exp(-rate * t)."""
        return float(np.min(-self._poles(np.linalg.eigvals(self._drift)).real, initial=np.inf))

    @property
    def step_limit(self) -> float:
        """The largest constant step at which the algorithm's *mean* is stable. Sample paths need a smaller one."""
        unfelt = [0.0] * (self._basis.shape[1] < self._shape[1])
        poles = self._poles(np.append(np.linalg.eigvals(self._drift), unfelt))
        return float(np.min(-2 * poles.real / np.abs(poles) ** 2, initial=np.inf))

    def _poles(self, drifts: np.ndarray) -> np.ndarray:
        """The blocks commute with A, so each of its eigenvalues can stand in for it."""
        blocks = np.repeat(self._couplings[:, None], len(drifts), axis=1).astype(np.complex128)
        blocks[..., 0, 0] += drifts
        poles = np.linalg.eigvals(blocks).ravel()
        return poles[poles != 0]  # a conserved sum is a row of zeros, which gives an exact zero

    def _block(self, mode: int) -> np.ndarray:
        rank = len(self._drift)
        block = np.kron(self._couplings[mode], np.eye(rank))
        block[:rank, :rank] += self._drift
        return block

    def _rest(self, mode: int, x: np.ndarray) -> np.ndarray:
        """Return where one mode's variables `(variables, features)` come to rest."""
        felt = x @ self._basis
        forcing = np.zeros_like(felt)
        forcing[0] = self._forcing[mode]
        inside = _settle(self._block(mode), forcing.ravel(), felt.ravel()).reshape(felt.shape)
        return inside @ self._basis.T + _settle(self._couplings[mode], np.zeros_like(x), x - felt @ self._basis.T)

    def _to_modes(self, start: Mapping[str, Any] | None) -> np.ndarray:
        """Return `(modes, variables, features)`."""
        x = np.zeros((self._shape[0], len(self.variables), self._shape[1]))
        for name, value in (start or {}).items():
            if name not in self.variables:
                raise ValueError(f"start: there is no variable {name!r}; this ODE has {', '.join(self.variables)}")
            shape = self._shape[2 - np.ndim(value) :] if np.ndim(value) < 2 else self._shape
            x[:, self.variables.index(name)] = inputs.shaped(f"start[{name!r}]", value, shape, "(agents, features)")
        if self._modes is not None:
            return np.tensordot(self._modes.T, x, 1)
        if (x != x[0]).any():
            raise ValueError("start: the centralised ODE has one θ, so all agents must start from the same")
        return x[:1]

    def _from_modes(self, x: np.ndarray) -> dict[str, np.ndarray]:
        modes = np.ones((self._shape[0], 1)) if self._modes is None else self._modes
        return {name: modes @ x[..., slot, :] for slot, name in enumerate(self.variables)}


def _settle(matrix: np.ndarray, forcing: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Solve `matrix @ x + forcing = 0`. What has a row of zeros is conserved, and keeps its start."""
    moves, rest = matrix.any(axis=1), start.copy()
    pull = forcing[moves] + matrix[moves][:, ~moves] @ start[~moves]
    rest[moves] = np.linalg.solve(matrix[moves][:, moves], -pull)
    return rest


def _spectrum(problem: Problem, coupling: float) -> tuple[np.ndarray, np.ndarray]:
    if not inputs.finite("coupling", coupling) > 0:
        raise ValueError(f"coupling: expected a positive number, got {coupling}")
    if problem.network.flaws:
        flaws = " and ".join(sorted(problem.network.flaws))
        raise ValueError(f"network: the ODEs hold on a connected, undirected graph without faults; this has: {flaws}")
    if problem.n_agents > MAX_AGENTS:
        raise ValueError(f"network: {problem.n_agents} agents, past the ODEs' limit of {MAX_AGENTS}")
    eigenvalues, modes = np.linalg.eigh(problem.network.matrix("laplacian").toarray())
    eigenvalues[0] = 0  # the agents' mean, exactly
    return coupling * eigenvalues, modes


def centralized_ode(problem: Problem) -> ODE:
    """Equation (7): θ′ = Aθ + mean(b)."""
    return ODE(problem, ("theta",), lambda _: [[0]], None)


def v1_ode(problem: Problem, coupling: float = 1.0) -> ODE:
    """Equation (8): θ′ = Aθ + b − Lθ − Lw and w′ = Lθ, with L the Laplacian times `coupling`."""
    return ODE(problem, ("theta", "w"), lambda lam: [[-lam, -lam], [lam, 0]], coupling)


def v2_ode(problem: Problem, coupling: float = 1.0) -> ODE:
    """Equation (11): θ′ = Aθ + b − Lθ, w′ = θ − w − Lw − Lv and v′ = Lw. The estimate is w."""
    return ODE(problem, ("theta", "w", "v"), lambda lam: [[-lam, 0, 0], [1, -1 - lam, -lam], [0, lam, 0]], coupling)
