import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import ttest_ind
from sklearn.linear_model import LinearRegression, LogisticRegression

import elsewise as ew
from elsewise.engines.scores import doubly_robust
from elsewise.engines.scores.solver import measure, solve
from elsewise.estimators import AIPW, CausalForest, DifferenceInMeans
from tests.designs import as_data, confounded, expect_rate


def test_weighted_clustered_errors_match_statsmodels():
    rng = np.random.default_rng(0)
    cluster, w, x = np.arange(400) // 8, rng.random(400) + 0.2, rng.normal(size=400)
    y = x * (1 + rng.normal(size=50)[cluster])
    expected = sm.WLS(y, x, w).fit(cov_type="cluster", cov_kwds={"groups": cluster})
    found = measure(solve(x * y, x * x, w), cluster)
    assert (found.value, found.se) == pytest.approx((expected.params[0], expected.bse[0]))


def test_the_difference_in_means_has_welchs_error():
    frame = confounded(200)
    estimate = DifferenceInMeans().fit(as_data(frame)).estimate()
    welch = ttest_ind(frame.y[frame.t == 1], frame.y[frame.t == 0], equal_var=False)
    assert estimate.value / estimate.se == pytest.approx(welch.statistic)
    assert "Unadjusted" in estimate.notes[0]


def test_an_arm_of_ten_keeps_its_coverage():
    covered = 0
    for seed in range(1000):
        table = {"t": np.arange(300) < 10, "y": np.random.default_rng(seed).normal(size=300)}
        low, high = DifferenceInMeans().fit(as_data(table, covariates=[])).estimate().interval
        covered += low < 0 < high
    expect_rate(covered, 1000)


def weak_overlap(shift):
    frame = confounded(3000)
    t = np.random.default_rng(1).random(3000) < expit(np.minimum(3 * frame.age - 2, shift))
    return frame.assign(y=frame.y + (t - frame.t) * frame.effect, t=t.astype(int))


def test_an_unsupported_population_is_refused_and_a_narrower_one_answered():
    frame = weak_overlap(1)
    fit = AIPW().fit(data := as_data(frame))
    with pytest.raises(ew.OverlapError, match=r"all rows.*'age'.*'att'"):
        fit.estimate()
    assert fit.balance().before["age"] > 1
    assert AIPW(estimand="att").fit(data).estimate().value == pytest.approx(frame.effect[frame.t == 1].mean(), abs=0.15)
    effects = CausalForest(n_trees=40).fit(data).effects()
    assert effects.effect.notna().all()
    assert effects.supported[frame.age < -1.8].mean() < 0.1 and effects.supported[frame.age > 0].all()


def test_bounded_propensities_are_reported():
    frame = weak_overlap(1)
    frame.loc[frame.age.idxmin(), "t"] = 1
    frame = frame[(frame.age > -0.8) | (frame.t == 1) | (frame.index % 8 == 0)]
    assert "were raised to it" in AIPW().fit(as_data(frame)).estimate().notes[0]


@pytest.mark.parametrize("n", [100, 3000])
def test_separation_by_a_band_of_values_is_named(n):
    frame = confounded(n)
    with pytest.raises(ew.OverlapError, match=r"separated by 'income',"):
        AIPW().fit(as_data(frame.assign(t=frame.income.abs() < 0.7)))


def test_cells_remove_the_product_of_two_models_errors(monkeypatch):
    rng = np.random.default_rng(0)
    age = rng.uniform(-1, 1, 40_000)
    t = rng.random(len(age)) < expit(age + np.sin(6 * age))
    frame = pd.DataFrame({"age": age, "t": t, "y": t + np.sin(6 * age) + rng.normal(size=len(age))})
    data = as_data(frame, covariates=["age"])
    both_wrong = AIPW(outcome_model=LinearRegression(), propensity_model=LogisticRegression())
    assert both_wrong.fit(data).estimate().low > 1.2
    monkeypatch.setattr(doubly_robust, "MOST_ROWS_BOOSTED", 1000)
    corrected = both_wrong.fit(data).estimate()
    assert corrected.low < 1 < corrected.high < 1.06
