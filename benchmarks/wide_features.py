"""A critic on many features, against the NumPy that a user would write. Run: python benchmarks/wide_features.py

The arguments, if any, are the numbers of features.
"""

import sys
from functools import partial

from timing import best_times, hardware, processor_time  # isort: skip

import networkx as nx
import numpy as np
from scipy import sparse

import cooplab
import learners
from mamdp_env import Briefing, problems

SIZES = [64, 200, 1000, 4096]
ROWS, AGENTS, TILINGS, DISCOUNT, ALPHA = 2048, 4, 8, 0.95, 0.01
BRIEFING = partial(Briefing, network=nx.cycle_graph(AGENTS), discount=DISCOUNT)


def rollout(n_features, tiled):
    """Return float32 features, dense or with one tile of each tiling, and the rewards."""
    rng = np.random.default_rng(0)
    phi = rng.standard_normal((ROWS + 1, n_features), np.float32) / n_features**0.5
    if tiled:
        tiles = n_features // TILINGS
        columns = (rng.integers(tiles, size=(ROWS + 1, TILINGS)) + tiles * np.arange(TILINGS)).ravel()
        starts = TILINGS * np.arange(ROWS + 2)
        phi = sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), phi.shape)
    return phi[:-1], rng.normal(size=(ROWS, AGENTS)), phi[1:]


def dense_loop(mixing, phi, rewards, next_phi):
    theta = np.zeros((AGENTS, phi.shape[1]))
    for x, reward, y in zip(phi, rewards, next_phi, strict=True):
        errors = reward + theta @ (DISCOUNT * y - x)
        theta = mixing @ theta + np.outer(ALPHA * errors, x)


def sparse_loop(mixing, phi, rewards, next_phi):
    """It knows that each row has the same number of ones, and reads and changes only those columns."""
    theta = np.zeros((AGENTS, phi.shape[1]))
    tiles, next_tiles = (x.indices.reshape(ROWS, -1) for x in (phi, next_phi))
    for x, reward, y in zip(tiles, rewards, next_tiles, strict=True):
        errors = reward + DISCOUNT * theta[:, y].sum(axis=1) - theta[:, x].sum(axis=1)
        theta = mixing @ theta
        theta[:, x] += ALPHA * errors[:, None]


def batched_lstd(phi, rewards, next_phi):
    """One product and one solve for the mean reward, in float64."""
    phi, next_phi = phi.astype(float), next_phi.astype(float)
    matrix = phi.T @ (phi - DISCOUNT * next_phi)
    matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
    matrix[np.diag_indices_from(matrix)] += 1
    return np.linalg.solve(matrix, phi.T @ rewards.mean(axis=1))


def measure(n_features, tiled):
    data = phi, _, _ = rollout(n_features, tiled)
    briefing = BRIEFING(n_features=n_features)
    td, lstd = learners.ConsensusTD().start(briefing), learners.ConsensusLSTD().start(briefing)
    weights = np.ones((n_features, AGENTS), np.float32)
    loop = partial(sparse_loop if tiled else dense_loop, briefing.network.matrix("mixed").toarray(), *data)
    rounds = 2 if n_features > 2000 else 7
    times = best_times({"TD": lambda: td.update(*data), "loop": loop}, 5)
    times |= best_times({"values": lambda: td.values(phi), "product": lambda: phi @ weights}, 20)
    times |= best_times(
        {"LSTD": lambda: (lstd.update(*data), lstd.estimate), "batch": partial(batched_lstd, *data)}, rounds
    )
    return (
        f"{1e6 * times['TD'] / ROWS:.2f} | {times['loop'] / times['TD']:.1f} | "
        f"{times['LSTD'] / times['batch']:.2f} | {times['values'] / times['product']:.2f}"
    )


def short_run(n_features):
    """Return the seconds of a run of 200 steps, with its exact answer, and how many square products that is."""
    problem = problems.garnet(n_features * 5 // 4, n_features, nx.cycle_graph(AGENTS))
    began = processor_time()
    cooplab.run(problem, learners.ConsensusTD(), 200, seeds=2)
    seconds = processor_time() - began
    square = np.ones((n_features, n_features))
    return seconds, seconds / best_times({"product": lambda: square @ square}, 1)["product"]


def main(sizes):
    print(hardware())
    print("| Features | µs a TD row | The loop's time over TD's | LSTD's over NumPy's | `values` over a product |")
    print("| --- " * 5 + "|")
    for n_features in sizes:
        for tiled in (False, True):
            print(f"| {n_features:,} {'sparse' if tiled else 'dense'} | {measure(n_features, tiled)} |", flush=True)
    seconds, products = short_run(max(sizes))
    print(f"\nA short run on {max(sizes):,} features: {seconds:.1f} s, or {products:.1f} products of square matrices.")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or SIZES)
