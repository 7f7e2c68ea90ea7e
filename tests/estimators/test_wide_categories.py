"""Networks on a category of many levels, which confounds and also changes the effect."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import elsewise as ew
from elsewise.engines.nn.design import Design
from elsewise.estimators import CERL, SIN, TARNet, VCNet
from tests.designs import as_data, rmse


def shops(n=9000, dose=False):
    rng = np.random.default_rng(0)
    shop, age = rng.integers(300, size=n), rng.normal(size=n)
    wealth, taste = rng.normal(size=(2, 300))[:, shop]
    t = wealth + rng.normal(size=n) if dose else 1 * (rng.random(n) < expit(wealth))
    frame = pd.DataFrame({"shop": np.char.add("s", shop.astype(str)), "age": age, "t": t, "effect": 1 + taste})
    return frame.assign(y=t * frame.effect + 2 * wealth + age + rng.normal(size=n))


FRAME = shops()
# Six inputs, as in the other tests of CERL, so that it compiles once.
FRAME[["a", "b"]] = np.random.default_rng(1).normal(size=(len(FRAME), 2))
DATA = as_data(FRAME, covariates=["shop", "age", "a", "b"])


@pytest.mark.parametrize("method", [TARNet(n_networks=2, width=16, max_steps=600), CERL(max_steps=600)])
def test_the_category_is_adjusted_for_in_a_few_inputs(method, tmp_path):
    assert FRAME.groupby("t").y.mean().diff()[1] - FRAME.effect.mean() > 1.5
    (fit := method.fit(DATA)).save(tmp_path / "fit.ew")
    effects = ew.load(tmp_path / "fit.ew").effects(FRAME).effect
    assert effects.mean() == pytest.approx(FRAME.effect.mean(), abs=0.25)
    assert rmse(effects, FRAME.effect) < 0.7 * FRAME.effect.std()
    assert effects.equals(fit.effects(FRAME).effect) and len(fit.design.encoder.columns) == 6


def test_a_dose_is_adjusted_for_the_category():
    frame = shops(dose=True)
    fit = VCNet(n_networks=2, max_steps=600).fit(as_data(frame, covariates=["shop", "age"]))
    assert np.polyfit(frame.t, frame.y, 1)[0] > frame.effect.mean() + 0.8
    assert fit.effects().effect.mean() == pytest.approx(frame.effect.mean(), abs=0.2)


def test_a_treatment_with_keys_is_adjusted_for_the_category():
    estimator = SIN(treatments={0: [0], 1: [1]}, n_networks=2, max_steps=600)
    fit = estimator.fit(as_data(FRAME, covariates=["shop", "age"], treatment_type="structured"))
    assert fit.effects(None, 1, 0).effect.mean() == pytest.approx(FRAME.effect.mean(), abs=0.25)


def test_no_training_row_reads_its_own_outcome():
    # With three rows to a level, a row's own noise would be much of its level's mean.
    frame = shops(1000).assign(y=np.random.default_rng(1).normal(size=1000))
    sample, folds = (data := as_data(frame, covariates=["shop"])).sample, np.arange(1000) % 5
    design = Design.learn(sample, folds)
    held, seen = (design.inputs(sample.x, each)[:, 0] for each in (folds, None))
    assert abs(np.corrcoef(held, sample.y)[0, 1]) < 0.15 and np.corrcoef(seen, sample.y)[0, 1] > 0.3
    # A network that read them would seem to beat the noise, whose log error is log(1e4) / 2 = 4.6.
    assert TARNet(n_networks=2, width=16, max_steps=200).fit(data).history["held out"].min() > 4.53


def test_a_categorys_scores_count_as_one_covariate():
    counts = Design.learn(DATA.sample, np.arange(len(FRAME)) % 2).by_covariate(np.ones(8))[0]
    assert counts.to_dict() == {"shop": 3, "age": 1, "a": 1, "b": 1}
