"""The ODE that a learner declares, on a given problem, and the curve that its run should follow."""

from collections.abc import Sequence

import numpy as np
from scipy.integrate import cumulative_trapezoid

from learners import LimitingODE, TDLearner
from learners.rules import Variables
from learners.rules.rule import Rule
from mamdp_env import Network, Problem, oracle

NETWORKED_ODES = {"v1": oracle.v1_ode, "v2": oracle.v2_ode}


def declared_ode(learner: TDLearner) -> LimitingODE | None:
    """Return the learner's ODE. A subclass inherits it, unless it has an update of its own."""
    nearest = next(kind for kind in type(learner).__mro__ if {"ode", "update"} & vars(kind).keys())
    return learner.ode if "ode" in vars(nearest) else None


def ode_estimates(problem: Problem, rule: Rule, checkpoints: Sequence[int], work: float) -> np.ndarray | None:
    """Return the estimates along the rule's ODE, `(checkpoints, agents, features)`, if it has one within reach."""
    declared = declared_ode(rule.learner)
    if declared is None or callable(declared.coupling) or np.isfinite(declared.bound).any():
        return None
    if declared.name not in NETWORKED_ODES and not rule.learner.centralized:
        return None  # only the agents' mean follows it
    n_agents = 1 if rule.learner.centralized else problem.n_agents
    coupled = n_agents if problem.unlike_chains else 1  # agents in one linear system
    exponentials = n_agents // coupled * len(checkpoints)
    if exponentials * (1e6 + 1e3 * (coupled * problem.n_features) ** 3) > work:
        return None
    gain = feature_gain(problem, declared)
    try:
        if rule.learner.centralized:
            ode = oracle.centralized_ode(problem)
        else:
            ode = scaled_ode(problem, declared, problem.network, declared.coupling)
    except ValueError:  # the network has faults, or is too large
        return None
    path = ode.solve(ode_times(rule, checkpoints), start={name: x / gain for name, x in rule.initial.items()})
    return rule.learner.estimate(Variables(rule.names, lambda name: gain * path[name]))


def feature_gain(problem: Problem, declared: LimitingODE) -> float:
    """Return the factor by which the rule scales the features. Its variables are the ODE's times that."""
    return declared.gain(problem.feature_norm or 1.0)


def scaled_ode(problem: Problem, declared: LimitingODE, network: Network, coupling: float) -> oracle.ODE:
    gain = feature_gain(problem, declared)
    if gain != 1 or network is not problem.network:
        definition = problem.definition()
        problem = Problem(**definition | {"features": gain * np.asarray(definition["features"]), "network": network})
    return NETWORKED_ODES[declared.name](problem, coupling)


def ode_times(rule: Rule, checkpoints: Sequence[int]) -> np.ndarray:
    """Return the sum of the step sizes up to each checkpoint, from at most a thousand of them."""
    last = checkpoints[-1]
    steps = np.unique(np.geomspace(1, last + 1, 1000).round().astype(int)) - 1
    alphas = rule.step_sizes(np.minimum(steps, last - 1))
    sums = cumulative_trapezoid(alphas, steps, initial=0) + (alphas[0] - alphas) / 2
    return np.interp(checkpoints, steps, sums)
