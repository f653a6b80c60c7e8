import functools
import itertools
import pickle

import gymnasium
import networkx as nx
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.test import api_test, parallel_api_test

import mamdp_env
from mamdp_env import LocalProblem, Network, evaluate, oracle, problems

RING = problems.epidemic(nx.cycle_graph(4))


def irregular(seed, discount=0.9, sharpness=0.5):
    """A random directed problem whose agents differ in everything, with a random policy."""
    rng = np.random.default_rng(seed)
    n = rng.integers(3, 6)
    graph = nx.gnp_random_graph(n, 0.45, seed, directed=True)
    states, actions = rng.integers(1, 4, (2, n))
    shapes = [(*states[[i, *sorted(graph.predecessors(i))]], actions[i]) for i in range(n)]
    moves = [rng.dirichlet(np.full(shape[0], sharpness), shape) for shape in shapes]
    pay = [rng.normal(size=shape) for shape in shapes]
    problem = LocalProblem(graph, moves, pay, discount, [rng.dirichlet(np.ones(size)) for size in states])
    return problem, [rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in shapes], graph


def brute_force(problem, policy, graph):
    """Return the joint MDP's transitions (S, A, S), rewards (S, A, agents) and policy (S, A)."""
    moves, pay, chances = [], [], []
    for state in itertools.product(*map(range, problem.shape)):
        for action in itertools.product(*map(range, problem.n_actions)):
            at = [(state[i], *(state[j] for j in sorted(graph.predecessors(i))), action[i]) for i in graph]
            moves.append(functools.reduce(np.kron, [problem.transitions[i][at[i]] for i in graph]))
            pay.append([problem.rewards[i][at[i]] for i in graph])
            chances.append(np.prod([policy[i][at[i]] for i in graph]))
    n = problem.n_states
    return np.reshape(moves, (n, -1, n)), np.reshape(pay, (n, -1, len(graph))), np.reshape(chances, (n, -1))


def contain(observation):
    """On a ring, protect when a neighbour is sick, and treat only when none is."""
    return np.eye(2)[int(observation[1]) ^ int(observation[3] + observation[5] > 0)]


@pytest.mark.parametrize("seed", range(9))
def test_the_oracles_equal_brute_force(seed):
    discount, sharpness = [(0.9, 0.5), (0.9999, 0.02), (0, 1)][seed % 3]
    problem, policy, graph = irregular(seed, discount, sharpness)
    moves, pay, chances = brute_force(problem, policy, graph)
    states, close = np.arange(len(moves)), {"atol": 1e-9 / (1 - discount), "rtol": 0}

    def values_of(chances):
        chain = np.einsum("sa,sat->st", chances, moves)
        return np.linalg.solve(np.eye(len(chain)) - discount * chain, np.einsum("sa,sai->si", chances, pay))

    played, values = problem.with_policy(policy), values_of(chances)
    assert_allclose(oracle.value_function(played), values.mean(axis=1), **close)
    assert_allclose(oracle.value_function(played, agent=1), values[:, 1], **close)
    assert_allclose(oracle.value_function(played.as_chain()), values.mean(axis=1), **close)
    assert_allclose(evaluate(problem, policy).interval, problem.start @ values.mean(axis=1), **close)
    for _ in range(12):
        greedy = (pay.mean(axis=2) + discount * moves @ values.mean(axis=1)).argmax(axis=1)
        values = values_of(np.eye(moves.shape[1])[greedy[states]])
    assert_allclose(oracle.optimal_value(problem), values.mean(axis=1), **close)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (nx.cycle_graph(6), [-11.870706, -6.246867, -6.178189]),
        (nx.grid_2d_graph(3, 3), [-13.416671, -7.544308, -7.220266]),
    ],
)
def test_the_epidemic_has_the_values_that_were_derived_apart_from_the_package(graph, expected):
    problem = problems.epidemic(graph)

    def containing(seen):
        sick = seen[1 : problem.briefing.n_features : 2]
        return np.eye(2)[int(sick[0]) ^ int(sick[1:].any())]

    found = [evaluate(problem, policy).value for policy in (lambda _: [1, 0], containing)]
    assert_allclose([*found, problem.start @ oracle.optimal_value(problem)], expected, atol=1e-6)


