import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import elsewise as ew
from elsewise.trust import TDCFD
from elsewise.trust.risk import curves
from elsewise.trust.risk.relations import group_lasso


def borrowers(n, seed=0):
    rng = np.random.default_rng(seed)
    debt, whim, age, noise = rng.normal(size=(4, n))
    x = pd.DataFrame({"debt": debt, "spend": 0.45 * debt + 0.89 * whim, "age": age, "noise": noise})
    x["job"] = rng.choice(["clerk", "pilot", "poet"], n)
    chance = expit(-3.5 + 2 * debt + 0.6 * (age - 0.5) ** 2 - 1.5 * (x.job == "pilot"))
    return x, (rng.random(n) < chance).astype(int), chance


@pytest.fixture(scope="module")
def fitted():
    x, y, _ = borrowers(6000)
    return x, y, TDCFD(n_jobs=1).fit(x, y)


def test_curves_show_causes_and_not_companions(fitted):
    x, y, model = fitted
    unadjusted = np.ptp(y.groupby(pd.qcut(x.spend, 10)).mean())
    assert unadjusted > 0.15 and np.ptp(model.response_curve("spend").risk) < unadjusted / 4
    assert list(model.importance_.index[:3]) == ["debt", "age", "job"]
    curve = model.response_curve("debt").iloc[1:-1]
    rest = -3.5 + 0.6 * (x.age - 0.5) ** 2 - 1.5 * (x.job == "pilot")
    assert curve.risk.tolist() == pytest.approx([expit(rest + 2 * value).mean() for value in curve.value], abs=0.04)
    assert model.best_values_.value["job"] == "pilot" and 0 <= model.best_values_.value["age"] <= 1.1


def test_the_classifier_learns_from_each_folds_own_curves():
    class Recorder(LogisticRegression):
        def fit(self, inputs, y):
            self.n_values_ = pd.DataFrame(inputs).nunique().tolist()
            return super().fit(inputs, y)

    x, y, _ = borrowers(3000)
    assert TDCFD(estimator=Recorder(), n_jobs=1).fit(x[["job"]], y).estimator_.n_values_ == [3 * x.job.nunique()]


def test_it_predicts_nearly_as_well_as_the_truth(fitted):
    new, y, chance = borrowers(4000, seed=1)
    assert roc_auc_score(y, fitted[2].predict_proba(new)[:, 1]) > roc_auc_score(y, chance) - 0.01


def test_weights_deconfound_a_useless_outcome_model_and_ignore_an_instrument(monkeypatch):
    rng = np.random.default_rng(0)
    age, offer, whim = rng.normal(size=(3, 12_000))
    x = pd.DataFrame({"age": age, "offer": offer, "loan": 0.6 * age + 0.6 * offer + whim > 0})
    y = rng.random(len(x)) < expit(-1 + 1.5 * age - 0.8 * x.loan)
    truth = np.mean(expit(-1.8 + 1.5 * age) - expit(-1 + 1.5 * age))
    model = TDCFD(outcome_model=DummyClassifier(), estimator=LogisticRegression())
    assert model.fit(x, y).response_curve("loan").risk.diff().iloc[1] == pytest.approx(truth, abs=0.03)
    assert model.relations_.loc["loan", "offer"] < 0.2 * model.relations_.loc["loan", "age"]
    monkeypatch.setattr(curves, "stabilised_weights", lambda bins, _: np.ones(len(bins)))
    assert model.fit(x, y).response_curve("loan").risk.diff().iloc[1] > truth + 0.1


def test_the_group_lasso_meets_its_optimality_conditions():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(200, 2))
    terms = np.hstack([np.linalg.qr(shared + rng.normal(size=(200, 2)))[0] for _ in range(4)])
    products, blocks = terms.T @ (3 * terms[:, :2] + terms[:, 2:4]), [slice(k, k + 2) for k in range(0, 8, 2)]
    slopes = group_lasso(terms.T @ terms, products, blocks, np.full(4, 0.8))
    left = products - terms.T @ terms @ slopes
    assert [bool(slopes[block].any()) for block in blocks] == [True, True, False, False]
    assert all(left[b] == pytest.approx(0.8 * slopes[b] / np.linalg.norm(slopes[b]), abs=1e-4) for b in blocks[:2])
    assert all(np.linalg.norm(left[b]) <= 0.8 for b in blocks[2:])


def test_a_rows_explanation_is_its_largest_attributions(fitted):
    x, y, model = fitted
    row = pd.DataFrame({"debt": 2.0, "spend": 3.0, "age": -2.0, "noise": 3.0, "job": "poet"}, index=["ann"])
    top, shares = model.explain(row, k=2), model.attributions(x)
    assert top.feature.tolist() == ["debt", "age"] and top.index.tolist() == ["ann", "ann"] and top.value.iloc[0] == 2
    assert top.mean_positive.iloc[0] == pytest.approx(shares.debt[y == 1].mean())
    assert shares.mean().abs().max() < 1e-9
    assert all(figure.axes for figure in (model.plot(), model.plot_importance(), model.plot_explanation(row)))


def test_it_is_a_scikit_learn_classifier_that_takes_gaps_and_any_order():
    x, y, _ = borrowers(500)
    x.loc[::7, ["age", "job"]], x["empty"], x["same"] = np.nan, np.nan, 1
    words = y.map({0: "paid", 1: "unpaid"})
    model = pickle.loads(pickle.dumps(TDCFD().fit(x, words)))
    shuffled = clone(model).fit(x.iloc[::-1, ::-1], words[::-1])
    assert shuffled.predict_proba(x) == pytest.approx(model.predict_proba(x), abs=1e-4)
    assert model.score(x, words) > (y == 0).mean()
    assert model.predict_proba(x.iloc[[7]]) == pytest.approx(model.predict_proba(x)[[7]])


def test_bad_input_is_named(fitted):
    x, y, model = fitted
    for call, message in [
        (lambda: TDCFD().fit(x, x.job), "needs two classes"),
        (lambda: TDCFD().fit(x.assign(id=range(len(x))), y), "'id' is an identifier"),
        (lambda: model.predict(x.assign(job="judge")), "'judge'"),
        (lambda: model.response_curve("dept"), "Did you mean 'debt'"),
    ]:
        with pytest.raises(ew.DataError, match=message):
            call()
