"""The small problems on which `check` tries a learner."""

import networkx as nx
import numpy as np

from ilc_env import Fleet, Plant
from learners import Learner
from mamdp_env import Problem


def easy_problem(learner: Learner) -> Problem | Fleet:
    """Return a problem that any sound learner of this family solves."""
    family = getattr(learner, "family", "td")
    if family == "ilc":
        impulse_responses = np.tril(0.5 ** np.subtract.outer(range(6), range(6)).clip(0))
        return Fleet(n_agents=4, disturbance_variance=1.0, measurement_variance=0.001, plant=Plant(impulse_responses))
    if family == "control":
        return _matching_game()
    return _evaluation(equal_samples=getattr(learner, "needs_equal_samples", False))


def _evaluation(equal_samples: bool) -> Problem:
    """An irregular graph, on which the agents' own values lie far from the team's."""
    rng = np.random.default_rng(0)
    features = np.repeat(np.eye(3), 2, axis=0) + rng.uniform(-0.2, 0.2, (6, 3))
    rewards = rng.uniform(0, 1, (5, 6)) + np.arange(5)[:, None] + [3, 3, 0, 0, -3, -3]
    chain = rng.dirichlet(np.ones(6), 6)
    if equal_samples:  # and enough neighbours to trim
        return Problem.from_chain(chain, np.tile(rewards.mean(axis=0), (8, 1)), features, 0.7, nx.barbell_graph(4, 0))
    return Problem.from_chain(chain, rewards, features, 0.7, nx.lollipop_graph(3, 2))


def _matching_game() -> Problem:
    """The state is a fair coin, and each of two agents earns 1 for the action that matches it."""
    state, *actions, _ = np.indices((2, 2, 2, 2))
    rewards = 1.0 * (np.array(actions) == state)
    uniform = [np.full((2, 2), 0.5)] * 2
    return Problem.from_tables(np.full((2, 2, 2, 2), 0.5), rewards, uniform, np.eye(2), 0.5, nx.path_graph(2))
