"""The exact curves that a report lays over the simulated ones, as far as a few seconds' work reaches."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from scipy.integrate import cumulative_trapezoid

import ilc_env
import learners
from cooplab.running.cases import Case
from cooplab.tasks import FleetTask, ProblemTask, ValueErrors
from cooplab.theory import NotExact
from cooplab.theory.moments import Moments
from learners.td.rule import Rule
from mamdp_env import oracle

ODES: dict[type, Callable[..., oracle.ODE]] = {
    learners.DistributedTDv1: oracle.v1_ode,
    learners.DistributedTDv2: oracle.v2_ode,
}
WORK = 6e10  # arithmetic operations for all the predictions of one run; the interpreter costs about 5e5 a step


def add(cases: Sequence[Case], checkpoints: Sequence[int]) -> None:
    """Give each case its `predicted_error` and `ode_error`, where they exist."""
    for case in cases:
        if isinstance(case.task, FleetTask):
            _add_variance(case, case.task, checkpoints)
        elif case.rule and isinstance(case.task, ProblemTask):
            _add_ode(case, case.rule, case.task, checkpoints, WORK / len(cases))
            _add_prediction(case, case.rule, case.task, checkpoints, WORK / len(cases))


def elapsed(rule: Rule, checkpoints: Sequence[int]) -> np.ndarray:
    """Return the sum of the steps up to each checkpoint, which is the ODE's time, from a thousand of them at most."""
    steps = np.unique(np.geomspace(1, checkpoints[-1] + 1, 1000).round().astype(int)) - 1
    alphas = rule.timed(np.minimum(steps, checkpoints[-1] - 1))[:, 1]
    sums = cumulative_trapezoid(alphas, steps, initial=0) + (alphas[0] - alphas) / 2
    return np.interp(checkpoints, steps, sums)


def _add_variance(case: Case, task: FleetTask, checkpoints: Sequence[int]) -> None:
    learner = case.learner
    if type(learner) in (learners.IndependentKalman, learners.JointKalman):
        assumed = getattr(learner, "similarity", 0.0)
        if not (isinstance(assumed, str) or learner.robust or learner.drift_variance):
            with suppress(ValueError):  # no closed form holds for this fleet
                variance = ilc_env.oracle.variance(task.fleet, checkpoints, assumed)
                case.exact["predicted_error"] = variance.reshape(len(checkpoints), -1).mean(axis=1)


def _add_ode(case: Case, rule: Rule, task: ProblemTask, checkpoints: Sequence[int], work: float) -> None:
    learner, problem = case.learner, task.problem
    if rule.network.n_agents * len(checkpoints) * (1e6 + 1e3 * problem.n_features**3) > work:
        return
    if type(learner) is learners.CentralizedTD:
        ode = oracle.centralized_ode(problem)
    elif (
        type(learner) in ODES
        and not (problem.network.flaws or callable(learner.coupling))
        and np.isinf(learner.bound).all()
    ):
        ode = ODES[type(learner)](problem, learner.coupling)
    else:
        return
    estimates = learner.estimate(rule.Variables(**ode.solve(elapsed(rule, checkpoints))))
    case.exact["ode_error"] = ValueErrors.of(task.projection, case.exact["target"]).score(estimates)["value_error"]


def _add_prediction(case: Case, rule: Rule, task: ProblemTask, checkpoints: Sequence[int], work: float) -> None:
    n_agents, size = rule.network.n_agents, rule.size // rule.network.n_agents
    a_step = 5e5 + 10 * n_agents * size**3 + 10 * (n_agents + 4) * rule.n_features**4
    reached = [step for step in checkpoints if (step + 100) * a_step + 10 * n_agents**3 <= work]
    if task.independent and len(reached) > 1:
        with suppress(NotExact):
            case.exact["predicted_error"] = Moments(task, case.learner).curves(reached)["value_error"]
