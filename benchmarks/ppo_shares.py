"""Where the time goes in the vectorised PPO example. Run: python benchmarks/ppo_shares.py

The shares are of one run's processor time on one thread. The first run includes loading and compiling.
"""

import runpy
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import networkx as nx
import torch

import mamdp_env
from mamdp_env import problems

train = runpy.run_path(str(Path(__file__).parents[1] / "examples/trainers/vector_ppo.py"))["train"]


def shares(n_agents, rollouts):
    """Return the critic's and the environment's shares of a training run, and its seconds."""
    seconds = Counter()

    def timed(name, function):
        def wrapper(*arguments, **keywords):
            start = time.process_time()
            result = function(*arguments, **keywords)
            seconds[name] += time.process_time() - start
            return result

        return wrapper

    farm = problems.server_farm(nx.cycle_graph(n_agents))
    kind = type(mamdp_env.vector_env(farm, num_envs=1))
    with (
        mock.patch.object(kind, "step", timed("environment", kind.step)),
        mock.patch.dict(train.__globals__, criticise=timed("critic", train.__globals__["criticise"])),
    ):
        timed("all", list)(train(farm, rollouts))
    return seconds["critic"] / seconds["all"], seconds["environment"] / seconds["all"], seconds["all"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Agents | Run | Critic | Environment | Seconds |\n| --- | --- | --- | --- | --- |")
    for n_agents, run in [(6, "first"), (6, "later"), (3, "later"), (25, "later")]:
        critic, environment, total = shares(n_agents, rollouts=240 // n_agents)
        print(f"| {n_agents} | {run} | {critic:.1%} | {environment:.1%} | {total:.1f} |")
