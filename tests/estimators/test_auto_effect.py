from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

import elsewise as ew
from elsewise.estimators import AutoEffect, TLearner
from elsewise.estimators.ensemble import candidates
from elsewise.estimators.ensemble.regression import fit_regression
from elsewise.estimators.ensemble.stacking import revise, simplex_weights
from tests.designs import as_data, confounded, rmse

QUICK = AutoEffect(n_trees=40, n_burn=150)


def with_effect(frame, effect):
    return frame.assign(y=frame.y + frame.t * (effect - frame.effect), effect=effect)


def test_a_constant_effect_under_a_rough_outcome_is_learned_to_be_constant():
    frame = with_effect(confounded(1000), 1.0)
    frame["y"] += 2 * (frame.income > 0.3) * np.abs(frame.age)
    data = as_data(frame)
    assert rmse(QUICK.fit(data).effects(frame).effect, 1) < min(0.1, rmse(TLearner().fit(data).effects().effect, 1) / 2)


def test_steps_go_to_the_trees_and_lines_to_the_regressions():
    frame, trees = confounded(1000), ["BART", "BCF", "forest"]
    stepped = with_effect(frame, 3.0 * (frame.age > 0) * (frame.noise > 0))
    for rows, low, high in [(frame, 0, 0.35), (stepped, 0.65, 1.001)]:
        fit = QUICK.fit(as_data(rows))
        shown, effects = fit.candidates(), fit.effects()
        assert low <= shown.weight[trees].sum() <= high
        assert shown[["weight", "outcome_weight"]].sum().tolist() == pytest.approx([1, 1])
        assert shown.loss.iloc[0] < shown.loss["constant"] == 0 < shown.loss["no effect"]
        assert shown.index[0] in repr(fit)
        assert rows.effect.between(effects.low, effects.high).mean() > 0.9
        assert (effects.high - effects.low).mean() < 1.2


def test_an_effect_that_follows_the_baseline_risk_needs_the_link():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(700, 12))).add_prefix("x")
    index = frame.sum(axis=1) / 5
    effect = index + 3 - 3 * np.exp(index)
    frame = frame.assign(t=(t := rng.random(700) < 0.25), y=3 * np.exp(index) + t * effect + rng.normal(size=700) / 2)
    data = ew.CausalData(frame, treatment="t", outcome="y", covariates="all")
    fit = QUICK.fit(data)
    assert fit.candidates().weight[["baseline risk", "linear"]].sum() > 0.8
    assert rmse(fit.effects().effect, effect) < 0.3
    assert rmse(TLearner(outcome_model=LinearRegression()).fit(data).effects().effect, effect) > 1


def test_the_robust_candidate_is_used_for_wild_noise_and_dropped_for_one_sided_noise():
    frame, rng = confounded(1000), np.random.default_rng(1)
    wild = QUICK.fit(as_data(frame.assign(y=frame.y + rng.standard_t(2, 1000)))).candidates()
    assert wild.loss["robust BCF"] < wild.loss["BCF"]
    assert "robust BCF" not in QUICK.fit(as_data(frame)).candidates().index
    # Most people spend nothing, and the treatment triples what the others spend: the bulk shows no effect at all.
    spend = (rng.random(1000) < 0.25) * rng.exponential(2 + 4 * frame.t)
    fit = QUICK.fit(as_data(frame.assign(y=spend)))
    assert fit.candidates().outcome_weight["robust BCF"] < 0.1
    assert fit.effects().effect.mean() == pytest.approx(1, abs=0.4)


def test_the_regression_has_the_gradient_that_it_claims():
    sample, rng = as_data(confounded(300, treatment="arms"), control=0).sample, np.random.default_rng(0)
    model = fit_regression(sample, sample.w, np.zeros(300, int), np.arange(4), curved=False, departures=0.5)
    model = replace(model, coefficients=rng.normal(size=len(model.coefficients)) / 3, limits=(-np.inf, np.inf))
    terms, step = (
        np.c_[np.ones(300), rng.normal(size=(300, len(model.kept) - 1))],
        rng.normal(size=len(model.coefficients)),
    )
    margin, gradient = model.margins(terms, sample.t)
    moved = replace(model, coefficients=model.coefficients + 1e-7 * step).margins(terms, sample.t)[0]
    np.testing.assert_allclose((moved - margin) / 1e-7, gradient @ step, rtol=1e-3, atol=1e-3)


def test_a_training_row_cannot_see_its_own_outcome():
    frame = confounded(400)
    rows = frame.index[(frame.t == 1) & (frame.age > 1)][:1]
    before = QUICK.fit(as_data(frame))
    # The outlier stays below its arm's highest outcome, so the folds stay as they were.
    after = QUICK.fit(as_data(frame.assign(y=frame.y - 25 * frame.index.isin(rows))))
    held_out = (after.effects().effect - before.effects().effect)[rows]
    seen = (after.effects(frame).effect - before.effects(frame).effect)[rows]
    assert abs(held_out.item()) < abs(seen.item()) / 2


def test_a_large_table_skips_the_costly_candidates(monkeypatch):
    monkeypatch.setattr(candidates, "MOST_ROWS_SAMPLED", 500)
    monkeypatch.setattr(candidates, "FEWEST_ROWS_BOOSTED", 500)
    frame = confounded(1000)
    fit = AutoEffect().fit(as_data(frame))
    assert set(fit.candidates().index) == {"boosting", "forest", "DR-learner", "constant", "no effect"}
    assert rmse(fit.effects().effect, frame.effect) < 0.3


def test_risk_differences_and_their_bounds_stay_possible():
    frame = confounded(400, randomised=True).assign(y=lambda rows: (rows.t == 1) == (rows.age > 0))
    effects = QUICK.fit(as_data(frame)).effects(frame.assign(age=3 * frame.age))
    assert effects[["effect", "low", "high"]].abs().max().max() <= 1
    assert rmse(effects.effect, np.sign(frame.age)) < 0.3


@given(st.integers(1, 8), st.integers(1, 20), st.integers(0, 999))
def test_no_convex_weights_beat_the_solver(n_candidates, n_rows, seed):
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(n_rows, n_candidates))[:, rng.integers(n_candidates, size=n_candidates)]
    weights, others = simplex_weights(errors.T @ errors), rng.dirichlet(np.full(n_candidates, 0.3), 200)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert np.sum((errors @ weights) ** 2) <= np.sum((errors @ others.T) ** 2, axis=0).min() + 1e-6


def test_weights_leave_the_prior_only_on_evidence_and_never_on_their_own_fold():
    rng, folds, prior = np.random.default_rng(0), np.arange(3000) % 3, np.tile([1.0, 0.0], (4, 1))
    noise, signal = rng.normal(size=(2, 3000, 1))

    def second_weight(truth):
        return revise(prior, signal * [0, 1] - truth - noise, np.ones(3000), folds, np.arange(3000), 25)[:, 1]

    assert second_weight(0).max() < 0.02
    assert second_weight(signal).min() > 0.9
    only_fold_0 = second_weight(signal * (folds == 0)[:, None])
    assert only_fold_0[0] < 0.02 < 0.3 < only_fold_0[1]
