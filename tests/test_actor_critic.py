import dataclasses
import itertools
import runpy
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy.special import expit

import mamdp_env
from mamdp_env import oracle, problems

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/actor_critic.py"))
N, S, ARRIVAL, DISCOUNT = 3, 4, 0.4, 0.9
FARM = problems.server_farm(nx.path_graph(N), capacity=S - 1, arrival=ARRIVAL, discount=DISCOUNT)
FARM = dataclasses.replace(FARM, start=S - 1)  # far from the stationary distribution, so that the weights matter
WEIGHTS = np.random.default_rng(0).normal(size=(N, S))


def outcomes():
    """Yield (state, actions, rewards, next state, probability given the state), from the farm's description."""
    works = expit(WEIGHTS)
    for state, actions in itertools.product(range(S), map(np.array, itertools.product((0, 1), repeat=N))):
        chance, served = np.where(actions, works[:, state], 1 - works[:, state]).prod(), actions.mean()
        rewards = FARM.model.rewards[state] + actions * FARM.model.action_rewards[:, 1]
        for arrives, leaves in itertools.product((0, 1), repeat=2):
            luck = (ARRIVAL if arrives else 1 - ARRIVAL) * (served if leaves else 1 - served)
            yield state, actions, rewards, np.clip(state + arrives - leaves, 0, S - 1), chance * luck


def values_and_occupancy():
    chain, paid = np.zeros((S, S)), np.zeros(S)
    for state, _, rewards, following, chance in outcomes():
        chain[state, following] += chance
        paid[state] += chance * rewards.mean()
    visits = np.linalg.inv(np.eye(S) - DISCOUNT * chain)
    return visits @ paid, (1 - DISCOUNT) * FARM.start @ visits


def expected_update(own_reward_weight=1):
    values, occupancy = values_and_occupancy()
    total = np.zeros((N, S))
    for state, actions, rewards, following, chance in outcomes():
        step = np.eye(S)[[state]], actions[None], own_reward_weight * rewards[None], values[state], values[following]
        total += occupancy[state] * chance * EXAMPLE["gradient"](WEIGHTS, *step, DISCOUNT)
    return total


@pytest.fixture(scope="module")
def exact_gradient():
    """Central differences of the oracle's value, times 1 - discount, since the occupancy sums to 1."""
    value, nudges = EXAMPLE["exact_value"], 1e-4 * np.eye(N * S).reshape(-1, N, S)
    slopes = [(value(FARM, WEIGHTS + nudge) - value(FARM, WEIGHTS - nudge)) / 2e-4 for nudge in nudges]
    return (1 - DISCOUNT) * np.reshape(slopes, (N, S))


def test_the_expected_update_is_the_exact_gradient(exact_gradient):
    np.testing.assert_allclose(expected_update(), exact_gradient, atol=1e-9)


def test_the_whole_own_reward_would_point_the_wrong_way(exact_gradient):
    naive = expected_update(own_reward_weight=N)
    assert (naive < exact_gradient).all()  # biased towards idling, for everyone and in every state
    assert ((naive < 0) & (exact_gradient > 0)).any()


def test_the_loop_visits_states_as_the_gradient_weighs_them():
    farm = FARM.with_policy(np.stack([expit(-WEIGHTS), expit(WEIGHTS)], axis=-1))
    env = mamdp_env.parallel_env(farm)
    steps = itertools.islice(EXAMPLE["play"](env, WEIGHTS, np.random.default_rng(0)), 10_000)
    batches = np.array([phi for phi, *_ in steps], float).reshape(25, -1, S).mean(axis=1)
    errors = batches.std(axis=0, ddof=1) / 5
    assert (np.abs(batches.mean(axis=0) - values_and_occupancy()[1]) < 4 * errors).all()
    assert (np.abs(batches.mean(axis=0) - oracle.stationary_distribution(farm)) > 4 * errors).any()


def test_an_agents_step_reads_nothing_of_the_others():
    rng = np.random.default_rng(0)
    phi, (weights, *columns) = np.eye(S), rng.random((5, N, S))
    before = EXAMPLE["gradient"](weights, phi, *(x.T for x in columns), DISCOUNT)
    for x in (weights, *columns):
        x[1:] = np.nan
    np.testing.assert_array_equal(EXAMPLE["gradient"](weights, phi, *(x.T for x in columns), DISCOUNT)[0], before[0])


def test_the_exact_value_rises():
    farm = problems.server_farm(nx.cycle_graph(4))
    uniform, *_, learned = EXAMPLE["train"](farm)
    # At this price of delay, never working and always working are both worse than the uniform policy.
    assert 0.5 < (learned - uniform) / (farm.start @ oracle.optimal_value(farm) - uniform) <= 1
