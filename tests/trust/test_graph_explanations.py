import subprocess
import sys
from functools import cache
from itertools import combinations

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.datasets import community_graphs, motif_graph
from elsewise.trust import CLEAR, CFGNNExplainer, GraphClassifier, NodeClassifier

ASKED = list(range(5, 871, 29))


@cache
def cycles():
    nodes, edges = motif_graph("tree_cycles")
    hidden = nodes.assign(role=nodes.role.mask(nodes.index.isin(ASKED)))
    return NodeClassifier().fit(hidden, edges, label="role"), nodes, edges


@cache
def explained(**settings):
    return CFGNNExplainer(*cycles(), **settings).explain(ASKED)


def class_without(node, deleted):
    """By a plain dense network on the whole graph."""
    model, nodes, edges = cycles()
    matrix = np.eye(len(nodes), dtype=np.float32)
    for (first, second), value in [(edges.to_numpy().T, 1), (np.array(deleted, int).reshape(-1, 2).T, 0)]:
        matrix[first, second] = matrix[second, first] = value
    scale = matrix.sum(axis=1, keepdims=True) ** -0.5
    states, found = np.ones((len(nodes), 1), np.float32), []
    for layer in model.network.layers:
        states = scale * (matrix @ (scale * 3 * states @ layer.layers[0].weight)) + layer.layers[0].bias
        found.append(states := np.where(states > 0, states, np.expm1(states.clip(max=0))))
    return model.classes[np.argmax(np.hstack(found)[node] @ model.network.head.weight + model.network.head.bias)]


@pytest.mark.parametrize(("design", "size"), [("ba_shapes", 700), ("tree_cycles", 871), ("tree_grid", 1231)])
def test_motif_graphs_have_their_published_size(design, size):
    nodes, edges = motif_graph(design)
    graph = nx.from_pandas_edgelist(edges)
    assert len(nodes) == len(graph) == size
    assert nx.is_connected(graph)


def test_deletions_flip_the_class_on_the_whole_graph_and_none_can_be_spared():
    model, nodes, edges = cycles()
    assert np.mean((model.predict(nodes, edges) == nodes.role)[ASKED]) > 0.85
    assert explained().metrics().fidelity < 0.21
    assert explained().metrics()["size"] < 2.09
    for node, lines in explained().deletions.groupby(level=0):
        deleted, line = lines.to_numpy().tolist(), explained().nodes.loc[node]
        assert class_without(node, deleted) == line.after != line.before
        assert {class_without(node, fewer) for fewer in combinations(deleted, len(deleted) - 1)} == {line.before}


def test_the_mask_alone_beats_as_many_random_nearby_deletions():
    found, graph, rng = explained(n_trials=0).nodes, nx.from_pandas_edgelist(cycles()[2]), np.random.default_rng(0)
    by_chance = [
        class_without(node, rng.choice(nx.ego_graph(graph, node, 4).edges, max(line["size"], 1), False)) != line.before
        for node, line in found.iterrows()
    ]
    assert found.found.mean() > np.mean(by_chance) + 0.3
    assert not explained(n_trials=0, n_steps=0).nodes.found.any()


def vote(features, edges):
    """Class 1 while a node's neighbours hold more than 2.5 in all."""
    held = jax.ops.segment_sum(edges.weights * features[edges.senders, 0], edges.receivers, len(features))
    return jnp.column_stack([jnp.full(len(features), 2.5), held])


def test_a_users_function_gets_the_smallest_set_or_none():
    nodes = pd.DataFrame({"mass": [0, 5, 4, 3, 3, 3, 1, 1, 0]}, ["hub", *"abcdefg", "alone"])
    edges = [("hub", leaf) for leaf in "abcdefg"]
    explainer = CFGNNExplainer(vote, nodes, edges, hops=1, features=["mass"])
    found = explainer.explain(["hub", "a", "alone"])
    assert found.nodes.found.tolist() == [True, False, False]
    assert set(found.deletions.to_numpy().ravel()) == {"hub", *"abcde"}
    assert not explainer.explain("hub", max_deletions=4).nodes.found.any()
    assert found.plot().axes and found.plot("alone").axes
    with pytest.raises(ew.DataError, match="'nobody'"):
        explainer.explain("nobody")


def test_too_few_hops_are_refused():
    model, nodes, edges = cycles()
    with pytest.raises(ew.SettingError, match="Raise hops"):
        CFGNNExplainer(model.network, nodes.assign(one=1), edges, hops=1, features=["one"]).explain(ASKED)


