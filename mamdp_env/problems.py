"""Built-in problems. Each takes a NetworkX graph, an adjacency matrix or a `Network`, with an agent at each node."""

from typing import Any

import numpy as np
from scipy import sparse

from mamdp_env import inputs
from mamdp_env.model import Model, rows_of
from mamdp_env.problem import Problem, builder

BRANCHING = 5


@builder
def garnet(n_states: int, n_features: int, network: Any, discount: float = 0.9, seed: int = 0) -> Problem:
    """A random chain, in which each state leads to at most five others and every state is visited.

    Rewards are uniform on [0, 4] for each agent and state. The first feature is constant and the others are Gaussian,
    scaled so that the longest feature vector has length 1. The chain and the features do not depend on the network.
    """
    n_states, n_features = inputs.count("n_states", n_states), inputs.count("n_features", n_features)
    inputs.refuse_wide("n_features", n_features)
    inputs.refuse_huge("n_states", (n_states, max(n_features, network.n_agents, 10 * BRANCHING)))
    rng = np.random.default_rng(inputs.count("seed", seed, least=0))
    successors = rng.integers(n_states, size=(n_states, BRANCHING))
    successors[:, 0] = (np.arange(n_states) + 1) % n_states
    chances = rng.dirichlet(np.ones(BRANCHING), size=n_states)
    transitions = sparse.csr_array((chances.ravel(), (np.repeat(np.arange(n_states), BRANCHING), successors.ravel())))
    features = rng.normal(size=(n_states, n_features))
    features[:, 0] = np.sqrt(n_features)  # the value is mostly a constant, which this lets TD learn quickly
    features /= np.linalg.norm(features, axis=1).max()
    rewards = rng.uniform(0, 4, size=(network.n_agents, n_states))
    return Problem.from_chain(transitions, rewards, features, discount, network)


@builder
def server_farm(
    network: Any,
    capacity: int = 7,
    arrival: float = 0.4,
    energy: float = 1.0,
    delay: float = 4.0,
    discount: float = 0.9,
    seed: int = 0,
) -> Problem:
    """A shared backlog of 0 to `capacity` jobs, and agents that choose to idle (action 0) or to work (action 1).

    In each step a job arrives with probability `arrival`, and one is served with a probability equal to the share of
    agents at work. An agent pays about `energy` when it works, and about `delay * backlog / capacity` always; its own
    prices lie within 50% of these. Features are one-hot, and the policy is uniform.
    """
    n_agents, n_states = network.n_agents, inputs.count("capacity", capacity) + 1
    arrival = inputs.fraction("arrival", arrival)
    inputs.refuse_wide("capacity", n_states)
    inputs.refuse_huge("capacity", (n_states, 20 * n_agents))
    backlog, working = np.divmod(np.arange(n_states * (n_agents + 1)), n_agents + 1)
    served = working / n_agents
    down, up = served * (1 - arrival), arrival * (1 - served)
    following = np.clip([backlog - 1, backlog, backlog + 1], 0, n_states - 1)
    rows = np.tile(np.arange(len(backlog)), 3)
    table = sparse.csr_array((np.concatenate([down, 1 - down - up, up]), (rows, following.ravel())))
    table.eliminate_zeros()
    prices = np.random.default_rng(inputs.count("seed", seed, least=0)).uniform(0.5, 1.5, size=(2, n_agents))
    model = Model.from_rows(
        table,
        rewards=-np.outer(np.linspace(0, 1, n_states), inputs.shaped("delay", delay, (), "of a number") * prices[0]),
        reward_row=backlog[rows_of(table.indptr)],
        n_actions=np.full(n_agents, 2),
        action_rewards=-np.outer(inputs.shaped("energy", energy, (), "of a number") * prices[1], [0, 1]),
    )
    return Problem(model=model, features=np.eye(n_states), discount=discount, network=network)


@builder
def boyan_chain(network: Any) -> Problem:
    """Boyan's (2002) chain from state 12 down to 0, undiscounted. Its four features represent V(s) = -2s exactly."""
    states = np.arange(13)
    transitions = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    transitions[1, 0] = 1
    rewards = np.outer(_shares(network.n_agents), np.where(states == 1, -2, -3))
    features = np.maximum(0, 1 - np.abs(states[:, None] - np.array([12, 8, 4, 0])) / 4)
    return Problem.from_chain(transitions, rewards, features, 1.0, network, start=12, terminal=[0])


@builder
def random_walk(network: Any, n_states: int = 5) -> Problem:
    """Sutton and Barto's walk: it starts in the middle, and pays 1 on leaving to the right. Features are one-hot.

    The walk's states come first. Leaving on either side leads to one added, last state.
    """
    end = inputs.count("n_states", n_states)
    inputs.refuse_wide("n_states", end)
    inputs.refuse_huge("n_states", (end, network.n_agents))
    states = np.arange(end)
    following = np.column_stack([(states - 1) % (end + 1), states + 1]).ravel()
    outcomes = (
        np.append(np.full(2 * end, 0.5), 1),
        np.append(following, end),
        [*range(0, 2 * end + 1, 2), 2 * end + 1],
    )
    pays = np.arange(2 * end + 1) == 2 * end - 1
    model = Model.from_rows(sparse.csr_array(outcomes), np.outer([0, 1], _shares(network.n_agents)), reward_row=pays)
    features = np.eye(end + 1, end)
    return Problem(model=model, features=features, discount=1.0, network=network, start=end // 2, terminal=[end])


def _shares(n_agents: int) -> np.ndarray:
    """Split a reward unevenly, with a mean of 1."""
    return 2 * np.arange(1, n_agents + 1) / (n_agents + 1)
