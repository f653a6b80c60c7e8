"""The values by which control is scored: of the honest agents' mean reward, from the start distribution."""

from functools import singledispatch

import numpy as np

from mamdp_env.oracle.optimum import best_values
from mamdp_env.oracle.values import chain_values
from mamdp_env.problems.process import Process
from mamdp_env.problems.protocol import AnyProblem


@singledispatch
def start_value(problem: AnyProblem) -> float:
    """Return the value of the problem's policy."""
    raise TypeError(f"problem: a {type(problem).__name__} has no exact value")


@singledispatch
def best_start_value(problem: AnyProblem) -> float:
    """Return the value of the best joint policy."""
    raise TypeError(f"problem: a {type(problem).__name__} has no exact optimum")


start_value.register(Process, lambda problem: _from_start(problem, chain_values(problem)))
best_start_value.register(Process, lambda problem: _from_start(problem, best_values(problem)))


def _from_start(problem: Process, values: np.ndarray) -> float:
    """Return the mean over rows of values, one for the team or for each honest agent, each from its own start."""
    start = problem.start
    if start.ndim > 1:
        start = start[problem.network.honest]
    values = np.where(start > 0, values, 0)  # elsewhere an undiscounted value may not exist
    return float(np.vecdot(start, values).mean())
