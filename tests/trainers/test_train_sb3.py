import gymnasium
import networkx as nx
import numpy as np
import pytest

import ilc_env
import mamdp_env
from mamdp_env import oracle, problems

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("torch")]
both = pytest.mark.parametrize("package", [mamdp_env, ilc_env])
FARM = problems.server_farm(nx.cycle_graph(4))  # never working and always working both lose to uniform


def gap_closed(value):
    uniform, best = FARM.start @ oracle.value_function(FARM), FARM.start @ oracle.optimal_value(FARM)
    return (value - uniform) / (best - uniform)


def test_ppo_on_the_teams_reward_closes_most_of_the_gap(example):
    assert 0.5 < gap_closed(example["train_farm"](FARM)) <= 1


def test_ppo_improves_on_a_fleet(example):
    first, last = example["train_fleet"](ilc_env.Fleet(n_agents=4))
    # Each is a mean of 2,048 rewards -y², with y of variance 2.1 at most: their deviation is 2.1·√2.
    assert last - first > 4 * np.sqrt(2) * 2.1 * np.sqrt(2 / 2048)


@both
def test_seeded_runs_repeat(example, torch, package):
    def weights(seed):
        model = example["make_ppo"](package.parallel_env(max_cycles=10), seed, copies=2, n_epochs=1).learn(1)
        return model.policy.parameters_to_vector()

    assert np.array_equal(weights(0), weights(0))
    assert not np.array_equal(weights(0), weights(1))


@both
def test_copies_differ_under_the_same_actions(example, package):
    vector = example["make_ppo"](package.parallel_env(max_cycles=10), copies=2).env
    vector.reset()
    actions = np.zeros((vector.num_envs, *vector.action_space.shape), vector.action_space.dtype)
    one, other = np.split(np.array([vector.step(actions)[0] for _ in range(40)]), 2, axis=1)
    assert not np.array_equal(one, other)


@both
def test_truncations_bootstrap(example, torch, package):
    model, expected, ends = example["make_ppo"](package.parallel_env(max_cycles=8), copies=2, gamma=0.9), [], []

    @torch.no_grad()
    def watch(scope, _):
        expected.append(scope["rewards"].copy())
        if scope["dones"].all():
            final = torch.tensor(np.array([info["terminal_observation"] for info in scope["infos"]]))
            ends.append(model.policy.predict_values(final).numpy()[:, 0])
            expected[-1] += 0.9 * ends[-1]
        return True

    model.learn(1, callback=watch)
    assert len(ends) == 128 // 8 and np.abs(ends).max() > 0.01
    np.testing.assert_allclose(model.rollout_buffer.rewards, expected, atol=1e-5)


def test_a_network_that_was_shown_its_neighbours_actions_is_refused(example, torch):
    policy = example["make_ppo"](mamdp_env.parallel_env(FARM)).policy
    with pytest.raises(ValueError, match="depends on its neighbours' last actions"), torch.no_grad():
        FARM.with_policy(lambda seen: policy.get_distribution(policy.obs_to_tensor(seen)[0]).distribution.probs[0])


@pytest.mark.parametrize("name", ["cooplab/NetworkedMDP-v0", "cooplab/Fleet-v0"])
def test_ppo_takes_the_gymnasium_views(example, name):
    model = example["sb3"].PPO("MlpPolicy", gymnasium.make(name, max_cycles=16), n_steps=64, seed=0).learn(64)
    assert [episode["l"] for episode in model.ep_info_buffer] == [16] * 4
