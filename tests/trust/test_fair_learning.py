import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

import elsewise as ew
from elsewise.trust import FairLearning, audit


def students(n=2000, flip=False, seed=0):
    """The same people under either group. The exam measures talent well, and the essay badly."""
    coin, talent, age, *noise = np.random.default_rng(seed).normal(size=(6, n))
    member = (coin > 0) != flip
    exam, essay = talent + 2 * member + 0.5 * noise[0], talent + member + age + 2 * noise[1]
    x = pd.DataFrame({"group": np.where(member, "a", "b"), "age": age, "exam": exam, "essay": essay})
    return x, pd.Series(talent + 2 * member + age / 2 + noise[2] / 2)


@pytest.mark.parametrize(("level", "explained"), [(1, 0.1), (2, 0.42), (3, 0.42)])
def test_predictions_stay_when_the_same_people_change_group(level, explained):
    (x, y), (new, truth), other = students(), students(seed=1), students(flip=True, seed=1)[0]
    fair = FairLearning("group", level, unaffected="age").fit(x, y)
    unaware = LinearRegression().fit(x.iloc[:, 1:], y)
    assert np.abs(unaware.predict(new.iloc[:, 1:]) - unaware.predict(other.iloc[:, 1:])).mean() > 1.5
    assert np.abs(fair.predict(new) - fair.predict(other)).max() < 0.1
    assert fair.score(new, truth) == pytest.approx(explained, abs=0.05)
    if level > 1:
        found = audit(new, sensitive="group", model=fair, graph=fair.model_, features=[], confounders="age")
        assert found.counterfactual.unfairness.max() < 1e-12


def test_the_trait_leans_on_the_reliable_sign_and_never_on_the_target():
    x, y = students()
    fair = FairLearning("group", 2, unaffected="age").fit(x, y)
    trait = fair.fair_features(x).trait
    exam, essay = (fair.fair_features(x.assign(**{name: x[name] + 1})).trait - trait for name in ("exam", "essay"))
    # The posterior mean's weights are 4 / 5.25 and 0.25 / 5.25.
    assert (exam.mean(), essay.mean()) == pytest.approx((0.76, 0.048), abs=0.04)
    # Had the training rows' traits seen the target, the final fit would differ from one on traits inferred without it.
    honest = LinearRegression().fit(fair.fair_features(x), y)
    assert fair.estimator_.coef_ == pytest.approx(honest.coef_)


def test_a_graph_gives_each_feature_its_causes_and_categories_are_left_out():
    coin, first, second = np.random.default_rng(0).normal(size=(3, 2000))
    school = 3 * (coin > 0) + first
    x = pd.DataFrame({"group": coin > 0, "school": school, "pay": 2 * school + second, "club": coin + first > 0})
    fair = FairLearning("group", graph="group -> school -> pay -> y; group -> club").fit(x, second)
    assert fair.left_out_ == ["club"]
    assert np.corrcoef(fair.fair_features(x)["pay noise"], second)[0, 1] > 0.99


def test_it_is_a_scikit_learn_regressor_or_classifier():
    x, y = students(600)
    words = np.where(y > 1, "pass", "fail")
    assert cross_val_score(FairLearning("group"), x, words, cv=2, scoring="roc_auc").min() > 0.7
    fair = pickle.loads(
        pickle.dumps(clone(FairLearning("group", 2, estimator=RandomForestClassifier(5))).fit(x, words))
    )
    assert is_classifier(fair) and set(fair.predict(x)) == {"pass", "fail"}
    assert fair.predict_proba(x.iloc[[7], ::-1]) == pytest.approx(fair.predict_proba(x)[[7]])
    constant = FairLearning(0, 1).fit(x.to_numpy(), y)
    assert not hasattr(constant, "predict_proba") and constant.predict(x.to_numpy()) == pytest.approx(y.mean())


def test_bad_input_is_named():
    x, y = students(200)
    fair = FairLearning("group").fit(x, y)
    for call, message in [
        (lambda: FairLearning().fit(x, y), "Name the sensitive"),
        (lambda: FairLearning("group").fit(x, y[::-1]), "another index"),
        (lambda: FairLearning("group", graph="group -> exam").fit(x, y), "no node for 'age', 'essay'"),
        (lambda: fair.predict(x.assign(group="c")), "no level 'c'"),
        (lambda: fair.predict(x.assign(exam=np.nan)), "'exam' is absent or has gaps"),
    ]:
        with pytest.raises(ew.ElsewiseError, match=message):
            call()
