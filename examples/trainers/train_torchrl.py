"""TorchRL's PPO, with one network shared by all agents, on both environments."""

# ruff: noqa: E402

import ilc_env
import mamdp_env
from cooplab.messages import optional

optional("torchrl", "torchrl")

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import PettingZooWrapper, check_env_specs
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss

# TorchRL gathers agent_0, agent_1, ... in one group, "agent", along an axis of their own.
KEYS = {name: ("agent", name) for name in ("action", "reward", "done", "terminated")}
OBSERVATION, VALUE = ("agent", "observation"), ("agent", "value")


def make_actor(env):
    size, spec = env.observation_spec[OBSERVATION].shape[-1], env.full_action_spec[KEYS["action"]]
    if spec.dtype.is_floating_point:
        network = torch.nn.Sequential(MLP(size, 2 * spec.shape[-1], num_cells=[32]), NormalParamExtractor())
        distribution, names = IndependentNormal, ("loc", "scale")
    else:
        network = MLP(size, spec.space.n, num_cells=[32])
        distribution, names = torch.distributions.Categorical, ("logits",)
    keys = [("agent", name) for name in names]
    module = TensorDictModule(network, [OBSERVATION], keys)
    return ProbabilisticActor(module, keys, [KEYS["action"]], distribution_class=distribution, return_log_prob=True)


def train(parallel_env, discount, batches=8, seed=0):
    """Yield each batch of 200 steps, with its advantages and value targets, after learning from it."""
    env = PettingZooWrapper(parallel_env, categorical_actions=True)
    check_env_specs(env)
    torch.manual_seed(seed)
    env.set_seed(seed)
    actor, size = make_actor(env), env.observation_spec[OBSERVATION].shape[-1]
    critic = TensorDictModule(MLP(size, 1, num_cells=[32]), [OBSERVATION], [VALUE])
    loss = ClipPPOLoss(actor, critic, entropy_bonus=False)
    loss.set_keys(value=VALUE, **KEYS)
    loss.make_value_estimator(gamma=discount, lmbda=0.9)
    optimizer = torch.optim.Adam(loss.parameters(), lr=3e-3)
    collector = Collector(
        env, actor, frames_per_batch=200, total_frames=200 * batches, auto_register_policy_transforms=False
    )
    for batch in collector:
        with torch.no_grad():
            loss.value_estimator(batch)
        for _ in range(10):
            losses = loss(batch)
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimizer.step()
        yield batch


if __name__ == "__main__":
    torch.set_num_threads(1)
    runs = {
        "server farm": train(mamdp_env.parallel_env(max_cycles=50, reward="mean"), discount=0.9),
        "fleet": train(ilc_env.parallel_env(max_cycles=10), discount=0.9),  # no agent's input affects another
    }
    for name, batches in runs.items():
        print(
            f"{name}, mean reward by batch:", *(f"{batch['next', 'agent', 'reward'].mean():.2f}" for batch in batches)
        )
