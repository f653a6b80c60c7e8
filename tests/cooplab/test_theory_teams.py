"""The theory on own trajectories, servers, periods and given weights, against a recursion over all joint outcomes."""

import itertools
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from learners import CentralizedTD, ConsensusTD, RobbinsMonro, ScaffoldTD
from mamdp_env import Network, Problem, oracle, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

RNG = np.random.default_rng(0)
CHAINS, REWARDS, PHI = RNG.dirichlet(np.ones(2), (3, 2)), RNG.normal(1, 1, (3, 2)), np.array([[1, 0.2], [-0.3, 0.8]])
STEP = RobbinsMonro(0.4, offset=5)
MEAN = np.full((3, 3), 1 / 3)
GIVEN = np.array([[0.8, 0.2, 0], [0.2, 0.3, 0.5], [0, 0.5, 0.5]])
NETWORKS = {
    "server": (Network.server(3), MEAN),
    "rounds": (Network.server(3, period=3), MEAN),
    "given": (Network(nx.path_graph(3), mixing=GIVEN, period=2), GIVEN),
    "path": (Network(nx.path_graph(3)), np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3),
}


def brute_force(chains, shared, mixing, period, steps, centralized):
    """Return E[value error] and E[consensus error], from the second moment of `[all agents' θ, 1]`."""
    d = np.linalg.matrix_power(chains, 1024)[:, 0]
    a, b = PHI.T * d[:, None] @ (0.8 * chains @ PHI - PHI), d * REWARDS @ PHI
    moves = list(np.ndindex(2, 2))
    second = np.diag(np.eye(7)[-1])
    for step in range(steps):
        following = 0
        for joint in [[move] * 3 for move in moves] if shared else itertools.product(moves, repeat=3):
            h = np.eye(7)
            if (step + 1) % period == 0 and not centralized:
                h[:6, :6] = np.kron(mixing, np.eye(2))
            for i, (s, t) in enumerate(joint):
                h[2 * i : 2 * i + 2, 2 * i : 2 * i + 2] += STEP(step) * np.outer(PHI[s], 0.8 * PHI[t] - PHI[s])
                h[2 * i : 2 * i + 2, 6] = STEP(step) * REWARDS[i, s] * PHI[s]
            if centralized:
                h[:6] = np.kron(MEAN, np.eye(2)) @ h[:6]
            probabilities = [d[i, s] * chains[i, s, t] for i, (s, t) in enumerate(joint)]
            following += np.prod(probabilities[: 1 if shared else 3]) * h @ second @ h.T
        second = following
    target = np.linalg.solve(a.mean(axis=0), -b.mean(axis=0))
    values = np.kron(np.eye(3), np.sqrt(d.mean(axis=0))[:, None] * PHI) @ np.c_[np.eye(6), -np.tile(target, 3)]
    spread = np.kron(np.eye(3) - MEAN, np.eye(2)) @ np.eye(6, 7)
    return [np.trace(x @ second @ x.T) / 3 for x in (values, spread)]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("samples", ["shared", "own", "unlike"])
def test_predictions_equal_the_recursion_over_joint_outcomes(samples, network):
    network, mixing = NETWORKS[network]
    chains = CHAINS if samples == "unlike" else CHAINS[[0, 0, 0]]
    problem = Problem.from_chain(chains if samples == "unlike" else chains[0], REWARDS, PHI, 0.8, network)
    problem = problem.replace(shared_state=samples == "shared")
    for kind in (ConsensusTD, CentralizedTD):
        predicted = cooplab.predict(problem, kind(step_size=STEP), 6).isel(learner=0, step=-1)
        expected = brute_force(chains, samples == "shared", mixing, network.period, 6, kind.centralized)
        assert_allclose([predicted["value_error"], predicted["consensus_error"]], expected, rtol=1e-9, atol=1e-14)


def off_policy(network):
    rng = np.random.default_rng(1)
    transitions, behavior = rng.dirichlet(np.ones(2), (2, 2)), rng.dirichlet([9, 9], (4, 2))
    return Problem.from_mdp(transitions, rng.normal(1, 1, (4, 2, 2)), [[0.7, 0.3]] * 2, PHI, 0.8, network, behavior)


