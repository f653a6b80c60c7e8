"""A networked actor-critic on the server farm. Each agent uses only its own reward and its neighbours' messages.

The critic is DistributedTDv2, through which every agent learns the team's value. The oracle only keeps the score.
"""

from itertools import islice

import networkx as nx
import numpy as np
from scipy.special import expit

import learners
import mamdp_env
from mamdp_env import oracle, problems


def gradient(weights, phi, actions, rewards, values, next_values, discount):
    """Return the policy gradient summed over some steps, `(agents, features)`. Row i reads only agent i's columns."""
    # The values are those of the mean reward, of which an agent's action changes only its own N-th. With its whole
    # reward here, each agent would count its energy N times too heavily, and leave the work to the others.
    advantages = rewards / len(weights) + discount * (next_values - values)
    return (advantages * (actions - expit(phi @ weights.T))).T @ phi


def play(env, weights, rng):
    """Yield `(phi, actions, rewards, next_phi)` for ever. Agent i works with probability expit(weights[i] @ phi)."""
    observations, _ = env.reset(seed=int(rng.integers(2**32)))
    while True:
        phi = env.briefing.features(observations)
        actions = 1 * (rng.random(len(weights)) < expit(weights @ phi))
        observations, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
        yield phi, actions, list(rewards.values()), env.briefing.features(observations)
        # Restarting at this rate visits each state as often as the gradient of the discounted value weighs it.
        if rng.random() > env.briefing.discount or not env.agents:
            observations, _ = env.reset()


def exact_value(problem, weights):
    works = expit(weights @ problem.features.T)
    return problem.start @ oracle.value_function(problem.with_policy(np.stack([1 - works, works], axis=-1)))


def train(problem, steps=5000, step_size=0.1, seed=0):
    """Yield the exact value of the agents' policies, at the start and after every thousand steps."""
    env = mamdp_env.parallel_env(problem)
    critic = learners.DistributedTDv2().start(env.briefing, seed=seed)
    weights = np.zeros((problem.n_agents, problem.n_features))
    transitions = play(env, weights, np.random.default_rng(seed))
    for step in range(0, steps, 50):
        if step % 1000 == 0:
            yield exact_value(problem, weights)
        phi, actions, rewards, next_phi = map(np.array, zip(*islice(transitions, 50), strict=True))
        values = critic.values([phi, next_phi])
        weights += step_size * gradient(weights, phi, actions, rewards, *values, problem.discount)
        critic.update(phi, rewards, next_phi)
    yield exact_value(problem, weights)


if __name__ == "__main__":
    farm = problems.server_farm(nx.cycle_graph(4))
    for thousands, value in enumerate(train(farm)):
        print(f"{1000 * thousands:5} steps: exact value {value:.3f}")
    print(f"the best joint policy: {farm.start @ oracle.optimal_value(farm):.3f}")
