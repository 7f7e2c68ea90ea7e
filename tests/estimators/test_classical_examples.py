"""What the weighting, stratifying and matching methods share: worked examples, coverage, strata and overlap."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import elsewise as ew
from benchmarks.designs import as_data as with_x
from benchmarks.suites import classical
from elsewise import estimators as e
from tests.designs import as_data, confounded, expect_rate

SATURATED = [
    e.Stratification(),
    e.Stratification(by="exact"),
    e.Stratification(by="coarsened"),
    e.NearestNeighborMatching(),
    e.NearestNeighborMatching(distance="mahalanobis", exact="group"),
    e.KernelMatching(bandwidth=0.01),
    e.IPW(),
    e.CBPS(),
    e.CBPS(method="over"),
    e.EntropyBalancing(),
    e.RegressionAdjustment(),
]


def tabulated(cells, control):
    """One row per patient, from {(group, arm): (events, patients)}."""
    rows = [(*cell, int(i < events)) for cell, (events, patients) in cells.items() for i in range(patients)]
    return as_data(pd.DataFrame(rows, columns=["group", "t", "y"]), covariates=["group"], control=control)


RECOVERY = tabulated(
    {("young", "A"): (234, 270), ("young", "B"): (81, 87), ("older", "A"): (55, 80), ("older", "B"): (192, 263)}, "B"
)
SEVERITY = tabulated(
    {("mild", "A"): (210, 1400), ("mild", "B"): (5, 50), ("severe", "A"): (30, 100), ("severe", "B"): (100, 500)}, "A"
)


@pytest.mark.parametrize("estimator", SATURATED)
def test_saturated_methods_agree_on_the_worked_examples(estimator):
    for estimand, answer in {"att": -0.059378, "atc": -0.047964, "ate": -0.053671}.items():
        summary = estimator.clone(estimand=estimand).fit(RECOVERY).summary().iloc[0]
        assert summary.value == pytest.approx(answer, abs=1e-6)
    assert (summary.risk_treated, summary.risk_control) == pytest.approx((0.778875, 0.832546), abs=1e-6)
    assert summary.se == pytest.approx(0.034, abs=0.001)
    assert estimator.clone(estimand="ate").fit(SEVERITY).estimate().value == pytest.approx(-0.064634, abs=1e-6)


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("method", [e.RegressionAdjustment, e.IPW, e.Stratification, e.NearestNeighborMatching])
def test_the_blood_pressure_table_is_refused_for_lack_of_overlap(method, copies):
    people = pd.DataFrame({"female": [1, 0, 1, 0], "age": [40, 50, 60, 70], "t": [0, 0, 1, 1]})
    frame = pd.concat([people.assign(y=[140, 150, 155, 160])] * 2 * copies, ignore_index=True)
    frame["y"] += np.random.default_rng(0).normal(size=len(frame)) * 5 * (copies > 1)
    with pytest.raises(ew.OverlapError, match="age"):
        method().fit(as_data(frame, covariates=["female", "age"])).estimate()


def test_intervals_cover_at_their_stated_rate():
    methods = [e.IPW(estimand="att"), e.EntropyBalancing(), e.Stratification(estimand="att"), e.KernelMatching()]
    methods += [e.NearestNeighborMatching(bias_correction=False), e.NearestNeighborMatching(distance="mahalanobis")]
    everyone = classical.linear(500_000, np.random.default_rng(0))
    truth, scores = np.average(everyone.effect, weights=everyone.chance), []
    for seed in range(1, 121):
        data = with_x(classical.linear(500, np.random.default_rng(seed)))
        found = [method.fit(data).estimate() for method in methods]
        scores.append([(each.low < truth < each.high, (each.value - truth) / each.se) for each in found])
    for covered, errors in np.transpose(scores, (1, 2, 0)):
        expect_rate(covered.sum(), 120)
        # So few draws cannot show by their count that an interval is too wide.
        assert 0.8 < errors.std() < 1.2


def test_strata_without_an_arm_are_left_out_and_counted():
    frame = confounded(600).rename(lambda row: f"p{row}")
    frame["region"] = frame.region.mask((frame.t == 1) & (np.arange(600) < 40), "isle")
    fit = e.Stratification(by="exact", estimand="att").fit(as_data(frame, covariates=["region"]))
    isle = frame.region == "isle"
    assert fit.strata.isna().equals(isle) and (fit.weights == 0).equals(isle)
    assert f"{isle.sum()} of the {frame.t.sum()} treated rows are in strata that lack an arm" in fit.estimate().notes[1]
    with pytest.raises(ew.OverlapError, match="too finely"):
        e.Stratification(by="exact").fit(as_data(frame))


def test_coarsened_cells_are_bins_of_equal_width():
    frame = confounded(600)
    fit = e.Stratification(by="coarsened", bins=3).fit(as_data(frame, covariates=["age"]))
    assert list(fit.strata) == list(pd.cut(frame.age, 3, labels=False))


def test_strata_of_single_pairs_get_the_paired_error():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.repeat(rng.normal(size=200), 2), "t": [0, 1] * 200, "y": rng.normal(size=400)})
    frame["y"] += 5 * frame.x
    paired = frame.y.diff()[1::2].sem()
    for estimand in ("ate", "att"):
        assert e.Stratification(by="exact", estimand=estimand).fit(with_x(frame)).estimate().se == pytest.approx(
            paired, rel=0.05
        )


def test_the_default_strata_leave_less_bias_than_five():
    data = as_data(frame := confounded(5000))
    five, default = (e.Stratification(n_strata=count).fit(data).estimate().value for count in (5, None))
    assert abs(default - frame.effect.mean()) < abs(five - frame.effect.mean()) / 2


def test_a_large_table_is_judged_for_overlap_on_a_draw():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30_000)
    t = rng.random(30_000) < expit(3 * x - 4)
    data = with_x(pd.DataFrame({"x": x, "t": t, "y": x + t + rng.normal(size=30_000)}))
    fit = e.IPW().fit(data)
    assert fit.contrast().overlap.unsupported == pytest.approx(np.mean(expit(3 * x - 4) < 0.0063), abs=0.1)
    assert ew.analyze(data, method="IPW").estimate().estimand == "att"
