import networkx as nx
import numpy as np
import pytest

import mamdp_env
from mamdp_env import LocalProblem, problems

pytestmark = [pytest.mark.extras, pytest.mark.usefixtures("torch")]
RING = problems.epidemic(nx.cycle_graph(6))
NOTHING, BEST = -11.870706, -6.178189  # derived apart from the package


def value(example, critic, **settings):
    policy = example["train"](RING, example["CRITICS"][critic], **settings)
    return mamdp_env.evaluate(RING, policy, show_actions=False).value


@pytest.mark.parametrize(
    ("critic", "least", "most"), [("independent PPO", -0.1, 0.5), ("MAPPO", 0.85, 1), ("PPO with version 2", 0.85, 1)]
)
def test_only_a_critic_of_the_teams_reward_contains_the_epidemic(example, critic, least, most):
    assert least < (value(example, critic, rollouts=25) - NOTHING) / (BEST - NOTHING) <= most


def test_seeded_runs_repeat(example):
    first, again, other = (value(example, "MAPPO", rollouts=1, seed=seed) for seed in (0, 0, 1))
    assert first == again != other


def test_the_critic_bootstraps_truncations(example, torch):
    """Every step pays 1, so at a discount of ½ the value is 2, although each episode is cut off after one step."""
    torch.manual_seed(0)
    problem = LocalProblem([[0]], [np.ones((1, 1, 1))], [[[1]]], 0.5)
    envs = mamdp_env.vector_env(problem, 2, max_cycles=1, autoreset_mode="SameStep")
    rollout, _ = example["collect"](envs, example["mlp"](1, 1), envs.reset(seed=0)[0])
    critic = example["CentralCritic"](envs)
    for _ in range(20):
        critic.advantages(rollout)
    assert critic.values(torch.ones(1)).item() == pytest.approx(2, abs=0.02)
