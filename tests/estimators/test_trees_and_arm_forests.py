from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from benchmarks.designs import as_data
from elsewise.datasets import wager_athey
from elsewise.engines.learners.folds import random_halves
from elsewise.estimators import CausalTree, DoubleSampleForest, PropensityForest
from elsewise.evaluation import pehe
from tests.designs import expect_rate


def error(forest, design, **settings):
    drawn = [wager_athey(design, 800, random_state=seed) for seed in range(3)]
    return np.mean([pehe(forest(n_trees=300, **settings).fit(d.data()).effects(), d.truth.effect) ** 2 for d in drawn])


def test_each_published_forest_wins_its_own_design():
    published = {"centred": False}
    assert error(PropensityForest, "confounded", **published) < error(DoubleSampleForest, "confounded", **published)
    assert (
        error(DoubleSampleForest, "heterogeneous", **published)
        < error(PropensityForest, "heterogeneous", **published) / 2
    )


def test_centring_removes_the_confounding_that_leaves_miss():
    assert error(DoubleSampleForest, "confounded") < error(DoubleSampleForest, "confounded", centred=False) / 2


def test_propensity_trees_never_look_at_the_outcome():
    sample = wager_athey("both", 500).data().sample
    forests = [
        PropensityForest(n_trees=20).fit(ew.CausalData.from_sample(replace(sample, y=y))).forest
        for y in (sample.y, sample.y[::-1].copy())
    ]
    np.testing.assert_array_equal(forests[0].nodes, forests[1].nodes)


def planted(seed, n=1600, size=2.0):
    rng = np.random.default_rng(seed)
    x, colour = rng.normal(size=(n, 3)), rng.choice(["blue", "green", "red"], n)
    t, effect = rng.random(n) < 0.3 + 0.4 * (x[:, 0] > 0), size * (x[:, 1] > 0) + size * (colour == "green")
    frame = (
        pd.DataFrame(x).add_prefix("x").assign(x_colour=colour, t=t, y=2 * x[:, 0] + t * effect + rng.normal(size=n))
    )
    return frame, effect


def test_the_tree_finds_a_planted_structure_and_prunes_noise():
    frame, effect = planted(0, 4000)
    fit = CausalTree().fit(as_data(frame))
    assert len(fit.rules()) == 4 and fit.rules().rule.str.contains("x1").all()
    assert fit.rules().rule.str.contains("x_colour is green").sum() == 2
    assert pehe(fit.effects(), effect) < 0.4 and "x_colour is green" in repr(fit)
    assert np.mean([len(CausalTree().fit(as_data(planted(seed, size=0)[0])).rules()) for seed in range(5)]) < 1.5


def test_the_estimating_half_has_no_say_in_the_splits():
    sample = as_data(planted(0)[0]).sample
    estimating, y = ~random_halves(sample, 0), sample.y.copy()
    y[estimating] = np.random.default_rng(0).permutation(y[estimating])
    fits = [CausalTree().fit(ew.CausalData.from_sample(each)) for each in (sample, replace(sample, y=y))]
    assert fits[0].tree == fits[1].tree and fits[0].tree.split is not None
    assert fits[0].rules().effect.max() > fits[1].rules().effect.max() + 1


def test_the_choosing_half_has_no_say_in_the_leaves():
    sample = as_data(planted(0)[0]).sample
    raised = replace(sample, y=sample.y + 5 * sample.t * random_halves(sample, 0))
    leaves = CausalTree(max_depth=1).fit(ew.CausalData.from_sample(raised)).rules()
    assert leaves.share @ leaves.effect == pytest.approx(5 / 3, abs=0.5)


def test_leaf_intervals_cover():
    covered, (new, truth) = [], planted(99, 20_000)
    for seed in range(25):
        found = CausalTree().fit(as_data(planted(seed)[0])).effects(new).assign(truth=truth)
        leaves = found.groupby("effect").mean()
        covered += list((leaves.low < leaves.truth) & (leaves.truth < leaves.high))
    assert len(covered) > 75
    expect_rate(sum(covered), len(covered))


def test_rules_say_where_missing_values_go():
    frame, _ = planted(0, size=0)
    hidden = frame.x2 > 0.5
    rules = (
        CausalTree(max_depth=1)
        .fit(as_data(frame.assign(x1=frame.x1.mask(hidden), x2=0, y=frame.y + 4 * frame.t * hidden)))
        .rules()
    )
    assert rules.set_index("rule").effect["x1 is missing"] == pytest.approx(4, abs=0.7)
