import dataclasses
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from mamdp_env import Network
from mamdp_env.streams import network_keys, splitmix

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
    assert_array_equal(np.flatnonzero(whole.any(axis=1)), range(2, 20, 3))
    assert not np.array_equal(network.delivered(6, 0, 20), whole)


def test_the_mixing_margin_of_an_even_ring_is_two_thirds():
    assert Network(nx.cycle_graph(100)).mixing_margin == 0.67


def test_the_hash_is_splitmix64():
    """The first outputs of Vigna's reference code from the state 1234567."""
    bits = splitmix(np.uint64(1234567), np.arange(1, 4, dtype=np.uint64))
    assert bits.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_faults_are_independent_across_links_steps_and_seeds():
    network = Network(nx.cycle_graph(10), message_loss=0.3)
    first, second = network.delivered(0, 0, 20_001), network.delivered(1, 0, 20_000)
    correlations = np.corrcoef(np.hstack([first[1:], first[:-1], second]).T) - np.eye(60)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(20_000)


LAZY = np.array([[0.9, 0.1, 0], [0.1, 0.6, 0.3], [0, 0.3, 0.7]])
ROTATING = np.array([[0.75, 0.25, 0], [0, 0.75, 0.25], [0.25, 0, 0.75]])
PATH = nx.path_graph(3)


def test_given_weights_are_kept_and_may_stand_for_the_network():
    for network in (Network(PATH, mixing=LAZY), Network(LAZY), Network(LAZY.tolist())):
        for same in (network, dataclasses.replace(pickle.loads(pickle.dumps(network)), period=2)):
            assert_allclose(same.matrix("mixed").toarray(), LAZY)
            assert_array_equal(same.matrix("laplacian").toarray(), nx.laplacian_matrix(PATH).toarray())
        assert not network.flaws
        assert network.mixing_margin == 1
    assert Network(PATH, mixing=LAZY).digest != Network(PATH).digest


def test_weights_that_are_not_symmetric():
    rotating = Network(ROTATING)
    assert_allclose(rotating.matrix("mixed").toarray(), ROTATING)
    assert (rotating.flaws_for(["mixed"]), rotating.flaws_for(["laplacian"])) == (set(), {"directed"})
    assert "unbalanced" in Network(ROTATING, link_failure=0.1).flaws
    rows_only = Network(PATH, mixing=[[0.5, 0.5, 0], [1 / 3, 1 / 3, 1 / 3], [0, 0.5, 0.5]])
    assert (rows_only.flaws_for(["mixed"]), rows_only.flaws_for(["pushed"])) == ({"unbalanced"}, set())
    assert Network(PATH, mixing=np.eye(3)).flaws == {"disconnected"}


def test_graphs_take_turns_one_an_exchange_each_with_its_own_weights():
    first, second = nx.Graph([("a", "b"), ("c", "d")]), nx.Graph([("c", "b")])
    second.add_nodes_from("da")
    network = Network([first, second], period=2)
    assert_allclose(network.matrix("mixed", 0).toarray(), np.kron(np.eye(2), np.full((2, 2), 0.5)))
    assert_allclose(network.matrix("pushed", 1).toarray() * 2, [[2, 0, 0, 0], [0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 2]])
    assert network.delivered(0, 0, 8).sum(axis=1).tolist() == [0, 4, 0, 2, 0, 4, 0, 2]
    assert network.messages_sent(7) == (4 + 2 + 4) / 4
    assert repr(network) == "Network(4 agents, 3 links, 2 graphs in turn, period=2)"


def test_a_server_is_linear_in_its_agents_and_a_failure_cuts_both_directions():
    assert_allclose(Network.server(3).matrix("mixed").toarray(), 1 / 3)
    server = Network.server(200_000, link_failure=0.5)
    uploads, downloads = server.delivered(0, 0, 1).reshape(2, -1)
    assert_array_equal(uploads, downloads)
    assert abs(uploads.mean() - 0.5) < 4 * 0.5 / np.sqrt(200_000)
    assert (server.flaws, server.messages_sent(10), server.mixing_margin) == ({"link_failure"}, 5, 1)


