import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from mamdp_env import Briefing, oracle

GRAPH = nx.path_graph(3)
W = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
RNG = np.random.default_rng(0)
PHI, NEXT_PHI, REWARDS = RNG.uniform(-1, 1, (60, 2)), RNG.uniform(-1, 1, (60, 2)), RNG.normal(size=(60, 3))
TERMINATED, TRUNCATED = np.arange(60) % 7 == 6, np.arange(60) % 11 == 10
STEPS = list(zip(PHI, NEXT_PHI, REWARDS, 0.9 * ~TERMINATED, TERMINATED | TRUNCATED, strict=True))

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


def test_traces_lead_to_their_own_fixed_point_and_refuse_independent_samples(random_problem):
    problem, learner = random_problem(GRAPH, seed=4), learners.ConsensusTD(trace_decay=0.9)
    estimate = cooplab.run(problem, learner, 300_000, seeds=2, sampling="markov")["estimate"].mean(("seed", "agent"))[0]
    own, plain = (np.linalg.norm(estimate - oracle.fixed_point(problem, decay)) for decay in (0.9, 0))
    assert own < plain / 5
    with pytest.raises(ValueError, match='use sampling="markov"'):
        cooplab.run(problem, learner)


def test_the_push_sum_learners_cope_with_a_directed_graph(random_problem):
    problem = random_problem(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (1, 0), (2, 0)]), discount=0.5)
    error = cooplab.run(problem, [learners.PushSumTD(), learners.ConsensusLSTD()], 200_000, seeds=2)["value_error"]
    assert (error.isel(step=-1) < 0.05 * error.isel(step=0)).all()
