"""The field's results on own trajectories, unlike chains and off-policy samples, against derivations made here."""

import re
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from learners import ConsensusGTD, ConsensusTD, DiffusionTD, ScaffoldTD
from mamdp_env import Briefing, Network, Problem, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

RNG = np.random.default_rng(0)
CHAINS, REWARDS = RNG.dirichlet(np.full(4, 0.5), (3, 4)), RNG.uniform(0, 4, (3, 4))
PHI = np.array([[1, 0], [0.7, 0.7], [0, 1], [0.5, -0.5]])
WEIGHTS = np.linalg.matrix_power(CHAINS, 4096)[:, 0]
A = PHI.T * WEIGHTS[:, None] @ (0.8 * CHAINS @ PHI - PHI)
B = WEIGHTS * REWARDS @ PHI
TARGET = np.linalg.solve(A.mean(axis=0), -B.mean(axis=0))


def unlike(period):
    return Problem.from_chain(CHAINS, REWARDS, PHI, 0.8, Network.server(3, period=period))


def federated_mean(period, alpha, steps, scaffold=False):
    """Return the mean of the server's model, in rounds as FedLSA and SCAFFLSA have them. The first is a step short."""
    server, control = np.zeros(2), np.zeros((3, 2))
    for first in range(0, steps, period):
        local = np.tile(server, (3, 1))
        for _ in range(period - (first == 0)):
            local = local + alpha * (np.einsum("iab,ib->ia", A, local) + B + control)
        server = local.mean(axis=0)
        control = control + scaffold * (server - local) / (alpha * period)
    return server


def value_error(theta):
    return np.mean(((theta - TARGET) @ PHI.T) ** 2 @ WEIGHTS.mean(axis=0))


@pytest.mark.parametrize(("n_agents", "period"), [(1, 1), (10, 1), (100, 10), (1000, 10)])
def test_with_identical_agents_the_error_falls_as_one_over_their_number(n_agents, period):
    # Two equally likely states pay ±1, and φ = 1. Then δ = r − (1 − γ)θ, and the server's model is an AR(1) process of
    # variance α² / (1 − (1 − α(1 − γ))²) / N.
    alpha, seeds, network = 0.2, 400, Network.server(n_agents, period=period)
    problem = Problem.from_chain(np.full((2, 2), 0.5), [[1, -1]] * n_agents, np.ones((2, 1)), 0.5, network)
    results = cooplab.run(problem.replace(shared_state=False), DiffusionTD(step_size=alpha), 50, seeds)
    errors = results["value_error"][0, :, -1]
    expected = alpha**2 / (1 - (1 - alpha / 2) ** 2) / n_agents
    assert abs(errors.mean() - expected) < 4 * errors.std() / seeds**0.5


@pytest.mark.parametrize("period", [1, 10, 100, 1000])
@pytest.mark.parametrize("kind", [DiffusionTD, ScaffoldTD])
def test_the_mean_of_federated_td_equals_its_exact_recursion(kind, period):
    estimates = cooplab.run(unlike(period), kind(step_size=0.02), 3000, seeds=200)["estimate"][0]
    miss = estimates.mean("seed") - federated_mean(period, 0.02, 3000, kind is ScaffoldTD)
    assert (abs(miss) < 4 * estimates.std("seed") / 200**0.5).all()


def test_its_bias_grows_with_the_period_and_scaffold_tds_does_not():
    biases = []
    for period in (1, 10, 100, 1000):
        biases.append(value_error(federated_mean(period, 0.02, 15_000)))
        assert cooplab.analyze(unlike(period), DiffusionTD(step_size=0.02)).bias == pytest.approx(biases[-1], rel=1e-4)
        assert cooplab.analyze(unlike(period), ScaffoldTD(step_size=0.02)).bias < 1e-15
    assert biases == sorted(biases)
    assert biases[-1] > 100 * biases[0]


@pytest.mark.parametrize("kind", [DiffusionTD, ScaffoldTD])
def test_an_agent_estimates_by_the_last_model_that_the_server_sent_it(kind):
    network = Network.server(4, period=3, message_loss=0.4)
    team = kind(step_size=0.1).start(Briefing(network=network, n_features=2, discount=0.5), seed=2)
    rng, expected = np.random.default_rng(0), np.zeros((4, 2))
    for uploads, downloads in network.delivered(2, 0, 40).reshape(40, 2, 4):
        if uploads.any():
            expected[downloads] = team.state["theta"][uploads].mean(axis=0)
        team.update(rng.random(2), rng.random(4), rng.random(2))
        assert_allclose(team.estimate, expected, atol=1e-12)
    assert expected.all()


def test_a_scaffold_team_of_release_0_2_opens():
    team = ScaffoldTD().start(Briefing(network=Network.server(2, period=2), n_features=1, discount=0.5))
    team.load(Path(__file__).parent / "format_2" / "scaffold.npz")
    assert team.steps == 3
    assert_allclose([team.estimate.ravel(), team.state["control"].ravel()], [[1, 3.625], [0.5, -0.5]])  # as it printed


