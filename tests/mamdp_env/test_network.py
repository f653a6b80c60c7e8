import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mamdp_env import Network

GRAPH = nx.lollipop_graph(4, 3)


def as_matrices(network, link):
    matrices = np.zeros((len(link), network.n_agents, network.n_agents))
    matrices[:, network.receivers, network.senders] = link
    return matrices


def weight_matrices(network, mixing):
    own, link = network.weights(mixing, network.delivered(seed=0, first_step=0, steps=50))
    return as_matrices(network, link) + own[:, None] * np.eye(network.n_agents)


def test_agents_follow_the_order_of_the_nodes_and_weights_and_loops_play_no_part():
    graph = nx.Graph([("c", "a", {"weight": 5}), ("a", "b"), ("b", "b")])
    assert_array_equal(Network(graph).matrix("laplacian").toarray(), [[1, -1, 0], [-1, 2, -1], [0, -1, 1]])


def test_an_entry_i_j_lets_i_send_to_j():
    network = Network([[0, 1], [0, 0]])
    assert (network.senders.tolist(), network.receivers.tolist()) == ([0], [1])
    assert network.flaws == {"directed", "disconnected"}


def test_metropolis_weights_on_a_path_and_on_a_torus_whose_neighbours_coincide():
    assert_allclose(Network(nx.path_graph(3)).matrix("mixed").toarray() * 3, [[2, 1, 0], [1, 1, 1], [0, 1, 2]])
    torus = Network(nx.grid_2d_graph(2, 3, periodic=True)).matrix("mixed").toarray()
    assert_allclose([torus.sum(0), torus.sum(1)], 1)


def test_what_each_mixing_conserves_under_faults():
    failing, lossy = Network(GRAPH, link_failure=0.3), Network(GRAPH, message_loss=0.3)
    assert_allclose(weight_matrices(failing, "mixed").sum(axis=1), 1)
    assert_allclose(weight_matrices(lossy, "mixed").sum(axis=2), 1)
    assert_allclose(weight_matrices(lossy, "laplacian").sum(axis=2), 0)
    assert_allclose(weight_matrices(lossy, "pushed").sum(axis=1), 1)


def test_a_link_fails_both_ways_and_a_message_is_lost_one_way():
    for fault, symmetric in (("link_failure", True), ("message_loss", False)):
        network = Network(GRAPH, **{fault: 0.2})
        delivered = network.delivered(0, 0, 2000)
        matrices = as_matrices(network, delivered)
        assert np.array_equal(matrices, matrices.mT) == symmetric
        assert abs(delivered.mean() - 0.8) < 4 * np.sqrt(0.16 / (delivered.size / 2))


def test_faults_depend_only_on_the_seed_and_the_step():
    network = Network(GRAPH, link_failure=0.2, message_loss=0.2, period=3)
    whole = network.delivered(5, 0, 20)
    assert_array_equal(network.delivered(5, 7, 13), whole[7:])
    assert_array_equal(np.flatnonzero(whole.any(axis=1)), range(0, 20, 3))
    assert not np.array_equal(network.delivered(6, 0, 20), whole)


def test_the_mixing_margin_of_an_even_ring_is_two_thirds():
    assert Network(nx.cycle_graph(100)).mixing_margin == 0.67


@pytest.mark.parametrize("fault", [{"link_failure": 20}, {"message_loss": 1}, {"period": 0}, {"period": 1.5}])
def test_bad_faults_are_refused(fault):
    with pytest.raises(ValueError, match=next(iter(fault))):
        Network(GRAPH, **fault)
