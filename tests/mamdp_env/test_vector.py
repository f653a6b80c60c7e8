import pickle

import gymnasium
import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mamdp_env
from mamdp_env import Network, problems
from mamdp_env.environments import tabular

GRAPH = nx.lollipop_graph(3, 1)
HOSTILE = Network([GRAPH, nx.path_graph(4)], link_failure=0.2, message_loss=0.1, delay=2, byzantine=[1], attack="noise")
PROBLEMS = {
    "actions on a hostile network": problems.server_farm(HOSTILE),
    "episodes around a server": problems.boyan_chain(Network.server(4, message_loss=0.3, period=2)),
    "own episodes": problems.random_walk(GRAPH).replace(shared_state=False),
    "off policy": problems.baird(GRAPH),
    "local states": problems.channel_choice(GRAPH, 3, network=HOSTILE),
    "many states": problems.garnet(3000, 9, GRAPH, n_actions=2),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_copy_plays_what_a_parallel_environment_with_its_seed_would(name, monkeypatch):
    settings, rng = {"max_cycles": 9, "message_size": 2}, np.random.default_rng(0)
    singles = [mamdp_env.parallel_env(PROBLEMS[name], **settings) for _ in range(3)]
    monkeypatch.setattr(tabular, "MOST_ROWS_AHEAD", 7)  # so that the copies draw their uniforms in many blocks
    envs = mamdp_env.vector_env(PROBLEMS[name], 3, **settings)
    observations, _ = envs.reset(seed=10)
    assert_array_equal(observations, [list(env.reset(seed=10 + k)[0].values()) for k, env in enumerate(singles)])
    for _ in range(60):
        actions, messages = envs.briefing.policy(observations, rng), rng.normal(size=(3, 4, 2))
        envs.publish(messages)
        observations, rewards, terminations, truncations, _ = envs.step(actions)
        assert envs.observation_space.contains(observations) and envs.action_space.contains(actions)
        for k, env in enumerate(singles):
            if env.agents:
                env.publish(dict(zip(env.agents, messages[k], strict=True)))
                expected = [list(part.values()) for part in env.step(dict(zip(env.agents, actions[k], strict=True)))]
            else:
                expected = [list(env.reset()[0].values()), 0, False, False]
            for found, wanted in zip((observations, rewards, terminations, truncations), expected, strict=False):
                assert_array_equal(found[k], wanted)


def heard(network, steps=6):
    """Agent i publishes 10 * (step + 1) + i. Return what each agent's slots held, `(steps, agents, slots)`."""
    envs = mamdp_env.vector_env(problems.server_farm(network), message_size=1, dtype=np.float64)
    envs.reset(seed=3)
    messages = []
    for step in range(steps):
        envs.publish(10 * (step + 1) + np.arange(3).reshape(1, 3, 1))
        messages.append(envs.unpack(envs.step([[0, 0, 0]])[0][0]).messages[..., 0])
    return np.array(messages)


def test_messages_are_late_forged_or_averaged_as_the_network_says():
    path = nx.path_graph(3)
    assert heard(Network(path, delay=3))[:, 0, 0].tolist() == [11, 11, 11, 11, 21, 31]
    assert heard(Network(path, period=3))[:, 0, 0].tolist() == [0, 0, 31, 0, 0, 61]
    assert heard(Network(path, byzantine=[2], delay=1))[2, 1].tolist() == [20, -22]
    assert heard(Network(path, byzantine=[2], attack=lambda _: np.nan))[0, 1].tolist() == [10, 1e30]
    turns = [nx.Graph({0: [1], 2: []}), nx.Graph({0: [], 1: [2]})]
    assert heard(Network(turns))[:3, 1].tolist() == [[10, 0], [0, 22], [30, 0]]
    assert_allclose(heard(Network.server(3, byzantine=[0], attack="constant"))[0], (100 + 11 + 12) / 3)
    lossy = Network.server(3, message_loss=0.4)
    uploads, downloads = np.hsplit(lossy.delivered(3, 0, 30), 2)
    sent = 10 * np.arange(1, 31)[:, None] + np.arange(3)
    means = (uploads * sent).sum(axis=1) / np.maximum(uploads.sum(axis=1), 1)
    assert_allclose(heard(lossy, 30)[..., 0], downloads * means[:, None])


def test_the_mean_reward_is_the_honest_agents():
    own, mean = (mamdp_env.parallel_env(problems.server_farm(HOSTILE), reward=kind) for kind in ("own", "mean"))
    own.reset(seed=0), mean.reset(seed=0)
    paid, shared = (list(env.step(dict.fromkeys(env.agents, 1))[1].values()) for env in (own, mean))
    assert_allclose(shared, [np.delete(paid, 1).mean()] * 4)


@pytest.mark.parametrize("name", ["actions on a hostile network", "episodes around a server", "own episodes"])
def test_make_vec_gives_what_gymnasiums_own_vector_of_views_does(name):
    settings = {"problem": PROBLEMS[name], "max_episode_steps" if "hostile" in name else "max_cycles": 7}
    fast, plain = (gymnasium.make_vec(mamdp_env.ID, 3, mode, **settings) for mode in (None, "sync"))
    assert isinstance(fast, mamdp_env.VectorMDP)
    assert (fast.observation_space, fast.action_space) == (plain.observation_space, plain.action_space)
    assert_array_equal(fast.reset(seed=4)[0], plain.reset(seed=4)[0])
    for step in range(40):
        actions = fast.action_space.sample()
        (*found, info), (*expected, plain_info) = fast.step(actions), plain.step(actions)
        for one, other in zip(found, expected, strict=True):
            assert_allclose(one, other, strict=True)
        for key, values in plain_info.items():
            assert_array_equal(info[key], values)
        if step == 20:
            assert_array_equal(*(x.reset(options={"reset_mask": np.arange(3) == 1})[0] for x in (fast, plain)))


def test_the_row_of_a_reset_is_not_valid_and_results_are_never_written_over():
    envs = mamdp_env.vector_env(num_envs=2, max_cycles=2)
    observations, ended, valid, kept = envs.reset(seed=0)[0], np.zeros(2, bool), [], []
    for _ in range(6):
        following, rewards, terminations, truncations, _ = envs.step(np.ones((2, 4), int))
        batch = envs.briefing.transition(observations, rewards, following, terminations, truncations, ended)
        observations, ended = following, terminations | truncations
        valid.append(batch.valid[0])
        kept += [(x, x.copy()) for x in (following, rewards, truncations)]
    assert valid == [True, True, False] * 2
    assert all(np.array_equal(*pair) for pair in kept)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (2, "2 is outside agent_3's space Discrete.2., in copy 1"),
        (-1, "in copy 1"),
        (0.5, "0.5 is"),
        (np.nan, "nan is"),
    ],
)
def test_an_action_outside_the_space_in_any_copy_is_refused_and_changes_nothing(action, message):
    envs = mamdp_env.vector_env(num_envs=2)
    envs.reset(seed=0)
    envs.step(np.ones((2, 4)))
    untouched = pickle.loads(pickle.dumps(envs))
    with pytest.raises(ValueError, match=message):
        envs.step([[1, 1, 1, 1], [0, 0, 0, action]])
    for _ in range(20):
        assert_array_equal(envs.step(np.eye(2, 4))[0], untouched.step(np.eye(2, 4, dtype=bool))[0])


