import itertools
import pickle

import networkx as nx
import numpy as np
import pytest

import mamdp_env
from mamdp_env import Network, Problem, oracle, problems

FARM = problems.server_farm(nx.path_graph(3), capacity=2)
TABLE = np.array([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]])


def by_features(observation):
    return observation[:3] @ TABLE


def random_tables(discount=0.8, terminal=(), features=None, seed=0):
    """Two agents, with two and three actions, in three states."""
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, 2, 3)), rng.normal(size=(2, 3, 2, 3, 3))
    uniform = [np.full((3, n), 1 / n) for n in (2, 3)]
    features = np.eye(3) if features is None else features
    return Problem.from_tables(transitions, rewards, uniform, features, discount, nx.path_graph(2), terminal=terminal)


def dense_value(problem, first, second):
    """The value under two policies, from the very tables that built the problem."""
    given, going_on = problem.settings, ~problem.terminal
    chances = np.einsum("sa,sb,sabt,s->sabt", first, second, given["transitions"], going_on)
    paid = np.einsum("sabt,sabt->s", chances, given["rewards"].mean(axis=0))
    return np.linalg.solve(np.eye(3) - problem.discount * chances.sum(axis=(1, 2)), paid)


def test_tables_give_the_exact_value_from_the_same_start():
    problem, second = random_tables(), np.random.default_rng(1).dirichlet(np.ones(3), 3)
    scored = problem.with_policy([TABLE, second])
    np.testing.assert_allclose(oracle.value_function(scored), dense_value(problem, TABLE, second))
    np.testing.assert_allclose(scored.start, problem.start)
    assert not np.allclose(scored.start, oracle.stationary_distribution(scored))


@pytest.mark.parametrize(
    "policy", [TABLE, TABLE.tolist(), [TABLE] * 3, np.array([TABLE] * 3), by_features, [by_features] * 3]
)
def test_every_form_gives_the_same_policy(policy):
    np.testing.assert_allclose(FARM.with_policy(policy).policies, [TABLE] * 3)


def test_the_value_is_what_the_function_earns_in_the_environment():
    farm = FARM.replace(discount=0.5, delay=2)
    env, rng = mamdp_env.parallel_env(farm, max_cycles=16, show_actions=False), np.random.default_rng(0)

    def policy(observation):  # the middle agent, which alone has two neighbours, works less
        works = by_features(observation)[1] / env.unpack(observation).mask.sum() ** 2
        return [1 - works, works]

    returns = np.zeros(400)
    for episode in range(len(returns)):
        observations, _ = env.reset(seed=episode)
        for step in range(16):
            observations, rewards, *_ = env.step({a: int(rng.random() < policy(x)[1]) for a, x in observations.items()})
            returns[episode] += 0.5**step * np.mean(list(rewards.values()))
    exact, error = farm.start @ oracle.value_function(farm.with_policy(policy)), returns.std() / 20
    assert abs(returns.mean() - exact) < 3 * error < abs(returns.mean() - farm.start @ oracle.value_function(farm))


def test_a_function_is_not_asked_about_terminal_states():
    problem = random_tables(terminal=[2], features=np.eye(3, 2))
    scored = problem.with_policy([lambda seen: seen[:2] @ TABLE[:2], lambda seen: seen[:2] @ np.eye(2, 3)])
    np.testing.assert_allclose(oracle.value_function(scored), dense_value(problem, TABLE, np.eye(3)))


def copycat(observation):
    return [0, 1] if observation[3] == 1 else [1, 0]


def test_a_function_that_reads_actions_is_refused_unless_they_were_blank():
    with pytest.raises(ValueError, match=r"agent 0: its answer .* last actions.*show_actions=False"):
        FARM.with_policy(copycat)
    np.testing.assert_array_equal(FARM.with_policy(copycat, show_actions=False).policies[..., 0], 1)


def test_a_function_that_reads_messages_or_failing_links_is_refused():
    with pytest.raises(ValueError, match="neighbours' messages"):
        FARM.with_policy(lambda seen: TABLE[int(seen[4] > 0)], show_actions=False, message_size=1)
    faulty = FARM.replace(network=Network(nx.path_graph(3), link_failure=0.01))
    with pytest.raises(ValueError, match="which links are up"):
        faulty.with_policy(lambda seen: TABLE[int(seen[5])], show_actions=False)
    np.testing.assert_allclose(faulty.with_policy(by_features, message_size=2).policies, [TABLE] * 3)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (TABLE[:2], r"\(states, actions\) = \(3, 2\)"),
        (TABLE[0], r"agent 0: expected shape \(states, actions\)"),
        (2 * TABLE, "row 0 sums to 2"),
        ([TABLE] * 2, "each of 3 agents, got 2"),
        (dict.fromkeys(range(3), TABLE), "no key 'agent_0'"),
        ([TABLE, by_features, TABLE], "every agent a table, or every agent a function"),
        ("greedy", "agent 0: expected an array of real numbers"),
        (lambda _: 1, r"agent 0.*\(actions,\) = \(2,\)"),
        (lambda _: [2.0, -1.0], "negative entry"),
        (lambda _: [np.nan, 1], "must be finite"),
    ],
)
def test_a_bad_policy_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        FARM.with_policy(policy)


