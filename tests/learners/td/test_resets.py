"""A team learns from no reset of a vector environment, and loses no real step."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import learners
import mamdp_env
from mamdp_env import Problem


@pytest.mark.parametrize("shared_state", [True, False])
def test_the_standard_loop_on_a_vector_environment_learns_from_no_reset(shared_state, tmp_path):
    """From state 0 the chain pays 1 and moves on, and then pays 2 and ends. A reset's row would pay 0."""
    chain = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    features = np.array([[1.0, 0], [0, 1], [1, 1]])
    problem = Problem.from_chain(chain, [[1, 2, 0]] * 3, features, 0.5, nx.path_graph(3), start=[1, 0, 0], terminal=[2])
    envs = mamdp_env.vector_env(problem.replace(shared_state=shared_state), num_envs=4, max_cycles=5)
    learner = learners.ConsensusTD(step_size=0.2, trace_decay=0.5)
    team, (observations, _) = learner.start(envs.briefing), envs.reset(seed=0)
    for step in range(120):
        if step % 7 == 0:
            team.save(tmp_path / "team")
            team = learner.start(envs.briefing)
            team.load(tmp_path / "team")
        actions = team.act(observations)
        following, rewards, terminations, truncations, _ = envs.step(actions)
        team.observe(observations, actions, rewards, following, terminations, truncations)
        observations = following
    assert team.steps == 4 * (80 if shared_state else 100)
    assert_allclose(team.estimate, [[1 + 0.5 * 2, 2]] * 3, rtol=1e-9)


@pytest.mark.parametrize(("n_states", "max_cycles"), [(1, 1), (1, 5), (3, 1), (3, 5)])
@pytest.mark.parametrize("by_hand", [np.ones(4, bool), np.arange(4) < 2], ids=["all", "some"])
def test_no_step_is_lost_after_a_reset_by_hand(n_states, max_cycles, by_hand):
    """With one state, only the reward tells a first step from an automatic reset."""
    chain = np.full((n_states, n_states), 1 / n_states)
    problem = Problem.from_chain(chain, np.ones((3, n_states)), np.eye(n_states), 0.5, nx.path_graph(3))
    envs = mamdp_env.vector_env(problem, num_envs=4, max_cycles=max_cycles)
    team, (observations, _) = learners.ConsensusTD().start(envs.briefing), envs.reset(seed=0)
    paid = 0
    for _ in range(40):
        actions = team.act(observations)
        following, rewards, terminations, truncations, _ = envs.step(actions)
        team.observe(observations, actions, rewards, following, terminations, truncations)
        paid += rewards[:, 0].sum()
        observations = following
        if (truncations & by_hand).any():
            observations, _ = envs.reset(options={"reset_mask": truncations & by_hand})
    assert team.steps == paid


def test_an_automatic_reset_is_left_out_even_if_the_loop_shifts_the_rewards():
    envs = mamdp_env.vector_env(mamdp_env.problems.garnet(5, 2, nx.path_graph(3)), num_envs=4, max_cycles=3)
    team, (observations, _) = learners.ConsensusTD().start(envs.briefing), envs.reset(seed=0)
    for _ in range(8):
        actions = team.act(observations)
        following, rewards, terminations, truncations, _ = envs.step(actions)
        team.observe(observations, actions, rewards - 1, following, terminations, truncations)
        observations = following
    assert team.steps == 4 * 6
