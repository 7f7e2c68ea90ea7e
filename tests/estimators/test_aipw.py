import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import elsewise as ew
from benchmarks.suites.coverage import draw
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.estimators import AIPW
from tests.designs import as_data, confounded, expect_rate


@pytest.mark.parametrize(("design", "n"), [("small", 200), ("clustered", 600)])
def test_intervals_cover_at_their_stated_rate(design, n):
    covered, errors = 0, []
    for seed in range(150):
        frame = draw(design, n, np.random.default_rng(seed))[0]
        data = as_data(frame, covariates=["x0", "x1", "x2"], cluster="cluster")
        if estimate := AIPW().fit(data).contrast().estimate:
            covered += estimate.low < 1 < estimate.high
            errors.append((estimate.value - 1) / estimate.se)
    expect_rate(covered, len(errors))
    # With so few draws, the spread of the errors is the sharper check that intervals are not too wide.
    assert len(errors) > 140 and 0.8 < np.std(errors) < 1.25


def test_one_right_model_is_enough():
    data = as_data(confounded(20_000))

    def value(outcome_model, propensity_model):
        return AIPW(outcome_model=outcome_model, propensity_model=propensity_model).fit(data).estimate().value

    assert value(DummyRegressor(), DummyClassifier()) > 3.3
    assert value(LinearRegression(), DummyClassifier()) == pytest.approx(2, abs=0.04)
    assert value(DummyRegressor(), LogisticRegression()) == pytest.approx(2, abs=0.12)


def test_dropout_is_weighted_for():
    frame = confounded(6000)
    frame["y"] = frame.y.where(np.random.default_rng(1).random(6000) < expit(0.5 + frame.age))
    assert AIPW().fit(as_data(frame.dropna())).estimate().value > 2.25
    # With no outcome model to help, only the weights can repair the loss.
    for outcome_model, slack in [(None, 0.06), (DummyRegressor(), 0.25)]:
        estimate = AIPW(outcome_model=outcome_model).fit(as_data(frame)).estimate()
        assert estimate.n == 6000 and estimate.value == pytest.approx(2, abs=slack)


def test_rows_whose_kind_never_has_an_outcome_are_not_guessed_at():
    frame = confounded(3000)
    with pytest.raises(ew.OverlapError, match="almost never has a value of 'y'"):
        AIPW().fit(as_data(frame.assign(y=frame.y.mask(frame.region == "west")))).estimate()


def test_weights_balance_the_arms():
    frame = confounded(4000)
    fit = AIPW().fit(as_data(frame))
    means = [np.average(frame.age, weights=fit.weights * (frame.t == arm)) for arm in (1, 0)]
    yardstick = np.sqrt(frame.groupby("t").age.var(ddof=0).mean())
    age = fit.balance().loc["age"]
    assert age.after == pytest.approx((means[0] - means[1]) / yardstick)
    assert age.treated_mean == pytest.approx(frame.age[frame.t == 1].mean())
    assert age.before > 0.5 and abs(age.after) < 0.06
    treated = fit.weights[frame.t == 1]
    assert fit.effective_sample_size()["treated"] == pytest.approx(treated.sum() ** 2 / (treated**2).sum())


def test_without_covariates_it_is_the_difference_in_means():
    frame = confounded(500, randomised=True)
    expected = frame.y[frame.t == 1].mean() - frame.y[frame.t == 0].mean()
    assert AIPW().fit(as_data(frame, covariates=[])).estimate().value == pytest.approx(expected)


@pytest.mark.parametrize(
    "method", [AIPW(), ew.estimators.TMLE(), ew.estimators.TLearner()], ids=["AIPW", "TMLE", "TLearner"]
)
def test_a_confounder_of_many_small_levels_is_removed(method, monkeypatch):
    rng = np.random.default_rng(0)
    shop = rng.integers(500, size=4000)
    standing = rng.normal(size=500)[shop]
    t = standing + rng.logistic(size=4000) > 0
    frame = pd.DataFrame({"shop": shop, "t": t, "y": 2 * t + standing + rng.normal(size=4000)})
    found = method.fit(as_data(frame, covariates=["shop"], categorical=["shop"])).estimate()
    assert found.low < 2 < found.high and found.se < 0.06
    monkeypatch.setattr(Nuisances, "_level_offsets", lambda *_: {})
    assert method.fit(as_data(frame, covariates=["shop"], categorical=["shop"])).estimate().low > 2