@pytest.mark.parametrize(
    "problem",
    [off_policy(Network.server(4, period=5)), problems.boyan_chain(nx.cycle_graph(5)).replace(shared_state=False)],
    ids=["off policy", "ring"],
)
def test_predictions_lie_within_four_standard_errors_of_1024_seeds(problem):
    team = [learners.ConsensusGTD(), ScaffoldTD(), learners.DistributedTDv2(), learners.IndependentTD()]
    simulated, predicted = cooplab.run(problem, team, 50, seeds=1024), cooplab.predict(problem, team, 50)
    for name in ("value_error", "true_value_error", "consensus_error", "mspbe"):
        margin = 4 * simulated[name].std("seed") / 1024**0.5 + 1e-9
        assert (abs(simulated[name].mean("seed") - predicted[name]) < margin).all()
    assert_allclose(predicted["bits_sent"], simulated["bits_sent"])


@pytest.mark.parametrize("network", NETWORKS)
def test_the_analysis_of_a_round_on_unlike_chains(network):
    network, mixing = NETWORKS[network]
    d = np.linalg.matrix_power(CHAINS, 1024)[:, 0]
    a = PHI.T * d[:, None] @ (0.8 * CHAINS @ PHI - PHI)
    drift = np.block([[a[i] * (i == j) for j in range(3)] for i in range(3)])

    def radius(alpha):
        local = np.linalg.matrix_power(np.eye(6) + alpha * drift, network.period - 1)
        return np.abs(np.linalg.eigvals((np.kron(mixing, np.eye(2)) + alpha * drift) @ local)).max()

    analysis = cooplab.analyze(Problem.from_chain(CHAINS, REWARDS, PHI, 0.8, network), ConsensusTD(step_size=0.1))
    assert analysis.rate == pytest.approx((1 - radius(0.1) ** (1 / network.period)) / 0.1)
    assert radius(analysis.step_limit) == pytest.approx(1)


def test_own_trajectories_of_one_chain_have_the_mean_dynamics_of_a_shared_one():
    shared = problems.garnet(20, 4, nx.star_graph(499))
    own = cooplab.analyze(shared.replace(shared_state=False), learners.DistributedTDv1())
    assert own.step_limit == pytest.approx(oracle.v1_ode(shared).step_limit)


@pytest.mark.parametrize("unit", [1e-2, 1e-4, 1e-6, 1e-8, 1e-20])
@pytest.mark.parametrize("kind", ["scale", "rarity"])
def test_a_slow_direction_is_resolved_or_refused_and_never_taken_for_conserved(kind, unit):
    # With a discount of 0 and orthogonal features, A = -diag(d φ²) exactly.
    rare, scale = (unit**2, 1.0) if kind == "rarity" else (0.5, unit)
    problem = Problem.from_chain([[1 - rare, rare]] * 2, [[1, 1]], np.diag([1, scale]), 0.0, [[0]])
    expected = float(Fraction(rare) * Fraction(scale) ** 2)
    if expected < 1e-13:
        with pytest.raises(cooplab.NotExact, match="lost in rounding"):
            cooplab.analyze(problem, CentralizedTD())
    else:
        analysis = cooplab.analyze(problem, CentralizedTD())
        assert analysis.rate == pytest.approx(expected, rel=1e-3)
        assert analysis.bias < 1e-6


@pytest.mark.parametrize(
    ("problem", "steps", "reason"),
    [
        (problems.boyan_chain(nx.cycle_graph(5000)), 10**9, "operations"),
        (problems.garnet(20, 8, nx.cycle_graph(200), heterogeneity=0.2), 10**6, "operations"),
        (problems.boyan_chain(Network(nx.cycle_graph(4), delay=1)), 10, "delay"),
        (problems.boyan_chain(Network(nx.cycle_graph(4), byzantine=[0])), 10, "byzantine"),
    ],
)
def test_what_cannot_be_predicted_is_refused_before_the_work(problem, steps, reason):
    with pytest.raises(cooplab.NotExact, match=reason):
        cooplab.predict(problem, ConsensusTD(), steps)


def test_a_rule_with_random_numbers_or_an_endless_sum_is_refused():
    class Dithered(ConsensusTD):
        def update(self, own, peers, sample, alpha):
            return super().update(own, peers, sample, alpha) + alpha * sample.uniform

    class Summing(ConsensusTD):
        variables = ("theta", "total")

        def update(self, own, peers, sample, alpha):
            return super().update(own, peers, sample, alpha), own.total + sample.reward * sample.phi

    problem = problems.boyan_chain(nx.path_graph(3))
    with pytest.raises(cooplab.NotExact, match=r"sample\.uniform"):
        cooplab.predict(problem, Dithered(), 10)
    with pytest.raises(cooplab.NotExact, match="drifts without end"):
        cooplab.analyze(problem, Summing())
