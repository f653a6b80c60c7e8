"""What the ODE that a learner declares says about its run: the curve that it follows, and whether it could finish."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.sparse import csgraph, linalg

import learners
from cooplab.tasks.result import Result
from learners.rules import Variables
from learners.rules.rule import Rule
from mamdp_env import Network, Problem, oracle
from mamdp_env.oracle.odes import MAX_AGENTS

NETWORKED_ODES = {"v1": oracle.v1_ode, "v2": oracle.v2_ode}
DENSE_AGENTS = 300  # up to here, λ₂ is found exactly


class ODE(NamedTuple):
    name: str
    coupling: float = 1.0
    boxed: tuple[str, ...] = ()
    bound: float = np.inf


def declared_ode(learner: learners.TDLearner) -> ODE | None:
    """Return the learner's ODE. A subclass inherits it, unless it has an update of its own."""
    for kind in type(learner).__mro__:
        if kind is learners.DistributedTDv1:
            return ODE("v1", learner.coupling, ("theta", "w"), learner.bound)
        if kind is learners.DistributedTDv2:
            return ODE("v2", learner.coupling, ("v",), learner.bound)
        if kind in (learners.CentralizedTD, learners.ConsensusTD, learners.TrackingTD, learners.PushSumTD):
            return None if learner.target.trace_decay else ODE("centralized")
        if "update" in vars(kind):
            break
    return None


def ode_estimates(problem: Problem, rule: Rule, checkpoints: Sequence[int], work: float) -> np.ndarray | None:
    """Return the estimates along the rule's ODE, `(checkpoints, agents, features)`, if it has one within reach."""
    declared = declared_ode(rule.learner)
    if declared is None or rule.network.n_agents * len(checkpoints) * (1e6 + 1e3 * problem.n_features**3) > work:
        return None
    if rule.learner.centralized:
        ode = oracle.centralized_ode(problem)
    elif declared.name in NETWORKED_ODES:
        if problem.network.flaws or callable(declared.coupling) or np.isfinite(declared.bound).any():
            return None
        ode = NETWORKED_ODES[declared.name](problem, declared.coupling)
    else:
        return None  # only the agents' mean follows it
    return rule.learner.estimate(Variables(rule.names, ode.solve(_ode_times(rule, checkpoints)).__getitem__))


def convergence_notes(problem: Problem, rule: Rule, result: Result, scale: float) -> list[str]:
    """Say why a run that did not diverge may still be far from its target."""
    notes = []
    if declared := declared_ode(rule.learner):
        notes += _small_box(problem, declared)
        notes += _too_short(problem, rule, declared, result.checkpoints[-1])
    return notes or list(_little_progress(rule, result, scale))


def _ode_times(rule: Rule, checkpoints: Sequence[int]) -> np.ndarray:
    """Return the sum of the step sizes up to each checkpoint, from at most a thousand of them."""
    last = checkpoints[-1]
    steps = np.unique(np.geomspace(1, last + 1, 1000).round().astype(int)) - 1
    alphas = rule.step_sizes(np.minimum(steps, last - 1))
    sums = cumulative_trapezoid(alphas, steps, initial=0) + (alphas[0] - alphas) / 2
    return np.interp(checkpoints, steps, sums)


def _small_box(problem: Problem, declared: ODE) -> Iterator[str]:
    if np.isinf(declared.bound).all():
        return
    if problem.n_agents > MAX_AGENTS or callable(declared.coupling):
        yield "Whether its box holds the equilibrium was not checked; a box that is too small gives a wrong limit."
        return
    steady = dataclasses.replace(problem, network=Network(problem.network.incoming))
    coupling = declared.coupling * _delivery_rate(problem.network)
    equilibrium = NETWORKED_ODES[declared.name](steady, coupling).equilibrium()
    *primals, dual = (equilibrium[name] for name in declared.boxed)
    bound = np.reshape(declared.bound, (-1, 1))
    # All agents' dual variables may shift by one vector, so they fit if some shift suits every box.
    dual_fits = ((-bound - dual).max(axis=0) <= (bound - dual).min(axis=0)).all()
    if not dual_fits or any((np.abs(x) > bound).any() for x in primals):
        needed = 1.05 * np.abs([*primals, dual]).max()
        yield f"Its box cuts off the equilibrium, so it settles on a wrong value. Use bound={needed:.3g} or more."


