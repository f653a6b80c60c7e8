"""The one place that knows which simulation plays which kind of problem."""

import networkx as nx
from numpy.typing import DTypeLike

from mamdp_env import problems, validation
from mamdp_env.environments.local import LocalSimulation
from mamdp_env.environments.simulation import RENDER_MODES, Reward, Simulation
from mamdp_env.environments.tabular import TabularSimulation
from mamdp_env.problems.local.problem import LocalProblem
from mamdp_env.problems.observations import TabularLayout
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
    n_copies = validation.count("num_envs", n_copies)
    max_cycles = validation.count("max_cycles", max_cycles)
    if problem is None:
        problem = problems.server_farm(nx.cycle_graph(4))
    if isinstance(problem, LocalProblem):
        return LocalSimulation(problem, problem.layout(message_size, dtype), n_copies, max_cycles, show_actions, reward)
    if not isinstance(problem, Problem):
        raise TypeError(f"problem: expected a mamdp_env.Problem or LocalProblem, got {type(problem).__name__}")
    layout = TabularLayout(problem, message_size, dtype)
    return TabularSimulation(problem, layout, n_copies, max_cycles, show_actions, reward)
