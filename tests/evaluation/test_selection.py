import io

import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import elsewise as ew
from elsewise.estimators import CausalForest, CausalTree, TLearner
from elsewise.evaluation import ate_error, att_error, compare, nearest_neighbor_pehe, pehe, policy_risk
from tests.designs import as_data, confounded

FRAME = confounded(1500)


def test_the_ranking_follows_the_true_error():
    forest = CausalForest(n_trees=100)
    ranked = compare(["DifferenceInMeans", "AIPW", CausalTree(max_depth=1), forest], as_data(FRAME))
    table = ranked.summary()
    assert list(table.index) == ["CausalForest", "CausalTree", "AIPW", "DifferenceInMeans"] and ranked.best is forest
    assert table.dr_loss.is_monotonic_increasing and (table.r_loss_gap > 2 * table.r_loss_gap_se)[1:].all()
    # A constant misses by the effect's variance of 1, and the forest by about a tenth of that.
    assert table.dr_loss_gap["AIPW"] == pytest.approx(0.9, abs=0.25)
    ranked.plot().savefig(io.BytesIO())


def test_memorising_the_rows_earns_nothing():
    frame = FRAME.assign(y=FRAME.y - FRAME.t * FRAME.age)
    assert compare([TLearner(outcome_model=DecisionTreeRegressor()), "AIPW"], as_data(frame)).losses.index[0] == "AIPW"


def test_an_estimator_that_refuses_is_listed_with_its_reason():
    ranked = compare({"flat": "AIPW", "tree": CausalTree()}, as_data(confounded(600, treatment="arms"), control=0))
    assert list(ranked.summary().index) == ["flat", "flat"] and "cannot take" in ranked.refusals["tree"]


def test_metrics_by_hand():
    effects, truth, treated = pd.Series([1.0, -1, 2, -3]), pd.Series([2.0, 0, 0, -3]), [1, 0, 0, 1]
    assert pehe(effects, truth[::-1]) == pytest.approx(1.5**0.5)
    assert (ate_error(effects, truth), att_error(effects, truth, treated)) == (0, 0.5)
    assert policy_risk(effects, treated, [1, 0, 0, 1]) == 0.5
    with pytest.raises(ew.DataError, match="same rows"):
        pehe(effects, truth[1:])


def test_nearest_neighbour_pehe_matches_a_plain_search():
    gaps = (FRAME.age.to_numpy()[:, None] - FRAME.age.to_numpy()) ** 2 + 1e9 * (
        FRAME.t.to_numpy()[:, None] == FRAME.t.to_numpy()
    )
    proxy = (2 * FRAME.t - 1) * (FRAME.y - FRAME.y.to_numpy()[gaps.argmin(axis=1)])
    data = as_data(FRAME, covariates=["age"])
    assert nearest_neighbor_pehe(data, FRAME.effect) == pytest.approx(pehe(FRAME.effect, proxy))
    assert nearest_neighbor_pehe(data, FRAME.effect) < nearest_neighbor_pehe(data, [2] * 1500)


def test_nearest_neighbour_pehe_averages_rows_that_tie():
    means = FRAME.groupby(["region", "t"]).y.mean()
    proxy = (2 * FRAME.t - 1) * (FRAME.y - means[list(zip(FRAME.region, 1 - FRAME.t, strict=True))].to_numpy())
    found = nearest_neighbor_pehe(as_data(FRAME, covariates=["region"]), FRAME.effect)
    assert found == pytest.approx(pehe(FRAME.effect, proxy))
