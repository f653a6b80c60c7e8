import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo import test as zoo

import ilc_env
from ilc_env import Fleet, Plant

SMALL = Fleet(n_agents=3, plant=Plant(np.tri(4)), process_variance=0.2)


def constant(env, value=0.0):
    return {agent: np.full(env.action_space(agent).shape, value) for agent in env.agents}


@pytest.mark.filterwarnings("ignore:Observation numpy array is all zeros")
def test_pettingzoos_six_tests():
    zoo.parallel_api_test(ilc_env.parallel_env(SMALL), num_cycles=60)
    zoo.parallel_seed_test(ilc_env.parallel_env)
    zoo.api_test(ilc_env.env(SMALL), num_cycles=60)
    zoo.state_test(ilc_env.env(SMALL), ilc_env.parallel_env(SMALL))
    zoo.render_test(lambda render_mode: ilc_env.env(Fleet(n_agents=2), render_mode=render_mode))
    zoo.max_cycles_test(ilc_env)


def test_an_episode_follows_the_trainers_conventions():
    env = pettingzoo.make("parallel", "cooplab/Fleet-v0", fleet=SMALL, max_cycles=2)
    first, infos = env.reset(options={"unknown": 1})
    assert infos == {agent: {} for agent in ("agent_0", "agent_1", "agent_2")}
    second, *_ = env.step(constant(env))
    third, rewards, terminations, truncations, infos = env.step(constant(env))
    for observations in (first, second, third):
        assert all(env.observation_space(agent).contains(seen) for agent, seen in observations.items())
    assert not np.shares_memory(second["agent_0"], third["agent_0"])
    assert type(rewards["agent_0"]) is float
    assert_allclose(rewards["agent_0"], -np.mean(third["agent_0"] ** 2), rtol=1e-6)
    assert (terminations["agent_0"], truncations["agent_0"]) == (False, True)
    assert infos["agent_0"] == {"TimeLimit.truncated": True}
    with pytest.raises(RuntimeError, match="reset"):
        env.step({})


def test_a_seed_gives_the_same_noise_whatever_the_actions():
    idle, busy = (ilc_env.parallel_env(SMALL, dtype=np.float64) for _ in range(2))
    idle.reset(seed=3), busy.reset(seed=3)
    for _ in range(5):
        busy = pickle.loads(pickle.dumps(busy))
        difference = busy.step(constant(busy, 1.0))[0]["agent_2"] - idle.step(constant(idle))[0]["agent_2"]
        assert_allclose(difference, [1, 2, 3, 4])


def test_unseeded_copies_differ():
    env = ilc_env.parallel_env()
    copy = pickle.loads(pickle.dumps(env))
    env.reset(), copy.reset()
    assert not np.array_equal(env.state(), copy.state())


def test_the_draws_have_the_stated_variances_and_correlations():
    fleet = Fleet(8, 2.0, 0.75, 0.3, 0.7, 5000, drift_variance=0.1, disturbance_correlation=0.5, noise_correlation=-0.3)
    env = ilc_env.parallel_env(fleet, dtype=np.float64)
    env.reset(seed=0)
    outputs = np.array(list(env.step(constant(env))[0].values()))
    first, deviations = env.disturbances, env.deviations
    env.step(constant(env))
    for signal, variance, correlation in [
        (first[0] - first[1], 2 * 0.5, 0.5),
        (first.mean(axis=0), 1.5 + 0.5 / 8, 0.5),
        ((deviations - first)[0], 0.3, -0.3),
        ((outputs - deviations)[0], 0.7, -0.3),
        ((env.disturbances - first)[0], 0.1, 0.5),
    ]:  # four standard errors
        assert_allclose(np.mean(signal**2), variance, rtol=4 * np.sqrt(2 / 3000))
        assert_allclose(np.corrcoef(signal[1:], signal[:-1])[0, 1], correlation, atol=4 / np.sqrt(5000))


