"""Compressed and trimmed messages, and what every built-in learner declares about faulty networks."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from learners import CompressedTD, ConsensusTD, TrimmedTD
from mamdp_env import Briefing, Network, Problem, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

RNG = np.random.default_rng(0)
PHI, NEXT_PHI, REWARDS = *RNG.uniform(-1, 1, (2, 60, 3)), RNG.normal(size=(60, 5))
REGULAR = nx.random_regular_graph(4, 20, seed=0)
SMALL = nx.wheel_graph(6)
NETWORKS = {
    "link_failure": Network(SMALL, link_failure=0.3),
    "message_loss": Network(SMALL, message_loss=0.3),
    "period": Network(SMALL, period=3),
    "delay": Network(SMALL, delay=20),
    "switching": Network([nx.cycle_graph(6), nx.star_graph(5)]),
    "byzantine": Network(SMALL, byzantine=[1], attack="constant"),
    "server": Network.server(6, period=3),
    "late and lossy": Network(SMALL, delay=2, period=3, message_loss=0.3),
}
NETWORKED = [name for name in learners.td.__all__ if not name.startswith(("Centralized", "Independent"))]


def learned(learner, network):
    team = learner.start(Briefing(network=network, n_features=3, discount=0.9))
    team.update(PHI, REWARDS, NEXT_PHI)
    return team.estimate


def gradient(theta, step):
    return np.outer(REWARDS[step] + theta @ (0.9 * NEXT_PHI[step] - PHI[step]), PHI[step])


@pytest.mark.parametrize("period", [1, 4])
@pytest.mark.parametrize(
    ("settings", "compress"),
    [
        ({"keep": 1}, lambda x: x * (abs(x) == abs(x).max(axis=1, keepdims=True))),
        ({"bits": 1}, lambda x: np.sign(x) * abs(x).mean(axis=1, keepdims=True)),
    ],
)
def test_compressed_td_mixes_public_copies(settings, compress, period):
    mixing = (np.eye(5) + nx.to_numpy_array(nx.cycle_graph(5))) / 3
    theta, public = np.zeros((2, 5, 3))
    for step in range(60):
        exchange = (step + 1) % period == 0
        public = public + exchange * compress(theta - public)
        theta = theta + exchange * 0.3 * (mixing @ public - public) + 0.1 * gradient(theta, step)
    learner = CompressedTD(step_size=0.1, gain=0.3, **settings)
    assert_allclose(learned(learner, Network(nx.cycle_graph(5), period=period)), theta, atol=1e-10)


def test_trimmed_td_drops_the_extremes():
    theta = np.zeros((5, 3))
    for step in range(60):
        kept = [np.sort(np.delete(theta, i, axis=0), axis=0)[1:-1].sum(axis=0) for i in range(5)]
        theta = (theta + kept) / 3 + 0.1 * gradient(theta, step)
    assert_allclose(learned(TrimmedTD(step_size=0.1), nx.complete_graph(5)), theta, atol=1e-12)


@pytest.mark.parametrize("shared_state", [True, False])
def test_a_tenth_of_the_bits_costs_little_at_32_features(shared_state):
    problem = problems.garnet(100, 32, REGULAR).replace(shared_state=shared_state)
    plain, compressed = (
        cooplab.run(problem, learner, 5000, seeds=2)[["value_error", "bits_sent"]].isel(learner=0, step=-1).mean("seed")
        for learner in (ConsensusTD(), CompressedTD())
    )
    assert compressed["value_error"] < 1.1 * plain["value_error"]
    assert (plain["bits_sent"], compressed["bits_sent"]) == (5000 * 4 * 32 * 64, 5000 * 4 * (32 * 4 + 64))


@pytest.mark.parametrize("settings", [{"bits": 1}, {"bits": 2}, {"bits": 3}, {"keep": 1}, {"keep": 8}], ids=str)
def test_coarser_messages_are_stable_at_the_default_gain(settings):
    problem = problems.garnet(100, 32, nx.complete_bipartite_graph(5, 5))  # W has an eigenvalue near -1
    plain, compressed = cooplab.run(problem, [ConsensusTD(), CompressedTD(**settings)], 5000, seeds=1)["value_error"]
    assert compressed[0, -1] < 2 * plain[0, -1]


@pytest.mark.parametrize("attack", ["sign_flip", "noise", "constant", lambda value: np.nan, lambda value: np.inf])
def test_trimming_leaves_agents_that_agree_as_they_would_be_without_attack(attack):
    graph = nx.complete_graph(20)
    calm, attacked = (
        problems.garnet(20, 4, network, disagreement=0)
        for network in (graph, Network(graph, byzantine=[0, 5], attack=attack))
    )
    expected = cooplab.run(calm, learners.CentralizedTD(step_size=0.05), 3000, seeds=1)
    results = cooplab.run(attacked, [TrimmedTD(step_size=0.05), ConsensusTD(step_size=0.05)], 3000, seeds=1)
    honest = attacked.network.honest
    assert_allclose(results["estimate"][0, 0, honest], expected["estimate"][0, 0, honest], atol=1e-10)
    assert results["notes"][0] == ""
    assert results["value_error"][1, 0, -1] > results["value_error"][1, 0, 0] / 2
    assert "under Byzantine attacks" in results["notes"][1].item()


def test_the_run_says_where_trimming_is_biased_or_too_little():
    network = Network(nx.complete_graph(8), byzantine=[0, 5])
    equal = problems.garnet(20, 4, network, disagreement=0)
    for problem in (problems.garnet(20, 4, network), equal.replace(shared_state=False)):
        assert "bias" in cooplab.run(problem, TrimmedTD(), 1000, seeds=1)["notes"].item()
    assert "byzantine" in cooplab.run(equal, TrimmedTD(trim=1), 1000, seeds=1)["notes"].item().lower()


@pytest.mark.parametrize("fault", NETWORKS)
def test_each_learner_copes_with_a_fault_or_the_run_says_that_it_may_not(fault):
    rng = np.random.default_rng(0)
    rewards = rng.uniform(0, 1, (6, 4)) + np.outer(range(6), [1, 1, 0.3, 0.3])
    features = np.repeat(np.eye(2), 2, axis=0)
    problem = Problem.from_chain(rng.dirichlet(np.ones(4), 4), rewards, features, 0.5, NETWORKS[fault])
    agreeing = problem.replace(rewards=rewards[[3] * 6])
    for name in NETWORKED:
        learner = getattr(learners, name)()
        results = cooplab.run(agreeing if learner.needs_equal_samples else problem, learner, 30_000, seeds=1)
        note, errors = results["notes"].item(), results["value_error"].values[0, 0]
        if "assumptions" not in note:
            assert errors[-1] < 0.005 * errors[0], name
            assert not results["diverged"].any(), name


@pytest.mark.parametrize(
    "network",
    [
        Network.server(10, link_failure=0.9, period=10),
        Network([nx.compose(nx.empty_graph(7), nx.Graph([(i, i + 1)])) for i in range(6)], period=2),
        Network(0.05 * np.eye(4) + 0.475 * nx.to_numpy_array(nx.cycle_graph(4)), period=10),
    ],
    ids=["few take part", "one link at a time", "weights that overshoot"],
)
def test_scaffold_is_stable_where_links_are_seldom_used(network):
    problem = problems.garnet(6, 2, network, heterogeneity=0.5)
    error = cooplab.run(problem, learners.ScaffoldTD(), steps=100_000, seeds=1)["value_error"].squeeze()
    assert error[-1] < 0.1 * error[0]
