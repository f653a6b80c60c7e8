"""`cooplab.run` on one core against hand-written C, JAX and a Python loop. Needs a C compiler, JAX and Linux.

Run: python benchmarks/speed.py. cooplab's time includes sampling and scoring; JAX and the loop get their samples free.
"""

import itertools
import os
import runpy
import subprocess
import tempfile
from pathlib import Path

from timing import best_times, hardware

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

import cooplab
import learners
from mamdp_env import oracle, problems

jax.config.update("jax_enable_x64", True)

HERE = Path(__file__).parent
SIZES = {"tiny": (5, 2, 1, 5_000_000), "study": (20, 10, 64, 100_000), "large": (1000, 16, 2, 50_000)}
ALPHA = 0.05


class OwnTarget(learners.DistributedTDv2):
    target = learners.Target(solve=oracle.fixed_point)


def python_loop(problem, steps):
    graph, phi, rewards = problem.network.graph, problem.features, problem.rewards
    theta, w, v = ([np.zeros(problem.n_features) for _ in graph] for _ in range(3))
    for s, t in np.random.default_rng(0).integers(problem.n_states, size=(steps, 2)):
        new = []
        for i, neighbours in graph.adjacency():
            gap_theta, gap_w, gap_v = (len(neighbours) * x[i] - sum(x[j] for j in neighbours) for x in (theta, w, v))
            delta = rewards[i, s] + (0.9 * phi[t] - phi[s]) @ theta[i]
            new_w = w[i] + ALPHA * (theta[i] - w[i] - gap_w - gap_v)
            new.append((theta[i] + ALPHA * (delta * phi[s] - gap_theta), new_w, v[i] + ALPHA * gap_w))
        theta, w, v = zip(*new, strict=True)


def jax_scan(problem, n_seeds, steps, dense, seeds_last, unroll):
    """One of several ways to write version 2 as a scan; the fastest counts."""
    n_agents, n_features = problem.n_agents, problem.n_features
    laplacian, neighbours = problem.network.matrix("laplacian").toarray(), problem.network.senders.reshape(n_agents, 4)
    features, rewards = jnp.array(problem.features), jnp.array(problem.rewards)
    samples = jnp.array(np.random.default_rng(0).integers(problem.n_states, size=(steps, 2, n_seeds)))

    def gap(x):
        return jnp.tensordot(laplacian, x, 1) if dense else 4 * x - sum(x[column] for column in neighbours.T)

    def step(state, sample):
        theta, w, v = state
        phi, next_phi = (features[s].T if seeds_last else features[s] for s in sample)
        axis = 1 if seeds_last else 2
        delta = jnp.expand_dims(rewards[:, sample[0]] + (theta * (0.9 * next_phi - phi)).sum(axis), axis)
        gap_w = gap(w)
        new_w = w + ALPHA * (theta - w - gap_w - gap(v))
        return (theta + ALPHA * (delta * phi - gap(theta)), new_w, v + ALPHA * gap_w), None

    zeros = jnp.zeros((n_agents, n_features, n_seeds) if seeds_last else (n_agents, n_seeds, n_features))
    scan = jax.jit(lambda samples: jax.lax.scan(step, (zeros,) * 3, samples, unroll=unroll)[0])
    return lambda: jax.block_until_ready(scan(samples))


def c_program(folder, n_agents, n_features, steps, tuning):
    program = Path(folder) / tuning
    flags = ["-O3", "-march=native", f"-mtune={tuning}", f"-DFEATURES={n_features}"]
    subprocess.run(["cc", *flags, HERE / "limit.c", "-o", program], check=True)
    return lambda: subprocess.run([program, str(n_agents), str(steps)], check=True, capture_output=True)


def measure(n_agents, n_features, n_seeds, steps, folder):
    """Return each rival's nanoseconds for one agent's update."""
    problem = problems.garnet(100, n_features, nx.random_regular_graph(4, n_agents, seed=1))
    few, loop_steps = steps // 40, 20_000 // n_agents
    ways = itertools.product([False, True] if n_agents <= 20 else [False], [False, True], [1, 4])
    scans = {way: jax_scan(problem, n_seeds, few, *way) for way in ways}
    times = best_times(scans, rounds=1)
    own = runpy.run_path(str(HERE / "users_rule.py"))["UsersRule"]()
    rivals = {
        "version 2": (
            lambda: cooplab.run(problem, learners.DistributedTDv2(), steps, n_seeds, threads=1),
            steps * n_seeds,
        ),
        "user's rule": (lambda: cooplab.run(problem, own, steps, n_seeds, threads=1), steps * n_seeds),
        "own target": (lambda: cooplab.run(problem, OwnTarget(), steps, n_seeds, threads=1), steps * n_seeds),
        "JAX": (scans[min(times, key=times.get)], few * n_seeds),
        "loop": (lambda: python_loop(problem, loop_steps), loop_steps),
    }
    for tuning in ("native", "generic") if n_agents > 7 else ():  # the C program's graph needs eight agents
        rivals[f"C {tuning}"] = (
            c_program(folder, n_agents, n_features, steps * n_seeds // 2, tuning),
            steps * n_seeds // 2,
        )
    seconds = best_times({name: function for name, (function, _) in rivals.items()})
    return {name: 1e9 * seconds[name] / count / n_agents for name, (_, count) in rivals.items()}


def main():
    print(hardware(), f"JAX {jax.__version__}", sep=", ")
    print(
        "| Size | Rule | ns an update | Time over C's | JAX's time over it | The loop's time over it |\n"
        + "| --- " * 6
        + "|"
    )
    for size, (n_agents, n_features, n_seeds, steps) in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            ns = measure(n_agents, n_features, n_seeds, steps, folder)
        in_c = min((x for name, x in ns.items() if name.startswith("C ")), default=None)
        for rule in ("version 2", "own target", "user's rule"):
            over_c = f"{ns[rule] / in_c:.2f}" if in_c else "not run"
            ratios = f"{over_c} | {ns['JAX'] / ns[rule]:.1f} | {ns['loop'] / ns[rule]:,.0f}"
            print(f"| {size}: {n_agents} × {n_features} × {n_seeds} | {rule} | {ns[rule]:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
