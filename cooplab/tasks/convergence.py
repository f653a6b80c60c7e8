"""Notes on a run that did not diverge, but may still be far from its target."""

import functools
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csgraph, linalg

from cooplab.tasks.dynamics import NETWORKED_ODES, declared_ode, feature_gain, ode_times, scaled_ode
from learners import Averaged, LimitingODE
from learners.rules.rule import Rule
from mamdp_env import Network, Problem
from mamdp_env.oracle.odes import COUPLINGS, coupled_poles
from mamdp_env.oracle.projection import MANY_FEATURES, Projection

DENSE_AGENTS = 300  # up to here, λ₂ is found exactly


def convergence_notes(problem: Problem, projection: Projection, rule: Rule, steps: int) -> list[str]:
    """Return what the rule's ODE shows."""
    learner = rule.learner
    while isinstance(learner, Averaged):  # an average ends where its rule does, and no sooner
        learner = learner.learner
    declared = declared_ode(learner)
    if not declared:
        return []
    return [*_small_box(problem, declared), *_too_short(problem, projection, rule, declared, steps)]


def td_poles(projection: Projection) -> np.ndarray:
    """Return the eigenvalues of the agents' mean A, but for the zeros that dependent features add."""
    # A is whiten @ drift @ whiten.T, and a product's eigenvalues do not depend on its order.
    return np.linalg.eigvals(projection.whiten.T @ projection.whiten @ projection.drift)


def _slow_poles(projection: Projection) -> np.ndarray:
    """Return the poles, or of many only the one nearest 0, to about two digits."""
    if len(projection.drift) < MANY_FEATURES:
        return td_poles(projection)
    unwhiten = projection.coordinates.unwhiten
    shape = (unwhiten.shape[1],) * 2
    inverse = linalg.LinearOperator(shape, lambda vector: -projection.solve(unwhiten @ vector), dtype=float)
    return 1 / linalg.eigs(inverse, 1, v0=np.ones(shape[0]), ncv=8, tol=0.02, return_eigenvectors=False)


def _small_box(problem: Problem, declared: LimitingODE) -> Iterator[str]:
    if np.isinf(declared.bound).all():
        return
    equilibrium = _equilibrium(problem, declared)
    if equilibrium is None:
        yield "Whether its box holds the equilibrium was not checked; a box that is too small gives a wrong limit."
        return
    *primals, dual = (feature_gain(problem, declared) * equilibrium[name] for name in declared.boxed)
    bound = np.reshape(declared.bound, (-1, 1))
    # All agents' dual variables may shift by one vector, so they fit if some shift suits every box.
    dual_fits = ((-bound - dual).max(axis=0) <= (bound - dual).min(axis=0)).all()
    if not dual_fits or any((np.abs(x) > bound).any() for x in primals):
        needed = 1.05 * np.abs([*primals, dual]).max()
        yield f"Its box cuts off the equilibrium, so it settles on a wrong value. Use bound={needed:.3g} or more."


def _equilibrium(problem: Problem, declared: LimitingODE) -> dict[str, np.ndarray] | None:
    """Return where the ODE comes to rest if faults only weaken the coupling, or None if that is out of reach."""
    network = problem.network
    if callable(declared.coupling) or network.n_turns > 1:
        return None
    steady = Network(network.graph if network.is_server else network.incoming)
    try:
        return scaled_ode(problem, declared, steady, declared.coupling * _delivery_rate(network)).equilibrium()
    except ValueError:  # the team is too large
        return None


def _too_short(
    problem: Problem, projection: Projection, rule: Rule, declared: LimitingODE, steps: int
) -> Iterator[str]:
    network = problem.network
    gain = feature_gain(problem, declared)
    poles = gain**2 * _slow_poles(projection)
    rate = np.min(-poles.real, initial=np.inf)
    if declared.name in NETWORKED_ODES and network.n_agents > 1 and not problem.unlike_chains:
        coupling = declared.coupling(steps) if callable(declared.coupling) else declared.coupling
        connectivity = _connectivity(network) * _delivery_rate(network)
        # The slowest modes are the agents' mean and that of λ₂.
        couplings = np.array([COUPLINGS[declared.name](eigenvalue) for eigenvalue in (0, coupling * connectivity)])
        rate = np.min(-coupled_poles(couplings, poles).real, initial=np.inf)
    time_constants = rate * ode_times(rule, [steps])[0]
    if 0 <= time_constants < 1:
        yield f"The run was too short to converge: it lasted {time_constants:.2g} time constants of its slowest mode."


def _delivery_rate(network: Network) -> float:
    return (1 - network.link_failure) * (1 - network.message_loss) / network.period


@functools.lru_cache(maxsize=1)
def _connectivity(network: Network) -> float:
    """Return λ₂ of the Laplacian; on a large graph a bound from above, so that a run is never called short wrongly."""
    if network.is_server:
        return 1.0
    first, *others = (network.matrix("laplacian", turn) for turn in range(network.n_turns))
    laplacian = sum(others, first) / network.n_turns
    if network.n_agents <= DENSE_AGENTS:
        return float(np.linalg.eigvalsh(laplacian.toarray())[1])
    hops = csgraph.dijkstra(network.incoming, indices=int(network.degrees.argmin()), unweighted=True)
    with warnings.catch_warnings(action="ignore"):  # it need not converge
        values, _ = linalg.lobpcg(laplacian, hops[:, None], Y=np.ones((len(hops), 1)), largest=False, maxiter=20)
    return float(values[0])
