"""The built-in problems whose states are listed in one table."""

import numpy as np
from scipy import sparse

from mamdp_env import markov, validation
from mamdp_env.network import Network, NetworkLike
from mamdp_env.problems import tables
from mamdp_env.problems.model import Model, rows_of
from mamdp_env.problems.problem import builder
from mamdp_env.problems.process import Definition

BRANCHING = 5


@builder
def garnet(
    n_states: int,
    n_features: int,
    network: NetworkLike,
    discount: float = 0.9,
    seed: int = 0,
    disagreement: float = 1.0,
    n_actions: int = 1,
    heterogeneity: float | None = None,
    shared_state: bool | None = None,
) -> Definition:
    """A random chain, in which each state leads to at most five others and every state is visited.

    The first feature is constant and the others are Gaussian, scaled so that the longest feature vector has length 1.
    The team's mean reward averages 0.1 and varies by about 1 over the states, mostly in ways that the features can
    represent. It does not depend on the network, and nor do the chain and the features.

    Parameters
    ----------
    n_states, n_features : int
    network : Network, NetworkX graph or adjacency matrix
    discount : float
    seed : int
    disagreement : float
        The standard deviation of the agents' rewards about their mean, in each state.
    n_actions : int
        With more than one, the agents' mean action moves the state's successors from those of one random chain to
        those of a second, and each action pays its agent a random amount that depends on the state. The policy is
        uniform.
    heterogeneity : float from 0 to 1, optional
        With any number, each agent has its own trajectory, and takes this share of its steps in a random chain that
        is its alone.
    shared_state : bool, optional
        False lets each agent act alone in its own copy.

    Examples
    --------
    >>> garnet(20, 4, Network.server(10), heterogeneity=0.2)
    Problem(10 agents, 20 states, 4 features, discount 0.9, unlike chains)
    """
    n_states = validation.count("n_states", n_states)
    n_features = validation.count("n_features", n_features)
    n_agents = Network.of(network).n_agents
    n_actions = validation.count("n_actions", n_actions)
    own_share = 0.0 if heterogeneity is None else validation.fraction("heterogeneity", heterogeneity)
    alone = heterogeneity is not None or shared_state is False
    n_levels = n_actions if alone else n_agents * (n_actions - 1) + 1  # of the mean action
    rows_a_state = n_levels * (n_agents if own_share else 1)
    validation.refuse_wide("n_features", n_features)
    validation.refuse_huge("n_states", (n_states, max(n_features, n_agents * n_actions, 10 * BRANCHING * rows_a_state)))

    rng = np.random.default_rng(validation.count("seed", seed, least=0))
    for_rewards, for_actions, for_agents, for_chains = rng.spawn(4)  # so that no setting shifts another's draws
    table = first = _random_chain(rng, n_states)
    second = _random_chain(for_actions, n_states) if n_actions > 1 else first
    if n_actions > 1:
        level = np.linspace(0, 1, n_levels)[:, None]
        table = sparse.csr_array(sparse.kron(first, 1 - level) + sparse.kron(second, level))
        table.eliminate_zeros()
    features = rng.normal(size=(n_states, n_features))
    mean = _mean_reward(for_rewards, features[:, 1:], (first + second) / 2)
    features[:, 0] = np.sqrt(n_features)
    features /= np.linalg.norm(features, axis=1).max()

    deviations = for_agents.normal(size=(n_agents, n_states))
    rewards = mean + validation.real("disagreement", disagreement, least=0) * (deviations - deviations.mean(axis=0))
    by_action = for_actions.normal(size=(n_states, n_actions))
    by_action -= by_action.mean(axis=1, keepdims=True)

    if alone:
        chains = [table]
        if own_share:
            for_every_action = np.repeat(np.arange(n_states), n_actions)
            private = (_random_chain(for_chains, n_states)[for_every_action] for _ in range(n_agents))
            chains = [(1 - own_share) * table + own_share * chain for chain in private]
        model = tables.own_model(chains, rewards[:, :, None] + by_action)
    else:
        action_rewards = np.tile(by_action, (n_agents, 1, 1)) if n_actions > 1 else None
        state = rows_of(table.indptr) // n_levels
        model = Model.from_rows(table, rewards.T, state, n_actions=n_actions, action_rewards=action_rewards)
    return Definition(model=model, features=features, discount=discount, network=network, shared_state=shared_state)


