import networkx as nx
import numpy as np
import pytest

import learners
import mamdp_env
from mamdp_env import Problem, oracle, problems

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("torch")]
FARM = problems.server_farm(nx.cycle_graph(4))


def test_ppo_closes_most_of_the_gap_to_the_best_policy(example):
    *_, actor = example["train"](FARM, rollouts=20)
    uniform, best = FARM.start @ oracle.value_function(FARM), FARM.start @ oracle.optimal_value(FARM)
    assert 0.9 < (example["exact_value"](FARM, actor) - uniform) / (best - uniform) <= 1


def test_seeded_runs_repeat(example):
    def value(seed):
        *_, actor = example["train"](FARM, rollouts=2, seed=seed)
        return example["exact_value"](FARM, actor)

    assert value(0) == value(0) != value(1)


def test_the_critic_bootstraps_truncations_and_learns_from_no_reset(example):
    """Every step pays 1, so at a discount of ½ the value is 2. A reset's row pays 0, and would lower it."""
    problem = Problem.from_chain([[1]], np.ones((2, 1)), [[1]], 0.5, nx.path_graph(2))
    envs = mamdp_env.vector_env(problem, num_envs=4, max_cycles=2, show_actions=False)
    observations, _ = envs.reset(seed=0)
    actor = example["make_actor"](observations.shape[-1], 1)
    seen, _, _, *outcomes = example["collect"](envs, actor, observations, np.zeros(4, bool))
    critic = learners.ConsensusLSTD().start(envs.briefing)
    example["criticise"](critic, envs.briefing, seen, *outcomes)
    np.testing.assert_allclose(critic.values([1.0]), 2, rtol=1e-3)
