import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elsewise as ew
from elsewise.datasets import feedback_panel, shared_confounder_panel, staggered_panel
from elsewise.engines.learners.simplex import simplex_weights
from elsewise.estimators import (
    DifferenceInDifferences,
    MarginalStructuralModel,
    SyntheticControl,
    TimeSeriesDeconfounder,
)
from elsewise.estimators.time import marginal
from elsewise.estimators.time.mixing import mixing_weights
from tests.designs import expect_rate


def as_frame(panel):
    unit, time = np.indices(panel.y.shape)
    columns = {"unit": unit, "time": time, "t": panel.t[:, :, 0], "y": panel.y}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def as_panel(frame, **roles):
    return ew.PanelData(frame, unit="unit", time="time", treatment="t", outcome="y", **roles)


BLOCK = {"n_units": 30, "starts": [15], "growth": 0}


@pytest.mark.parametrize(
    ("method", "panel"),
    [
        (DifferenceInDifferences(), staggered_panel()),
        (SyntheticControl(), staggered_panel(**BLOCK, share_treated=0.1)),
        (MarginalStructuralModel(), feedback_panel(300)),
    ],
)
def test_order_names_and_units_change_nothing_and_fits_save(method, panel, tmp_path):
    frame = as_frame(panel)
    fit = method.fit(as_panel(frame))
    other = frame.assign(
        unit="u" + (-frame.unit).astype(str), y=1e6 * (frame.y + 100), t=frame.t.map({0: "no", 1: "yes"})
    )
    again = method.fit(as_panel(other.sample(frac=1, random_state=0))).estimate()
    assert (again.value / 1e6, again.se / 1e6) == pytest.approx((fit.estimate().value, fit.estimate().se), rel=1e-4)
    fit.save(tmp_path / "fit.ew")
    loaded = ew.load(tmp_path / "fit.ew")
    assert loaded.estimate() == fit.estimate()
    loaded.plot().savefig(io.BytesIO())
    with pytest.raises(ew.DataError, match="PanelData"):
        method.fit(frame)


def test_growing_effects_defeat_two_way_fixed_effects_and_not_group_time_ones():
    panel = staggered_panel(600)
    since = panel.t[:, :, 0].cumsum(axis=1) - 1
    truth = np.mean(2 + 0.5 * since[since >= 0])
    t, y = (v - v.mean(axis=0) - v.mean(axis=1, keepdims=True) + v.mean() for v in (panel.t[:, :, 0], panel.y))
    assert np.sum(t * y) / np.sum(t * t) < truth - 1
    for settings in ({}, {"base": "last", "comparison": "never treated"}):
        fit = DifferenceInDifferences(**settings).fit(panel)
        assert fit.estimate().value == pytest.approx(truth, abs=0.25)
        assert fit.event_study.effect.loc[:-1].abs().max() < 0.4


@pytest.mark.parametrize(
    ("method", "share"),
    [(DifferenceInDifferences(), 0.5), (DifferenceInDifferences(), 0.03), (SyntheticControl(), 0.03)],
)
def test_intervals_cover_with_wandering_errors_and_one_treated_unit(method, share):
    found = [
        method.fit(staggered_panel(**BLOCK, share_treated=share, random_state=seed)).estimate() for seed in range(150)
    ]
    expect_rate(sum(each.low < 2 < each.high for each in found), 150)
    assert 0.8 < np.std([(each.value - 2) / each.se for each in found]) < 1.25


def test_covariates_repair_trends_that_differ_by_kind_and_gaps_are_counted():
    frame = as_frame(staggered_panel(600, growth=0))
    size = np.random.default_rng(0).normal(size=600)[frame.unit] + frame.groupby("unit").t.transform("max")
    frame = frame.assign(size=size, y=frame.y + 0.2 * size * frame.time).drop(index=frame.index[frame.time == 19][:7])
    assert DifferenceInDifferences().fit(as_panel(frame)).estimate().value > 2.8
    assert DifferenceInDifferences().fit(as_panel(frame, covariates=["size"])).estimate().value == pytest.approx(
        2, abs=0.3
    )
    frame.loc[frame.index[frame.t == 1][:3], "y"] = np.nan
    assert "3 treated unit-periods" in DifferenceInDifferences().fit(as_panel(frame)).estimate().notes[0]


def test_treated_units_of_a_kind_that_has_no_controls_are_left_out():
    frame = as_frame(staggered_panel(200, starts=[15], growth=0))
    booming = (frame.groupby("unit").t.transform("max") == 1) & (frame.unit % 4 == 0)
    frame = frame.assign(region=np.where(booming, "coast", "inland"), y=frame.y + booming * frame.time)
    estimate = DifferenceInDifferences().fit(as_panel(frame, covariates=["region"])).estimate()
    assert estimate.value == pytest.approx(2, abs=0.4)
    assert estimate.notes[0].startswith(f"{frame.t[booming].sum():.0f} treated unit-periods lack")