def test_version_2_is_biased_on_unlike_chains_and_the_run_says_so():
    problem = Problem.from_chain(CHAINS, REWARDS, PHI, 0.8, nx.path_graph(3))
    system = np.block([[A[i] * (i == j) for j in range(3)] for i in range(3)])
    system -= np.kron(nx.laplacian_matrix(nx.path_graph(3)).toarray(), np.eye(2))
    limit = np.linalg.solve(system, -B.ravel()).reshape(3, 2).mean(axis=0)
    assert cooplab.analyze(problem, learners.DistributedTDv2()).bias == pytest.approx(value_error(limit))
    assert cooplab.analyze(problem, learners.DistributedTDv1()).bias < 1e-15
    first, second = cooplab.run(problem, [learners.DistributedTDv1(), learners.DistributedTDv2()], 5000, 1)["notes"]
    assert first == ""
    assert "chains differ" in second.item()


def test_on_bairds_problem_td_diverges_and_gradient_td_brings_the_mspbe_to_zero():
    # Baird's star: the policy always moves to the last of 7 states, and the behaviour visits all alike.
    problem = problems.baird(nx.cycle_graph(4))
    phi = problem.features
    a = phi.T @ (0.99 * phi[-1] - phi) / 7
    b = phi.T @ problem.rewards.mean(axis=0) / 7
    assert np.linalg.eigvals(a).real.max() > 0.01

    def mspbe(theta):
        return (a @ theta + b) @ np.linalg.pinv(phi.T @ phi / 7) @ (a @ theta + b) / 2

    results = cooplab.run(problem, [ConsensusTD(), ConsensusGTD()], 200_000, seeds=2)
    assert results["diverged"].values.tolist() == [[True, True], [False, False]]
    assert "any step size" in results["notes"][0].item()
    final = [mspbe(theta) for theta in results["estimate"][1, 0].values]
    assert_allclose(results["mspbe"][1, 0, -1], np.mean(final), rtol=1e-6)
    assert max(final) < 1e-5 * mspbe(np.zeros(8))
    assert cooplab.analyze(problem, ConsensusTD()).rate < 0
    assert cooplab.analyze(problem, ConsensusGTD()).bias < 1e-9


@pytest.mark.parametrize("name", [name for name in learners.td.__all__ if name != "IndependentTD"])
def test_every_built_in_evaluates_the_policy_and_not_the_behaviour(name):
    # One state. The policy's action pays 1, so its value is 1 / (1 − γ) = 2; the behaviour's value is 1.
    rewards, graph = np.tile([[[1.0, 0.0]]], (4, 1, 1)), nx.complete_graph(4)
    problem = Problem.from_mdp(np.ones((1, 2, 1)), rewards, [[1, 0]], [[1.0]], 0.5, graph, behavior=[[0.5, 0.5]])
    assert_allclose(cooplab.run(problem, getattr(learners, name)(), 5000, seeds=1)["estimate"], 2, rtol=1e-3)


def test_gradient_td_and_off_policy_traces_equal_their_recursions():
    rng = np.random.default_rng(1)
    (phi, next_phi), (rewards, ratio) = rng.uniform(-1, 1, (2, 40, 3, 2)), rng.uniform(0, 2, (2, 40, 3, 1))
    mixing = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
    theta, w, traced, trace = np.zeros((4, 3, 2))
    for x, slope, r, rho in zip(phi, 0.9 * next_phi - phi, rewards, ratio, strict=True):
        delta, guess = r + np.vecdot(slope, theta)[:, None], np.vecdot(x, w)[:, None]
        theta, w = mixing @ theta - 0.1 * rho * guess * slope, mixing @ w + 0.1 * (rho * delta - guess) * x
        trace = rho * (0.9 * 0.6 * trace + x)
        traced = mixing @ traced + 0.1 * (r + np.vecdot(slope, traced)[:, None]) * trace
    briefing = Briefing(network=nx.path_graph(3), n_features=2, discount=0.9, shared_state=False)
    for learner, expected in [
        (ConsensusGTD(step_size=0.1), theta),
        (ConsensusTD(step_size=0.1, trace_decay=0.6), traced),
    ]:
        team = learner.start(briefing)
        team.update(phi, rewards[..., 0], next_phi, ratio=ratio[..., 0])
        assert_allclose(team.estimate, expected, atol=1e-12)


@pytest.mark.parametrize("name", ["linear_speedup", "federated", "baird"])
def test_the_studies_of_these_results_run(name, tmp_path):
    text = (Path(__file__).parents[3] / "examples" / "studies" / f"{name}.toml").read_text("utf-8")
    short = re.sub(r"(?m)^seeds = .*", "seeds = 2", re.sub(r"(?m)^steps = .*", "steps = 100", text))
    (tmp_path / "study.toml").write_text(short, "utf-8")
    assert np.isfinite(cooplab.Study(tmp_path / "study.toml").run()["mspbe"]).all()
