import itertools
import runpy
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy.special import softmax

import cooplab
from mamdp_env import oracle, problems

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/actor_critic.py"))
N, S, ARRIVAL, DISCOUNT = 3, 4, 0.4, 0.9
FARM = problems.server_farm(nx.path_graph(N), capacity=S - 1, arrival=ARRIVAL, discount=DISCOUNT)
WEIGHTS = np.random.default_rng(0).normal(size=(N, 2, S))


def outcomes():
    """Yield (state, actions, rewards, next state, probability given the state), from the farm's description."""
    works = softmax(WEIGHTS, axis=1)[:, 1]
    for state, actions in itertools.product(range(S), map(np.array, itertools.product((0, 1), repeat=N))):
        chance, served = np.where(actions, works[:, state], 1 - works[:, state]).prod(), actions.mean()
        rewards = FARM.model.rewards[state] + actions * FARM.model.action_rewards[:, 0, 1]
        for arrives, leaves in itertools.product((0, 1), repeat=2):
            luck = (ARRIVAL if arrives else 1 - ARRIVAL) * (served if leaves else 1 - served)
            yield state, actions, rewards, np.clip(state + arrives - leaves, 0, S - 1), chance * luck


def expected_update(own_reward_weight=1):
    """Return the mean of the example's gradient, with states weighted by their discounted visits."""
    chain, mean_reward = np.zeros((S, S)), np.zeros(S)
    for state, _, rewards, following, chance in outcomes():
        chain[state, following] += chance
        mean_reward[state] += chance * rewards.mean()
    visits = np.linalg.inv(np.eye(S) - DISCOUNT * chain)
    values, occupancy = visits @ mean_reward, FARM.start @ visits
    total = np.zeros_like(WEIGHTS)
    for state, actions, rewards, following, chance in outcomes():
        step = np.eye(S)[state], np.eye(2)[actions], own_reward_weight * rewards
        gradient = EXAMPLE["policy_gradient"](WEIGHTS, *step, values[state], DISCOUNT * values[following])
        total += occupancy[state] * chance * gradient
    return total


@pytest.fixture(scope="module")
def exact_gradient():
    """Central differences of the oracle's value."""

    def value(weights):
        return FARM.start @ oracle.value_function(FARM.with_policy(softmax(weights, axis=1).mT))

    nudges = 1e-4 * np.eye(WEIGHTS.size).reshape(-1, *WEIGHTS.shape)
    return np.reshape([(value(WEIGHTS + nudge) - value(WEIGHTS - nudge)) / 2e-4 for nudge in nudges], WEIGHTS.shape)


def test_the_expected_update_is_the_exact_gradient(exact_gradient):
    np.testing.assert_allclose(expected_update(), exact_gradient, atol=1e-8)


def test_the_whole_own_reward_would_point_the_wrong_way(exact_gradient):
    naive, exact = expected_update(own_reward_weight=N)[:, 1], exact_gradient[:, 1]
    assert (naive < exact).all()  # biased towards idling, for everyone and in every state
    assert ((naive < 0) & (exact > 0)).any()


def test_an_agents_step_reads_nothing_of_the_others():
    rng = np.random.default_rng(0)
    weights, chosen, scalars = WEIGHTS.copy(), np.eye(2)[[0, 1, 1]], rng.random((3, N))
    before = EXAMPLE["policy_gradient"](weights, np.eye(S)[1], chosen, *scalars)
    for x in (weights, chosen, *scalars):
        x[1:] = np.nan
    np.testing.assert_array_equal(EXAMPLE["policy_gradient"](weights, np.eye(S)[1], chosen, *scalars)[0], before[0])


def test_a_q_learner_with_no_one_to_lean_on_finds_the_best_policy():
    alone = FARM.replace(network=[[0]])
    gap = cooplab.run(alone, EXAMPLE["IndependentQ"](exploration=1), 4000, 1)["optimality_gap"][0, 0]
    assert gap[-1] < 0.1 * gap[0]


def test_the_actor_critic_cooperates_where_independent_q_learners_do_not():
    team = [EXAMPLE["ActorCritic"](), EXAMPLE["IndependentQ"]()]
    gap = cooplab.run(problems.server_farm(nx.cycle_graph(4)), team, 5000, 1)["optimality_gap"][:, 0]
    assert gap[0, -1] < 0.5 * gap[0, 0] < gap[1, -1]


@pytest.mark.parametrize("name", ["ActorCritic", "IndependentQ"])
def test_both_keep_the_contract(name):
    cooplab.check(EXAMPLE[name]())
