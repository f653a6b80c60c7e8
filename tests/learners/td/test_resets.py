"""A team learns from no reset of a vector environment, and loses no real step."""

import copy
import dataclasses

import gymnasium
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import learners
import mamdp_env
from mamdp_env import Briefing, Problem


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("shared_state", [True, False])
def test_the_standard_loop_on_a_vector_environment_learns_from_no_reset(shared_state, mode, tmp_path):
    """From state 0 the chain pays 1 and moves on, and then pays 2 and ends. A reset's row would pay 0."""
    chain = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
    features = np.array([[1.0, 0], [0, 1], [1, 1]])
    problem = Problem.from_chain(chain, [[1, 2, 0]] * 3, features, 0.5, nx.path_graph(3), start=[1, 0, 0], terminal=[2])
    envs = mamdp_env.vector_env(
        problem.replace(shared_state=shared_state), num_envs=4, max_cycles=5, autoreset_mode=mode
    )
    learner = learners.ConsensusTD(step_size=0.2, trace_decay=0.5)
    team, (observations, _) = learner.start(envs.briefing), envs.reset(seed=0)
    for step in range(120):
        if step % 7 == 0:
            team.save(tmp_path / "team")
            team = learner.start(envs.briefing)
            team.load(tmp_path / "team")
        actions = team.act(observations)
        following, rewards, terminations, truncations, infos = envs.step(actions)
        team.observe(observations, actions, rewards, following, terminations, truncations, infos)
        observations = following
    assert team.steps == 4 * (120 if mode == "SameStep" else 80 if shared_state else 100)
    assert_allclose(team.estimate, [[1 + 0.5 * 2, 2]] * 3, rtol=1e-9)


def test_an_automatic_reset_is_left_out_even_if_the_loop_shifts_the_rewards():
    envs = mamdp_env.vector_env(mamdp_env.problems.garnet(5, 2, nx.path_graph(3)), num_envs=4, max_cycles=3)
    team, (observations, _) = learners.ConsensusTD().start(envs.briefing), envs.reset(seed=0)
    for _ in range(8):
        actions = team.act(observations)
        following, rewards, terminations, truncations, _ = envs.step(actions)
        team.observe(observations, actions, rewards - 1, following, terminations, truncations)
        observations = following
    assert team.steps == 4 * 6


@pytest.mark.parametrize("by_hand", [np.ones(4, bool), np.arange(4) < 2], ids=["all", "some"])
@pytest.mark.parametrize("nest", [np.copy, lambda seen: {"pole": (seen[:, 2:], ("a",) * 4), "cart": seen[:, :2]}])
def test_no_step_is_lost_after_a_reset_by_hand(by_hand, nest):
    envs = gymnasium.make_vec("CartPole-v1", 4, "sync", max_episode_steps=5)
    briefing = Briefing.for_env(envs, [[0]], lambda seen: np.ones((4, 1)), 0.9)
    team, (observations, _), paid = learners.ConsensusTD().start(briefing), envs.reset(seed=0), 0
    for _ in range(40):
        following, rewards, terminations, truncations, _ = envs.step(np.zeros(4, int))
        team.observe(nest(observations), None, rewards, nest(following), terminations, truncations)
        observations, paid = following, paid + rewards.sum()
        if (truncations & by_hand).any():
            team = copy.deepcopy(team)
            observations, _ = envs.reset(options={"reset_mask": truncations & by_hand})
    assert team.steps == paid


def scaled(observations):
    return np.asarray(observations) + 1


def cards(observations):
    return np.stack(observations, axis=-1) / 20


def play(env, team, steps, seed, action=1):
    """The standard loop on one Gymnasium environment."""
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        following, reward, terminated, truncated, _ = env.step(action)
        team.observe(observation, action, reward, following, terminated, truncated)
        yield observation, reward, following, terminated
        observation = env.reset()[0] if terminated or truncated else following


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("name", "features"), [("CartPole-v1", scaled), ("Blackjack-v1", cards)])
def test_gymnasiums_vector_environments_give_the_transitions_of_their_copies(name, features, mode):
    """The team sums φ + γφ′ and the rewards, which single environments with the same seeds must match."""

    class Sums(learners.TDLearner):
        variables = ("seen", "paid")

        def update(self, own, peers, sample, alpha):
            return own.seen + sample.phi + sample.discount * sample.next_phi, own.paid + sample.reward

    limit = {"max_episode_steps": 9 if name == "CartPole-v1" else 2}  # so that some episodes are truncated
    envs = gymnasium.make_vec(name, 3, "sync", vector_kwargs={"autoreset_mode": mode}, **limit)
    gymnasium.make_vec(name, 1, "sync")  # this overwrites the first one's metadata
    team = Sums().start(Briefing.for_env(envs, nx.path_graph(2), features, 0.5))
    (observations, _), ended, counts = envs.reset(seed=4), np.zeros(3, bool), np.zeros(3, int)
    assert envs.action_space.contains(team.act(observations))
    for _ in range(60):
        following, rewards, terminations, truncations, infos = envs.step(np.ones(3, int))
        team.observe(observations, np.ones(3, int), rewards, following, terminations, truncations, infos)
        counts += ~ended | (mode != "NextStep")
        observations, ended = following, terminations | truncations
        if mode == "Disabled" and ended.any():
            observations, _ = envs.reset(options={"reset_mask": ended})

    env = gymnasium.make(name, **limit)
    single = Sums().start(Briefing.for_env(env, nx.path_graph(2), features, 0.5))
    steps = [step for copy, count in enumerate(counts) for step in play(env, single, count, seed=4 + copy)]
    seen = sum(np.float64(features(x)) + 0.5 * (not end) * np.float64(features(y)) for x, _, y, end in steps)
    for each in (team, single):
        assert each.steps == len(steps)
        assert_allclose(each.state["seen"], [seen] * 2, rtol=1e-12)
        assert_allclose(each.state["paid"], sum(reward for _, reward, *_ in steps))


