import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from mamdp_env import Briefing, Network, Problem, oracle, problems

GRAPH = nx.path_graph(3)
W = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
RNG = np.random.default_rng(0)
PHI, NEXT_PHI, REWARDS = RNG.uniform(-1, 1, (60, 2)), RNG.uniform(-1, 1, (60, 2)), RNG.normal(size=(60, 3))
TERMINATED, TRUNCATED = np.arange(60) % 7 == 6, np.arange(60) % 11 == 10
STEPS = list(zip(PHI, NEXT_PHI, REWARDS, 0.9 * ~TERMINATED, TERMINATED | TRUNCATED, strict=True))
NETWORKED = ["DistributedTDv1", "DistributedTDv2", "ConsensusTD", "TrackingTD", "PushSumTD", "ConsensusLSTD"]
LARGE = {"ring": nx.cycle_graph(100), "star": nx.star_graph(99), "regular": nx.random_regular_graph(4, 100, seed=0)}

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


def learned(learner, graph=GRAPH):
    team = learner.start(Briefing(network=graph, n_features=2, discount=0.9))
    team.update(PHI, REWARDS, NEXT_PHI, TERMINATED, TRUNCATED)
    return team.estimate


def test_consensus_td_with_traces():
    theta, trace = np.zeros((3, 2)), np.zeros(2)
    for phi, next_phi, r, discount, over in STEPS:
        trace = 0.9 * 0.7 * trace + phi
        theta = W @ theta + 0.1 * np.outer(r + theta @ (discount * next_phi - phi), trace)
        trace = trace * (not over)
    assert_allclose(learned(learners.ConsensusTD(step_size=0.1, trace_decay=0.7)), theta, atol=1e-12)


def test_tracking_td():
    theta, y, previous = np.zeros((3, 3, 2))
    for phi, next_phi, r, discount, _ in STEPS:
        theta = W @ theta + 0.1 * y
        g = np.outer(r + theta @ (discount * next_phi - phi), phi)
        y, previous = W @ y + g - previous, g
    assert_allclose(learned(learners.TrackingTD(step_size=0.1)), theta, atol=1e-12)


def test_push_sum_on_a_directed_graph():
    push = np.array([[1 / 3, 0, 1 / 2], [1 / 3, 1 / 2, 0], [1 / 3, 1 / 2, 1 / 2]])
    x, y = np.zeros((3, 2)), np.ones((3, 1))
    for phi, next_phi, r, discount, _ in STEPS:
        x, y = push @ x, push @ y
        x = x + 0.1 * np.outer(r + x / y @ (discount * next_phi - phi), phi)
    graph = nx.DiGraph([(0, 1), (0, 2), (1, 2), (2, 0)])
    assert_allclose(learned(learners.PushSumTD(step_size=0.1), graph), x / y, atol=1e-12)


def test_centralised_lstd_is_the_batch_solution_but_for_its_fading_ridge():
    matrix = PHI.T @ (PHI - 0.9 * ~TERMINATED[:, None] * NEXT_PHI)
    assert_allclose(learned(learners.CentralizedLSTD())[0], np.linalg.solve(matrix, PHI.T @ REWARDS.mean(1)), rtol=5e-3)


def test_traces_lead_to_their_own_fixed_point_and_refuse_independent_samples(random_problem):
    problem, learner = random_problem(GRAPH, seed=4), learners.ConsensusTD(trace_decay=0.9)
    estimate = cooplab.run(problem, learner, 300_000, seeds=2, sampling="markov")["estimate"].mean(("seed", "agent"))[0]
    own, plain = (np.linalg.norm(estimate - oracle.fixed_point(problem, decay)) for decay in (0.9, 0))
    assert own < plain / 5
    with pytest.raises(ValueError, match='use sampling="markov"'):
        cooplab.run(problem, learner)


def lstd_ratio(network, sampling="iid", seeds=16):
    chain, rng = problems.garnet(50, 8, [[0]]).transitions, np.random.default_rng(1)
    problem = Problem.from_chain(chain, rng.normal(size=(100, 50)), rng.normal(size=(50, 8)), 0.9, network)
    results = cooplab.run(
        problem, [learners.ConsensusLSTD(), learners.CentralizedLSTD()], 20_000, seeds, sampling=sampling
    )
    assert results["value_error"].max() < np.mean(problem.rewards**2) / (1 - 0.9) ** 2, "unsound while singular"
    assert results["floats_sent"][0, -1] <= 20_000 * 2 * 8 * problem.network.degrees.mean()
    distributed, central = results["value_error"].isel(step=-1).mean("seed").values
    return distributed / central


@pytest.mark.parametrize(("graph", "sampling"), [("ring", "iid"), ("star", "markov"), ("regular", "iid")])
def test_consensus_lstd_is_near_the_statistical_limit(graph, sampling):
    assert lstd_ratio(LARGE[graph], sampling) < 1.15


@pytest.mark.parametrize("fault", ["link_failure", "message_loss"])
def test_consensus_lstd_stays_near_it_under_faults(fault):
    assert lstd_ratio(Network(LARGE["regular"], **{fault: 0.2}), seeds=3) < 2


@pytest.mark.parametrize("fault", [{"link_failure": 0.2}, {"message_loss": 0.2}, {"period": 3}], ids=str)
@pytest.mark.parametrize("graph", [nx.cycle_graph(6), nx.star_graph(5), nx.random_regular_graph(4, 6, seed=0)], ids=str)
def test_under_a_fault_each_learner_converges_or_the_run_says_that_it_may_not(random_problem, graph, fault):
    problem = random_problem(Network(graph, **fault), discount=0.5)
    results = cooplab.run(problem, [getattr(learners, name)() for name in NETWORKED], 40_000, seeds=1)
    for name in NETWORKED:
        case = results.sel(learner=name, seed=0)
        if name == "TrackingTD" and "message_loss" in fault:
            assert "assumptions do not hold under message_loss" in case["notes"].item()
            assert "ConsensusLSTD" in case["notes"].item()
        else:
            assert case["value_error"][-1] < 0.2 * case["value_error"][0]


def test_the_push_sum_learners_cope_with_a_directed_graph(random_problem):
    problem = random_problem(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (1, 0), (2, 0)]), discount=0.5)
    error = cooplab.run(problem, [learners.PushSumTD(), learners.ConsensusLSTD()], 200_000, seeds=2)["value_error"]
    assert (error.isel(step=-1) < 0.05 * error.isel(step=0)).all()


def test_momentum_is_refused_where_it_is_unstable():
    with pytest.raises(ValueError, match="momentum: it is unstable on a network with period"):
        learned(learners.ConsensusLSTD(momentum=0.5), Network(GRAPH, period=2))
