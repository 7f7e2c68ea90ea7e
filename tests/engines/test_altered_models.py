"""Compiled code checks no bounds, so whatever indexes it is checked when a file is opened."""

import dataclasses
import re
from contextlib import suppress
from functools import cache

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise as ew
from elsewise.core.network import SparseParts
from elsewise.core.threads import MOST_THREADS, thread_count, thread_limit
from elsewise.engines.learners.boosting import BoostedTrees

ROWS = np.random.default_rng(0).integers(40, size=(600, 3)).astype(float)
ROWS[::7, 2] = np.nan


@cache
def boosted(least_in_leaf=5):
    y = ROWS[:, 0] % 3 + np.sin(ROWS[:, 1] / 5) + np.isnan(ROWS[:, 2])
    options = {"verbosity": -1, "num_leaves": 6, "min_data_in_leaf": least_in_leaf, "min_data_per_group": 5}
    data = lightgbm.Dataset(ROWS, y, categorical_feature=[0])
    return BoostedTrees(lightgbm.train(options | {"num_threads": 1}, data, 4).model_to_string())


@pytest.mark.parametrize("least_in_leaf", [5, 500])
def test_rewritten_trees_predict_the_same_and_print_nothing(least_in_leaf, capfd):
    model = boosted(least_in_leaf)
    assert ("cat_threshold=" in model.text) == (least_in_leaf == 5)
    np.testing.assert_array_equal(model.loaded().loaded().margin(ROWS), model.margin(ROWS))
    assert capfd.readouterr() == ("", "")


@settings(max_examples=300)
@given(st.randoms(), st.sampled_from(["", "0", "1", "-1", "5", "-7", "999999999", "-999999999", "nan", "inf", "x"]))
def test_no_altered_number_in_the_text_ends_the_process(rng, word):
    text, model = boosted().text, None
    number = rng.choice(list(re.finditer(r"(?<=[= ])-?[\d.]+", text.partition("end of trees")[0])))
    with suppress(ValueError, OverflowError):
        model = BoostedTrees(text[: number.start()] + word + text[number.end() :]).loaded()
    assert model is None or np.isfinite(model.margin(ROWS)).all()


@pytest.mark.parametrize("key", ["left_child", "split_feature", "cat_boundaries"])
def test_a_boosted_tree_that_points_outside_itself_is_refused(key):
    with pytest.raises(ValueError, match="outside"):
        BoostedTrees(re.sub(rf"{key}=-?\d+", f"{key}=999", boosted().text)).loaded()


def test_starts_that_overflow_are_refused(pytestconfig):
    forest = ew.load(pytestconfig.rootpath / "tests/saved/1/CausalForest.ew").forest
    starts = forest.leaf_starts.copy()
    starts[1:3] = 2**63 - 1, -(2**62)
    with pytest.raises(ew.StorageError, match="damaged"):
        dataclasses.replace(forest, leaf_starts=starts)


def test_links_that_point_outside_the_network_are_refused(pytestconfig):
    with pytest.raises(ValueError, match="order"):
        SparseParts(np.zeros(0), np.zeros(0, int), np.array([0, 10**9, 0]), 2)
    graph = ew.load(pytestconfig.rootpath / "tests/saved/1/AutoGComputation.ew").graph
    with pytest.raises(ValueError, match="do not match"):
        dataclasses.replace(graph, edges=SparseParts.of(graph.adjacency[:1])).loaded()


def test_a_file_cannot_ask_for_any_number_of_threads():
    with thread_limit(10**9):
        assert thread_count() == MOST_THREADS
