"""The tables of docs/baselines.md: faults, compression and attackers. Run: python benchmarks/faults.py"""

import timing  # noqa: F401  # isort: skip

import warnings

import networkx as nx
import numpy as np
from plain_lstd import plain_lstd_errors

import cooplab
import learners
from learners import CompressedTD, ConsensusTD, TrimmedTD
from mamdp_env import Network, Problem, problems

STEPS, SEEDS = 20_000, range(16)
RING, STAR, REGULAR = nx.cycle_graph(100), nx.star_graph(99), nx.random_regular_graph(4, 100, seed=0)
FAULTS = {
    "none": {},
    "20% of links fail": {"link_failure": 0.2},
    "20% of messages lost": {"message_loss": 0.2},
    "period 5": {"period": 5},
    "delay 3": {"delay": 3},
}
NAMES = ["DistributedTDv1", "DistributedTDv2", "DiffusionTD", "TrackingTD", "PushSumTD", "ScaffoldTD", "ConsensusLSTD"]


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_head(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def rounded(number):
    return f"{float(f'{number:.3g}'):,g}"


def final_errors(results):
    return results["value_error"].isel(step=-1).mean("seed").values


def gaussian_problem(network):
    """50 states, 8 Gaussian features, and a reward from N(0, 1) for each agent and state."""
    chain, rng = problems.garnet(50, 8, network).transitions, np.random.default_rng(0)
    return Problem.from_chain(chain, rng.normal(size=(100, 50)), rng.normal(size=(50, 8)) / 8**0.5, 0.9, network)


def fault_settings():
    """Yield a graph's name, a setting's name and the problem."""
    yield "ring", "none", gaussian_problem(RING)
    yield "star", "none", gaussian_problem(STAR)
    for fault_name, fault in FAULTS.items():
        yield "4-regular", fault_name, gaussian_problem(Network(REGULAR, **fault))
    yield "server", "period 50", gaussian_problem(Network.server(100, period=50))


def faults():
    print_head("Graph", "Setting", *NAMES)
    for graph_name, setting, problem in fault_settings():
        results = cooplab.run(problem, [getattr(learners, name)() for name in NAMES], STEPS, SEEDS)
        ratios = final_errors(results) / plain_lstd_errors(problem, STEPS, SEEDS).mean()
        marks = ["†" if "assumptions" in note else "‡" * ("too short" in note) for note in results["notes"].values]
        print_row(graph_name, setting, *(rounded(ratio) + mark for ratio, mark in zip(ratios, marks, strict=True)))


def delay_and_large_rewards():
    garnet = problems.garnet(50, 8, Network(REGULAR, delay=3))
    problem = Problem.from_chain(garnet.transitions, garnet.rewards + 100, garnet.features, 0.9, garnet.network)
    results = cooplab.run(problem, [learners.ConsensusLSTD(), learners.ConsensusLSTD(pooled=True)], STEPS, range(8))
    plain, pooled = final_errors(results) / plain_lstd_errors(problem, STEPS, range(8)).mean()
    print(f"\nConsensusLSTD with a delay of 3 and rewards near 100: {plain:.2f}, and pooled {pooled:.2f}.")


def compression():
    problem = problems.garnet(100, 32, nx.random_regular_graph(4, 20, seed=0))
    team = {f"`bits={bits}`": CompressedTD(bits=bits) for bits in (4, 2, 1)} | {"`keep=4`": CompressedTD(keep=4)}
    shared, own = (
        cooplab.run(problem.replace(shared_state=shared_state), {"plain": ConsensusTD(), **team}, STEPS, SEEDS)
        for shared_state in (True, False)
    )
    columns = shared["bits_sent"].values[:, -1], final_errors(shared), final_errors(own)
    print_head("Setting", "Bits", "Error, shared trajectory", "Error, own trajectories")
    for row, name in enumerate(team, start=1):
        print_row(name, *(rounded(column[row] / column[0]) for column in columns))


def attacks():
    print_head("Honest samples", "Attack", "ConsensusTD", "TrimmedTD")
    samples = {
        "equal": {"disagreement": 0},
        "own rewards": {"disagreement": 1},
    }
    for name, settings in samples.items():
        for attack in (None, "sign_flip", "constant"):
            network = Network(nx.complete_graph(20), **({"byzantine": [0, 5], "attack": attack} if attack else {}))
            problem = problems.garnet(50, 8, network, **settings)
            results = cooplab.run(problem, [ConsensusTD(), TrimmedTD(trim=2)], STEPS, range(4))
            print_row(name, attack or "none", *map(rounded, final_errors(results)))
    print(f"\nThe error starts at {results['value_error'][0, 0, 0].item():.3g}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", learners.LearnerWarning)
    faults()
    delay_and_large_rewards()
    compression()
    attacks()
