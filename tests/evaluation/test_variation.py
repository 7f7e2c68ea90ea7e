import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.engines.learners.folds import random_halves
from elsewise.evaluation import best_linear_projection, heterogeneity_test, qini, subgroups
from tests.designs import as_data, confounded, expect_rate

FRAME = confounded(3000)
DATA = as_data(FRAME)


def constant_effect(n, seed):
    frame = confounded(n, seed)
    return frame.assign(y=frame.y - frame.t * frame.age)


def test_with_a_constant_effect_p_values_are_uniform():
    p_values = np.array(
        [
            heterogeneity_test(as_data(constant_effect(400, seed), covariates=["age", "income", "region"])).p_value
            for seed in range(80)
        ]
    )
    for level in (0.05, 0.5):
        expect_rate(np.sum(p_values < level), 80, level)


def test_real_variation_is_found_and_calibrated():
    test = heterogeneity_test(DATA)
    assert test.p_value < 1e-4 and 0.8 < test.slope.value < 1.6
    assert test.groups.effect.is_monotonic_increasing
    np.testing.assert_allclose(test.groups.effect, test.groups.predicted, atol=0.5)
    test.plot().savefig(io.BytesIO())


def test_each_arm_and_a_dose_can_be_tested():
    frame = confounded(2000, treatment="arms")
    data = as_data(frame.assign(y=frame.y - (frame.t == 1) * frame.age), control=0)
    assert heterogeneity_test(data, arm=2).detected and not heterogeneity_test(data, arm=1).detected
    assert subgroups(data, arm=2).rule.str.contains("age").all() and list(subgroups(data, arm=1).rule) == ["all rows"]
    assert heterogeneity_test(as_data(confounded(1000, treatment="dose"))).detected
    with pytest.raises(ew.DataError, match="needs covariates"):
        heterogeneity_test(as_data(FRAME, covariates=[]))


def test_the_projection_has_the_true_slopes_in_the_columns_units():
    slopes = best_linear_projection(as_data(FRAME.assign(age=10 * FRAME.age + 50)))
    assert slopes.slope["age"] == pytest.approx(0.1, abs=0.006) and slopes.se["age"] < 0.005
    assert slopes.slope["(typical row)"] == pytest.approx(2, abs=0.15)
    assert (slopes.slope / slopes.se).drop(["age", "(typical row)"]).abs().max() < 3


def test_a_subgroup_with_one_arm_is_not_estimable():
    frame = FRAME.assign(region=FRAME.region.mask((FRAME.t == 0) & (FRAME.index < 100), "south"))
    table = subgroups(as_data(frame), by="region").set_index("rule")
    assert not table.estimable["region is south"] and np.isnan(table.effect["region is south"])
    assert table.effect["region is east"] == pytest.approx(2, abs=0.2) and table.share.sum() == pytest.approx(1)


def test_subgroups_are_measured_without_the_rows_that_chose_them():
    sample = DATA.sample
    table = subgroups(ew.CausalData.from_sample(replace(sample, y=sample.y + 5 * sample.t * random_halves(sample, 0))))
    assert len(table) > 1 and table.share @ table.effect == pytest.approx(2, abs=0.4)


def test_qini_is_adjusted_for_confounding():
    table = qini(
        DATA, pd.DataFrame({"truth": FRAME.effect, "reversed": -FRAME.effect, "income": FRAME.income})
    ).summary()
    # For a normal effect of SD 1, the area is 1 / (2 sqrt(pi)). Income confounds, but does not change the effect.
    np.testing.assert_allclose(table.qini, [0.282, -0.282, 0], atol=0.03)
    assert table.p_value["truth"] < 1e-6 < 0.05 < table.p_value["income"]


def test_tied_scores_are_pooled_in_any_row_order():
    ordered = FRAME.sort_values("effect")
    found = qini(as_data(ordered), pd.DataFrame({"constant": 1, "sign": np.sign(FRAME.age)}))
    assert found.summary().qini["constant"] == pytest.approx(0, abs=1e-12)
    assert found.summary().qini["sign"] == pytest.approx(qini(DATA, np.sign(FRAME.age)).summary().qini.item())
    flat = found.curves[found.curves.model == "constant"]
    np.testing.assert_allclose(flat.uplift, flat.gain.iloc[-1])
    for kind in ("gain", "uplift"):
        found.plot(kind).savefig(io.BytesIO())


def test_qini_intervals_cover():
    covered = 0
    for seed in range(200):
        frame = confounded(400, seed, randomised=True)
        found = qini(as_data(frame, covariates=[]), frame.effect).summary()
        covered += found.low.item() < 0.2821 < found.high.item()
    expect_rate(covered, 200)


def test_scores_are_matched_by_label():
    assert qini(DATA, FRAME.effect[1000:]).summary().n.item() == 2000
    with pytest.raises(ew.DataError, match="index"):
        qini(DATA, FRAME.effect.set_axis(FRAME.index + 5))
    with pytest.raises(ew.DataError, match="one number for each"):
        qini(DATA, np.ones(7))
