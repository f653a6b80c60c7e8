"""The one place that knows which simulation plays which kind of problem."""

import networkx as nx
from numpy.typing import DTypeLike

from mamdp_env import problems, validation
from mamdp_env.environments.local import LocalSimulation
from mamdp_env.environments.simulation import RENDER_MODES, Reward, Simulation
from mamdp_env.environments.tabular import TabularSimulation
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.problems.problem import Problem
from mamdp_env.problems.protocol import AnyProblem


def simulate(
    problem: AnyProblem | None,
    n_copies: int,
    max_cycles: int,
    message_size: int,
    show_actions: bool,
    dtype: DTypeLike,
    render_mode: str | None,
    reward: Reward,
) -> Simulation:
    """Check the arguments of `vector_env`, and return the problem's simulation."""
    if render_mode not in (None, *RENDER_MODES):
        raise ValueError(f"render_mode: expected 'human', 'rgb_array' or None, got {render_mode!r}")
    if reward not in ("own", "mean"):
        raise ValueError(f"reward: expected 'own' or 'mean', got {reward!r}")
    if problem is None:
        problem = problems.server_farm(nx.cycle_graph(4))
    if not isinstance(problem, Problem | LocalProblem):
        raise TypeError(f"problem: expected a mamdp_env.Problem or LocalProblem, got {type(problem).__name__}")
    kind = TabularSimulation if isinstance(problem, Problem) else LocalSimulation
    sizes = validation.count("num_envs", n_copies), validation.count("max_cycles", max_cycles)
    return kind(problem, problem.layout(message_size, dtype), *sizes, show_actions, reward)
