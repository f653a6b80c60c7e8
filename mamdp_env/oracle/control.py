"""The values by which control is scored: of the honest agents' mean reward, from the start distribution."""

from typing import Any

import numpy as np

from mamdp_env.oracle import local
from mamdp_env.oracle.optimum import best_values
from mamdp_env.oracle.values import chain_values
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.problems.process import Process
from mamdp_env.problems.protocol import AnyProblem


def exact_cost(problem: AnyProblem) -> float:
    """Return the size of the largest table that a policy's value needs, or raise `NoExactValue`."""
    return local.plan(problem).size if isinstance(problem, LocalProblem) else 0  # a table that was built can be solved


def start_value(problem: Any) -> tuple[float, float]:
    """Return the value of the problem's policy, and a bound on its error beyond rounding."""
    if isinstance(problem, LocalProblem):
        values, error = local.policy_values(problem)
        return float(problem.start @ values), error
    return _from_start(problem, chain_values(problem)), 0.0


def best_start_value(problem: Any) -> float:
    """Return the value of the best joint policy."""
    return _from_start(problem, best_values(problem))


def _from_start(problem: Process, values: np.ndarray) -> float:
    """Return the mean over rows of values, one for the team or for each honest agent, each from its own start."""
    start = problem.start
    if start.ndim > 1:
        start = start[problem.network.honest]
    values = np.where(start > 0, values, 0)  # elsewhere an undiscounted value may not exist
    return float(np.vecdot(start, values).mean())
