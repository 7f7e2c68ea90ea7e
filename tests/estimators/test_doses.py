"""Dose-response curves: DoseResponse, VCNet and DRNet."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import elsewise as ew
from elsewise.datasets import dose_curve, dose_waves
from elsewise.estimators import DoseResponse, DRNet, VCNet
from elsewise.estimators.treatments import drnet, vcnet
from tests.designs import expect_rate, rmse

DOSES = np.array([-1.0, 0.0, 1.0])


def bent(n, seed=0):
    """The curve is ``-dose**2``, and a row does best at half its ``taste``. Age makes the naive curve tilt."""
    age, taste, urge, noise = np.random.default_rng(seed).normal(size=(4, n))
    dose = age / 2 + urge
    return pd.DataFrame({"age": age, "taste": taste, "t": dose, "y": dose * (taste - dose) + 2 * age + noise})


def as_data(frame, **roles):
    return ew.CausalData(frame, **{"treatment": "t", "outcome": "y", "covariates": ["age", "taste"]} | roles)


@cache
def fitted():
    return DoseResponse().fit(as_data(bent(2000)))


@pytest.mark.parametrize(
    ("models", "is_right"),
    [(["outcome_model"], True), (["propensity_model"], True), (["outcome_model", "propensity_model"], False)],
)
def test_the_curve_survives_one_useless_model_but_not_two(models, is_right):
    fit = DoseResponse(**dict.fromkeys(models, DummyRegressor())).fit(as_data(bent(4000)))
    error = rmse(fit.response(DOSES).value, -(DOSES**2))
    assert error < 0.2 if is_right else error > 0.5


def test_bands_cover_at_their_stated_rate():
    at_one, everywhere, doses = 0, 0, np.linspace(-1.5, 1.5, 13)
    estimator = DoseResponse(outcome_model=LinearRegression(), propensity_model=LinearRegression(), folds=2)
    for seed in range(100):
        fit = estimator.fit(as_data(bent(400, seed)))
        one, whole = fit.response(1).iloc[0], fit.response(doses, simultaneous=True)
        at_one += one.low < -1 < one.high
        everywhere += ((whole.low < -(doses**2)) & (-(doses**2) < whole.high)).all()
    expect_rate(at_one, 100)
    expect_rate(everywhere, 100)
    assert 1.1 < fit.widening < 1.7


def test_rows_get_their_own_curves_and_best_doses():
    fit, new = fitted(), bent(200, 1).set_axis(["a", "b"] * 100)
    best, curves = fit.best_dose(new, better="higher"), fit.curves(new, DOSES)
    assert best.index.equals(new.index) and best.supported.all()
    assert rmse(best.dose, new.taste / 2) < 0.3
    np.testing.assert_allclose(fit.response(DOSES, new).value, curves.mean())
    assert fit.response(1, new[new.taste > 0]).value[0] > fit.response(1, new[new.taste < 0]).value[0] + 1
    assert (fit.best_dose(new, better="lower").value < best.value).all()
    assert not fit.best_dose(new.assign(age=-3), better="lower", doses=3).supported.any()
    assert fit.best_dose(new.head(0), better="lower").empty and fit.curves(new.head(0)).empty
    with pytest.raises(ew.SettingError, match="better"):
        fit.best_dose(new, better="more")


@pytest.mark.parametrize("dose", [9, -9, np.nan, np.inf])
def test_a_dose_outside_the_observed_range_is_refused(dose):
    for call in (lambda: fitted().response([0, dose]), lambda: fitted().curves(bent(5), dose)):
        with pytest.raises(ew.DataError, match="outside the observed range of 't'"):
            call()


def test_the_curve_and_its_plot_need_no_rows_in_the_file(tmp_path):
    fitted().save(tmp_path / "fit.ew")
    loaded = ew.load(tmp_path / "fit.ew")
    pd.testing.assert_frame_equal(loaded.response(), fitted().response())
    pd.testing.assert_frame_equal(loaded.response(DOSES, bent(9)), fitted().response(DOSES, bent(9)))
    loaded.plot().savefig(io.BytesIO(), format="svg")


def test_the_units_of_the_dose_change_only_the_axis():
    frame = bent(2000)
    again = DoseResponse().fit(as_data(frame.assign(t=1e6 * (frame.t + 50)))).response(1e6 * (DOSES + 50))
    np.testing.assert_allclose(again.iloc[:, 1:], fitted().response(DOSES).iloc[:, 1:], atol=0.01)


@pytest.mark.parametrize("shape", [lambda t: t.round().clip(-1, 1), lambda t: t.clip(0), np.exp, lambda t: t > 1])
def test_doses_that_are_few_heaped_or_skewed(shape):
    frame = bent(2000).assign(t=lambda rows: 1.0 * shape(rows.t))
    frame["y"] = frame.t + 2 * frame.age + np.random.default_rng(1).normal(size=2000)
    doses = frame.t.quantile([0.1, 0.9], interpolation="nearest").to_numpy()
    fit = DoseResponse().fit(as_data(frame, treatment_type="dose"))
    np.testing.assert_allclose(fit.response(doses).value, doses + 2 * frame.age.mean(), atol=0.25)
    assert np.isfinite(fit.effects().effect).all()


def test_a_randomised_dose_and_a_binary_outcome():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"t": (t := rng.random(2000)), "y": rng.random(2000) < t**2})
    curve = DoseResponse().fit(as_data(frame, covariates=[])).response()
    assert rmse(curve.value, curve.dose**2) < 0.04
    assert curve.low.min() >= 0 and curve.high.max() <= 1


def test_a_dose_that_the_covariates_fix_is_refused():
    frame = bent(600)
    with pytest.raises(ew.OverlapError, match="all but fix the dose"):
        DoseResponse().fit(as_data(frame.assign(t=frame.age + frame.taste)))


@given(st.floats(0, 1), st.sampled_from([5, 12]))
def test_the_splines_share_out_a_whole(dose, count):
    assert float(vcnet.splines(np.array([dose]), count).sum()) == pytest.approx(1, abs=1e-5)


def test_vcnet_is_smooth_where_drnet_jumps():
    simulated = dose_curve(1500)
    doses, truth, steps = np.linspace(0.05, 0.95, 901), simulated.response(np.linspace(0.05, 0.95, 19)), []
    for estimator in (VCNet(n_networks=2), DRNet(n_networks=2)):
        fit = estimator.fit(simulated.data())
        assert rmse(fit.response(doses[::50]).value, truth) < 0.17
        steps.append(np.abs(np.diff(fit.curves(simulated.table.head(20), doses))).max())
    assert steps[0] < 0.04 < steps[1]
    fit.plot_training().savefig(io.BytesIO(), format="svg")


def test_every_weight_of_vcnets_head_is_a_spline_of_the_dose():
    rng, doses = np.random.default_rng(0), np.array([0.1, 0.45, 0.8])
    layer, x, basis = vcnet.VaryingDense(4, 2, rng), rng.normal(size=(3, 4)), vcnet.splines(doses, vcnet.N_SPLINES)
    layer.varying.weight[:] = rng.normal(size=layer.varying.weight.shape)
    weights = layer.steady.weight + np.einsum("rk,iko->rio", basis, layer.varying.weight.reshape(4, -1, 2))
    np.testing.assert_allclose(layer(x, basis), np.einsum("ri,rio->ro", x, weights), atol=1e-5)


def test_targeting_repairs_a_head_that_cannot_see_the_covariates(monkeypatch):
    outcome = vcnet.VaryingNetwork._outcome
    monkeypatch.setattr(vcnet.VaryingNetwork, "_outcome", lambda self, z, dose: outcome(self, 0 * z, dose))
    simulated, doses = dose_waves(1500, n_covariates=2), np.linspace(0.1, 0.9, 9)
    # No other test has this width, so the crippled network is compiled afresh and never reused.
    fits = [VCNet(n_networks=2, width=7, targeting=each, learning_rate=0.01).fit(simulated.data()) for each in (1, 0)]
    targeted, plain = (rmse(fit.response(doses).value, simulated.response(doses)) for fit in fits)
    assert targeted < 0.75 * plain


def test_intervals_help_drnet_to_follow_waves():
    simulated, doses = dose_waves(1500, n_covariates=6), np.linspace(0.05, 0.95, 19)
    truth = np.column_stack([simulated.outcome_at(simulated.table, dose) for dose in doses])
    fits = [
        DRNet(n_networks=2, max_steps=600, **settings).fit(simulated.data())
        for settings in ({}, {"n_intervals": 1, "repeat_dose": False})
    ]
    five, one = (rmse(fit.curves(simulated.table, doses), truth) for fit in fits)
    assert five < 0.75 * one


def test_an_interval_without_rows_borrows_its_neighbours_head():
    assert drnet._owners(np.repeat([0.0, 0.3, 0.5, 1.0], [50, 3, 50, 50]), 5) == (0, 0, 2, 2, 4)


def test_drnet_gives_each_arm_a_curve(tmp_path):
    simulated, doses = dose_waves(2000, n_arms=2, n_covariates=6), np.linspace(0.1, 0.9, 9)
    DRNet(n_networks=2, max_steps=1000).fit(simulated.data()).save(tmp_path / "fit.ew")
    fit, rows = ew.load(tmp_path / "fit.ew"), simulated.table
    for arm in (0, 1):
        truth = [simulated.outcome_at(rows, arm, dose).mean() for dose in doses]
        assert rmse(fit.response(doses, arm=arm).value, truth) < 0.15
    best = fit.best_dose(rows[rows.x1 > -1], better="higher")
    assert (best.arm == 1).mean() > 0.9 and best.dose.median() == pytest.approx(1 / 3, abs=0.1)
    with pytest.raises(ew.DataError, match="observed range of 'dose'"):
        fit.response(1.5, arm=1)
    with pytest.raises(ew.SettingError, match="Use curves"):
        fit.effects(rows)
    with pytest.raises(ew.DataError, match="itself a dose"):
        DRNet().fit(simulated.data(treatment_type="dose"))
    fit.plot().savefig(io.BytesIO(), format="svg")