def _too_short(problem: Problem, rule: Rule, declared: ODE, steps: int) -> Iterator[str]:
    network = problem.network
    rate = central_rate = _central_rate(problem)
    if declared.name in NETWORKED_ODES and network.n_agents > 1:
        coupling = declared.coupling(steps) if callable(declared.coupling) else declared.coupling
        connectivity = _connectivity(network) * _delivery_rate(network)
        rate = NETWORKED_ODES[declared.name](_pair(problem), coupling * connectivity / 2).rate
    time_constants = rate * _ode_times(rule, [steps])[0]
    if time_constants >= 1:
        return
    first_step, longest = rule.step_sizes(np.arange(1))[0], problem.feature_norm
    mixing_is_slowest = rate < central_rate / 2
    if mixing_is_slowest and longest > 2:
        cause = f"The features are large (up to {longest:.2g} long), so the agents mix slowly: scale them to about 1"
    elif mixing_is_slowest and rate < 0.1:
        cause = f"The network is the bottleneck (λ₂ is about {connectivity:.2g}): add links, or try ConsensusLSTD"
    elif first_step * longest**2 > 0.02:
        cause = "Some states are rare, or some features nearly dependent: take more steps, or try ConsensusLSTD"
    elif rule.learner.step_size is not None:
        cause = "The step size is small: raise it, or leave it at its default"
    elif longest < 0.5:
        cause = f"The features are tiny (at most {longest:.2g} long): scale them to a length of about 1"
    else:
        cause = f"Agents with up to {network.degrees.max()} neighbours force a small step: use a sparser graph"
    measure = f"it lasted {time_constants:.2g} time constants of its slowest mode"
    yield f"The run was too short to converge: {measure}. {cause}."


def _little_progress(rule: Rule, result: Result, scale: float) -> Iterator[str]:
    first, last = result.error[:, [0, -1]].mean(axis=0)
    if last > first / 2 > 1e-12 * scale and not rule.learner.target.own_reward:
        disagreement, error = (result.metrics[name][:, -1].mean() for name in ("consensus_error", "parameter_error"))
        if disagreement > error / 2:
            cause = "The agents still disagree: let the step size fall further, add links, or try ConsensusLSTD"
        else:
            cause = "Check the step size, and that the rule aims at its declared target"
        yield f"Its error went from {first:.3g} to {last:.3g}, so the run may be too short. {cause}."


def _delivery_rate(network: Network) -> float:
    return (1 - network.link_failure) * (1 - network.message_loss) / network.period


@functools.lru_cache(maxsize=1)
def _central_rate(problem: Problem) -> float:
    return oracle.centralized_ode(problem).rate


@functools.lru_cache(maxsize=1)
def _pair(problem: Problem) -> Problem:
    """Two linked agents have the Laplacian eigenvalues 0 and 2. Scaled, they stand in for a network's slowest modes."""
    rewards, link = np.zeros((2, problem.n_states)), [[0, 1], [1, 0]]
    return Problem.from_chain(
        problem.transitions, rewards, problem.features, problem.discount, link, problem.start, problem.terminal
    )


@functools.lru_cache(maxsize=1)
def _connectivity(network: Network) -> float:
    """Return λ₂ of the Laplacian; on a large graph a bound from above, so that a run is never called short wrongly."""
    laplacian = network.matrix("laplacian")
    if network.n_agents <= DENSE_AGENTS:
        return float(np.linalg.eigvalsh(laplacian.toarray())[1])
    hops = csgraph.dijkstra(network.incoming, indices=int(network.degrees.argmin()), unweighted=True)
    with warnings.catch_warnings(action="ignore"):  # it need not converge
        values, _ = linalg.lobpcg(laplacian, hops[:, None], Y=np.ones((len(hops), 1)), largest=False, maxiter=20)
    return float(values[0])
