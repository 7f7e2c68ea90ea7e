import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

import elsewise as ew
from elsewise.core.encoding import Column, Encoder
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.crossfit import cross_fit
from elsewise.engines.learners.folds import assign_folds
from elsewise.engines.learners.linear import penalised_fit
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.estimators import AIPW
from tests.designs import as_data, confounded, rmse


def learn(x, y, encoder=None, **options):
    return cross_fit(x, encoder or Encoder.of_numbers(x), y, np.ones(len(y)), np.arange(len(y)) % 5, **options)


@pytest.mark.parametrize(
    ("columns", "truth", "limit"),
    [
        (5, lambda x: x[:, 0] - x[:, 1], 0.12),
        (200, lambda x: x[:, 0] - x[:, 1], 0.25),
        (5, lambda x: 2 * np.sin(2 * x[:, 0]), 0.3),
        (15, lambda x: 3.0 * (x[:, 0] > 0) * (x[:, 1] > 0), 0.45),
        (5, lambda x: 0 * x[:, 0], 0.08),
    ],
    ids=["linear", "sparse", "smooth", "steps", "nothing"],
)
def test_the_default_learner_suits_each_kind_of_truth(columns, truth, limit):
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 2000, columns))
    model, held_out = learn(x, truth(x) + rng.normal(size=2000))
    assert max(rmse(held_out, truth(x)), rmse(model.predict(new), truth(new))) < limit
    np.testing.assert_allclose(model.predict(x, np.arange(2000) % 5), held_out, atol=1e-4)


def test_propensities_are_calibrated_where_the_truth_levels_off():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 3))
    truth = expit(2 * x.sum(axis=1)).clip(0.1, 0.9)
    _, chance = learn(x, rng.random(8000) < truth, binary=True)
    assert rmse(chance, truth) < 0.05
    assert chance.min() > 0.03 and chance.max() < 0.97


def test_a_wide_category_is_learned_without_leaking():
    rng = np.random.default_rng(0)
    codes, encoder = rng.integers(400, size=(4000, 1)).astype(float), Encoder((Column("shop", tuple(range(400))),))
    truth, noise = rng.normal(size=400)[codes[:, 0].astype(int)], rng.normal(size=4000)
    assert rmse(learn(codes, truth + noise, encoder)[1], truth) < 0.45
    # One draw's correlation has a spread of 0.03, and a row that read its own target would give 0.3.
    leaks = [np.corrcoef(learn(codes, each, encoder)[1], each)[0, 1] for each in rng.normal(size=(8, 4000))]
    assert abs(np.mean(leaks)) < 0.05


def test_logistic_fit_matches_scikit_learn():
    rng = np.random.default_rng(0)
    design, w = rng.normal(size=(500, 4)), rng.random(500) + 0.5
    y = rng.random(500) < expit(design[:, 0])
    expected = LogisticRegression(C=0.3, fit_intercept=False, tol=1e-10).fit(design, y, w).coef_[0]
    np.testing.assert_allclose(penalised_fit(design, y, w, True, np.full(4, 0.3), np.zeros(4)), expected, atol=1e-4)


def test_folds_keep_clusters_whole_and_spread_a_rare_arm():
    frame = confounded(1000).assign(site=np.arange(1000) // 10, t=np.arange(1000) < 100)
    sample = as_data(frame, cluster="site").sample
    folds = assign_folds(sample, 5, 0)
    assert all(len(set(folds[sample.cluster == site])) == 1 for site in range(100))
    assert list(np.bincount(folds[sample.t == 1])) == [20] * 5


def test_a_learner_that_memorises_sees_no_held_out_row():
    x, y = np.random.default_rng(0).normal(size=(2, 1000, 1))
    assert abs(np.corrcoef(learn(x, y[:, 0], learner=KNeighborsRegressor(1))[1], y[:, 0])[0, 1]) < 0.1


def test_models_are_reused_only_while_nothing_changes():
    sample = as_data(confounded(300)).sample
    first = Nuisances(sample).propensity()
    assert Nuisances(sample, outcome_model=LinearRegression()).propensity() is first
    assert Nuisances(sample, random_state=1).propensity() is not first
    assert Nuisances(sample.take(np.arange(300))).propensity() is not first


def test_unsuitable_learners_are_refused():
    frame = confounded(300).assign(w=np.arange(300) % 3 + 1)
    with pytest.raises(ew.FitError, match="did not converge"):
        AIPW(propensity_model=LogisticRegression(max_iter=1)).fit(as_data(frame))
    with pytest.raises(ew.SettingError, match="sample_weight"):
        AIPW(outcome_model=KNeighborsRegressor()).fit(as_data(frame, weights="w"))
    with pytest.raises(ew.SettingError, match="regressor"):
        AIPW(outcome_model=LogisticRegression()).fit(as_data(frame))
    with pytest.raises(ew.SettingError, match="outcome_model"):
        AIPW(outcome_model="forest")


def test_boosting_on_threads_prints_nothing(capfd):
    x = np.random.default_rng(0).integers(2, size=(8000, 2)).astype(float)
    with thread_limit(2):
        learn(x, x.sum(axis=1) + np.random.default_rng(1).normal(size=8000))
    assert capfd.readouterr() == ("", "")
