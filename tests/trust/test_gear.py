from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.datasets import biased_network
from elsewise.trust import GEAR
from elsewise.trust.fairness.gear.augmenter import Mechanisms, learn_mechanisms
from elsewise.trust.fairness.gear.subgraphs import DAMPING, N_ROUNDS, subgraphs

TEST = np.arange(1500, 2000)


def unfairness(fit, world, test, keep_own=False):
    """The share of test predictions that change when the world is made again at rates 0, a half and 1."""
    draws, actual = np.random.default_rng(0).random(len(world.sensitive)), fit.predict()[test]
    kept = np.isin(np.arange(len(draws)), test) & keep_own
    remade = (world.tables(np.where(kept, world.sensitive, draws < rate)) for rate in (0, 0.5, 1))
    return np.mean([fit.predict(*tables)[test] != actual for tables in remade])


@cache
def world():
    return biased_network()


@cache
def fitted(**settings):
    return GEAR(max_steps=250, **settings).fit(world().data(TEST))


def test_it_halves_unfairness_and_beats_the_majority():
    labels, plain = world().tables()[0].label[TEST], unfairness(fitted(fairness=0), world(), TEST)
    assert plain > 0.15
    assert unfairness(fitted(), world(), TEST) < plain / 2
    assert np.mean(fitted().predict()[TEST] == labels) > max(labels.mean(), 1 - labels.mean()) + 0.08


def test_changing_the_neighbours_in_training_is_what_guards_against_them():
    with_them, without = (
        unfairness(fit, world(), TEST, keep_own=True) for fit in (fitted(), fitted(neighbour_share=0))
    )
    assert with_them < without / 2


def test_the_auto_encoder_learns_effects_that_differ_by_node_and_its_rival_hides_the_group():
    graph = world().data().graph
    s = graph.t[:, None]
    x = np.pad(np.random.default_rng(0).normal(size=(2000, 8)) * (1 + 2 * s), ((0, 0), (0, 24))).astype(np.float32)
    (mechanisms, guarded), (_, unguarded) = (
        learn_mechanisms(x, graph.t, graph.adjacency, 32, weight, np.random.default_rng(0)) for weight in (1, 0)
    )
    # The group triples every feature, so a shift that is the same for all would explain nothing.
    truth = x * np.where(s, -2 / 3, 2)
    assert np.mean((mechanisms.own - truth) ** 2) < 0.4 * np.mean(truth**2)
    assert guarded.leak[-5:].mean() < 0.8 * unguarded.leak[-5:].mean()


def test_a_counterfactual_drops_links_in_proportion_and_keeps_each_nodes_noise():
    n = 4000
    mechanisms = Mechanisms(
        np.array([[2.0], [5.0]]), np.array([0.5]), np.ones(2), np.zeros((2, 1)), np.log([1, 1 / 3, 1])
    )
    members, links = np.tile([0, 1], (n, 1)), np.tile([[0.0, 1], [1, 0]], (n, 1, 1))
    x, luck = np.random.default_rng(0).normal(size=(n, 2, 1)), np.random.default_rng(1).random((n, 2, 2))
    new_x, new_links = mechanisms.counterfactual(members, x, links, np.zeros((n, 2)), np.tile([1.0, 0], (n, 1)), luck)
    np.testing.assert_allclose(new_x - x, np.tile([[2.0], [0.5]], (n, 1, 1)), atol=1e-5)
    # The chance of a link falls from a half to a quarter.
    assert np.mean(new_links[:, 0, 1]) == pytest.approx(0.5, abs=0.03)
    np.testing.assert_array_equal(new_links, np.swapaxes(new_links, 1, 2))


def test_subgraphs_follow_plain_pagerank():
    graph = nx.disjoint_union(nx.random_labeled_tree(12, seed=1), nx.empty_graph(1))
    adjacency = nx.to_scipy_sparse_array(graph, dtype=float)
    dense, (members, links) = adjacency.toarray(), subgraphs(adjacency, 4)
    degrees = np.maximum(dense.sum(axis=1), 1)
    visits = (
        sum(DAMPING**k * np.linalg.matrix_power(dense / degrees[:, None], k + 1) for k in range(N_ROUNDS)) / degrees
    )
    for node, line in enumerate(members[:-1]):
        assert line[0] == node
        np.testing.assert_allclose(visits[node, line[1:]], np.sort(np.delete(visits[node], node))[:-4:-1], rtol=0.02)
        np.testing.assert_array_equal(links[node], dense[np.ix_(line, line)])
    assert members[-1].tolist() == [12, -1, -1, -1]


def test_it_saves_and_takes_new_tables_in_any_order(tmp_path):
    fit, (nodes, edges) = fitted(), world().tables()
    fit.save(tmp_path / "gear.ew")
    loaded, shuffled = ew.load(tmp_path / "gear.ew"), nodes.sample(frac=1, random_state=0).iloc[:, ::-1]
    pd.testing.assert_series_equal(
        loaded.predict_proba(shuffled, edges), fit.predict_proba(nodes, edges)[shuffled.index]
    )
    assert np.mean(fit.predict(nodes, edges) == fit.predict()) > 0.995
    assert fit.represent().shape == (2000, 32)
    assert fit.plot().axes
    with pytest.raises(ew.StorageError, match="rows=True"):
        loaded.predict()


def test_refusals():
    nodes, edges = world().tables()

    def fit(table=nodes, outcome="label", **options):
        data = ew.CausalData(table, treatment="sensitive", outcome=outcome, covariates=["x1"])
        return GEAR().fit(ew.NetworkData(data, edges, **options))

    with pytest.raises(ew.DataError, match="yes or no in column 'x2'"):
        fit(outcome="x2")
    with pytest.raises(ew.DataError, match="directed"):
        fit(directed=True)
    with pytest.raises(ew.DataError, match="'sensitive' is empty for 3 nodes"):
        fit(nodes.assign(sensitive=nodes.sensitive.mask(nodes.index < 3)))
    with pytest.raises(ew.DataError, match="NetworkData"):
        GEAR().fit(nodes)