@pytest.mark.parametrize("returns", [0.0, 0.3])
def test_a_huge_penalty_in_states_that_are_never_entered_changes_no_value(returns):
    moves, pay = np.full((3, 3, 3, 2, 3), [returns, 0, 1 - returns]), np.full((3, 3, 3, 2), -1e12)
    moves[:2, :2, :2], pay[:2, :2, :2] = np.pad(RING.transitions[0], [(0, 0)] * 4 + [(0, 1)]), RING.rewards[0]
    problem = LocalProblem(nx.cycle_graph(6), [moves] * 6, [pay] * 6, 0.95, start=[0.5, 0.5, 0])
    found = evaluate(problem, lambda _: [1, 0]).value, problem.start @ oracle.optimal_value(problem)
    assert_allclose(found, [-11.870706, -6.178189], atol=1e-6)  # the epidemic's, as above


def test_small_values_keep_their_digits_at_a_discount_near_one():
    # A sick agent is best treated, at 2 a step for 2 steps. Nothing infects it again, and half start sick.
    problem = problems.epidemic(nx.empty_graph(4), outside=0, recovery=0.05, discount=1 - 1e-9)
    assert problem.start @ oracle.optimal_value(problem) == pytest.approx(-2, abs=1e-5)


def test_the_oracles_for_td_take_the_state_as_features():
    lone = problems.sysadmin(nx.empty_graph(2))  # whose values are linear in the state
    features = np.eye(2)[list(np.ndindex(2, 2))].reshape(4, 4)
    ode = oracle.centralized_ode(lone)
    for theta in (oracle.fixed_point(lone), oracle.msbe_minimizer(lone), ode.equilibrium()["theta"][0]):
        assert_allclose(features @ theta, oracle.value_function(lone))
        assert oracle.mspbe(lone, theta) < 1e-20
    down = 0.025 / (0.025 + 0.525)  # the chances of failing and of coming up, under the uniform policy
    assert oracle.stationary_distribution(lone)[3] == pytest.approx(down**2)


def test_a_periodic_chain_is_valued_at_a_discount_near_one():
    own, before, action = np.indices((2, 2, 1))
    shift = LocalProblem(nx.cycle_graph(7, nx.DiGraph), [np.eye(2)[before]] * 7, [own + action] * 7, 0.99999)
    ones = np.array([sum(state) for state in np.ndindex(shift.shape)])  # which go round for ever
    assert_allclose(oracle.value_function(shift), ones / 7 / 1e-5, atol=1e-4)


@pytest.mark.parametrize("seed", [0, 1, 4])
def test_episodes_earn_the_exact_value_under_tables_and_functions(seed):
    problem, policy, _ = irregular(seed, discount=0.6)
    width = max(problem.shape)

    def reading(table):
        return lambda seen: table[tuple(seen[: width * (table.ndim - 1)].reshape(-1, width).argmax(axis=1))]

    exact = evaluate(problem, policy)
    assert exact.exact and evaluate(problem, list(map(reading, policy))).value == pytest.approx(exact.value)
    for form in (policy, list(map(reading, policy))):
        value, (low, high), is_exact = evaluate(problem, form, exact=False, episodes=1500)
        assert not is_exact and abs(value - exact.value) < high - low < 0.2  # about four standard errors


def test_an_agent_sees_its_neighbours_states_whatever_the_network_loses():
    network = Network(nx.star_graph(3), message_loss=0.5)
    envs = mamdp_env.vector_env(problems.channel_choice(nx.path_graph(4), 3, network=network), 50, message_size=1)
    envs.reset(seed=0)
    envs.publish(np.ones((50, 4, 1)))
    parts = envs.unpack(envs.step(np.full((50, 4), 2))[0])
    one_hot = envs.state().reshape(50, 4, 3)
    assert_array_equal(parts.features[:, 2], one_hot[:, [2, 1, 3]].reshape(50, -1))
    assert_array_equal(parts.features[:, 3], np.hstack([one_hot[:, 3], one_hot[:, 2], np.zeros((50, 3))]))
    assert_array_equal(parts.messages[..., 0], parts.mask)
    assert_array_equal(parts.actions, np.where(parts.mask, 2, -1))
    assert 0.3 < parts.mask[:, 0].mean() < 0.7


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_plays_in_every_form():
    problem = pickle.loads(pickle.dumps(irregular(0)[0]))
    parallel_api_test(mamdp_env.parallel_env(problem, max_cycles=5), 10)
    api_test(mamdp_env.env(RING, max_cycles=5), 10)
    check_env(gymnasium.make(mamdp_env.ID, problem=problem).unwrapped, skip_render_check=True)
    env = pickle.loads(pickle.dumps(mamdp_env.parallel_env(problem, render_mode="rgb_array")))
    env.reset(seed=0)
    assert env.render().shape == (480, 960, 3) and env.state_space.contains(env.state())