def test_a_real_plants_error_counts_as_disturbance():
    fleet = Fleet(2, 0, measurement_variance=0, horizon=2, real_plants=[lambda u: u**3 + 2, Plant(2 * np.eye(2))])
    env = ilc_env.parallel_env(fleet)
    env.reset()
    env.step(constant(env, 2.0))
    assert_array_equal(env.deviations, [[10, 10], [4, 4]])
    assert_array_equal(env.disturbances, [[8, 8], [2, 2]])
    assert env.briefing.disturbance_variance == 2
    assert not hasattr(env.briefing, "similarity")


@pytest.mark.parametrize(("gain", "size"), [(1e-9, 1), (1e9, 1), (1, 1e9), (1, 1e-9)])
def test_the_action_space_holds_the_exact_compensation_in_any_units(gain, size):
    fleet = Fleet(5, size**2, measurement_variance=0, plant=Plant(gain * np.tri(30)))
    env = ilc_env.parallel_env(fleet)
    env.reset(seed=0)
    env.step(dict(zip(env.agents, -np.linalg.solve(fleet.plant.matrix, env.disturbances.T).T, strict=True)))
    assert np.abs(env.deviations).max() < 1e-12 * size
    assert env.action_space("agent_0").high.min() >= 10


@pytest.mark.parametrize(
    ("action", "message"),
    [([1e9], "agent_1's input 1e.09 is outside"), ([np.nan], "input nan is outside"), ([1, 2], r"shape \(2,\)")],
)
def test_a_bad_action_is_refused(action, message):
    env = ilc_env.parallel_env()
    env.reset()
    with pytest.raises(ValueError, match=message):
        env.step(constant(env) | {"agent_1": action})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"similarity": 1.2}, r"similarity must be finite and lie in \[0, 1\]"),
        ({"similarity": "high"}, "similarity must be a number"),
        ({"measurement_variance": np.nan}, "measurement_variance must be finite"),
        ({"disturbance_variance": [1, 2]}, "disturbance_variance has 2 values for 1 channel"),
        ({"n_agents": 0}, "n_agents must be a whole number"),
        ({"n_agents": 10**9}, "past the limit"),
        ({"horizon": 7}, "horizon is 7, but the plant has 4"),
        ({"plant": np.eye(4)}, "plant must be a Plant"),
        ({"real_plants": [abs]}, "real_plants must list"),
    ],
)
def test_a_bad_fleet_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        replace(SMALL, **settings)


@pytest.mark.parametrize(("plant", "message"), [(np.sum, "returned the shape"), (lambda u: u + np.nan, "returned NaN")])
def test_a_bad_simulator_is_named(plant, message):
    with pytest.raises(ValueError, match=rf"real_plants\[1\] {message}"):
        ilc_env.parallel_env(Fleet(2, horizon=3, real_plants=[abs, plant]))


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_the_gymnasium_view():
    joint, parallel = gymnasium.make("cooplab/Fleet-v0", fleet=SMALL).unwrapped, ilc_env.parallel_env(SMALL)
    check_env(joint, skip_render_check=True)
    joint.reset(seed=1), parallel.reset(seed=1)
    observation, reward, *_ = joint.step(np.ones(12))
    observations, rewards, *_ = parallel.step(constant(parallel, 1.0))
    assert_array_equal(observation[4:8], observations["agent_1"])
    assert_allclose(reward, np.mean(list(rewards.values())))


def test_vector_copies_in_subprocesses_differ_and_truncate():
    envs = gymnasium.make_vec("cooplab/Fleet-v0", 2, vectorization_mode="async", max_cycles=1)
    envs.reset(seed=0)
    observations, _, terminated, truncated, _ = envs.step(np.zeros((2, 10), np.float32))
    envs.close()
    assert not np.array_equal(*observations)
    assert truncated.all() and not terminated.any()


def test_the_picture_follows_the_trials():
    env = ilc_env.parallel_env(Fleet(horizon=5, similarity=[0.1, 0.9]), render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(constant(env))
    assert before.shape == (400, 960, 3)
    assert not np.array_equal(before, env.render())
