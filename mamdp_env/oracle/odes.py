"""The three ODEs of Lee, Lim and Kim, solved exactly.

In the eigenbasis of the Laplacian, each eigenvalue λ has a small system of its own: the variables are mixed by a matrix
`couplings(λ)`, and θ also feels Aθ + b. So no matrix over all agents and features is formed, unless the agents' A
differ. They then tie the modes together, into one system.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import expm

from mamdp_env import validation
from mamdp_env.oracle.projection import Projection
from mamdp_env.problems.process import Process

MAX_AGENTS = 5000  # the eigendecomposition is dense
MAX_COUPLED = 2000  # unknowns in the one system of unlike chains

Start = Mapping[str, ArrayLike]

#: Each ODE's matrix over its variables, θ first, in a mode of the Laplacian with this eigenvalue.
COUPLINGS: dict[str, Callable[[float], ArrayLike]] = {
    "centralized": lambda _: [[0]],
    "v1": lambda lam: [[-lam, -lam], [lam, 0]],
    "v2": lambda lam: [[-lam, 0, 0], [1, -1 - lam, -lam], [0, lam, 0]],
}


class ODE:
    """A linear ODE over each agent's `variables`, of which the first is θ. `v1_ode` and its siblings build one.

    Parameters
    ----------
    problem : Problem
    variables : tuple of str
    couplings : callable
        From an eigenvalue of the Laplacian to the matrix `(variables, variables)` that mixes them in that mode.
    coupling : float or None
        Multiplies the Laplacian. With None there is no network: all have the mean system, and the mean start.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> ode = v1_ode(problems.boyan_chain([[0, 1], [1, 0]]))
    >>> ode.equilibrium()["theta"].round(6) + 0
    array([[-24., -16.,  -8.,   0.],
           [-24., -16.,  -8.,   0.]])
    """

    def __init__(
        self,
        problem: Process,
        variables: tuple[str, ...],
        couplings: Callable[[float], ArrayLike],
        coupling: float | None,
    ) -> None:
        problem = problem.as_chain()
        self.variables = variables
        self._shape = (problem.n_agents, problem.n_features)
        projection = Projection.of(problem)
        # A acts within `basis`. The other directions of θ feel only the couplings.
        self._basis, triangle = np.linalg.qr(projection.whiten)
        if coupling is None:  # the one mode is the agents' mean
            eigenvalues = np.zeros(1)
            self._modes = np.full((problem.n_agents, 1), problem.n_agents**-0.5)
            drifts = projection.drift[None]
            forcing = np.tile(projection.mean_forcing, (problem.n_agents, 1))
        else:
            eigenvalues, self._modes = _spectrum(problem, coupling)
            drifts = projection.drifts
            forcing = projection.forcing
        drifts = triangle @ drifts @ triangle.T
        forcing = self._modes.T @ forcing @ triangle.T
        by_mode = np.array([couplings(eigenvalue) for eigenvalue in eigenvalues], dtype=np.float64)

        # A system holds one mode, or all. Its rows are each variable in each of its modes, θ's first.
        self._modes_a_system = len(drifts)
        self._couplings = by_mode
        self._drift = drifts[0]
        if len(drifts) > 1:
            self._couplings, self._drift = _coupled(by_mode, drifts, self._modes)
        self._forcing = forcing.reshape(len(self._couplings), self._modes_a_system, -1)

    def __repr__(self) -> str:
        return f"ODE({', '.join(self.variables)}; {self._shape[0]} agents, {self._shape[1]} features)"

    def solve(self, times: ArrayLike, start: Start | None = None) -> dict[str, np.ndarray]:
        """Return the trajectory.

        Parameters
        ----------
        times : (times,)
        start : dict from a variable's name to (features,) or (agents, features), optional
            What it leaves out starts at zero.

        Returns
        -------
        dict from each variable's name to (times, agents, features)
        """
        times = validation.finite("times", times).ravel()
        if (times < 0).any():
            raise ValueError("times: the trajectory starts at 0, so no time may be negative")
        validation.refuse_huge("times", (len(times), len(self.variables), *self._shape), "ask for fewer times")
        starts = self._to_systems(start)
        path = np.empty((len(times), *starts.shape))
        for system, (couplings, x) in enumerate(zip(self._couplings, starts, strict=True)):
            matrix = self._matrix(system)
            inside = x @ self._basis
            outside = x - inside @ self._basis.T
            equilibrium = self._equilibrium(system, x) @ self._basis
            for index, time in enumerate(times):
                # Not eigenvectors: version 2's block is defective at λ = 1, which every star has.
                gap = (expm(time * matrix) @ (inside - equilibrium).ravel()).reshape(inside.shape)
                path[index, system] = (equilibrium + gap) @ self._basis.T + expm(time * couplings) @ outside
        return self._to_agents(path)

    def equilibrium(self, start: Start | None = None) -> dict[str, np.ndarray]:
        """Return the point that `start` leads to if `rate` is positive, with each variable `(agents, features)`."""
        starts = self._to_systems(start)
        return self._to_agents(np.array([self._equilibrium(system, x) for system, x in enumerate(starts)]))

    @property
    def rate(self) -> float:
        """The slowest decay: the distance to the equilibrium ends up like exp(-rate * t). Negative if it grows."""
        return float(np.min(-self._poles().real, initial=np.inf))

    @property
    def step_limit(self) -> float:
        """The largest constant step at which the algorithm's *mean* is stable. Sample paths need a smaller one."""
        poles = self._poles()
        if self._basis.shape[1] < self._shape[1]:
            poles = np.append(poles, _nonzero_eigenvalues(self._couplings))
        limits = -2 * poles.real / np.abs(poles) ** 2
        return max(0.0, float(limits.min(initial=np.inf)))

    def _poles(self) -> np.ndarray:
        if self._modes_a_system > 1:
            return _nonzero_eigenvalues(self._matrix(0))
        return coupled_poles(self._couplings, np.linalg.eigvals(self._drift))

    def _matrix(self, system: int) -> np.ndarray:
        matrix = np.kron(self._couplings[system], np.eye(self._basis.shape[1]))
        matrix[: len(self._drift), : len(self._drift)] += self._drift
        return matrix

    def _equilibrium(self, system: int, start: np.ndarray) -> np.ndarray:
        """Return where one system's rows `(rows, features)` come to rest."""
        inside = start @ self._basis
        outside = start - inside @ self._basis.T
        forcing = np.zeros_like(inside)
        forcing[: self._modes_a_system] = self._forcing[system]
        inside = _settle(self._matrix(system), forcing.ravel(), inside.ravel()).reshape(inside.shape)
        return inside @ self._basis.T + _settle(self._couplings[system], np.zeros_like(outside), outside)

    def _to_systems(self, start: Start | None) -> np.ndarray:
        """Return `(systems, rows, features)`."""
        x = np.zeros((self._shape[0], len(self.variables), self._shape[1]))
        for name, value in (start or {}).items():
            if name not in self.variables:
                raise ValueError(f"start: there is no variable {name!r}; this ODE has {', '.join(self.variables)}")
            shape = self._shape[2 - np.ndim(value) :] if np.ndim(value) < 2 else self._shape
            x[:, self.variables.index(name)] = validation.shaped(f"start[{name!r}]", value, shape, "(agents, features)")
        x = np.tensordot(self._modes.T, x, 1)
        return x if self._modes_a_system == 1 else x.swapaxes(0, 1).reshape(1, -1, self._shape[1])

    def _to_agents(self, x: np.ndarray) -> dict[str, np.ndarray]:
        parts = np.split(x, len(self.variables), axis=-2)
        by_mode = (*x.shape[:-3], self._modes.shape[1], self._shape[1])
        return {name: self._modes @ part.reshape(by_mode) for name, part in zip(self.variables, parts, strict=True)}


