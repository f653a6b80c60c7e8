from copy import deepcopy

import numpy as np
import pytest

import mamdp_env

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:.*Overriding environment")]
both = pytest.mark.parametrize("name", ["server farm", "fleet"])


@pytest.fixture
def build(example, torch, tmp_path, monkeypatch):
    """Builds algorithms whose logs go to a temporary folder, and stops them afterwards."""
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))
    built = []
    with example["without_a_cluster"]():
        yield lambda config: built.append(config.build_algo()) or built[-1]
        for ppo in built:
            ppo.stop()
    assert not example["ray"].is_initialized()


def test_importing_the_example_leaves_ray_as_it_is(example):
    assert example["ray"].put.__module__.startswith("ray.")


@both
def test_a_seeded_iteration_learns_and_repeats(example, build, name):
    def weights(ppo):
        return np.concatenate([layer.ravel() for layer in ppo.get_module("shared").get_state().values()])

    def trained(seed):
        ppo = build(example["configure"](name, seed))
        before = weights(ppo)
        assert ppo.train()["env_runners"]["num_env_steps_sampled"] >= 200
        assert not np.array_equal(before, weights(ppo))
        return weights(ppo)

    first = trained(0)
    assert np.array_equal(first, trained(0))
    assert not np.array_equal(first, trained(1))


@both
def test_copies_differ_and_episodes_end_in_truncation(example, build, name):
    runner = build(example["configure"](name)).env_runner
    episodes = runner.sample(num_episodes=2, explore=False)
    assert all(episode.is_truncated and not episode.is_terminated for episode in episodes)
    copies = [copy.unwrapped.par_env for copy in runner.env.unwrapped.envs]
    still = dict.fromkeys(copies[0].possible_agents, np.zeros(copies[0].action_space("agent_0").shape, int))
    paths = []
    for copy in copies:
        copy.max_cycles = 40
        copy.reset()
        paths.append([copy.step(still)[1]["agent_0"] for _ in range(40)])
    assert paths[0] != paths[1]


def test_truncations_bootstrap(example, torch, build):
    """Every step pays 1 and is truncated. At a discount of ½ the value is 2, and without bootstrapping it is 1."""
    problem = mamdp_env.Problem.from_chain([[1]], np.ones((2, 1)), [[1]], 0.5, [[0, 1], [1, 0]])
    env = mamdp_env.parallel_env(problem, max_cycles=1, show_actions=False)
    example["ENVIRONMENTS"]["constant"] = lambda _: example["ParallelPettingZooEnv"](deepcopy(env))
    config = example["configure"]("constant")
    ppo = build(config.training(gamma=0.5, lr=0.01, train_batch_size_per_learner=8, minibatch_size=8, num_epochs=20))
    for _ in range(8):
        ppo.train()
    module = ppo.learner_group.foreach_learner(lambda learner: learner.module["shared"]).result_or_errors[0].get()
    value = module.compute_values({"obs": torch.tensor(env.reset()[0]["agent_0"][None])}).item()
    assert value == pytest.approx(2, abs=0.25)