def test_replace_keeps_the_policy_and_a_network_that_was_given():
    larger = RING.with_policy(contain).replace(cost=0.5)
    assert oracle.value_function(larger) == pytest.approx(
        oracle.value_function(problems.epidemic(nx.cycle_graph(4), cost=0.5).with_policy(contain))
    )
    assert RING.replace(graph=nx.path_graph(5)).network.n_links == 8
    assert RING.replace(network=Network.server(4)).replace(graph=nx.path_graph(4)).network.is_server
    assert len({problem.digest for problem in (RING, RING.replace(cost=2), RING.with_policy(contain))}) == 3


def test_the_network_is_matched_to_the_graph_by_its_nodes_names():
    problem = problems.sysadmin(nx.Graph(["ba", "bc"]), network=Network(nx.Graph(["ab", "bc"]), byzantine=[0]))
    for network in (problem.network, problem.replace(cost=1).network):  # the agents are b, a and c
        assert network.degrees.tolist() == [2, 1, 1] and network.byzantine == (1,)


def changed(tables, agent, entry, value):
    tables = [table.copy() for table in tables]
    tables[agent][entry] = value
    return tables


def rebuilt(**changes):
    given = {"graph": nx.cycle_graph(4), "transitions": RING.transitions, "rewards": RING.rewards, "discount": 0.9}
    return LocalProblem(**given | changes)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: rebuilt(transitions=changed(RING.transitions, 2, (1, 0, 1, 0), 0.2)), "agent 2: row 1, 0, 1, 0 sums"),
        (lambda: rebuilt(rewards=changed(RING.rewards, 3, (0, 1, 1, 0), np.nan)), r"agent 3: entry \[0, 1, 1, 0\]"),
        (lambda: rebuilt(graph=nx.path_graph(4)), "agent 0: it has 1 neighbour, so expected 4 axes"),
        (lambda: rebuilt(rewards=[np.zeros((2, 2, 3, 2))] * 4), r"rewards of agent 0: .* = \(2, 2, 2, 2\)"),
        (lambda: rebuilt(rewards=RING.rewards[:3]), "each of 4 agents"),
        (lambda: rebuilt(discount=1), "below 1"),
        (lambda: rebuilt(start=[0.5, 0.6]), "start of agent 0: it sums to 1.1"),
        (lambda: rebuilt(network=nx.path_graph(3)), "3 nodes"),
        (lambda: oracle.value_function(RING, agent=4), "from 0 to 3"),
        (lambda: problems.sysadmin(Network.server(3)), "as `network=`"),
        (lambda: problems.sysadmin(nx.star_graph(200)), "agent 0 has 200 neighbours.*can have 20"),
        (lambda: problems.epidemic([[0]], infection=2), "infection"),
        (lambda: RING.replace(costs=1), "costs: there is no such setting"),
        (lambda: RING.with_policy(np.ones((2, 2, 2, 2))), "policy of agent 0: row 0, 0, 0 sums to 2"),
        (lambda: oracle.optimal_value(problems.epidemic(nx.cycle_graph(13))), "out of reach.*evaluate"),
        (lambda: oracle.value_function(problems.epidemic(nx.complete_graph(14))), "out of reach.*evaluate"),
        (lambda: problems.epidemic(nx.cycle_graph(2000)).start, "evaluate"),
    ],
)
def test_bad_input_is_refused_with_its_cause(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
