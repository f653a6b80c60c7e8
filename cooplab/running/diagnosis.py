"""Says when a result needs a second look, and why."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csgraph, linalg

import learners
from cooplab.running.cases import Case, log_grid
from cooplab.running.jobs import Job, Outcome, choose_engine
from cooplab.running.overlays import ODES, elapsed
from cooplab.tasks import ProblemTask
from learners.td.distributed import DistributedTD
from mamdp_env import Network, Problem, oracle
from mamdp_env.oracle.odes import MAX_AGENTS

TRIAL_STEPS = 5000
_PLAIN = (learners.CentralizedTD, learners.ConsensusTD, learners.TrackingTD, learners.PushSumTD)


def notes(case: Case, seeds: Sequence[int], checkpoints: Sequence[int]) -> list[str]:
    """Return what the user should know about this case."""
    outcome, rule = case.outcome(seeds), case.rule
    found = [f"In seed {seed}: {note}" for seed, note in zip(seeds, outcome["notes"], strict=True) if note][:3]
    if rule and rule.obstacle:
        found.append(f"It runs slowly, agent by agent, because its rule does not trace: {rule.obstacle}.")
    if rule and rule.caveat:
        found.append(rule.caveat)
    independent = isinstance(case.task, ProblemTask) and case.task.independent
    if independent and rule and rule.update and any(node.key == "first" for node in rule.update.reads("sample")):
        found.append('It reads sample.first, which all independent samples set. For traces, use sampling="markov".')
    if outcome["diverged"].any():
        advice = _stable_step(case, seeds[int(outcome["diverged"].argmax())], checkpoints[-1])
        return [*found, f"It diverged in {outcome['diverged'].sum()} of {len(seeds)} seeds.{advice}"]
    if rule and isinstance(case.task, ProblemTask):
        found += [*_box(case, case.task), *_too_short(case, case.task, checkpoints[-1])]
        found = found or list(_little_progress(case, case.task, outcome))
    return found


def _stable_step(case: Case, seed: int, steps: int) -> str:
    """Try constant steps from the default down. The limit of the mean dynamics is no guide: paths diverge below it."""
    if case.rule is None:
        return ""
    steps = TRIAL_STEPS if case.rule.update and isinstance(case.task, ProblemTask) else min(steps, TRIAL_STEPS)
    step = min(case.rule.first_default_step(case.task.briefing), case.rule.timed(np.arange(1))[0, 1] / 2 or np.inf)
    for step in (float(f"{0.95 * step / 4**cut:.2g}") for cut in range(6)):
        try:
            learner = dataclasses.replace(case.learner, step_size=step)
            trial = Job(case.task, learner, choose_engine("auto", case.rule, steps, 1), (seed,), log_grid(steps)).run()
        except Exception:  # it takes no step size, or fails with this one
            return ""
        errors = trial["value_error"][0]
        if errors.max() <= max(case.task.scorer(learner, (seed,), steps).scale, errors[0]):
            return f" Try step_size={step:g}, which was stable in a trial of {steps:,} steps."
    return " Far smaller steps diverged too, so look at the rule and its other settings."


def _box(case: Case, task: ProblemTask) -> Iterator[str]:
    learner, problem = case.learner, task.problem
    if not isinstance(learner, DistributedTD) or type(learner) not in ODES or np.isinf(learner.bound).all():
        return
    if problem.n_agents > MAX_AGENTS or callable(learner.coupling):
        yield "Whether its box holds the equilibrium was not checked; a box that is too small gives a wrong limit."
        return
    steady = dataclasses.replace(problem, network=Network(problem.network.incoming))
    rest = ODES[type(learner)](steady, learner.coupling * _delivery(problem.network)).equilibrium()
    dual, bound = rest[learner.variables[-1]], np.reshape(learner.bound, (-1, 1))
    # All agents' dual variables may shift by one vector, so they fit if some shift suits every box.
    fits = ((-bound - dual).max(axis=0) <= (bound - dual).min(axis=0)).all()
    theta = np.abs(rest["theta"]) if type(learner) is learners.DistributedTDv1 else np.zeros(1)
    if not fits or (theta > bound).any():
        needed = 1.05 * max(np.abs(dual).max(), theta.max())
        yield f"Its box cuts off the equilibrium, so it settles on a wrong value. Use bound={needed:.3g} or more."


def _too_short(case: Case, task: ProblemTask, steps: int) -> Iterator[str]:
    assert case.rule is not None
    learner, network = case.learner, task.problem.network
    if isinstance(learner, DistributedTD) and type(learner) in ODES and network.n_agents > 1:
        coupling = learner.coupling(steps) if callable(learner.coupling) else learner.coupling
        connectivity = _connectivity(network) * _delivery(network)
        rate = ODES[type(learner)](_pair(task), coupling * connectivity / 2).rate
    elif type(learner) in (*ODES, *_PLAIN) and not learner.target.trace_decay:
        rate = _central_rate(task)
    else:
        return
    reach = rate * elapsed(case.rule, [steps])[0]
    if reach >= 1:
        return
    first_step, longest = case.rule.timed(np.arange(1))[0, 1], task.problem.feature_norm
    mixing_is_slowest = rate < _central_rate(task) / 2
    if mixing_is_slowest and longest > 2:
        cause = f"The features are large (up to {longest:.2g} long), so the agents mix slowly: scale them to about 1"
    elif mixing_is_slowest and rate < 0.1:
        cause = f"The network is the bottleneck (λ₂ is about {connectivity:.2g}): add links, or try ConsensusLSTD"
    elif first_step * longest**2 > 0.02:
        cause = "Some states are rare, or some features nearly dependent: take more steps, or try ConsensusLSTD"
    elif learner.step_size is not None:
        cause = "The step size is small: raise it, or leave it at its default"
    elif longest < 0.5:
        cause = f"The features are tiny (at most {longest:.2g} long): scale them to a length of about 1"
    else:
        cause = f"Agents with up to {network.degrees.max()} neighbours force a small step: use a sparser graph"
    measure = f"its slowest mode's rate times the sum of the steps is {reach:.2g}, below 1"
    yield f"The run was too short to converge: {measure}. {cause}."


def _little_progress(case: Case, task: ProblemTask, outcome: Outcome) -> Iterator[str]:
    first, last = outcome["value_error"][:, [0, -1]].mean(axis=0)
    if last > first / 2 > 1e-12 * task.scale and not case.learner.target.own_reward:
        apart = outcome["consensus_error"][:, -1].mean() > outcome["parameter_error"][:, -1].mean() / 2
        cause = "The agents still disagree: let the step size fall further, add links, or try ConsensusLSTD"
        cause = cause if apart else "Check the step size, and that the rule aims at its declared target"
        yield f"Its error went from {first:.3g} to {last:.3g}, so the run may be too short. {cause}."


def _delivery(network: Network) -> float:
    return (1 - network.link_failure) * (1 - network.message_loss) / network.period


@functools.lru_cache(maxsize=1)
def _central_rate(task: ProblemTask) -> float:
    return oracle.centralized_ode(task.problem).rate


@functools.lru_cache(maxsize=1)
def _pair(task: ProblemTask) -> Problem:
    """Two linked agents have the Laplacian eigenvalues 0 and 2. Scaled, they stand in for a network's slowest modes."""
    problem = task.problem
    rewards, link = np.zeros((2, problem.n_states)), [[0, 1], [1, 0]]
    return Problem.from_chain(
        problem.transitions, rewards, problem.features, problem.discount, link, problem.start, problem.terminal
    )


@functools.lru_cache(maxsize=1)
def _connectivity(network: Network) -> float:
    """Return λ₂ of the Laplacian; on a large graph a bound from above, so that a run is never called short wrongly."""
    laplacian = network.matrix("laplacian")
    if network.n_agents <= 300:
        return float(np.linalg.eigvalsh(laplacian.toarray())[1])
    hops = csgraph.dijkstra(network.incoming, indices=int(network.degrees.argmin()), unweighted=True)
    with warnings.catch_warnings(action="ignore"):  # it need not converge
        values, _ = linalg.lobpcg(laplacian, hops[:, None], Y=np.ones((len(hops), 1)), largest=False, maxiter=20)
    return float(values[0])