@builder
def server_farm(
    network: NetworkLike,
    capacity: int = 7,
    arrival: float = 0.4,
    energy: float = 1.0,
    delay: float = 4.0,
    discount: float = 0.9,
    seed: int = 0,
) -> Definition:
    """A shared backlog of jobs, and agents that choose to idle (action 0) or to work (action 1).

    In each step one job is served with a probability equal to the share of agents at work. Features are one-hot, and
    the policy is uniform.

    Parameters
    ----------
    network : Network, NetworkX graph or adjacency matrix
    capacity : int
        The longest backlog.
    arrival : float
        The probability that a job arrives in a step.
    energy, delay : float
        An agent pays about `energy` when it works, and about `delay * backlog / capacity` always.
    discount : float
    seed : int
        It draws each agent's own prices, which lie within 50% of those.

    Examples
    --------
    >>> server_farm(Network.server(1000))
    Problem(1,000 agents, 8 states, 8 features, discount 0.9)
    """
    n_agents = Network.of(network).n_agents
    n_states = validation.count("capacity", capacity) + 1
    arrival = validation.fraction("arrival", arrival)
    validation.refuse_wide("capacity", n_states)
    validation.refuse_huge("capacity", (n_states, 20 * n_agents))
    backlog, working = np.divmod(np.arange(n_states * (n_agents + 1)), n_agents + 1)
    served = working / n_agents
    down = served * (1 - arrival)
    up = arrival * (1 - served)
    following = np.clip([backlog - 1, backlog, backlog + 1], 0, n_states - 1)
    rows = np.tile(np.arange(len(backlog)), 3)
    table = sparse.csr_array((np.concatenate([down, 1 - down - up, up]), (rows, following.ravel())))
    table.eliminate_zeros()
    prices = np.random.default_rng(validation.count("seed", seed, least=0)).uniform(0.5, 1.5, size=(2, n_agents))
    model = Model.from_rows(
        table,
        rewards=-np.outer(np.linspace(0, 1, n_states), validation.real("delay", delay) * prices[0]),
        reward_row=backlog[rows_of(table.indptr)],
        n_actions=2,
        action_rewards=-np.outer(validation.real("energy", energy) * prices[1], [0, 1])[:, None],
    )
    return Definition(model=model, features=np.eye(n_states), discount=discount, network=network)


@builder
def boyan_chain(network: NetworkLike) -> Definition:
    """Boyan's (2002) chain from state 12 down to 0, undiscounted. Its four features represent V(s) = -2s exactly.

    Parameters
    ----------
    network : Network, NetworkX graph or adjacency matrix
        The agents get unequal multiples of the reward, which average 1.

    Examples
    --------
    >>> boyan_chain([[0]])
    Problem(1 agent, 13 states, 4 features, discount 1)
    """
    states = np.arange(13)
    transitions = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    transitions[:2, 0] = 1
    table = sparse.csr_array(transitions)
    rewards = np.outer(np.where(states == 1, -2, -3), _shares(network))
    distances = np.abs(states[:, None] - np.array([12, 8, 4, 0]))
    features = np.maximum(0, 1 - distances / 4)
    model = Model.from_rows(table, rewards, rows_of(table.indptr))
    return Definition(model=model, features=features, discount=1.0, network=network, start=12, terminal=[0])


