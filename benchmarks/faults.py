"""Every TD learner under every fault, as a multiple of CentralizedLSTD's error. Run: python benchmarks/faults.py"""

import warnings

import networkx as nx
import numpy as np

import cooplab
import learners
from mamdp_env import Network, Problem, problems

GRAPHS = {"ring": nx.cycle_graph(100), "star": nx.star_graph(99), "4-regular": nx.random_regular_graph(4, 100, seed=0)}
FAULTS = {
    "none": {},
    "20% of links fail": {"link_failure": 0.2},
    "20% of messages lost": {"message_loss": 0.2},
    "period 5": {"period": 5},
}
NAMES = ["DistributedTDv1", "DistributedTDv2", "ConsensusTD", "TrackingTD", "PushSumTD", "ConsensusLSTD"]


def problem_on(network):
    """50 states, 8 Gaussian features, and a reward from N(0, 1) for each agent and state."""
    chain, rng = problems.garnet(50, 8, network).transitions, np.random.default_rng(0)
    return Problem.from_chain(chain, rng.normal(size=(100, 50)), rng.normal(size=(50, 8)) / 8**0.5, 0.9, network)


def main():
    warnings.simplefilter("ignore", learners.LearnerWarning)
    print("| Graph | Fault | " + " | ".join(NAMES) + " |\n" + "| --- " * (2 + len(NAMES)) + "|")
    team = [getattr(learners, name)() for name in ["CentralizedLSTD", *NAMES]]
    for graph_name, graph in GRAPHS.items():
        for fault_name, fault in FAULTS.items():
            results = cooplab.run(problem_on(Network(graph, **fault)), team, steps=20_000, seeds=16)
            limit, *errors = results["value_error"].isel(step=-1).mean("seed").values
            marks = [
                "†" if "assumptions" in note else "‡" if "too short" in note else ""
                for note in results["notes"].values[1:]
            ]
            cells = [f"{float(f'{error / limit:.3g}'):,g}{mark}" for error, mark in zip(errors, marks, strict=True)]
            print(f"| {graph_name} | {fault_name} | " + " | ".join(cells) + " |", flush=True)
    print("† The run says that the learner's assumptions do not hold. ‡ The run says that it was too short.")


if __name__ == "__main__":
    main()
