import networkx as nx
import numpy as np
import pytest

import cooplab
import mamdp_env
from mamdp_env import Problem, problems

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("torch")]


def test_the_network_beats_the_best_linear_values_and_is_ranked_first(example):
    results = example["compare"](seeds=2)
    problem = problems.garnet(n_states=12, n_features=4, network=nx.cycle_graph(5), discount=0.7)
    values = np.linalg.solve(np.eye(12) - 0.7 * problem.transitions.toarray(), problem.rewards.mean(axis=0))
    root = np.sqrt(problem.visit_frequencies)
    [least_linear_error] = np.linalg.lstsq(root[:, None] * problem.features, root * values)[1]
    errors = cooplab.table(results).set_index("learner")["true_value_error"]
    assert errors["neural"] < least_linear_error <= errors["consensus LSTD"]


def test_consensus_brings_every_agent_to_the_value_of_the_mean_reward(example):
    """One state pays the agents 0 and 2. At a discount of ½ the team's value is 2, and their own are 0 and 4."""
    env = mamdp_env.parallel_env(Problem.from_chain([[1]], [[0], [2]], [[1]], 0.5, nx.path_graph(2)), max_cycles=200)
    team = example["NeuralTD"](batch=2).start(env.briefing)
    observations, _ = env.reset(seed=0)
    while env.agents:
        actions = team.act(observations)
        following, *outcome, _ = env.step(actions)
        team.observe(observations, actions, outcome[0], following, *outcome[1:])
        observations = following
    np.testing.assert_allclose(team.values([[1.0]]), [[2, 2]], atol=1e-3)
