"""The oracles against published values and dense algebra, and the paper's propositions on its ODEs."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

from mamdp_env import Network, Problem, oracle, problems

GRAPH = nx.lollipop_graph(3, 2)


def three_states(graph):
    """The problem of Lim and Lee (IJCAI 2025). The expected values below were derived by hand from it."""
    rewards = np.full((len(graph), 3), 5.0)
    return Problem.from_chain(np.full((3, 3), 1 / 3), rewards, [[1, 0], [0, 1], [1, 0]], 0.8, graph)


def dense(problem):
    """Return D, A and each agent's b, straight from the tables that built the problem."""
    p, phi = problem.settings["transitions"], problem.settings["features"]
    d = np.linalg.matrix_power(p, 500)[0]
    return np.diag(d), phi.T @ np.diag(d) @ (problem.discount * p @ phi - phi), problem.settings["rewards"] * d @ phi


def stacked(problem, version, coupling=1.0):
    """Return the matrix and the forcing of (8) or (11), over all agents and features."""
    _, a, b = dense(problem)
    lap = coupling * np.kron(nx.laplacian_matrix(problem.network.graph).toarray(), np.eye(len(a)))
    big_a, one, zero = np.kron(np.eye(len(b)), a), np.eye(len(lap)), 0 * lap
    v1 = [[big_a - lap, -lap], [lap, zero]]
    v2 = [[big_a - lap, zero, zero], [one, -one - lap, -lap], [zero, lap, zero]]
    matrix = np.block(v1 if version == 1 else v2)
    return matrix, np.pad(b.ravel(), (0, len(matrix) - b.size))


def test_three_states():
    problem = three_states(nx.cycle_graph(8))
    assert_allclose(oracle.fixed_point(problem), [25, 25])
    poles = np.linalg.eigvalsh(np.array([[14, -8], [-8, 11]]) / 45)
    assert oracle.centralized_ode(problem).rate == pytest.approx(poles[0])
    assert oracle.centralized_ode(problem).step_limit == pytest.approx(2 / poles[1])


@pytest.mark.parametrize(
    ("graph", "limit"), [(nx.cycle_graph(8), 0.25606), (nx.star_graph(7), 0.12651), (nx.star_graph(31), 0.031345)]
)
def test_version_1s_step_limit(graph, limit):
    assert float(f"{oracle.v1_ode(three_states(graph)).step_limit:.5g}") == limit


def test_boyans_chain():
    problem = problems.boyan_chain(GRAPH)
    assert_allclose(oracle.value_function(problem), -2 * np.arange(13), atol=1e-12)
    assert_allclose(oracle.fixed_point(problem), [-24, -16, -8, 0], atol=1e-12)


def test_sutton_and_bartos_walk():
    problem = problems.random_walk(GRAPH)
    assert_allclose(oracle.value_function(problem), [1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 0])
    assert_allclose(oracle.stationary_distribution(problem), np.array([1, 2, 3, 2, 1, 0]) / 9)


def test_the_walk_with_dependent_features():
    transitions, rewards = (np.eye(7, k=1) + np.eye(7, k=-1)) / 2, np.zeros((1, 7, 7))
    rewards[0, 1, 0], rewards[0, 5, 6] = -1, 1
    rows = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 1, 1], [0, 0, 1]])
    features = np.pad(rows / np.linalg.norm(rows, axis=1, keepdims=True), ((1, 1), (0, 0)))
    problem = Problem.from_chain(transitions, rewards, features, 1.0, [[0]], start=3, terminal=[0, 6])
    assert_allclose(oracle.fixed_point(problem), [-0.532289, 0, 0.532289], atol=5e-7)


def test_the_two_bellman_errors_have_different_minimisers(random_problem):
    problem = random_problem(GRAPH)
    (d, a, b), phi = dense(problem), problem.features

    def residual(theta):
        return problem.settings["rewards"].mean(0) + 0.8 * problem.settings["transitions"] @ phi @ theta - phi @ theta

    theta = np.array([1.0, -2.0, 0.5])
    projected = phi @ np.linalg.solve(phi.T @ d @ phi, phi.T @ d @ residual(theta))
    assert oracle.mspbe(problem, theta) == pytest.approx(projected @ d @ projected / 2)
    assert_allclose(oracle.fixed_point(problem), np.linalg.solve(a, -b.mean(0)))
    least = optimize.least_squares(lambda x: np.sqrt(d) @ residual(x), theta).x
    assert_allclose(oracle.msbe_minimizer(problem), least, atol=1e-6)
    assert np.abs(least - oracle.fixed_point(problem)).max() > 0.01


def test_full_traces_project_the_true_values(random_problem):
    problem = random_problem(GRAPH)
    root = np.sqrt(dense(problem)[0])
    values = np.linalg.solve(np.eye(6) - 0.8 * problem.settings["transitions"], problem.settings["rewards"].mean(0))
    assert_allclose(oracle.value_function(problem), values)
    assert_allclose(
        oracle.fixed_point(problem, trace_decay=1), np.linalg.lstsq(root @ problem.features, root @ values)[0]
    )


