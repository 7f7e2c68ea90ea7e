import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import elsewise as ew

NAMES = ["ann", "bo", "cy", "di", "ed"]
TABLE = pd.DataFrame({"t": [1, 0, 0, 1, None], "y": [9, 4, 0, 7, 2], "x": [3, 1, 4, 1.5, 9]}, NAMES)
EDGES = pd.DataFrame({"source": ["ann", "bo", "ed"], "target": ["bo", "cy", "ann"], "weight": [1.5, 2, 3]})


def as_data(table=TABLE):
    return ew.CausalData(table, treatment="t", outcome="y", covariates=["x"])


DATA = as_data()


def by_label(network, matrix=None):
    nodes, matrix = network.graph.nodes, network.graph.adjacency if matrix is None else matrix
    return pd.DataFrame(matrix.toarray(), nodes, nodes).loc[NAMES, NAMES].to_numpy()


def test_every_form_of_edges_gives_one_matrix(tmp_path):
    expected = np.zeros((5, 5))
    expected[[0, 1, 4], [1, 2, 0]] = EDGES.weight
    both_ways = pd.concat([EDGES, EDGES, EDGES.rename(columns={"source": "target", "target": "source"})])
    (tmp_path / "e.csv").write_text(
        "\ufeffFriends\r\n From ;TO;Weight\r\nAnn;bo;1,5\r\n;;\r\n bo ;cy;2\r\ned;ann;3\r\n"
    )
    EDGES.to_parquet(tmp_path / "e.parquet")
    forms = [EDGES, both_ways, tmp_path / "e.csv", tmp_path / "e.parquet", list(EDGES.itertuples(index=False))]
    forms += [sparse.csr_array(expected), sparse.coo_matrix(expected + expected.T + np.eye(5)), expected]
    for edges in [*forms, nx.from_pandas_edgelist(EDGES, edge_attr="weight")]:
        np.testing.assert_array_equal(by_label(ew.NetworkData(DATA, edges)), expected + expected.T)
    arrows = nx.from_pandas_edgelist(EDGES, edge_attr="weight", create_using=nx.DiGraph)
    for network in (ew.NetworkData(DATA, arrows), ew.NetworkData(DATA, expected, directed=True)):
        np.testing.assert_array_equal(by_label(network), expected.T)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from(NAMES)), max_size=12), st.permutations(NAMES))
def test_any_list_of_pairs_gives_the_simple_graph_in_any_order(pairs, order):
    simple = nx.Graph([pair for pair in pairs if pair[0] != pair[1]])
    simple.add_nodes_from(NAMES)
    network, again = ew.NetworkData(DATA, pairs), ew.NetworkData(as_data(TABLE.loc[order]), pairs[::-1])
    np.testing.assert_array_equal(by_label(network), nx.to_numpy_array(simple, NAMES))
    assert network.graph.nodes.equals(again.graph.nodes)
    assert bool(network.notes) == any(a == b for a, b in pairs)
    assert network.graph.incidence.shape[1] == simple.number_of_edges()


def test_hyperedges_count_each_member_and_each_group_once():
    groups = [["ann", "bo", "cy", "bo"], ["cy", "bo", "ann"], ["di"], ["di", "ann"]]
    table = pd.DataFrame(
        [(f"g{k}", node) for k, group in enumerate(groups) for node in group], columns=["hyperedge", "node"]
    )
    first, second = (ew.NetworkData(DATA, hyperedges=each) for each in (groups, table[::-1]))
    assert sorted(first.graph.incidence.sum(axis=0)) == [2, 3]
    assert not (first.graph.incidence != second.graph.incidence).nnz
    assert by_label(first).sum(axis=1).tolist() == [3, 2, 2, 1, 0]
    assert by_label(ew.NetworkData(DATA, EDGES, groups))[0].tolist() == [0, 1.5, 1, 1, 3]


def test_features_and_results_follow_their_nodes():
    features = pd.DataFrame({"a": np.arange(5.0), "b": 0.0}, NAMES)
    for form in (sparse.csr_matrix(features), features[::-1], features[::-1].astype(pd.SparseDtype(float, 0))):
        graph = ew.NetworkData(DATA, EDGES, features=form).graph
        found = graph.frame({"a": graph.features.toarray()[:, 0], "x": graph.x[:, 0]})
        pd.testing.assert_frame_equal(found, features[["a"]].assign(x=TABLE.x))


def test_no_period_holds_an_edge_from_its_future():
    rows = [(name, day, k % 2, k) for k, name in enumerate(NAMES) for day in ("2024-01-01", "2024-02-01")]
    panel = ew.PanelData(
        pd.DataFrame(rows, columns=["u", "day", "t", "y"]), unit="u", time="day", treatment="t", outcome="y"
    )
    days = ["2024-01-01", "2024-01-20", "2024-01-25", None, "2024-02-02"]
    edges = pd.DataFrame({"source": "ann", "target": ["bo", "cy", "cy", "di", "ed"], "day": days})
    network = ew.NetworkData(panel, edges)
    assert [by_label(network, each)[0].tolist() for each in network.graph.snapshots] == [
        [0, 1, 0, 1, 0],
        [0, 0, 1, 1, 0],
    ]
    assert "1 edges are dated after" in network.notes[0]
    with pytest.raises(ew.DataError, match="Write both alike"):
        ew.NetworkData(panel, edges.assign(day=1))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"edges": [("ann", "zed"), ("flo", "bo")]}, "2 nodes that the table lacks: 'flo', 'zed'"),
        ({"hyperedges": [["ann", "zed"]]}, "lacks: 'zed'"),
        ({"edges": nx.empty_graph(["zed"])}, "lacks: 'zed'"),
        ({"edges": [("ann", None)]}, "line 1"),
        ({"edges": [("ann", "bo", 1), ("bo", "ann", 2)]}, "weights . and ."),
        ({"edges": [("ann", "bo", -1)]}, "missing or negative"),
        ({"edges": EDGES.set_axis([*"abc"], axis=1)}, "'source' and 'target'"),
        ({"edges": sparse.eye_array(4)}, "per node: 5"),
        ({"edges": EDGES, "features": np.ones((4, 2))}, "per node: 5"),
        ({"edges": EDGES, "features": np.full((5, 2), np.nan)}, "node ann"),
        ({}, "needs edges"),
        ({"edges": EDGES, "data": TABLE}, "wraps CausalData"),
        ({"edges": EDGES, "data": as_data(TABLE.rename({"bo": "ann"}))}, "repeats 'ann'"),
    ],
)
def test_bad_links_are_named(given, message):
    with pytest.raises(ew.DataError, match=message):
        ew.NetworkData(**{"data": DATA} | given)
