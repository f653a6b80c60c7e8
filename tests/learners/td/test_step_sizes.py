"""A team's step size, in one's own loop."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from mamdp_env import Briefing, Network, problems

BRIEFING = Briefing(network=Network(nx.path_graph(3), link_failure=0.3), n_features=2, discount=0.5)
ALONE = Briefing(network=[[0]], n_features=1, discount=0.5)


def test_without_a_stated_feature_norm_the_default_step_follows_the_features():
    team, phi = learners.DistributedTDv1().start(BRIEFING), 1000 * np.random.default_rng(1).normal(size=(301, 2))
    team.update(phi[:-1], np.ones((300, 3)), phi[1:])
    assert np.mean(team.values(phi) ** 2) < 1 / (1 - 0.5) ** 2


@pytest.mark.parametrize(
    "direction", [lambda g, gap: g - gap, lambda g, gap: np.sign(g), lambda g, gap: g / (np.abs(g) + 1e-8)]
)
def test_a_step_that_does_more_than_scale_the_td_error_stays_small_and_says_so(direction):
    class Other(learners.TDLearner):
        def update(self, own, peers, sample, alpha):
            g = learners.td_error(own.theta, sample) * sample.phi
            return own.theta + alpha * direction(g, peers.laplacian.theta)

    team = Other().start(Briefing(network=nx.path_graph(3), n_features=2, discount=0.5))
    with pytest.warns(learners.LearnerWarning, match="scale the features"):
        team.update(*np.split(1e-3 * np.random.default_rng(0).random((200, 7)), [2, 5], axis=1))
    assert np.abs(team.estimate).max() < 200 / 6  # steps of at most 1/6, in a direction of at most 1


def test_a_tiny_first_feature_does_not_throw_the_estimate_out():
    team, phi = learners.IndependentTD().start(ALONE), np.array([[1e-9], [1e-9], [1], [1]])
    team.update(phi[:-1], np.ones((3, 1)), phi[1:])
    assert 0 < team.estimate.item() < 2


def test_a_schedule_is_asked_only_for_the_steps_that_are_taken():
    team = learners.IndependentTD(step_size=[1.0, 0.5].__getitem__).start(ALONE)
    for _ in range(2):
        team.update([1.0], [1.0], [1.0])
    assert team.estimate.item() == 1.25


@pytest.mark.parametrize("learner", [learners.DistributedTDv1(), learners.DistributedTDv2()], ids=["v1", "v2"])
def test_long_features_do_not_stall_the_consensus(learner):
    team = learner.start(Briefing(network=nx.cycle_graph(4), n_features=1, discount=0.5))
    phi = np.full((100_000, 1), 1e4)
    team.update(phi, np.tile([0.0, 0, 0, 4], (100_000, 1)), phi)
    assert_allclose(team.values(phi[0]), 1 / (1 - 0.5), rtol=1e-2)


def test_version_2s_default_step_is_stable_on_sparse_graphs_in_turn():
    matchings = [nx.Graph([(i, (i + 1) % 20) for i in range(first, 20, 2)]) for first in (0, 1)]
    problem = problems.garnet(50, 8, Network(matchings))
    errors = cooplab.run(problem, learners.DistributedTDv2(), 20_000, seeds=1)["value_error"].squeeze()
    assert errors[-1] < 0.1 * errors[0]
