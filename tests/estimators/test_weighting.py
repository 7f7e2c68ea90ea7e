"""Adjustment and weighting: agreement with statsmodels, and each method's distinguishing part."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from statsmodels.treatment.treatment_effects import TreatmentEffect

import elsewise as ew
from benchmarks.designs import as_data as with_x
from benchmarks.suites import classical
from elsewise.estimators import AIPW, CBPS, D2VD, DCB, IPW, TMLE, DoubleML, EntropyBalancing, RegressionAdjustment
from elsewise.estimators.weighting.dcb import _best_shares
from elsewise.estimators.weighting.tmle import targeted
from tests.designs import as_data, confounded, rmse, true_average

FRAME = confounded(1500)
DATA = as_data(FRAME)
LINEAR = "age + income + noise + region"


def test_ipw_and_regression_agree_with_statsmodels():
    score = smf.logit(f"t ~ {LINEAR}", FRAME).fit(disp=0)
    peer = TreatmentEffect(smf.ols(f"y ~ {LINEAR}", FRAME), FRAME.t.to_numpy(), results_select=score)
    for estimand, group in {"ate": "all", "att": 1, "atc": 0}.items():
        ours, theirs = RegressionAdjustment(estimand=estimand).fit(DATA).estimate(), peer.ra(effect_group=group)
        assert ours.value == pytest.approx(theirs.effect[0], abs=1e-6)
        assert ours.se == pytest.approx(theirs.sd[0], rel=0.01)
        ours, theirs = IPW(estimand=estimand).fit(DATA).estimate(), peer.ipw(effect_group=group)
        assert ours.value == pytest.approx(theirs.effect[0], abs=1e-6)
        assert ours.se == pytest.approx(theirs.sd[0], rel=0.01)


@pytest.mark.parametrize(
    "estimator",
    [IPW(estimand=name) for name in ("ate", "att", "atc", "ato")] + [EntropyBalancing(), RegressionAdjustment()],
)
def test_the_error_with_several_arms_is_that_of_perturbing_each_cluster(estimator):
    frame = confounded(600, treatment="arms").assign(site=np.arange(600) % 6)

    def estimate(site):
        nudged = frame.assign(w=1 + 1e-4 * (frame.site == site))
        return estimator.fit(as_data(nudged, control=0, weights="w", cluster="site")).estimate(2)

    whole = estimate(None)
    shifts = np.array([estimate(site).value - whole.value for site in range(6)]) / 1e-4
    assert whole.se == pytest.approx(np.sqrt(shifts @ shifts * 6 / 5), rel=0.03)


def test_a_formula_that_names_the_treatment_is_one_model():
    terms = "t + age + I(age**2) + C(region) + t:age"
    peer = smf.ols(f"y ~ {terms}", FRAME).fit()
    expected = (peer.predict(FRAME.assign(t=1)) - peer.predict(FRAME.assign(t=0))).mean()
    fit = RegressionAdjustment(terms=terms).fit(DATA)
    assert fit.estimate().value == pytest.approx(expected)
    assert np.average(FRAME.y, weights=fit.weights * FRAME.t) - np.average(
        FRAME.y, weights=fit.weights * (1 - FRAME.t)
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ("agee", ew.SettingError, "Did you mean 'age'"),
        ("age + y", ew.SettingError, "'y', which is not a covariate"),
        ("t ~ age", ew.SettingError, "right side"),
        ("age + (", ew.SettingError, "not a formula"),
        ("np.log(age)", ew.DataError, "undefined"),
        ("np.log(region)", ew.SettingError, "cannot be worked out"),
    ],
)
def test_a_bad_formula_is_explained(terms, error, message):
    with pytest.raises(error, match=message):
        IPW(terms=terms).fit(DATA)


def test_a_formula_keeps_rows_with_gaps_and_takes_splines_and_odd_names():
    frame = FRAME.assign(noise=FRAME.noise.mask(FRAME.index % 9 == 0)).rename(columns={"income": "net pay"})
    data = as_data(frame, covariates=["age", "net pay", "noise", "region"])
    fit = EntropyBalancing(terms="bs(age, df=4) + `net pay` + noise + C(region)").fit(data)
    assert fit.estimate().n == 1500
    assert abs(fit.balance().after["noise = (missing)"]) < 1e-6


@pytest.mark.parametrize("method", [IPW, CBPS, EntropyBalancing, RegressionAdjustment])
def test_without_covariates_it_is_the_difference_in_means(method):
    value = method().fit(as_data(FRAME, covariates=[])).estimate().value
    assert value == pytest.approx(FRAME.groupby("t").y.mean().diff()[1])


def test_trimming_is_counted_and_gives_no_weight():
    fit, chance = IPW(trim=0.2).fit(DATA), smf.logit(f"t ~ {LINEAR}", FRAME).fit(disp=0).predict()
    kept = (chance >= 0.2) & (chance <= 0.8)
    np.testing.assert_array_equal(fit.weights > 0, kept)
    assert fit.estimate().n == kept.sum()
    assert f"{np.sum(~kept)} rows had a propensity below 0.2" in fit.estimate().notes[0]


def test_learners_replace_the_linear_models():
    weighted = IPW(propensity_model=LogisticRegression()).fit(DATA).estimate()
    standardised = RegressionAdjustment(outcome_model=LinearRegression()).fit(DATA).estimate()
    assert [weighted.value, standardised.value] == pytest.approx([2, 2], abs=0.2)
    assert "taken as known" in weighted.uncertainty
    assert standardised.interval is None


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
@pytest.mark.parametrize("method", [EntropyBalancing, CBPS, RegressionAdjustment])
def test_balance_is_exact(method, estimand):
    balance = (fit := method(estimand=estimand).fit(DATA)).balance()
    assert balance.after.abs().max() < 1e-6
    # Overlap weights balance exactly too, but at the means of another population.
    if estimand != "ate" or method is not CBPS:
        members = {"ate": FRAME.t >= 0, "att": FRAME.t == 1, "atc": FRAME.t == 0}[estimand]
        assert np.average(FRAME.age, weights=fit.weights * FRAME.t) == pytest.approx(FRAME.age[members].mean())
    assert IPW(estimand=estimand).fit(DATA).balance().after.abs().max() > 1e-3


@pytest.mark.parametrize("method", [EntropyBalancing, CBPS])
def test_infeasible_balance_names_the_term(method):
    frame = FRAME.assign(region=FRAME.region.mask((FRAME.t == 1) & (FRAME.index < 60), "isle"))
    with pytest.raises(ew.OverlapError, match="region = isle"):
        method().fit(as_data(frame))
    # A level that only controls have is no obstacle: they get no weight.
    assert method(estimand="atc").fit(as_data(frame)).weights[frame.region == "isle"].max() < 1e-4
    assert "one arm never shows" in RegressionAdjustment().fit(as_data(frame)).estimate().notes[0]


@pytest.mark.parametrize("method", [IPW, CBPS, EntropyBalancing, RegressionAdjustment])
def test_more_terms_than_rows_give_no_number(method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 70))).add_prefix("x").assign(t=np.arange(60) % 2, y=rng.normal(size=60))
    with pytest.raises(ew.ElsewiseError, match="terms"):
        method().fit(with_x(frame)).estimate()


def test_cbps_withstands_a_wrong_score_and_its_test_sees_it():
    errors, frames = {IPW: [], CBPS: []}, [classical.draw(classical.kang_schafer, seed) for seed in range(8)]
    for frame in frames:
        data = with_x(frame)
        for method, found in errors.items():
            found.append(np.average(frame.y, weights=method(estimand="ate").fit(data).weights * frame.t))
    assert rmse(errors[CBPS], 1) < 0.7 * rmse(errors[IPW], 1)
    bent = FRAME.assign(t=np.random.default_rng(0).random(1500) < expit(FRAME.age + 0.6 * FRAME.age**2 - 1))
    right, wrong = (CBPS(method="over").fit(data).estimate() for data in (DATA, as_data(bent)))
    assert right.value == pytest.approx(true_average(FRAME, "att"), abs=0.15)
    assert float(right.notes[0].split("p = ")[1][:-1]) > 0.05 > 0.01 > float(wrong.notes[0].split("p = ")[1][:-1])


def test_targeting_repairs_a_useless_outcome_model_and_stays_in_range():
    assert TMLE(outcome_model=DummyRegressor()).fit(DATA).estimate().value == pytest.approx(2, abs=0.25)
    # Adding the weighted mean residual, as AIPW does, would take the last row to 1.3.
    y, weights = np.array([1.0, 1, 0, 1]), np.array([3.0, 3, 2, 0])
    updated = targeted(np.array([0.4, 0.4, 0.2, 0.9]), y, weights)
    assert weights @ (y - updated) == pytest.approx(0, abs=1e-9)
    assert 0.9 < updated[3] < 1


def test_tmle_is_the_mean_of_its_targeted_predictions():
    models = {"outcome_model": LinearRegression(), "propensity_model": LogisticRegression()}
    data = as_data(FRAME.assign(y=np.exp(FRAME.y / 3)))
    fit, sample = TMLE(**models).fit(data), data.sample
    predicted = TMLE(**models).nuisances(sample).outcomes().values
    means = [targeted(predicted[:, arm], sample.y, fit.row_weights[:, 0] * (sample.t == arm)).mean() for arm in (0, 1)]
    assert fit.estimate().value == pytest.approx(means[1] - means[0], abs=1e-8)
    assert fit.estimate().value != pytest.approx(AIPW(**models).fit(data).estimate().value, abs=1e-4)


def test_double_ml_with_lines_is_least_squares():
    frame = confounded(1500, treatment="dose").assign(y=lambda rows: rows.y - rows.t * rows.age)
    estimate = DoubleML(outcome_model=LinearRegression(), propensity_model=LinearRegression()).fit(as_data(frame))
    peer = smf.ols(f"y ~ t + {LINEAR}", frame).fit(cov_type="HC1")
    assert estimate.estimate().value == pytest.approx(peer.params.t, abs=peer.bse.t / 3)
    assert estimate.estimate().se == pytest.approx(peer.bse.t, rel=0.03)


def test_double_selection_keeps_a_confounder_that_barely_predicts_the_outcome():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 100))
    t = 2 * x[:, 0] + rng.normal(size=300)
    # The confounder's own effect cancels that through the dose, so a lasso of the outcome alone would miss it.
    frame = pd.DataFrame(x).add_prefix("x").assign(t=t, y=t - 2 * x[:, 0] + 2 * x[:, 1] + rng.normal(size=300))
    estimate = DoubleML(selection="lasso").fit(with_x(frame)).estimate()
    peer = sm.OLS(frame.y, sm.add_constant(frame[["t", "x0", "x1"]])).fit(cov_type="HC1")
    assert "2 terms: 'x0', 'x1'" in estimate.notes[0]
    assert (estimate.value, estimate.se) == (pytest.approx(peer.params.t), pytest.approx(peer.bse.t, rel=0.01))


def test_d2vd_finds_each_part_and_the_adjusters_buy_precision():
    data = with_x(classical.draw(classical.adjusters, 0))
    fit = D2VD().fit(data)
    roles = fit.roles()[[f"x{j}" for j in range(50)]]
    assert list(roles[:15]) == ["confounder"] * 5 + ["adjuster"] * 10
    assert (roles[15:] == "noise").mean() > 0.9
    assert fit.estimate().se < 0.5 * IPW(terms="x0 + x1 + x2 + x3 + x4").fit(data).estimate().se
    assert fit.estimate().value == pytest.approx(1, abs=0.2)


def test_dcb_balances_only_what_matters_and_keeps_more_rows():
    data = with_x(classical.draw(classical.wide, 0))
    fit, everything = DCB().fit(data), EntropyBalancing().fit(data)
    assert fit.estimate().value == pytest.approx(1, abs=0.2)
    assert list(fit.importance().index[:3]) == ["x9", "x8", "x7"]
    assert fit.effective_sample_size()["control"] > 3 * everything.effective_sample_size()["control"]
    assert DCB(balance=1e-6).fit(data).estimate().value > 3


def test_dcb_weight_step_solves_its_quadratic_programme():
    predicted, costs = np.random.default_rng(0).normal(size=(2, 12))
    plain = minimize(
        lambda w: 5 * (0.9 - w @ predicted) ** 2 + w @ costs**2 + 2 * w @ w,
        np.full(12, 1 / 12),
        bounds=[(0, 1)] * 12,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(_best_shares(predicted, 0.9, costs**2, 5, 2), plain.x, atol=1e-5)


def test_a_large_tables_warm_start_reaches_the_same_score(monkeypatch):
    data = as_data(confounded(30_000))
    warm = IPW().fit(data).estimate()
    monkeypatch.setattr("elsewise.engines.scores.design.FEWEST_ROWS_WARMED", np.inf)
    cold = IPW().fit(data).estimate()
    assert (warm.value, warm.se) == pytest.approx((cold.value, cold.se), rel=1e-6)