def test_what_attackers_send():
    values, keys = np.arange(6.0).reshape(2, 3), network_keys(0)[None]

    def sent(attack, step=0):
        adversary = Network(GRAPH, byzantine=[5, 0], attack=attack, attack_scale=7).adversary
        return adversary.forge(keys, np.array([step]), values[None])[0]

    assert_array_equal(sent("sign_flip"), -values)
    assert_array_equal(sent("constant"), 7)
    assert_array_equal(sent(lambda value: value[::-1]), values[:, ::-1])
    assert np.isnan(sent(lambda _: np.nan)).all()
    noise = Network(GRAPH, byzantine=[0, 5], attack="noise", attack_scale=7).adversary.offsets(keys, np.arange(1000), 3)
    assert_array_equal(sent("noise", step=12), noise[12])
    assert stats.kstest(noise.ravel() / 7, "norm").pvalue > 0.001
    with pytest.raises(ValueError, match=r"attack: .* shape \(3,\)"):
        sent(lambda value: value[:2])


def test_later_changes_to_a_graph_or_to_weights_reach_no_network():
    graph, weights = nx.path_graph(3), LAZY.copy()
    network = Network(graph, mixing=weights)
    graph.add_edge(0, 2)
    weights[:] = 1 / 3
    again = dataclasses.replace(network, period=2)
    assert again.n_links == 4
    assert_allclose(again.matrix("mixed").toarray(), LAZY)


def test_labelled_matrices_are_read_by_their_labels():
    weights = pd.DataFrame(LAZY, list("xyz"), list("xyz"))
    named = nx.path_graph("xyz")
    for network in (Network(weights[list("zxy")]), Network(named, mixing=weights.loc[list("yzx"), list("zxy")])):
        assert_allclose(network.matrix("mixed").toarray(), LAZY)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"link_failure": 20}, "link_failure: expected a number from 0 to 1"),
        ({"message_loss": 1}, "message_loss: at 1"),
        ({"period": 0}, "period: expected a whole number"),
        ({"period": 1.5}, "period: expected a whole number"),
        ({"delay": -1}, "delay: expected a whole number"),
        ({"mixing": np.full((3, 3), 1 / 3)}, "agent 0 gives weight to agent 2, but the graph has no link"),
        ({"mixing": 0.9 * LAZY}, "row sums to 0.9"),
        ({"mixing": [[0.5, 0.2, 0], [0.5, 0.4, 0.5], [0, 0.4, 0.5]]}, "transpose"),
        ({"mixing": [[1.5, -0.5, 0], [0, 1, 0], [0, 0, 1]]}, "agent 0 gives agent 1 a negative weight"),
        ({"mixing": np.eye(2)}, r"mixing: expected shape \(agents, agents\) = \(3, 3\)"),
        ({"mixing": [LAZY, LAZY]}, "a matrix for each of 1 graphs"),
        ({"graph": [PATH, nx.path_graph(4)]}, "graph 1 has 4 nodes, but graph 0 has 3"),
        ({"graph": [PATH, nx.path_graph("abc")]}, "has the node 0, but a later one does not"),
        ({"graph": [nx.empty_graph(3), nx.empty_graph(3)]}, "disconnected even when taken together"),
        ({"graph": nx.to_numpy_array(nx.cycle_graph(4)) / 2}, "the weights are periodic"),
        ({"graph": np.full((3, 3), 0.333)}, "row sums to 0.999, not 1; divide each row by its sum"),
        ({"graph": []}, "network: expected a graph with nodes"),
        ({"byzantine": [3]}, "byzantine: expected distinct agents from 0 to 2"),
        ({"byzantine": [0, 1, 2]}, "every agent is an attacker"),
        ({"attack": "flip"}, "attack: expected one of sign_flip, noise, constant"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Network(**{"graph": PATH} | settings)


EVEN, LOPSIDED = np.array([[0.9, 0.1], [0.1, 0.9]]), np.array([[0.9, 0.1], [0.4, 0.6]])


@pytest.mark.parametrize("graph", [LOPSIDED, LOPSIDED.T, [EVEN, np.ones((2, 2))], [EVEN, nx.path_graph(2)]])
def test_weights_that_cannot_be_taken_as_given_are_refused_and_not_replaced(graph):
    with pytest.raises(ValueError, match=r"write Network\(W.T > 0, mixing=W\)"):
        Network(graph)


def test_graphs_in_turn_may_be_one_array():
    network = Network(np.array([EVEN, np.eye(2)]))
    np.testing.assert_allclose([network.matrix("mixed", turn).toarray() for turn in (0, 1)], [EVEN, np.eye(2)])
