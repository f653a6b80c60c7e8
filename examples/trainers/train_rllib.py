"""RLlib's PPO, with one network shared by all agents and each on its own reward, on both environments."""

# ruff: noqa: E402

import os
from unittest import mock

import ilc_env
import mamdp_env
from cooplab.messages import optional

if __name__ == "__main__":
    # The script stays in one process. A Ray cluster, even a local one with its usage statistics off, calls the clouds'
    # metadata addresses as it starts. To train on one, remove these settings and `without_a_cluster`.
    os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
optional("ray.rllib", "rllib")

import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

ENVIRONMENTS = {
    "server farm": lambda _: ParallelPettingZooEnv(mamdp_env.parallel_env(max_cycles=50)),
    "fleet": lambda _: ParallelPettingZooEnv(ilc_env.parallel_env(max_cycles=10)),
}


def without_a_cluster():
    """Within this context nothing goes to Ray's object store, where RLlib puts weights even with no remote workers."""
    return mock.patch.object(ray, "put", lambda value: value)


def configure(name, seed=0):
    """Return the settings of a PPO that samples two copies of the environment, in this process."""
    register_env(name, ENVIRONMENTS[name])
    return (
        PPOConfig()
        # RLlib would stretch its unit Gaussian over the fleet's whole action space, which is wide on purpose.
        .environment(name, normalize_actions=False, clip_actions=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=2)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        .rl_module(model_config={"fcnet_hiddens": [32]})
        .training(gamma=0.9, lr=3e-3, train_batch_size_per_learner=200, minibatch_size=200, num_epochs=4)
        .debugging(seed=seed)
    )


if __name__ == "__main__":
    for name in ENVIRONMENTS:
        with without_a_cluster():
            ppo = configure(name).build_algo()
            returns = [ppo.train()["env_runners"]["episode_return_mean"] for _ in range(3)]
            ppo.stop()
        print(f"{name}, the agents' summed return by iteration:", *(f"{total:.1f}" for total in returns))
