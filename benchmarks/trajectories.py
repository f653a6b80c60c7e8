"""What a trajectory for each agent costs `cooplab.run`, against a shared one and against a JAX scan. Needs JAX.

All run consensus TD on one core, in float64, and draw their own samples. The scan is written for this one ring and
chain, draws its uniforms in blocks, and takes the fastest of three ways to unroll.
"""

import functools
import os
import time

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

import cooplab
import learners
from mamdp_env import oracle, problems

ALPHA, BLOCK, UPDATES = 0.05, 200, 2 * 10**7
CASES = [(10, 8, 50), (30, 5, 20), (100, 16, 50), (1000, 12, 200)]  # agents, features, states


def scan(problem, independent, unroll):
    """Return a function that takes this many steps, and returns the estimates."""
    chain, n_agents = problem.transitions.toarray(), problem.n_agents
    order = np.argsort(-chain, axis=1)[:, :5]  # a garnet's state has at most five successors
    successors, totals = jnp.asarray(order), jnp.asarray(np.take_along_axis(chain, order, 1).cumsum(axis=1)[:, :-1])
    features, rewards, agents = jnp.asarray(problem.features), jnp.asarray(problem.rewards), jnp.arange(n_agents)
    weights = jnp.cumsum(problem.visit_frequencies)[:-1]

    def step(carried, drawn):
        theta, state = carried
        uniform, start = drawn
        state = start if independent else state
        following = successors[state, (totals[state] <= uniform[:, None]).sum(axis=1)]
        phi = features[state]
        error = rewards[agents, state] + ((problem.discount * features[following] - phi) * theta).sum(axis=1)
        mixed = (theta + jnp.roll(theta, 1, 0) + jnp.roll(theta, -1, 0)) / 3
        return (mixed + ALPHA * error[:, None] * phi, following), None

    def block(carried, key):
        uniforms = jax.random.uniform(key, (1 + independent, BLOCK, n_agents), jnp.float32)
        starts = jnp.searchsorted(weights, uniforms[-1], method="scan_unrolled") if independent else None
        return jax.lax.scan(step, carried, (uniforms[0], starts), unroll=unroll)[0], None

    @functools.partial(jax.jit, static_argnums=0)
    def run(steps):
        carried = jnp.zeros((n_agents, problem.n_features)), jnp.zeros(n_agents, int)
        return jax.lax.scan(block, carried, jax.random.split(jax.random.key(0), steps // BLOCK))[0][0]

    return run


def seconds(function):
    function()
    rounds = []
    for _ in range(3):
        began = time.process_time()
        function()
        rounds.append(time.process_time() - began)
    return min(rounds)


def compare(n_agents, n_features, n_states, sampling):
    shared = problems.garnet(n_states, n_features, nx.cycle_graph(n_agents))
    own, steps = shared.replace(shared_state=False), UPDATES // n_agents // BLOCK * BLOCK
    settings = {"learners": learners.ConsensusTD(step_size=ALPHA), "steps": steps, "seeds": 1, "sampling": sampling}
    ours = [seconds(functools.partial(cooplab.run, problem, **settings)) for problem in (own, shared)]

    scans, fewer = [scan(own, sampling == "iid", unroll) for unroll in (1, 2, 8)], steps // 10 // BLOCK * BLOCK
    theirs = min(seconds(lambda run=run: run(fewer).block_until_ready()) for run in scans) * steps / fewer
    target = own.features @ oracle.fixed_point(own)
    miss = own.features @ np.mean(scans[0](fewer), axis=0) - target
    assert miss @ miss < 0.1 * target @ target, "the scan did not learn the target"
    figures = f"{ours[0] / steps / n_agents * 1e9:.1f} ns | {ours[0] / ours[1]:.1f}× | {theirs / ours[0]:.1f}×"
    return f"| {n_agents} × {n_features} | {sampling} | {figures} |"


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # one core, before JAX's first array starts its threads
    jax.config.update("jax_enable_x64", True)
    print("| Agents × features | Sampling | An agent's update | Over a shared trajectory's | JAX's over ours |")
    print("| --- " * 5 + "|")
    for case in CASES:
        for sampling in ("iid", "markov"):
            print(compare(*case, sampling), flush=True)
