"""Steps a second of the vector environment, against what a user would write or call instead. Needs JAX.

Every contender plays `server_farm` on a regular graph, resets on the step after a time limit, and returns each agent's
observation and reward as NumPy arrays. Before the timing, each is checked against the vector environment.
"""

import os
import time

import gymnasium
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np

import mamdp_env
from mamdp_env import problems

MAX_CYCLES, ARRIVAL = 100, 0.4
CASES = [(10, 2, 7, 256), (6, 4, 20, 256), (50, 4, 11, 256), (10, 2, 7, 16), (10, 2, 7, 4096)]


def tables(farm):
    """Return each agent's neighbours, its reward for each backlog, and its reward for working."""
    neighbours = farm.network.senders.reshape(farm.n_agents, -1)
    return neighbours, farm.model.rewards, farm.model.action_rewards[:, 0, 1]


def by_hand(farm, n_envs):
    neighbours, waiting, working = tables(farm)
    (n_agents, degree), n_states = neighbours.shape, farm.n_states
    one_hot, rng = np.eye(n_states, dtype=np.float32), np.random.default_rng(0)
    backlog, cycles = np.zeros(n_envs, int), np.zeros(n_envs, int)

    def step(actions):
        over, served, uniforms = cycles >= MAX_CYCLES, actions.mean(axis=1), rng.random(n_envs)
        rewards = waiting[backlog] + actions * working
        change = (uniforms > 1 - ARRIVAL * (1 - served)).astype(int) - (uniforms < served * (1 - ARRIVAL))
        np.clip(backlog + change, 0, n_states - 1, out=backlog)
        cycles[:] += 1
        heard = actions[:, neighbours]
        if over.any():
            backlog[over] = rng.choice(n_states, over.sum(), p=farm.start)
            cycles[over], rewards[over], heard[over] = 0, 0, -1
        observations = np.empty((n_envs, n_agents, n_states + 2 * degree), np.float32)
        observations[..., :n_states] = one_hot[backlog, None]
        observations[..., n_states:-degree] = heard
        observations[..., -degree:] = 1
        return observations, rewards, np.zeros(n_envs, bool), cycles >= MAX_CYCLES

    return step


def in_jax(farm, n_envs):
    neighbours, waiting, working = map(jnp.asarray, tables(farm))
    n_states, starts = farm.n_states, jnp.cumsum(farm.start)

    def one(backlog, cycles, actions, uniform):
        over, served = cycles >= MAX_CYCLES, actions.mean()
        rewards = jnp.where(over, 0, waiting[backlog] + actions * working)
        change = (uniform > 1 - ARRIVAL * (1 - served)).astype(int) - (uniform < served * (1 - ARRIVAL))
        backlog = jnp.where(over, (starts[:-1] <= uniform).sum(), jnp.clip(backlog + change, 0, n_states - 1))
        cycles = jnp.where(over, 0, cycles + 1)
        features = jnp.broadcast_to(jax.nn.one_hot(backlog, n_states), (len(actions), n_states))
        heard = jnp.where(over, -1.0, actions[neighbours])
        observations = jnp.hstack([features, heard, jnp.ones_like(heard)])
        return (backlog, cycles), (observations, rewards, False, cycles >= MAX_CYCLES)

    @jax.jit
    def all_copies(key, state, actions):
        key, now = jax.random.split(key)
        return key, *jax.vmap(one)(*state, actions, jax.random.uniform(now, (n_envs,)))

    carried = [jax.random.key(0), (jnp.zeros(n_envs, int), jnp.zeros(n_envs, int))]

    def step(actions):
        carried[0], carried[1], results = all_copies(*carried, actions)
        return [np.asarray(result) for result in results]

    return step


def separate(farm, n_envs):
    envs = [mamdp_env.parallel_env(farm, MAX_CYCLES) for _ in range(n_envs)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)

    def step(actions):
        for env, row in zip(envs, actions.tolist(), strict=True):
            env.step(dict(zip(env.agents, row, strict=True))) if env.agents else env.reset()

    return step


def started(envs):
    envs.reset(seed=0)
    return envs.step


def check(step, ours, actions):
    """Over two episodes, the contender must show the same neighbours and flags, and pay the same on average."""
    theirs, expected = ([[np.array(x) for x in play(actions)[:4]] for _ in range(202)] for play in (step, ours))
    for one, other in zip(theirs, expected, strict=True):
        assert np.array_equal(one[0][..., -3:], other[0][..., -3:]) and np.array_equal(one[3], other[3])
    means = np.array([np.mean([rows[1] for rows in run[101:]], axis=(0, 2)) for run in (theirs, expected)])
    assert abs(np.diff(means, axis=0).mean()) < 5 * np.diff(means, axis=0).std() / np.sqrt(len(actions))


def seconds(step, actions):
    """Return the least processor time of a step, over five rounds of whole episodes."""
    rounds = []
    for _ in range(5):
        began, steps = time.process_time(), 0
        while time.process_time() - began < 0.1:
            for _ in range(MAX_CYCLES + 1):
                step(actions)
            steps += MAX_CYCLES + 1
        rounds.append((time.process_time() - began) / steps)
    return min(rounds)


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # one core, before JAX's first array starts its threads
    print(
        "| Agents, neighbours, states | Copies | `vector_env`, steps a second | `make_vec` | Separate | NumPy | JAX |"
    )
    print("| --- " * 7 + "|")
    for n_agents, degree, capacity, n_envs in CASES:
        farm = problems.server_farm(nx.random_regular_graph(degree, n_agents, seed=0), capacity, ARRIVAL)
        actions = np.random.default_rng(0).integers(2, size=(n_envs, n_agents))
        for contender in (by_hand, in_jax):
            check(
                contender(farm, min(n_envs, 256)),
                started(mamdp_env.vector_env(farm, min(n_envs, 256), MAX_CYCLES)),
                actions[:256],
            )
        ours = seconds(started(mamdp_env.vector_env(farm, n_envs, MAX_CYCLES)), actions)
        joint = gymnasium.make_vec("cooplab/NetworkedMDP-v0", n_envs, problem=farm, max_cycles=MAX_CYCLES)
        times = [seconds(started(joint), actions), seconds(separate(farm, 16), actions[:16]) * n_envs / 16]
        times += [seconds(contender(farm, n_envs), actions) for contender in (by_hand, in_jax)]
        ratios = " | ".join(f"{other / ours:.3g}×" for other in times)
        print(f"| {n_agents}, {degree}, {capacity + 1} | {n_envs} | {n_envs / ours / 1e6:.3g} million | {ratios} |")
