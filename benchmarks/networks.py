"""What each kind of network costs, as a run's time over that on a steady graph. Run: python benchmarks/networks.py"""

import runpy
from pathlib import Path

from timing import best_times, hardware  # isort: skip

import networkx as nx

import cooplab
import learners
from mamdp_env import Network, problems

CASES = {
    "version 2": (learners.DistributedTDv2(), 100, 8),
    "user's rule": (runpy.run_path(str(Path(__file__).with_name("users_rule.py")))["UsersRule"](), 30, 13),
    "`ConsensusTD`": (learners.ConsensusTD(), 100, 8),
    "`PushSumTD`": (learners.PushSumTD(), 30, 13),
}
UPDATES = 4_000_000  # for each of four seeds


def networks(n_agents):
    graph, other = (nx.random_regular_graph(4, n_agents, seed=seed) for seed in (1, 2))
    return {
        "Steady": Network(graph),
        "20% of links fail": Network(graph, link_failure=0.2),
        "20% of messages are lost": Network(graph, message_loss=0.2),
        "A period of 2": Network(graph, period=2),
        "A period of 10": Network(graph, period=10),
        "A delay of 3": Network(graph, delay=3),
        "Two graphs in turn": Network([graph, other]),
        "Two attackers flip signs": Network(graph, byzantine=[0, 1]),
        "Two attackers send noise": Network(graph, byzantine=[0, 1], attack="noise"),
        "A server": Network.server(n_agents),
    }


def measure(learner, n_agents, n_features):
    def running(network):
        problem = problems.garnet(100, n_features, network)
        return lambda: cooplab.run(problem, learner, UPDATES // n_agents, seeds=4, threads=1, theory=False)

    times = best_times({name: running(network) for name, network in networks(n_agents).items()})
    steady = times.pop("Steady")
    return {name: seconds / steady for name, seconds in times.items()}


def main():
    columns = {f"{name}, {n} × {q}": measure(learner, n, q) for name, (learner, n, q) in CASES.items()}
    print(hardware(), f"| Network | {' | '.join(columns)} |", "| --- " * (1 + len(columns)) + "|", sep="\n")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(f'{column[name]:.2f}' for column in columns.values())} |")


if __name__ == "__main__":
    main()