def centralized_ode(problem: Process) -> ODE:
    """Return equation (7): θ′ = mean(A)θ + mean(b), over the honest agents.

    Parameters
    ----------
    problem : Problem

    Examples
    --------
    >>> from mamdp_env import problems
    >>> centralized_ode(problems.baird([[0]])).rate < 0
    True
    """
    return ODE(problem, ("theta",), COUPLINGS["centralized"], None)


def v1_ode(problem: Process, coupling: float = 1.0) -> ODE:
    """Return equation (8): θ′ = Aθ + b − Lθ − Lw and w′ = Lθ.

    Parameters
    ----------
    problem : Problem
        Its network must be connected, undirected and free of faults.
    coupling : float
        L is the Laplacian times this.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> v1_ode(problems.boyan_chain([[0, 1], [1, 0]]))
    ODE(theta, w; 2 agents, 4 features)
    """
    return ODE(problem, ("theta", "w"), COUPLINGS["v1"], coupling)


def v2_ode(problem: Process, coupling: float = 1.0) -> ODE:
    """Return equation (11): θ′ = Aθ + b − Lθ, w′ = θ − w − Lw − Lv and v′ = Lw. The estimate is w.

    Parameters
    ----------
    problem, coupling
        As in `v1_ode`. On unlike chains this equilibrium is not θ*.

    Examples
    --------
    >>> from mamdp_env import problems
    >>> v2_ode(problems.boyan_chain([[0, 1], [1, 0]]))
    ODE(theta, w, v; 2 agents, 4 features)
    """
    return ODE(problem, ("theta", "w", "v"), COUPLINGS["v2"], coupling)


