"""The speed of problems with local states: their oracles, their environment and their learners. Needs JAX.

Run: python benchmarks/local_states.py [oracles] [environment] [links] [learners]
"""

import os
import runpy
import sys
import time
import tracemalloc
from pathlib import Path

from timing import best_times, hardware  # isort: skip (it holds BLAS to one thread, before NumPy loads)

import networkx as nx
import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

import learners
import mamdp_env
from mamdp_env import oracle, problems

STEPS = 200


def plain_expectation(problem, values, kernels, actions=False):
    """The yardstick for the oracles: sum out one agent's next state at a time, with `einsum`."""
    n = problem.n_agents
    table, axes = values.reshape(problem.shape), list(range(n, 2 * n))
    for agent in nx.utils.cuthill_mckee_ordering(problem.graph.graph):
        given = problem.scopes[agent] + [2 * n + agent] * actions
        kept = sorted({*axes, *given} - {n + agent})
        table, axes = np.einsum(table, axes, kernels[agent], [*given, n + agent], kept, optimize=True), kept
    return table


def spread(table, axes, n_axes):
    return np.expand_dims(table.transpose(np.argsort(axes)), [axis for axis in range(n_axes) if axis not in axes])


def plain_value(problem):
    n = problem.n_agents
    kernels, rewards = zip(*map(problem.under_policy, range(n)), strict=True)
    paid = sum(spread(rewards[i], problem.scopes[i], n) for i in range(n)).ravel() / n
    system = LinearOperator(
        (paid.size,) * 2, lambda v: v - problem.discount * plain_expectation(problem, v, kernels).ravel(), dtype=float
    )
    return gmres(system, paid, rtol=1e-11, restart=40)[0]


def plain_optimum(problem):
    n, values = problem.n_agents, np.zeros(problem.n_states)
    paid = sum(spread(problem.rewards[i], [*problem.scopes[i], n + i], 2 * n) for i in range(n)) / n
    while True:
        returns = paid + problem.discount * plain_expectation(problem, values, problem.transitions, actions=True)
        change = returns.reshape(len(values), -1).max(axis=1) - values
        values += change
        if np.ptp(change) < 1e-10:
            return values + change.mean() * problem.discount / (1 - problem.discount)


def oracles():
    own, left, right = np.indices((2, 2, 2))
    contained = problems.epidemic(nx.cycle_graph(20)).with_policy(np.eye(2)[own ^ (left | right)])
    cases = [
        ("A policy's value, ring of 20", contained, oracle.value_function, plain_value),
        ("The optimum, ring of 12", problems.epidemic(nx.cycle_graph(12)), oracle.optimal_value, plain_optimum),
    ]
    for name, problem, ours, plain in cases:
        tracemalloc.start()
        began = time.process_time()
        found = ours(problem)
        seconds, peak = time.process_time() - began, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        began = time.process_time()
        np.testing.assert_allclose(found, plain(problem), atol=1e-7)
        ratio = (time.process_time() - began) / seconds
        print(f"{name}: {seconds:.2f} s and {peak / 2**20:.0f} MiB; plain einsum takes {ratio:.1f} times as long")


def stepping(problem, n_envs, steps=STEPS):
    """Return a function that takes some steps of the vector environment, and their actions."""
    envs = mamdp_env.vector_env(problem, n_envs, max_cycles=10**9)
    envs.reset(seed=0)
    actions = np.random.default_rng(0).integers(problem.n_actions, size=(steps, n_envs, problem.n_agents))

    def run():
        for row in actions:
            envs.step(row)

    return run, actions


def scanning(problem, actions, observed):
    """The example's step, vmapped inside `lax.scan`. It never resets, and if not `observed` builds no observations."""
    import jax
    import jax.numpy as jnp

    tables = runpy.run_path(str(Path(__file__).parents[1] / "examples/trainers/jax_loop.py"))["Tables"](problem)
    used = tables.strides > 0

    def one(key, states, actions):
        states, rewards = tables.step(key, states, actions)
        features = (jax.nn.one_hot(states[tables.scopes], problem.shape[0]) * used[..., None]).reshape(len(used), -1)
        heard = jnp.where(used, actions[tables.scopes], -1.0)[:, 1:]
        return states, rewards, jnp.hstack([features, heard, used[:, 1:]]) if observed else 0.0

    def step(carried, inputs):
        key, actions = inputs
        states, rewards, seen = jax.vmap(one)(jax.random.split(key, len(actions)), carried[0], actions)
        return (states, carried[1] + rewards, seen), None

    inputs = jax.random.split(jax.random.key(0), len(actions)), jnp.array(actions)
    first, _ = step((0 * inputs[1][0], 0.0), (inputs[0][0], inputs[1][0]))
    scan = jax.jit(lambda inputs: jax.lax.scan(step, first, inputs)[0])
    return lambda: jax.block_until_ready(scan(inputs))


def environment():
    print("| 256 copies | A step | JAX in a scan | The same, with no observations |\n| --- | --- | --- | --- |")
    cases = {
        "Epidemic, ring of 10": problems.epidemic(nx.cycle_graph(10)),
        "SysAdmin, grid of 36": problems.sysadmin(nx.grid_2d_graph(6, 6)),
        "Three channels, 100 agents of degree 3": problems.channel_choice(nx.random_regular_graph(3, 100, seed=0), 3),
    }
    for name, problem in cases.items():
        run, actions = stepping(problem, 256)
        rivals = {"ours": run, "jax": scanning(problem, actions, True), "bare": scanning(problem, actions, False)}
        ours, full, bare = best_times(rivals, rounds=5).values()
        print(f"| {name} | {ours / STEPS * 1e6:.0f} µs | {full / ours:.1f}× | {bare / ours:.1f}× |")


def links():
    for n_agents in (100, 1000, 10_000):
        problem = problems.epidemic(nx.random_regular_graph(4, n_agents, seed=0))
        steps = 50_000 // n_agents
        seconds = best_times({"ours": stepping(problem, 256, steps)[0]})["ours"]
        print(f"{n_agents:,} agents, 256 copies: {seconds / steps / 256 / problem.graph.n_links * 1e9:.2f} ns a link")


def learning():
    problem = problems.epidemic(nx.petersen_graph())
    for learner in (learners.IndependentQ(), learners.ScalableActorCritic()):
        envs = mamdp_env.vector_env(problem, learner.num_envs, max_cycles=100)
        team = learner.start(envs.briefing)

        def run(envs=envs, team=team):
            observations, _ = envs.reset(seed=0)
            for _ in range(1000):
                actions = team.act(observations)
                following, rewards, terminations, truncations, _ = envs.step(actions)
                team.observe(observations, actions, rewards, following, terminations, truncations)
                observations = following

        seconds = best_times({"ours": run})["ours"] / 1000 / learner.num_envs
        print(f"{type(learner).__name__}: {seconds * 1e6:.1f} µs for a step of ten agents, the environment included")


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # one core, before JAX starts its threads
    print(hardware())
    parts = {"oracles": oracles, "environment": environment, "links": links, "learners": learning}
    for part in sys.argv[1:] or parts:
        parts[part]()
