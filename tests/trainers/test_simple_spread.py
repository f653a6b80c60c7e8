import networkx as nx
import numpy as np
import pytest

import learners
from mamdp_env import Briefing

pytestmark = pytest.mark.extras


def test_agents_that_talk_approach_centralised_lstd(example):
    results = example["evaluate"]()
    errors = results.value_error.mean("seed")
    first, last = errors.isel(step=0), errors.isel(step=-1)
    assert (last / first).sel(learner="ConsensusLSTD") < 1e-6
    assert (last / first).sel(learner="DistributedTDv2") < 1e-2
    assert last.sel(learner="IndependentTD") > 3 * last.sel(learner="DistributedTDv2")


def test_the_plain_loop_ends_at_lstd_solved_by_hand(example):
    env, features = example["simple_spread"].parallel_env(N=3, local_ratio=0.5), example["features"]
    team = learners.ConsensusLSTD().start(Briefing.for_env(env, nx.path_graph(3), features, 0.8, example["policy"]))
    matrix, moment, seen = np.zeros((5, 5)), np.zeros(5), []
    for episode in range(80):
        observations, _ = env.reset(seed=episode)
        while env.agents:
            actions = team.act(observations)
            following, rewards, terminations, truncations, _ = env.step(actions)
            team.observe(observations, actions, rewards, following, terminations, truncations)
            seen.append(phi := features(observations))
            matrix += np.outer(phi, phi - 0.8 * features(following))
            moment += phi * np.mean(list(rewards.values()))
            observations = following
    np.testing.assert_allclose(team.values(seen).T, [np.array(seen) @ np.linalg.solve(matrix, moment)] * 3, rtol=0.02)
