import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

import elsewise as ew
from elsewise.estimators import DRLearner, GaussianProcess, RLearner, SLearner, TLearner, XLearner
from elsewise.estimators.metalearners.gaussian_process import Kernel
from tests.designs import as_data, confounded, rmse

FRAME = confounded(4000)


def error(estimator, frame=FRAME):
    return rmse(estimator.fit(as_data(frame)).effects().effect, frame.effect)


def test_one_linear_model_has_one_effect_and_a_model_per_arm_does_not():
    assert SLearner(outcome_model=LinearRegression()).fit(as_data(FRAME)).effects(FRAME).effect.std() < 1e-9
    assert error(TLearner(outcome_model=LinearRegression())) < 0.1


@pytest.mark.parametrize("learner", [RLearner, DRLearner])
def test_orthogonal_learners_survive_a_useless_outcome_model(learner):
    assert error(TLearner(outcome_model=DummyRegressor())) > 1.5
    assert error(learner(outcome_model=DummyRegressor(), effect_model=LinearRegression())) < 0.5


def test_the_dr_learner_survives_a_useless_propensity():
    assert error(DRLearner(propensity_model=DummyClassifier(), effect_model=LinearRegression())) < 0.15


def test_the_x_learner_leans_on_the_larger_arm():
    frame = confounded(3000, randomised=True)
    frame = frame[(frame.t == 0) | (frame.index < 120)].assign(y=lambda rows: rows.y + 2 * np.sin(3 * rows.income))
    trees = HistGradientBoostingRegressor(max_iter=30, learning_rate=0.3, max_leaf_nodes=8)
    crossed = XLearner(outcome_model=trees, effect_model=LinearRegression(), folds=3)
    assert error(crossed, frame) < error(TLearner(outcome_model=trees, folds=3), frame) / 3


def test_an_effect_model_must_be_a_learner():
    with pytest.raises(ew.SettingError, match="effect_model"):
        RLearner(effect_model="forest")


@pytest.mark.parametrize("method", [TLearner, GaussianProcess])
def test_effects_are_averaged_over_the_covariates_that_are_not_modifiers(method):
    frame = confounded(1000).assign(y=lambda rows: rows.y + rows.t * rows.income)
    assert rmse(method().fit(as_data(frame, modifiers=["age"])).effects().effect, frame.effect) < 0.25


def test_the_process_learns_which_columns_shape_the_outcome_and_which_the_effect():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(900, 3)), columns=list("abc")).assign(t=rng.random(900) < 0.5)
    effect = np.sin(2 * frame.b)
    frame["y"] = np.sin(2 * frame.a) + (frame.t - 0.5) * effect + rng.normal(size=900) / 4
    fit = GaussianProcess().fit(ew.CausalData(frame, treatment="t", outcome="y", covariates=list("abc")))
    lengths, found = fit.length_scales(), fit.effects()
    assert 5 * lengths.outcome["a"] < lengths.outcome[["b", "c"]].min()
    assert 5 * lengths.effect["b"] < lengths.effect[["a", "c"]].min()
    assert rmse(found.effect, effect) < 0.12
    assert effect.between(found.low, found.high).mean() > 0.85
    assert (found.high - found.low).mean() < 0.4


def test_the_kernel_is_a_squared_exponential():
    a, lengths = np.random.default_rng(0).normal(size=(5, 2)), np.array([0.5, 3.0])
    plain = 2 * np.exp(-np.sum(((a[:, None] - a) / lengths) ** 2, axis=2) / 2)
    np.testing.assert_allclose(Kernel(2.0, lengths)(a, a) - Kernel(0.0, lengths)(a, a), plain, atol=1e-12)