def test_intervals_allow_for_covariates_that_are_many_beside_the_controls():
    unit, time, errors = np.arange(120) // 2, np.arange(120) % 2, []
    for rng in map(np.random.default_rng, range(100)):
        x = pd.DataFrame(rng.normal(size=(60, 18))[unit]).add_prefix("x")
        frame = x.assign(unit=unit, time=time, t=(unit >= 24) * time, y=rng.normal(size=120))
        estimate = DifferenceInDifferences().fit(as_panel(frame, covariates=list(x))).estimate()
        errors.append(estimate.value / estimate.se)
    assert 0.8 < np.std(errors) < 1.3


def test_the_periods_that_resemble_the_later_ones_are_the_base():
    frame = as_frame(staggered_panel(**BLOCK, share_treated=0.03, noise=0.2))
    # Each unit's level jumps for good, just before the start.
    jumps = 20 * np.random.default_rng(0).normal(size=30)[frame.unit] * (frame.time >= 14)
    fit = SyntheticControl().fit(as_panel(frame.assign(y=frame.y + jumps)))
    assert fit.time_weights.weight.iloc[-1] > 0.95 and fit.estimate().value == pytest.approx(2, abs=1)


@given(st.integers(80, 150), st.integers(3, 60), st.floats(-2, 3), st.floats(0, 3))
def test_many_paths_are_mixed_as_the_plain_solver_mixes_them(n_paths, n_periods, log_ridge, drift):
    gaps = np.random.default_rng(0).normal(drift, size=(n_paths, n_periods)).cumsum(axis=1)
    plain = simplex_weights(gaps @ gaps.T + 10**log_ridge * np.eye(n_paths))
    np.testing.assert_allclose(mixing_weights(gaps, 10**log_ridge), plain, atol=1e-6)


def test_a_synthetic_control_follows_a_trend_that_the_average_unit_lacks():
    frame = as_frame(staggered_panel(**BLOCK, share_treated=0.03, noise=0.2))
    slope = np.where(frame.groupby("unit").t.transform("max"), 0.7, frame.unit / 30)
    panel = as_panel(frame.assign(y=frame.y + 3 * slope * frame.time))
    assert DifferenceInDifferences().fit(panel).estimate().value > 6
    classic = SyntheticControl(differences=False).fit(panel)
    assert classic.estimate().value == pytest.approx(2, abs=0.6) and classic.unit_weights.weight.sum() == pytest.approx(
        1
    )
    assert SyntheticControl().fit(panel).estimate().value == pytest.approx(2, abs=0.6)
    higher = as_panel(frame.assign(y=frame.y + 50 * (slope == 0.7) * frame.groupby("unit").t.transform("max")))
    assert SyntheticControl().fit(higher).estimate().value == pytest.approx(2, abs=0.6)
    with pytest.raises(ew.OverlapError, match="differences"):
        SyntheticControl(differences=False).fit(higher)


def test_unsuitable_panels_are_refused():
    frame = as_frame(staggered_panel(30))
    with pytest.raises(ew.DataError, match="unit 0 has 2 rows for time 3"):
        as_panel(pd.concat([frame, frame[3:4]]))
    with pytest.raises(ew.DataError, match="stay on"):
        DifferenceInDifferences().fit(feedback_panel(50))
    with pytest.raises(ew.DataError, match="one start"):
        SyntheticControl().fit(as_panel(frame))
    with pytest.raises(ew.DataError, match="every unit in every period"):
        SyntheticControl().fit(as_panel(frame[1:]))
    with pytest.raises(ew.DataError, match="evenly spaced"):
        MarginalStructuralModel().fit(as_panel(frame[frame.time != 4]))


def test_weighting_recovers_the_effect_that_runs_through_a_confounder(monkeypatch):
    panel = feedback_panel(6000)
    np.testing.assert_allclose(MarginalStructuralModel().fit(panel).by_lag.effect, [1, 1, 0], atol=0.1)
    found = [
        MarginalStructuralModel(window=2).fit(feedback_panel(500, random_state=seed)).estimate() for seed in range(60)
    ]
    expect_rate(sum(each.low < 2 < each.high for each in found), 60)
    monkeypatch.setattr(marginal, "_log_ratios", lambda panel, _: np.zeros(panel.y.shape))
    assert MarginalStructuralModel().fit(panel).by_lag.effect[0] < 0.5


def test_the_substitute_removes_bias_and_never_sees_the_present(tmp_path):
    panel = shared_confounder_panel()
    fit = TimeSeriesDeconfounder().fit(panel)
    biases = [each.summary().value.mean() - 1 for each in (fit, MarginalStructuralModel(window=1).fit(panel))]
    assert biases[1] > 0.2 and biases[0] < 0.75 * biases[1] and 0.25 < fit.check.p_value.mean() < 0.75
    fit.save(tmp_path / "fit.ew")
    assert ew.load(tmp_path / "fit.ew").estimate("a") == fit.estimate("a")
    untrained = TimeSeriesDeconfounder(learning_rate=0, max_steps=1)
    before = untrained.substitutes(panel)[0]
    panel.t = np.concatenate([panel.t[:, :-1], 1 - panel.t[:, -1:]], axis=1)
    np.testing.assert_array_equal(untrained.substitutes(panel)[0], before)
