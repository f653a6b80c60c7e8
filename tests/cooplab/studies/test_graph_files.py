import networkx as nx
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from cooplab.studies.graph_files import read_graph
from mamdp_env import Network

WRITERS = {
    "g.graphml": nx.write_graphml,
    "g.gml": nx.write_gml,
    "g.mtx": lambda graph, path: scipy.io.mmwrite(path, nx.to_scipy_sparse_array(graph, sorted(graph))),
}


def adjacency(path):
    return Network(read_graph(path, directed=True)).incoming.toarray().T


@pytest.mark.parametrize(
    "content",
    [
        b"1 2\n2 10\n",
        b"2 10 {}\n\n1   2 {} # the first\n",
        b"\xef\xbb\xbfSource,Target\r\n1,2\r\n2,10\r\n,\r\n",
        b'Our network\n"u";"v";"weight"\n1;2;0,5\n2;10;1,5\n',
        b"weight,to,from\n7,2,1\n,10,2\n",
        b"2.000e+00 1.000e+01\n1.000e+00 2.000e+00\n",
        b",u,v\n0,1,2\n1,2,10\n",
        b",0,1\n0,1,2\n1,2,10\n",
        b"(0, 0) (0, 1) {}\n(0, 1) (1, 1) {'weight': 2, 'colour': 'red'}\n",
        b"(1, 2),\n(2, 10)\n",
        b"source,target\nhub,1\n1,rim\n",
        b"1.0\t2.0\n2.0\t10.0",
        "from, to\nrobot a, robot b\nrobot b, robot c\n".encode("utf-16"),
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, content):
    (tmp_path / "edges").write_bytes(content)
    assert_array_equal(adjacency(tmp_path / "edges"), np.eye(3, k=1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0 1\n1 2\n2\n", "line 3"),
        ("0 1\n1 2\n2 O\n", "line 3"),
        ("0,2\n#REF!,2", "line 2"),
        ("O 1\n1 2", "line 1"),
        ("0 - 1\n1 2\n2 3", "line 1"),
        ("0-1\n1 2\n2 0", "line 1"),
        ("My ring\n0->1\n1 2\n2 0", "line 2"),
        ("u v\nO 1\n1 2", "line 2"),
        ("a b\nB c\nc a", "is 'B' the node 'b'"),
        ("origin,destination\nnorth,east\neast,south", "line 1: .* may be a link, or a heading"),
        ("Node A,Node B\nnorth,east\neast,south", "line 1: .* may be a link, or a heading"),
        ('source,target\na,"b\nc",d', "unexpected end"),
        ("", "no links"),
        ("source,target", "no links"),
        ("0 - 1\n1 - 2\n2 - 0", "line 1"),
        ("source target\nRoom A Room B", "line 2: expected a link"),
        ("source,target\na,b\nb&amp;c,a", "line 1"),
        ("a -> b\nb -> c", "line 1: expected a link"),
        ("0 to 1\n1 to 2", "line 1"),
        ("a to b\nb to c", "line 1: expected a link"),
        ("Room 0 Room 1\nRoom 1 Room 2", "line 1: expected a link"),
        ("0: 1, 2\n1: 2, 0\n2: 0", "line 1"),
        ("0.0 1.0 1.0\n1.0 0.0 0.0\n1.0 0.0 0.0", "adjacency"),
        ("0 2 0.5\n2 0 2\n0.5 2 0", "adjacency"),
        (",a,b,c\na,0,1,1\nb,1,0,0\nc,1,0,0", "line 1"),
        (",0,1\n,1,2", "line 1"),
        ("0 1 2 3\n1 2 3 4", "a link in each column"),
        ("0 1 2\n1 2 0", "a link in each column"),
        ("1 1\n1 1", "adjacency"),
        ("0,1,2\n2,1,5\n2,3,5\n3,1,5", "heading that pandas writes"),
        ("1,0,1,fibre\n2,0,2,fibre\n3,1,2,radio\n4,2,3,radio\n5,3,4,radio", "may count the rows"),
        ("link,node_a,node_b\n1,0,1\n2,0,2\n3,1,2\n4,2,3", "may count the rows"),
        ("0,1\n1,2\n2,3\n3,1", "heading that pandas writes"),
    ],
)
def test_doubtful_edge_lists_are_refused(tmp_path, content, message):
    (tmp_path / "edges").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_graph(tmp_path / "edges", directed=False)


@pytest.mark.parametrize(
    "content",
    ["i,j,weight\n0,1,2\n1,2,3\n2,0,5", ",next,weight\n0,1,5\n1,2,5\n2,0,5", "#NOTE! links\na b\nb c #OK?\nc a"],
)
def test_weights_and_comments_leave_a_ring_a_ring(tmp_path, content):
    (tmp_path / "edges").write_text(content)
    assert_array_equal(adjacency(tmp_path / "edges"), np.roll(np.eye(3), 1, axis=1))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("name", WRITERS)
def test_a_saved_graph_gives_every_agent_the_same_links(tmp_path, name, kind):
    graph = kind([(10, 2), (2, 0), (0, 10), (2, 1)])  # neither in the order of their numbers nor of their digits
    WRITERS[name](graph, tmp_path / name)
    heard = Network(read_graph(tmp_path / name)).incoming.toarray()
    assert_array_equal(heard.T, nx.to_numpy_array(graph, [0, 1, 2, 10]))


def test_gml_needs_no_labels(tmp_path):
    (tmp_path / "g.gml").write_text("graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 ] ]")
    assert list(read_graph(tmp_path / "g.gml").edges()) == [(1, 2)]


def test_a_link_that_gml_lists_twice_counts_once(tmp_path):
    nodes = "".join(f'node [ id {i} label "Zürich {i}" ] ' for i in range(3))
    edges = "".join(f"edge [ source {i} target {j} ] " for i, j in [(0, 1), (1, 0), (1, 2)])
    (tmp_path / "g.gml").write_text(f"graph [ {nodes}{edges}]", "utf-8")
    assert_array_equal(Network(read_graph(tmp_path / "g.gml")).incoming.toarray(), nx.to_numpy_array(nx.path_graph(3)))


def test_nested_graphml_keeps_its_nodes_and_links_and_a_group_is_no_agent(tmp_path):
    inner = '<graph edgedefault="undirected"><node id="b"/><node id="c"/><edge source="b" target="c"/></graph>'
    outer = f'<node id="a"/><node id="room">{inner}</node><edge source="a" target="b"/>'
    text = f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><graph edgedefault="undirected">{outer}</graph>'
    (tmp_path / "g.graphml").write_text(f"{text}</graphml>")
    assert nx.to_dict_of_lists(read_graph(tmp_path / "g.graphml")) == {"a": ["b"], "b": ["a", "c"], "c": ["b"]}
    (tmp_path / "g.graphml").write_text(f"{text}{inner}</graphml>")
    with pytest.raises(ValueError, match="expected one graph"):
        read_graph(tmp_path / "g.graphml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_keep_their_letters(tmp_path, encoding):
    (tmp_path / "edges").write_text("from;to\nKöln;Zürich", encoding)
    assert list(read_graph(tmp_path / "edges")) == ["Köln", "Zürich"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_graph_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("0 1\n1 2\n")
    with pytest.raises(ValueError, match=name):
        read_graph(tmp_path / name)


def test_gml_with_a_part_of_the_wrong_kind_is_named(tmp_path):
    (tmp_path / "g.gml").write_text("graph [ node 3 ]")
    with pytest.raises(ValueError, match=r"g\.gml: it is not a well-formed"):
        read_graph(tmp_path / "g.gml")


def test_a_matrix_that_claims_to_be_huge_is_refused_unread(tmp_path):
    (tmp_path / "g.mtx").write_text("%%MatrixMarket matrix array real general\n100000 100000\n0\n")
    with pytest.raises(ValueError, match="past the limit"):
        read_graph(tmp_path / "g.mtx")