@builder
def random_walk(network: NetworkLike, n_states: int = 5) -> Definition:
    """Sutton and Barto's walk: it starts in the middle, and pays 1 on leaving to the right. Features are one-hot.

    Parameters
    ----------
    network : Network, NetworkX graph or adjacency matrix
        The agents get unequal multiples of the reward, which average 1.
    n_states : int
        The walk's states, which come first. Leaving on either side leads to one added, last state.

    Examples
    --------
    >>> random_walk([[0]], n_states=19)
    Problem(1 agent, 20 states, 19 features, discount 1)
    """
    end = validation.count("n_states", n_states)
    validation.refuse_wide("n_states", end)
    validation.refuse_huge("n_states", (end, Network.of(network).n_agents))
    states = np.arange(end)
    left_and_right = np.column_stack([(states - 1) % (end + 1), states + 1]).ravel()
    probabilities = np.append(np.full(2 * end, 0.5), 1)
    row_starts = [*range(0, 2 * end + 1, 2), 2 * end + 1]
    table = sparse.csr_array((probabilities, np.append(left_and_right, end), row_starts))
    leaves_right = np.arange(2 * end + 1) == 2 * end - 1
    model = Model.from_rows(table, np.outer([0, 1], _shares(network)), reward_row=leaves_right)
    features = np.eye(end + 1, end)
    return Definition(model=model, features=features, discount=1.0, network=network, start=end // 2, terminal=[end])


@builder
def baird(network: NetworkLike, discount: float = 0.99) -> Definition:
    """Baird's counterexample, on which off-policy TD diverges. Each agent plays its own copy.

    Action 0 leads to one of six upper states, and action 1 to the lower one. The behaviour takes action 1 a seventh
    of the time, and the policy always. The textbook pays nothing and starts from θ₀ = (1, 1, 1, 1, 1, 1, 10, 1). Our
    learners start from 0, so the rewards are θ₀'s TD errors, and θ here moves exactly as θ - θ₀ does there.

    Parameters
    ----------
    network : Network, NetworkX graph or adjacency matrix
    discount : float

    Examples
    --------
    >>> baird([[0]])
    Problem(1 agent, 7 states, 8 features, discount 0.99, own trajectories, off policy)
    """
    features = np.column_stack([np.diag([2, 2, 2, 2, 2, 2, 1]), [1, 1, 1, 1, 1, 1, 2]])
    by_action = np.array([[1 / 6] * 6 + [0], [0] * 6 + [1]])
    values = features @ [1, 1, 1, 1, 1, 1, 10, 1]
    td_errors = validation.fraction("discount", discount) * (by_action @ values) - values[:, None]
    rewards = np.tile(td_errors, (Network.of(network).n_agents, 1, 1))
    return Definition(
        model=tables.own_model([sparse.csr_array(np.tile(by_action, (7, 1)))], rewards),
        policies=[[[0, 1]]],
        behavior=[[[6 / 7, 1 / 7]]],
        features=features,
        discount=discount,
        network=network,
    )


def _random_chain(rng: np.random.Generator, n_states: int) -> sparse.csr_array:
    states = np.arange(n_states)
    successors = rng.integers(n_states, size=(n_states, BRANCHING))
    successors[:, 0] = (states + 1) % n_states  # a cycle through all states
    probabilities = rng.dirichlet(np.ones(BRANCHING), size=n_states)
    return sparse.csr_array((probabilities.ravel(), (np.repeat(states, BRANCHING), successors.ravel())))


def _mean_reward(rng: np.random.Generator, features: np.ndarray, chain: sparse.csr_array) -> np.ndarray:
    """Draw a reward whose long-run mean is small, since the horizon would turn a large one into a constant value."""
    n_states, n_features = features.shape
    weights = rng.normal(size=n_features)
    reward = features @ (weights / np.linalg.norm(weights)) + 0.5 * rng.normal(size=n_states)
    return reward - markov.stationary(chain, np.zeros(n_states, np.int64)) @ reward + 0.1


def _shares(network: NetworkLike) -> np.ndarray:
    """Split a reward unevenly, with a mean of 1."""
    n_agents = Network.of(network).n_agents
    return 2 * np.arange(1, n_agents + 1) / (n_agents + 1)