def test_node_models_save_and_read_files_in_any_order(tmp_path):
    model, nodes, edges = cycles()
    model.save(tmp_path / "model.ew")
    nodes.sample(frac=1, random_state=0).to_csv(tmp_path / "nodes.csv", index_label="id")
    edges[::-1].to_csv(tmp_path / "edges.csv", index=False)
    again = CFGNNExplainer(ew.load(tmp_path / "model.ew"), tmp_path / "nodes.csv", tmp_path / "edges.csv", node="id")
    assert again.explain(ASKED).deletions.astype(int).to_numpy().tolist() == explained().deletions.to_numpy().tolist()


def causal_gap(found):
    """How far the second block's density lies from what the graph's s and first block lead one to expect."""
    gaps = []
    for graph in (graph for graphs in found.graphs.values() for graph in graphs):
        first, second = (nx.density(graph.subgraph(range(start, start + 10))) for start in (0, 10))
        gaps.append(abs(second - (0.15 + 0.085 * (graph.graph["s"] + 0.5) - 0.15 * first)))
    return np.mean(gaps) if gaps else np.nan


@cache
def communities():
    graphs = community_graphs(400)
    return GraphClassifier(max_steps=200).fit(graphs[:350], label="label", features=["block", "score"]), graphs


@cache
def generator(**settings):
    return CLEAR(max_steps=250, **settings).fit(communities()[0], communities()[1][:350], auxiliary=["s"])


def test_generated_graphs_are_valid_near_and_change_the_block_that_matters():
    model, unseen = communities()[0], communities()[1][350:]
    found = generator().explain(unseen, n=2, n_draws=8)
    assert found.sample_validity > 0.85
    assert found.metrics().structure_proximity > 0.88
    nearest = {key: graphs[0] for key, graphs in found.graphs.items() if graphs}
    assert (model.predict(nearest) != model.predict(unseen)[list(nearest)]).all()
    changed = [edge for key, graph in nearest.items() for edge in nx.symmetric_difference(graph, unseen[key]).edges]
    assert np.mean(np.max(changed, axis=1) < 10) > 0.8
    assert not any(nx.utils.graphs_equal(*graphs) for graphs in found.graphs.values() if len(graphs) == 2)
    assert found.plot(names="block").axes
    assert generator(alpha=0).explain(unseen, n_draws=8).sample_validity < 0.1


def test_the_auxiliary_variable_keeps_the_published_decoder_to_the_causal_rule():
    model, graphs = communities()
    scrambled = [graph.copy() for graph in graphs]
    for graph, noise in zip(scrambled, np.random.default_rng(1).integers(10, size=len(graphs)), strict=True):
        graph.graph["noise"] = noise
    fits = [
        CLEAR(max_steps=250, decoder="whole").fit(model, scrambled[:350], auxiliary=[name], immutable=["score"])
        for name in ("s", "noise")
    ]
    informed, blind = (fit.explain(scrambled[350:], n_draws=1) for fit in fits)
    assert causal_gap(informed) < 0.75 * causal_gap(blind)
    assert informed.table.feature_proximity.min() == pytest.approx(1)


def test_generators_save_and_answer_each_graph_alone(tmp_path):
    graphs = dict(zip("abc", communities()[1][350:353], strict=True))
    generator().save(tmp_path / "clear.ew")
    together, alone = generator().explain(graphs), ew.load(tmp_path / "clear.ew").explain({"c": graphs["c"]})
    assert nx.utils.graphs_equal(together.graphs["c"][0], alone.graphs["c"][0])
    already = generator().explain(graphs["a"], target=together.table.before["a"])
    assert nx.utils.graphs_equal(already.graphs[0][0], graphs["a"])


def test_refusals():
    model, graphs = communities()
    with pytest.raises(ew.DataError, match="101 nodes"):
        model.predict([nx.path_graph(101)])
    with pytest.raises(ew.DataError, match="undirected"):
        model.predict([graphs[0].to_directed()])
    with pytest.raises(ew.DataError, match="no column 'lable'"):
        GraphClassifier().fit(graphs, label="lable")
    with pytest.raises(ew.SettingError, match="'dense', 'sparse'"):
        generator().explain(graphs[0], target="thick")
    with pytest.raises(ew.DataError, match="repeat"):
        NodeClassifier().fit(cycles()[1].rename({1: 0}), [], label="role")


def test_a_missing_extra_gives_the_install_line():
    script = """
import sys; sys.modules["jax"] = None
import elsewise as ew, elsewise.trust as trust
for name in ["CFGNNExplainer", "CLEAR", "GEAR"]:
    try: getattr(trust, name)
    except ew.MissingExtraError as error: print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.count('pip install "elsewise[neural]"') == 3