def coupled_poles(couplings: np.ndarray, poles: np.ndarray) -> np.ndarray:
    """Return the ODE's poles in the modes with these `couplings`, given A's. A commutes with them all."""
    blocks = np.repeat(couplings[:, None], len(poles), axis=1).astype(np.complex128)
    blocks[..., 0, 0] += poles
    return _nonzero_eigenvalues(blocks)


def _spectrum(problem: Process, coupling: float) -> tuple[np.ndarray, np.ndarray]:
    coupling = validation.positive("coupling", coupling)
    flaws = " and ".join(sorted(problem.network.flaws_for(["laplacian"])))
    if flaws:
        raise ValueError(f"network: the ODEs hold on a connected, undirected graph without faults; this has: {flaws}")
    if problem.n_agents > MAX_AGENTS:
        raise ValueError(f"network: {problem.n_agents} agents, past the ODEs' limit of {MAX_AGENTS}")
    eigenvalues, modes = np.linalg.eigh(problem.network.matrix("laplacian").toarray())
    eigenvalues[0] = 0  # the agents' mean, exactly
    return coupling * eigenvalues, modes


def _coupled(couplings: np.ndarray, drifts: np.ndarray, modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the couplings and the drift of the one system that holds all modes."""
    (n_agents, n_variables, _) = couplings.shape
    rank = drifts.shape[1]
    if n_agents * n_variables * rank > MAX_COUPLED:
        raise ValueError(
            f"problem: on unlike chains the ODE is one dense system, and its {n_agents * n_variables * rank:,} "
            f"unknowns are past the limit of {MAX_COUPLED:,}; use fewer agents or features"
        )
    joined = np.einsum("muv,mn->umvn", couplings, np.eye(n_agents)).reshape(1, n_variables * n_agents, -1)
    drift = np.einsum("am,an,aij->minj", modes, modes, drifts, optimize=True)
    return joined, drift.reshape(n_agents * rank, n_agents * rank)


def _settle(matrix: np.ndarray, forcing: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Solve `matrix @ x + forcing = 0`. What has a row of zeros is conserved, and keeps its start."""
    moves = matrix.any(axis=1)
    equilibrium = start.copy()
    pull = forcing[moves] + matrix[moves][:, ~moves] @ start[~moves]
    equilibrium[moves] = np.linalg.solve(matrix[moves][:, moves], -pull)
    return equilibrium


def _nonzero_eigenvalues(matrices: np.ndarray) -> np.ndarray:
    eigenvalues = np.linalg.eigvals(matrices).ravel()
    return eigenvalues[eigenvalues != 0]  # a conserved sum is a row of zeros, which gives an exact zero