def test_a_chain_has_no_policy_to_change():
    with pytest.raises(ValueError, match="no agent has a choice"):
        problems.random_walk([[0]]).with_policy([[1.0]])


def test_replace_keeps_the_policy_as_it_was_handed_over():
    table = TABLE.copy()
    scored = FARM.with_policy(TABLE[::-1]).with_policy(lambda seen: seen[:3] @ table)
    table[:] = 0.5  # training goes on
    larger = scored.replace(network=nx.cycle_graph(5)).replace(arrival=0.1)
    expected = problems.server_farm(nx.cycle_graph(5), capacity=2, arrival=0.1)
    np.testing.assert_allclose(oracle.value_function(larger), oracle.value_function(expected.with_policy(TABLE)))
    np.testing.assert_allclose(larger.start, expected.start)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(scored)).replace(discount=0.5).policies, [TABLE] * 3)


@pytest.mark.parametrize(("discount", "terminal"), [(0.8, ()), (0.99, ()), (0.9, [1]), (1, [2])])
def test_the_optimum_is_the_best_of_all_deterministic_policies(discount, terminal):
    problem = random_tables(discount, terminal)
    choices = [[np.eye(n)[list(actions)] for actions in np.ndindex(n, n, n)] for n in (2, 3)]
    best = np.max([dense_value(problem, *policies) for policies in itertools.product(*choices)], axis=0)
    np.testing.assert_allclose(oracle.optimal_value(problem), best, atol=1e-10)


@pytest.mark.parametrize("n_agents", [3, 1000])
def test_the_farms_optimum_is_value_iteration_with_the_cheapest_agents_at_work(n_agents):
    farm = problems.server_farm(nx.path_graph(n_agents), arrival=0.4, discount=0.9)
    energy = np.append(0, np.cumsum(np.sort(-farm.model.action_rewards[:, 0, 1]))) / n_agents
    served, backlog, values = np.linspace(0, 1, n_agents + 1), np.arange(8)[:, None], np.zeros(8)
    for _ in range(300):
        down, stay, up = (values[np.clip(backlog + change, 0, 7)] for change in (-1, 0, 1))
        following = served * (0.6 * down + 0.4 * stay) + (1 - served) * (0.6 * stay + 0.4 * up)
        values = farm.model.rewards.mean(axis=1) + (0.9 * following - energy).max(axis=1)
    np.testing.assert_allclose(oracle.optimal_value(farm), values)


def test_a_policy_that_is_folded_into_the_chain_does_not_pass_for_the_optimum():
    with pytest.raises(ValueError, match="part of the chain"):
        oracle.optimal_value(Problem.from_gymnasium("FrozenLake-v1", [[0]], 0.9))


def test_an_undiscounted_optimum_must_be_finite():
    def staying_pays(reward):
        transitions, rewards = np.array([np.eye(2)] * 2), np.zeros((1, 2, 2, 2))
        rewards[0, 0] = [[reward], [-3]]
        return Problem.from_tables(transitions, rewards, [np.full((2, 2), 0.5)], np.eye(2), 1, [[0]], terminal=[1])

    np.testing.assert_allclose(oracle.optimal_value(staying_pays(-1)), [-3, 0])
    with pytest.raises(ValueError, match="discount: at 1 there is no best value"):
        oracle.optimal_value(staying_pays(1))


def test_a_function_that_samples_its_action_is_refused_and_a_dict_by_agent_is_taken():
    farm, rng = problems.server_farm(nx.path_graph(2)), np.random.default_rng(0)
    with pytest.raises(ValueError, match="return the probabilities, not a sample"):
        farm.with_policy(lambda _: np.eye(2)[rng.integers(2)])
    scored = farm.with_policy({"agent_1": lambda _: [0, 1], "agent_0": lambda _: [1, 0]})
    assert scored.policies[:, 0].tolist() == [[1, 0], [0, 1]]
