"""The tree kernels against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from elsewise.core.encoding import Encoder
from elsewise.engines.trees import growth, traversal
from elsewise.engines.trees.binning import BinnedColumn, Binner
from elsewise.engines.trees.forest import grow_forest


def plain_leaf(nodes, line):
    node = 0
    while nodes[node, 1] >= 0:
        node = nodes[node, 1] + (line[nodes[node, 0] // 256] > nodes[node, 0] % 256)
    return -1 - nodes[node, 1]


def draw(seed, n, n_slopes):
    rng = np.random.default_rng(seed)
    codes, t = rng.integers(256, size=(n, 3), dtype=np.uint8), rng.normal(size=(n, n_slopes))
    y = (t.sum(axis=1) if n_slopes else 1) * (codes[:, 1] > 90) + rng.normal(size=n)
    return codes, np.column_stack([np.ones(n), t, y]).astype(np.float32), (rng.random(n) + 0.5).astype(np.float32)


def grow(codes, z, w):
    return growth.grow_tree(codes, z, w, growth.INFLUENCE, 5, 3, 0, np.zeros((growth.DEPTHS_COUNTED, 3), np.int32))


@given(st.integers(0, 1000), st.integers(0, 2))
def test_the_root_split_is_the_best_on_the_influence_labels(seed, n_slopes):
    codes, z, w = draw(seed, 300, n_slopes)
    design, y = z[:, :-1].astype(float), z[:, -1]
    inverse = np.linalg.inv(design.T @ (w[:, None] * design))
    labels = ((w * (y - design @ inverse @ (design.T @ (w * y))))[:, None] * (design @ inverse))[:, min(n_slopes, 1) :]
    above = [design[:, k] > np.average(design[:, k], weights=w) for k in range(1, n_slopes + 1)]
    sides = [*above, *(~side for side in above)] or [np.ones(300, bool)]

    def gain(split):
        left = codes[:, split // 256] <= split % 256
        allowed = all(min(side[left].sum(), side[~left].sum()) >= max(5, 0.05 * side.sum()) for side in sides)
        return (labels[left].sum(axis=0) ** 2).sum() / (w[left].sum() * w[~left].sum()) if allowed else 0

    assert gain(grow(codes, z, w)[0, 0]) == pytest.approx(max(map(gain, range(3 * 256))), rel=1e-3)


@given(st.integers(0, 1000), st.integers(0, 400))
def test_rows_reach_the_leaves_that_a_plain_walk_finds(seed, n):
    codes, z, w = draw(seed, n, 1)
    nodes, leaves = grow(codes, z, w), np.empty(n, np.int32)
    traversal.locate(nodes, codes, np.arange(n, dtype=np.uint32), leaves)
    assert list(leaves) == [plain_leaf(nodes, line) for line in codes]
    assert len(nodes) == 1 or np.bincount(leaves).min() >= 10


def test_predictions_and_variances_match_explicit_forest_weights():
    rng = np.random.default_rng(0)
    x, t = rng.random((600, 2)), rng.normal(size=600)
    y, units = t * x[:, 0] + rng.normal(size=600), np.arange(600)
    forest = grow_forest(x, Encoder.of_numbers(x), t[:, None], y, np.ones(600), units, n_trees=40, min_leaf=25)
    codes, tree_seeds = forest.binner.encode(x), np.random.default_rng(0).integers(2**62, size=41)[1:]
    weights = []
    for tree in range(40):
        splitting, filling = traversal.draw_rows(units, forest.seed, tree // 2, tree_seeds[tree])
        assert not set(splitting) & set(filling)
        if 0 not in {*splitting, *filling}:
            nodes = forest.nodes[forest.node_starts[tree] : forest.node_starts[tree + 1]]
            near = [row for row in filling if plain_leaf(nodes, codes[row]) == plain_leaf(nodes, codes[0])]
            weights.append(np.isin(units, near) / len(near))
    weights = np.array(weights)
    a = weights.mean(axis=0)
    t, y = t - a @ t, y - a @ y
    slope = a @ (t * y) / (a @ t**2)
    pulls = weights @ (t * (y - slope * t)) / (a @ t**2)
    between = np.mean(pulls.reshape(-1, 2).mean(axis=1) ** 2)
    noise = np.mean(pulls**2) - between
    error = max(between, noise) * np.sqrt(2 / (len(pulls) / 2))
    variance = between - noise + error * norm.pdf((between - noise) / error) / norm.cdf((between - noise) / error)
    np.testing.assert_allclose([part[0, 0] for part in forest.predict(x, units)], [slope, variance], rtol=1e-3)


def test_a_cluster_is_never_on_both_sides_of_a_tree():
    units = np.arange(1000) // 7
    splitting, filling = traversal.draw_rows(units, 1, 0, 2)
    other_half = np.concatenate(traversal.draw_rows(units, 1, 1, 2))
    parts = [set(units[rows]) for rows in (splitting, filling, other_half)]
    assert sum(map(len, parts)) == len(set().union(*parts)) == units.max() + 1


@given(st.lists(st.floats(-1e6, 1e6) | st.just(np.nan), min_size=1, max_size=400))
def test_codes_keep_order_and_set_missing_values_apart(values):
    x = np.sort(values)[:, None]
    codes, missing = Binner.learn(x, Encoder.of_numbers(x)).encode(x).astype(int), np.isnan(x[:, 0])
    assert (np.diff(codes[~missing], axis=0) >= 0).all()
    if missing.any() and not missing.all():
        assert codes[missing, 0].min() - codes[~missing, 0].max() >= 32
        assert codes[~missing, 1].min() - codes[missing, 1].max() >= 32


@given(st.sets(st.integers(-20, 20), max_size=30), st.lists(st.integers(-22, 22) | st.just(np.nan), min_size=1))
def test_the_bin_lookup_agrees_with_a_plain_search(edges, values):
    edges, values = np.array(sorted(edges), float), np.array(values, float)
    column = BinnedColumn(0, edges, np.arange(len(edges) + 1, dtype=np.uint8), 255)
    expected = np.where(np.isnan(values), 255, np.searchsorted(edges, values))
    np.testing.assert_array_equal(Binner((column,)).encode(values[:, None])[:, 0], expected)