def test_a_briefing_with_no_mode_is_followed_where_the_rewards_bear_out_gymnasiums_default():
    envs = gymnasium.make_vec("CartPole-v1", 4, "sync")
    team = learners.ConsensusTD().start(Briefing(network=[[0]], n_features=4, discount=0.99, features=scaled))
    (observations, _), paid = envs.reset(seed=0), 0
    for _ in range(40):
        following, rewards, *ends, _ = envs.step(np.zeros(4, int))
        team.observe(observations, np.zeros(4, int), rewards[:, None], following, *ends)
        observations, paid = following, paid + rewards.sum()
    assert team.steps == paid < 160


@pytest.mark.parametrize(("mode", "pay", "learned"), [("SameStep", 1, 12), ("SameStep", 0, 0), ("NextStep", 0, 0)])
def test_and_is_refused_where_they_do_not(mode, pay, learned):
    envs = gymnasium.make_vec("CartPole-v1", 4, "sync", vector_kwargs={"autoreset_mode": mode}, max_episode_steps=3)
    team = learners.ConsensusTD().start(Briefing(network=[[0]], n_features=4, discount=0.99, features=scaled))
    observations, _ = envs.reset(seed=0)
    with pytest.raises(ValueError, match="does not say when the environment resets"):
        for _ in range(4):
            following, rewards, *ends, _ = envs.step(np.zeros(4, int))
            team.observe(observations, None, pay * rewards, following, *ends)
            observations = following
    assert team.steps == learned


@pytest.mark.parametrize("learner", [learners.ConsensusTD(), learners.ConsensusLSTD()])
def test_sparse_features_of_observations_teach_what_dense_ones_do(learner):
    def tiles(observations):
        return np.eye(40)[(observations > 0) @ [1, 2, 4, 8]]

    def sparse_tiles(observations):
        return sparse.csr_array(tiles(observations))

    envs = gymnasium.make_vec("CartPole-v1", 3, "sync")
    briefings = [Briefing(network=[[0]], n_features=40, discount=0.9, features=each) for each in (tiles, sparse_tiles)]
    teams = [learner.start(briefing) for briefing in [*briefings, Briefing.for_env(envs, [[0]], sparse_tiles, 0.9)]]
    observations, _ = envs.reset(seed=0)
    for _ in range(30):
        following, rewards, *ends = envs.step(np.zeros(3, int))
        for team in teams:
            team.observe(observations, np.zeros(3, int), rewards, following, *ends)
        observations = following
    assert teams[0].estimate.any()
    assert_allclose([team.estimate for team in teams[1:]], [teams[0].estimate] * 2, atol=1e-12)


def test_an_environment_that_cannot_be_followed_is_refused_at_once():
    envs = mamdp_env.vector_env(num_envs=2, max_cycles=1, autoreset_mode="SameStep")
    observations, _ = envs.reset(seed=0)
    actions = envs.action_space.sample()
    following, rewards, *ends, infos = envs.step(actions)
    for briefing, seen, given, message in [
        (envs.briefing, observations, None, "pass the infos"),
        (envs.briefing, following, infos, "overwritten"),
        (dataclasses.replace(envs.briefing, autoreset_mode="NextStep"), observations, infos, "'SameStep'"),
    ]:
        team = learners.ConsensusTD().start(briefing)
        with pytest.raises(ValueError, match=message):
            team.observe(seen, actions, rewards, following, *ends, given)
        assert team.steps == 0

    silent = gymnasium.make_vec("CartPole-v1", 2, "vector_entry_point")
    with pytest.raises(ValueError, match=r"features: .* like \(2, 4\), .* got shape \(4,\)"):
        Briefing.for_env(silent, [[0]], lambda seen: seen[0], 0.9)
    silent.metadata = {}
    with pytest.raises(ValueError, match="must declare it"):
        Briefing.for_env(silent, [[0]], scaled, 0.9)
