import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.special import ndtr
from scipy.stats import multivariate_normal, truncnorm

import elsewise as ew
from elsewise.engines.scores import posterior
from elsewise.estimators import BART, BCF
from elsewise.estimators.bart import kernels, rounds
from elsewise.estimators.bart.chain import Chain, Term, TreeModel
from elsewise.estimators.bart.convergence import effective_draws, r_hat
from elsewise.estimators.bart.draws import Splits
from tests.designs import as_data, confounded, rmse

QUICK = {"n_trees": 50, "n_burn": 300, "n_draws": 100, "n_chains": 2}


def table(x, t, y):
    frame = pd.DataFrame(x).add_prefix("x").assign(t=t, y=y)
    return ew.CausalData(frame, treatment="t", outcome="y", covariates=list(frame.filter(like="x")))


def model_of(sample, *terms):
    splits, codes = Splits.learn(sample, None)
    return TreeModel(sample, splits, codes, [term(splits) for term in terms])


def test_without_a_likelihood_tree_sizes_follow_the_prior():
    rng = np.random.default_rng(0)
    sample = table(rng.random((300, 10)), np.arange(300) % 2, rng.random(300)).sample
    chain = Chain(model_of(sample, lambda splits: Term(200, ~splits.of_treatment, 1.0)), np.zeros(300), [0])
    chain.advance(100)
    sizes = np.concatenate([chain.advance(10) or chain.trees.sizes.copy() for _ in range(100)])

    def prior(depth):
        below = prior(depth + 1) if depth < 6 else np.zeros(8)
        splits = 0.95 / (1 + depth) ** 2
        return splits * np.convolve(below, below)[:8] + (1 - splits) * (np.arange(8) == 1)

    np.testing.assert_allclose(np.bincount(sizes)[:6] / len(sizes), prior(0)[:6], atol=0.012)


def test_one_tree_visits_its_shapes_as_often_as_their_exact_posterior():
    rng = np.random.default_rng(0)
    x = np.arange(24) % 4
    sample = table(x, np.arange(24) // 12, 0.4 * x + rng.normal(size=24)).sample
    # So steep a prior allows one split at most, which leaves four shapes to count.
    model = model_of(sample, lambda splits: Term(1, ~splits.of_treatment, 1.0, base=0.5, power=40))
    chain, x = Chain(model, np.ones(24), [0]), sample.x[:, 0]
    roots = []
    for _ in range(20_000):
        kernels.sweep(1, chain.trees, chain.terms, chain.rows, 1.0, 1.0, chain.rng)
        roots.append(chain.trees.rules[0, 1] + 1)
    same_leaf = [(x > cut)[:, None] == (x > cut) for cut in (-1, 0, 1, 2)]
    exact = np.array([multivariate_normal(cov=np.eye(24) + same).pdf(model.target) for same in same_leaf]) * [
        3,
        1,
        1,
        1,
    ]
    np.testing.assert_allclose(np.bincount(roots) / len(roots), exact / exact.sum(), atol=0.03)


def test_stored_draws_predict_what_the_chain_holds():
    frame = confounded(300, treatment="arms")
    frame.loc[::5, "age"] = np.nan
    sample = as_data(frame, control=0).sample
    outcome, effect = (
        (lambda s: Term(20, s.sources >= 0, 1.0)),
        (lambda s: Term(5, s.sources < 4, 1.0, arm=2, recoded=True)),
    )
    chain = Chain(model := model_of(sample, outcome, effect), np.arange(300) % 2.0, [0])
    chain.advance(50)
    chain.reweight(sample.w)
    draws = model.draws(chain.collect(5, 2))
    drawn, gaps = draws.draw(sample.x, range(3)), draws.draw(sample.x, range(3), levels=False)
    held = model.scale[0] + model.scale[1] * (model.target - chain.rows.residual)
    np.testing.assert_allclose(drawn[sample.t, -1, np.arange(300)], held, atol=1e-3)
    np.testing.assert_allclose(gaps - gaps[0], drawn - drawn[0], atol=1e-4)
    with pytest.raises(ew.StorageError, match="damaged"):
        dataclasses.replace(draws, nodes=draws.nodes + np.int32(1000))


def test_draws_do_not_depend_on_where_the_rounds_end(monkeypatch):
    data, sampler = as_data(confounded(200)), BCF(n_trees=10, n_burn=125, n_draws=30, n_chains=2, sparse=True)
    long_rounds = sampler.fit(data).averages
    monkeypatch.setattr(rounds, "WORK_PER_ROUND", 1)
    np.testing.assert_array_equal(sampler.fit(data).averages, long_rounds)


def test_smaller_blocks_for_many_arms_give_the_same_effects(monkeypatch):
    data = as_data(confounded(700, treatment="arms"), control=0, modifiers=["age"])
    whole = BCF(n_trees=10, n_burn=20, n_draws=10).fit(data)
    monkeypatch.setattr(posterior, "TREATMENTS_PER_BLOCK", 1)
    monkeypatch.setattr(posterior, "BLOCKS_PER_ROUND", 2)
    cut = BCF(n_trees=10, n_burn=20, n_draws=10).fit(data)
    np.testing.assert_allclose(cut.averages, whole.averages)
    pd.testing.assert_frame_equal(cut.effects(arm=2), whole.effects(arm=2))


@given(st.integers(0, 200), st.integers(0, 255), st.integers(0, 99))
def test_the_vector_passes_match_plain_ones(n, cut, seed):
    rng = np.random.default_rng(seed)
    place, column = rng.choice([3, 4, 5], n).astype(np.uint8), rng.integers(256, size=n, dtype=np.uint8)
    (pull, mass), values = rng.random((2, n), np.float32), rng.random(6, np.float32)
    inside = (place > 3) & (column >= cut)
    assert kernels.tally(place, 4, 5, column, cut, pull, mass) == pytest.approx(
        (pull @ inside, mass @ inside), rel=1e-4
    )
    expected = pull - mass * values[place]
    kernels.add_tree(place, np.array([4, 5, 3]), 3, values, -1.0, mass, pull)
    np.testing.assert_allclose(pull, expected, atol=1e-6)


@pytest.mark.parametrize("bound", [-1.0, 0.0, 6.0])
def test_probit_latents_are_truncated_normals(bound):
    rng = np.random.default_rng(0)
    drawn = np.array([kernels.normal_above(bound, rng) for _ in range(4000)])
    assert (drawn.mean(), drawn.std()) == pytest.approx(
        (truncnorm.mean(bound, 99), truncnorm.std(bound, 99)), abs=0.035
    )


def test_diagnostics_know_correlated_and_disagreeing_chains():
    chains = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 4000)))
    assert effective_draws(chains) == pytest.approx(16_000 * 0.2 / 1.8, rel=0.25)
    assert r_hat(chains) < 1.01 < 1.1 < r_hat(chains + np.arange(4)[:, None])