def test_periodic_and_reducible_chains_have_their_long_run_frequencies():
    transitions = [[0, 0.25, 0, 0.75, 0], [0, 0, 1, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    problem = Problem.from_chain(transitions, [[0, 1, 3, 5, 7]], np.eye(5), 0.5, [[0]], start=0)
    assert_allclose(oracle.stationary_distribution(problem), [0, 0.125, 0.125, 0.75, 0])
    assert_allclose(oracle.fixed_point(problem), [0, 2.5 / 0.75, 3.5 / 0.75, 10, 0], atol=1e-12)


def test_a_large_sparse_chain_satisfies_its_equations():
    problem = problems.garnet(3000, 2, [[0]])
    d, values = oracle.stationary_distribution(problem), oracle.value_function(problem)
    assert_allclose(d @ problem.transitions, d, atol=1e-14)
    assert_allclose(problem.rewards[0] + 0.9 * problem.transitions @ values, values, atol=1e-10)


@pytest.mark.parametrize("graph", [GRAPH, nx.star_graph(4)], ids=["lollipop", "star, where a block is defective"])
@pytest.mark.parametrize(("version", "coupling"), [(1, 1.0), (2, 1.0), (2, 0.3)])
@pytest.mark.parametrize("n_features", [3, 7], ids=["regular", "singular"])
def test_trajectories_equal_the_dense_matrix_exponential(random_problem, graph, version, coupling, n_features):
    problem = random_problem(graph, n_features=n_features)
    ode = (oracle.v1_ode if version == 1 else oracle.v2_ode)(problem, coupling)
    start = dict(zip(ode.variables, np.random.default_rng(1).normal(size=(3, 5, n_features)), strict=False))
    matrix, forcing = stacked(problem, version, coupling)
    augmented = np.block([[matrix, forcing[:, None]], [np.zeros((1, len(matrix) + 1))]])
    for time, solved in [(3.0, ode.solve([0, 3.0], start)), (1e6, ode.equilibrium(start))]:
        expected = linalg.expm(time * augmented) @ np.append(list(start.values()), 1)
        found = [x if x.ndim == 2 else x[1] for x in solved.values()]
        assert_allclose(np.ravel(found), expected[:-1], atol=1e-10 if time == 3 else 1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_rate_and_step_limit_equal_those_of_the_dense_matrix(random_problem, version):
    problem = random_problem(nx.path_graph(5))
    poles = np.linalg.eigvals(stacked(problem, version)[0])
    poles = poles[np.abs(poles).argsort()[3:]]  # one conserved sum for each feature
    ode = (oracle.v1_ode if version == 1 else oracle.v2_ode)(problem)
    assert ode.rate == pytest.approx(-poles.real.max())
    assert np.abs(1 + ode.step_limit * poles).max() == pytest.approx(1)


def test_proposition_1_the_centralised_ode_converges_from_anywhere(random_problem):
    problem = random_problem(GRAPH)
    _, a, b = dense(problem)
    end = oracle.centralized_ode(problem).solve([5000], {"theta": [9, -9, 9]})["theta"][0]
    assert_allclose(end, np.tile(np.linalg.solve(a, -b.mean(0)), (5, 1)))


def test_propositions_2_and_3_version_1_converges_to_theta_star_and_to_the_set_9(random_problem):
    problem, rng = random_problem(GRAPH), np.random.default_rng(2)
    _, a, b = dense(problem)
    start = {"theta": rng.normal(size=(5, 3)), "w": rng.normal(size=(5, 3))}
    ode = oracle.v1_ode(problem)
    for end in (ode.equilibrium(start), {name: x[0] for name, x in ode.solve([5000], start).items()}):
        assert_allclose(end["theta"], np.tile(np.linalg.solve(a, -b.mean(0)), (5, 1)))
        assert_allclose(nx.laplacian_matrix(GRAPH) @ end["w"], b - b.mean(0), atol=1e-10)
        assert_allclose(end["w"].sum(0), start["w"].sum(0))


def test_propositions_5_and_6_version_2_converges_to_12_and_13(random_problem):
    problem, rng = random_problem(GRAPH), np.random.default_rng(3)
    _, a, b = dense(problem)
    star, start = np.linalg.solve(a, -b.mean(0)), {name: rng.normal(size=(5, 3)) for name in ("theta", "w", "v")}
    ode = oracle.v2_ode(problem)
    for end in (ode.equilibrium(start), {name: x[0] for name, x in ode.solve([5000], start).items()}):
        assert_allclose(end["w"], np.tile(star, (5, 1)))
        assert_allclose(end["theta"].mean(0), star)
        assert np.ptp(end["theta"], axis=0).min() > 0.01
        assert_allclose(nx.laplacian_matrix(GRAPH) @ end["v"], end["theta"] - end["w"], atol=1e-10)


@pytest.mark.parametrize("network", [nx.empty_graph(3), nx.cycle_graph(3, nx.DiGraph), Network(GRAPH, period=2)])
def test_the_odes_refuse_networks_on_which_they_do_not_hold(random_problem, network):
    with pytest.raises(ValueError, match="network: the ODEs hold on a connected, undirected graph"):
        oracle.v2_ode(random_problem(network))


def test_dependent_features_stay_dependent_when_rounded_to_float32(random_problem):
    problem = random_problem(GRAPH)
    features = np.column_stack([problem.features, problem.features[:, 1] + problem.features[:, 2]])
    rounded, (_, a, b) = problem.replace(features=features.astype(np.float32)), dense(problem)
    shortest = np.linalg.lstsq(features, problem.features @ np.linalg.solve(a, -b.mean(0)))[0]
    assert_allclose(oracle.fixed_point(rounded), shortest, rtol=1e-5)
    assert np.abs(oracle.msbe_minimizer(rounded)).max() < 100
