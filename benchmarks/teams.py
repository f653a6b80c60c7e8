"""A team in a user's own loop, against the NumPy loop that the user would write. Run: python benchmarks/teams.py"""

import runpy
from pathlib import Path

from timing import best_times, hardware  # isort: skip

import networkx as nx
import numpy as np

import learners
import mamdp_env
from mamdp_env import Briefing, problems

SIZES = [(10, 8), (12, 5), (100, 16), (90, 11)]  # agents, features
RULES = {
    "version 2": learners.DistributedTDv2(),
    "user's rule": runpy.run_path(str(Path(__file__).with_name("users_rule.py")))["UsersRule"](),
}
ALPHA, DISCOUNT, BATCH, STEPS = 0.02, 0.9, 20_000, 2000


class ByHand:
    """Version 2 in five lines of NumPy, with a constant step and no checks."""

    def __init__(self, graph, n_features):
        self.laplacian = nx.laplacian_matrix(graph, sorted(graph)).toarray().astype(float)
        self.agents = [f"agent_{agent}" for agent in sorted(graph)]
        self.theta, self.w, self.v = np.zeros((3, len(graph), n_features))

    def update(self, phi, rewards, next_phi, terminated=False):
        theta, w, v, laplacian = self.theta, self.w, self.v, self.laplacian
        errors = rewards + theta @ (DISCOUNT * (not terminated) * next_phi - phi)
        gap = laplacian @ w
        self.theta = theta + ALPHA * (errors[:, None] * phi - laplacian @ theta)
        self.w = w + ALPHA * (theta - w - gap - laplacian @ v)
        self.v = v + ALPHA * gap

    def observe(self, observations, actions, rewards, following, terminations, truncations):
        first, n_features = self.agents[0], self.theta.shape[1]
        rewards = np.array([rewards[agent] for agent in self.agents])
        self.update(observations[first][:n_features], rewards, following[first][:n_features], terminations[first])


def recorded_steps(env):
    observations, _ = env.reset(seed=0)
    for _ in range(STEPS):
        actions = dict.fromkeys(env.agents, 0)
        following, rewards, terminations, truncations, _ = env.step(actions)
        yield observations, actions, rewards, following, terminations, truncations
        observations = following


def one_by_one(method, steps):
    def loop():
        for step in steps:
            method(*step)

    return loop


def measure(learner, n_agents, n_features):
    """Return the microseconds that a step takes, by each way in."""
    graph, rng = nx.random_regular_graph(4, n_agents, seed=1), np.random.default_rng(0)
    phi, next_phi = rng.normal(size=(2, BATCH, n_features)) / n_features
    batch = phi, rng.normal(size=(BATCH, n_agents)), next_phi
    rollout = [x.reshape(100, -1, x.shape[-1]) for x in batch]
    rows = list(zip(*(x[:STEPS] for x in batch), strict=True))
    env = mamdp_env.parallel_env(problems.garnet(50, n_features, graph), max_cycles=STEPS + 1)
    steps = list(recorded_steps(env))
    team = learner.start(Briefing(network=graph, n_features=n_features, discount=DISCOUNT))
    by_hand = ByHand(graph, n_features)
    batches = {"batch": lambda: team.update(*batch), "rollout": lambda: team.update(*rollout)}
    loops = {
        "update": one_by_one(team.update, rows),
        "observe": one_by_one(learner.start(env.briefing).observe, steps),
        "update by hand": one_by_one(by_hand.update, rows),
        "observe by hand": one_by_one(by_hand.observe, steps),
    }
    seconds = best_times(batches | loops, rounds=7)
    return {name: 1e6 * time / (BATCH if name in batches else STEPS) for name, time in seconds.items()}


def main():
    print(hardware())
    print("| Agents × features | Rule | µs a step by hand | A batch | `(steps, envs)` | One `update` | `observe` |")
    print("| --- " * 7 + "|")
    for n_agents, n_features in SIZES:
        for name, learner in RULES.items():
            times = measure(learner, n_agents, n_features)
            by_hand = times["update by hand"]
            ratios = [f"{by_hand / times[way]:.0f}" for way in ("batch", "rollout")]
            ratios += [f"{times[f'{way} by hand'] / times[way]:.2f}" for way in ("update", "observe")]
            print(f"| {n_agents} × {n_features} | {name} | {by_hand:.1f} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