def test_row_intervals_cover_and_unsettled_chains_are_reported():
    frame = confounded(800)
    fit = BART(**QUICK).fit(as_data(frame))
    effects = fit.effects()
    assert 0.88 < frame.effect.between(effects.low, effects.high).mean() < 0.999
    assert fit.diagnostics().loc["noise", "mean"] == pytest.approx(0.5, abs=0.05)
    assert fit.importance().index[0] == "age"
    unsettled = BART(n_trees=20, n_burn=0, n_draws=20, thin=1).fit(as_data(frame))
    assert "R-hat" in unsettled.estimate().notes[0]


def test_the_sparse_prior_finds_the_few_columns_that_matter():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(400, 100)), rng.random(400) < 0.5
    data = table(x, t, 2 * x[:, 0] + t * 2 * (x[:, 1] > 0) + rng.normal(size=400) / 2)
    dense, sparse = (BART(**QUICK | {"n_burn": 1000}, sparse=sparse).fit(data) for sparse in (False, True))
    assert sparse.importance()[["x0", "x1"]].sum() > 0.8 > 0.5 > dense.importance()[["x0", "x1"]].sum()
    assert rmse(sparse.effects().effect, 2 * (x[:, 1] > 0)) < rmse(dense.effects().effect, 2 * (x[:, 1] > 0))


def test_bcf_resists_targeted_selection_and_finds_a_constant():
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(400, 5))
        prognosis = x.sum(axis=1)
        t = rng.random(400) < 0.05 + 0.9 * ndtr(prognosis / 1.5)
        data = table(x, t, 3 * np.tanh(prognosis) + t + rng.normal(size=400))
        effects = [method(**QUICK).fit(data).effects().effect for method in (BCF, BART)]
        found.append([(each.mean() - 1, each.std()) for each in effects])
    (bcf_bias, bcf_spread), (bart_bias, bart_spread) = np.mean(found, axis=0)
    assert abs(bcf_bias) < bart_bias / 2
    assert bcf_spread < bart_spread / 2


def test_a_dose_has_a_curve_within_the_doses_seen():
    frame = confounded(800, treatment="dose").assign(y=lambda rows: rows.y + rows.t**2)
    fit = BART(**QUICK).fit(as_data(frame))
    curve = fit.response([-2, 0, 1], frame.head(200))
    np.testing.assert_allclose(curve.value - curve.value[1], [0, 0, 3], atol=0.7)
    assert ((curve.low < curve.value) & (curve.value < curve.high)).all()
    with pytest.raises(ew.SettingError, match="within those seen"):
        fit.response([50])
