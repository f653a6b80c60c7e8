"""Stable-Baselines3's PPO, with one network shared by all agents, on both environments."""

import networkx as nx
import numpy as np

import ilc_env
import mamdp_env
from cooplab.messages import optional
from mamdp_env import oracle, problems

sb3, supersuit, torch = (optional(module, "sb3") for module in ("stable_baselines3", "supersuit", "torch"))


def make_ppo(env, seed=0, copies=4, **settings):
    """Return PPO on several copies of a parallel environment, in which each agent is one of the vector's entries."""
    vector = supersuit.pettingzoo_env_to_vec_env_v1(env)
    vector = supersuit.concat_vec_envs_v1(vector, copies, base_class="stable_baselines3")
    # PPO(seed=...) fails under SuperSuit, so the copies and the trainer are seeded one by one.
    vector.venv.reset(seed=seed * copies)
    sb3.common.utils.set_random_seed(seed)
    return sb3.PPO("MlpPolicy", vector, n_steps=128, batch_size=512, learning_rate=1e-3, **settings)


def train_farm(farm, steps=60_000, seed=0):
    """Return the exact value of the policy that PPO learns. Each agent's step counts as one of `steps`."""
    # On its own reward, each agent would leave the work to the others.
    env = mamdp_env.parallel_env(farm, max_cycles=50, show_actions=False, reward="mean")
    policy = make_ppo(env, seed, gamma=farm.discount).learn(steps).policy

    @torch.no_grad()
    def probabilities(observation):
        return policy.get_distribution(policy.obs_to_tensor(observation)[0]).distribution.probs[0].numpy()

    return farm.start @ oracle.value_function(farm.with_policy(probabilities, show_actions=False))


def train_fleet(fleet, steps=20_000, seed=0):
    """Return the mean reward in PPO's first rollout and in its last."""
    model, rewards = make_ppo(ilc_env.parallel_env(fleet, max_cycles=10), seed, gamma=0.5), []
    model.learn(steps, callback=lambda scope, _: rewards.append(scope["rewards"].mean()) or True)
    return np.mean(rewards[: model.n_steps]), np.mean(rewards[-model.n_steps :])


if __name__ == "__main__":
    torch.set_num_threads(1)
    farm = problems.server_farm(nx.cycle_graph(4))
    uniform, best = farm.start @ oracle.value_function(farm), farm.start @ oracle.optimal_value(farm)
    print(f"server farm, exact values: uniform {uniform:.3f}, PPO {train_farm(farm):.3f}, best {best:.3f}")
    first, last = train_fleet(ilc_env.Fleet(n_agents=4))
    print(f"fleet, mean reward: {first:.2f} at first, {last:.2f} at last")
