import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.dummy import DummyClassifier, DummyRegressor

from benchmarks.designs import as_data
from elsewise.estimators import CausalForest
from tests.designs import rmse

UNCENTRED = {"outcome_model": DummyRegressor(), "propensity_model": DummyClassifier()}


def table(x, t, y):
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y)


def effects(frame, roles=None, **settings):
    return CausalForest(**{"n_trees": 400} | settings).fit(as_data(frame, **roles or {})).effects()


def test_centring_at_least_halves_the_error_under_confounding():
    errors = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x = rng.random((1600, 10))
        frame = table(
            x, rng.random(1600) < (1 + 20 * x[:, 0] * (1 - x[:, 0]) ** 3) / 4, 2 * x[:, 0] - 1 + rng.normal(size=1600)
        )
        errors.append([np.mean(effects(frame, **settings).effect ** 2) for settings in ({}, UNCENTRED)])
    centred, uncentred = np.mean(errors, axis=0)
    assert centred < uncentred / 2


def test_row_intervals_cover():
    covered = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, t = rng.random((3000, 4)), rng.random(3000) < 0.5
        truth = (1 + expit(20 * (x[:, 0] - 1 / 3))) * (1 + expit(20 * (x[:, 1] - 1 / 3)))
        found = effects(table(x, t, (t - 0.5) * truth + rng.normal(size=3000)), n_trees=2000)
        covered.append(np.mean((found.low < truth) & (truth < found.high)))
    assert 0.85 < np.mean(covered) < 0.98


@pytest.mark.parametrize("copies", [1, 5])
def test_out_of_bag_effects_owe_nothing_to_a_row_or_its_cluster(copies):
    rng = np.random.default_rng(0)
    frame = table(rng.random((2000, 3)), rng.random(2000) < 0.5, rng.normal(size=2000)).assign(unit=np.arange(2000))
    frame = pd.concat([frame] * copies, ignore_index=True)
    fit, own = CausalForest(n_trees=200).fit(as_data(frame, cluster="unit")), (frame.t - 0.5) * frame.y
    assert abs(fit.effects().effect.corr(own)) < 0.08
    assert fit.effects(frame).effect.corr(own) > 0.2


def test_categories_split_as_sets_and_missing_values_on_their_own():
    rng = np.random.default_rng(0)
    shop, t, hidden = rng.integers(40, size=6000), rng.random(6000) < 0.5, rng.random(6000) < 0.3
    truth = 2.0 * (shop % 2) + hidden
    frame = table(rng.random((6000, 6)), t, t * truth + rng.normal(size=6000)).assign(x_shop=shop)
    frame["x0"] = frame.x0.mask(hidden)
    fit = CausalForest(n_trees=200).fit(as_data(frame, categorical=["x_shop"]))
    assert rmse(fit.effects().effect, truth) < min(0.3, rmse(effects(frame).effect, truth) / 2)
    assert list(fit.importance().index[:2]) == ["x_shop", "x0"]
    assert fit.importance().sum() == pytest.approx(1)


def test_sampling_weights_reach_the_leaves():
    rng = np.random.default_rng(0)
    t, heavy = rng.random((2, 3000)) < 0.5
    frame = table(rng.random((3000, 2)), t, 2.0 * t * heavy + rng.normal(size=3000)).assign(w=1 + 8 * heavy)
    assert effects(frame, {"weights": "w"}).effect.mean() == pytest.approx(1.8, abs=0.15)


def test_several_arms_share_one_centred_forest():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 10))
    t = (softmax(np.outer(x[:, 0], [0, 1, -1]), axis=1).cumsum(axis=1) < rng.random((3000, 1))).sum(axis=1)
    frame = table(x, t, 2 * x[:, 0] + np.array([0, 1, -1.5])[t] * x[:, 1] + rng.normal(size=3000))

    def error(**settings):
        fit = CausalForest(n_trees=200, **settings).fit(as_data(frame, control=0))
        return rmse([fit.effects(arm=1).effect, fit.effects(arm=2).effect], np.outer([1, -1.5], x[:, 1]))

    assert error() < 0.35 and error(**UNCENTRED) > 0.7


def test_a_dose_gets_a_slope_per_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    dose, slope = 50 * (x[:, 0] + rng.normal(size=3000)), (x[:, 1] > 0) / 50
    found = effects(table(x, dose, slope * dose + 2 * x[:, 0] + rng.normal(size=3000)))
    assert rmse(found.effect, slope) < 0.2 / 50