def test_other_misuse_is_named():
    envs = mamdp_env.vector_env(num_envs=2, message_size=1)
    calls = {
        "call reset": lambda: envs.step(np.zeros((2, 4))),
        "one for each of 2 copies": lambda: envs.reset(seed=[1]),
        r"\(envs, agents\) = \(2, 4\), got \(4, 2\)": lambda: (envs.reset(), envs.step(np.zeros((4, 2)))),
        r"\(envs, agents, message_size\)": lambda: envs.publish(np.zeros((4, 1))),
        r"observations: .*\(envs, 4, 14\)": lambda: envs.briefing.policy(np.zeros((2, 14)), np.random.default_rng()),
        "num_envs: .* past the limit": lambda: mamdp_env.vector_env(num_envs=10**9),
        "reward: expected 'own' or 'mean'": lambda: mamdp_env.vector_env(reward="sum"),
    }
    for message, call in calls.items():
        with pytest.raises((ValueError, RuntimeError), match=message):
            call()


def test_it_prints_and_draws_itself():
    envs = mamdp_env.vector_env(problems.baird(Network.server(3, link_failure=0.5)), render_mode="rgb_array")
    envs.reset(seed=0)
    envs.step([[0, 1, 0]])
    assert np.shape(envs.render()) == (1, 480, 960, 3)
    assert "off policy), Network.server(3, link_failure=0.5), num_envs=1" in repr(envs)


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_reset_in_the_same_step_keeps_what_the_episode_ended_on(name):
    envs = mamdp_env.vector_env(PROBLEMS[name], 2, max_cycles=7, autoreset_mode="SameStep")
    env, rng = mamdp_env.parallel_env(PROBLEMS[name], max_cycles=7), np.random.default_rng(0)
    assert envs.metadata["autoreset_mode"] is gymnasium.vector.AutoresetMode.SAME_STEP
    observations, _ = envs.reset(seed=4)
    env.reset(seed=5)
    for _ in range(30):
        actions = envs.briefing.policy(observations, rng)
        observations, rewards, _, _, info = envs.step(actions)
        expected, paid, *_ = env.step(dict(zip(env.agents, actions[1], strict=True)))
        assert_array_equal(rewards[1], list(paid.values()))
        assert info.get("_final_obs", [False, False])[1] == (not env.agents)
        if not env.agents:
            assert_array_equal(info["final_obs"][1], list(expected.values()))
            assert_array_equal(info["final_state"][1], env.state())
            expected, _ = env.reset()
        assert_array_equal(observations[1], list(expected.values()))
        assert_array_equal(envs.state()[1], env.state())
    assert envs.single_state_space.contains(envs.state()[0])
