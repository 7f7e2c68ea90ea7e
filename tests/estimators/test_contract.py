"""What every catalogued estimator must do. Each test follows from the estimator's card."""

import dataclasses
import io
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import elsewise as ew
from elsewise import estimators
from elsewise.core.catalogue import cards
from scripts.generate import generated
from tests.designs import COVARIATES, as_data, confounded, rmse, true_average

# Cheaper values for the settings that only buy precision. No value is raised above its default.
QUICK = {"n_trees": 200, "n_burn": 100, "n_draws": 100, "n_chains": 2, "n_bootstrap": 50}
QUICK |= {"n_networks": 2, "width": 16, "max_steps": 600}
CARDS = {
    name: card for name, card in cards().items() if card.adjusts and card.treatments[0] in {"binary", "arms", "dose"}
}
every = pytest.mark.parametrize("name", CARDS)


def having(test):
    return pytest.mark.parametrize("name", [name for name, card in CARDS.items() if test(card)])


def make(name, **settings):
    estimator = getattr(estimators, name)()
    defaults = estimator.get_params()
    quick = {key: min(value, defaults[key] or value) for key, value in QUICK.items() if key in defaults}
    return estimator.clone(**quick | settings)


def design(name, n=1500, treatment=None):
    card = CARDS[name]
    return confounded(n, treatment=treatment or card.treatments[0], randomised=card.assumes == "randomised")


def data_for(name, frame, **roles):
    return as_data(frame, **({"control": 0} if frame.t.nunique() == 3 else {}) | roles)


def fit(name, frame, roles=None, **settings):
    return make(name, **settings).fit(data_for(name, frame, **roles or {}))


@cache
def small(name):
    frame = design(name, 400)
    return frame, fit(name, frame)


def answers(fitted):
    """Every number that a fit gives on its training rows, in the outcome's units."""
    numbers = [value for estimate in fitted.estimates() for value in (estimate.value, estimate.se or 0)]
    rows = fitted.effects().sort_index().effect if "effects" in CARDS[fitted.origin.method].gives else []
    return np.append(numbers, rows)


def expect_near(estimate, truth, slack=0.3):
    assert abs(estimate.value - truth) < slack
    assert (estimate.se is not None) == bool(estimate.interval) == (estimate.p_value is not None)
    if estimate.interval:
        assert estimate.interval[0] < estimate.value < estimate.interval[1]
        assert 0.01 < estimate.se < 0.3


@pytest.mark.parametrize(("name", "estimand"), [(name, each) for name in CARDS for each in CARDS[name].estimands])
def test_recovers_the_effect_on_each_population(name, estimand):
    frame = design(name, 2500)
    settings = {"estimand": estimand} if len(CARDS[name].estimands) > 1 else {}
    estimate = fit(name, frame, **settings).estimate()
    if CARDS[name].assumes != "randomised" and frame.t.nunique() == 2:
        assert frame.y[frame.t == 1].mean() - frame.y[frame.t == 0].mean() > true_average(frame, estimand) + 1
    assert estimate.estimand == estimand
    assert bool(estimate.interval) == bool(CARDS[name].uncertainty)
    expect_near(estimate, true_average(frame, estimand), 0.2)


@having(lambda card: "effects" in card.gives)
def test_row_effects_follow_the_truth(name):
    frame, new = design(name), confounded(300, seed=1)
    fitted = fit(name, frame)
    for effects, truth in [(fitted.effects(), frame.effect), (fitted.effects(new), new.effect)]:
        # A constant would score 1.
        assert rmse(effects.effect, truth) < 0.7
        assert effects.supported.mean() > 0.9
        assert "low" not in effects or ((effects.low <= effects.effect) & (effects.effect <= effects.high)).all()


@having(lambda card: "arms" in card.treatments)
def test_several_arms_are_each_compared_with_the_control(name):
    frame = design(name, 3000, "arms")
    settings = {"estimand": "ate"} if len(CARDS[name].estimands) > 1 and "ate" in CARDS[name].estimands else {}
    fitted = fit(name, frame.assign(t=frame.t.map({0: "none", 1: "mail", 2: "call"})), {"control": "none"}, **settings)
    assert list(fitted.summary().treated) == ["call", "mail"]
    if fitted.estimate("mail").estimand == "ate":
        expect_near(fitted.estimate("mail"), 2)
        expect_near(fitted.estimate("call"), 4)
    with pytest.raises(ew.SettingError, match="'call', 'mail'"):
        fitted.estimate()


@having(lambda card: "dose" in card.treatments)
def test_a_dose_gets_a_slope(name):
    expect_near(fit(name, design(name, treatment="dose")).estimate(), 2)


@every
def test_a_binary_outcome_gives_a_risk_difference(name):
    frame = design(name, 2500, CARDS[name].treatments[0])
    untreated = 0.3 + 0.25 * np.tanh(frame.age)
    frame["y"] = np.random.default_rng(1).random(len(frame)) < untreated + 0.2 * frame.t
    fitted = fit(name, frame)
    # A dose has no effect where it has pushed the chance to 0 or 1.
    assert fitted.estimate().value == pytest.approx(0.2 * (untreated + 0.2 * frame.t).between(0, 1).mean(), abs=0.07)
    if "risk_ratio" in (summary := fitted.summary().iloc[0]):
        assert summary.risk_treated - summary.risk_control == pytest.approx(summary.value)
        assert 1 < summary.risk_ratio < summary.odds_ratio
    if "outcomes" in CARDS[name].gives:
        assert fitted.outcomes(frame).stack().between(0, 1).all()


@every
def test_same_seed_same_numbers_on_any_thread_count(name):
    frame, fitted = small(name)
    np.testing.assert_allclose(answers(fit(name, frame, n_jobs=2)), answers(fitted), rtol=1e-9, atol=1e-9)
    assert fitted.origin.settings["random_state"] == 0


@every
def test_order_and_labels_change_nothing(name):
    frame, fitted = small(name)
    shuffled = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    if frame.t.nunique() == 2:
        shuffled["t"] = shuffled.t.map({0: "untreated", 1: "a pill"})
    again = fit(name, shuffled, {"covariates": COVARIATES[::-1]})
    np.testing.assert_allclose(answers(again), answers(fitted), atol=1e-8)


@every
def test_units_change_only_the_scale(name):
    frame, fitted = small(name)
    again = fit(name, frame.assign(y=1e9 * (frame.y + 100), income=1e7 * frame.income + 3e7))
    np.testing.assert_allclose(answers(again)[:2] / 1e9, answers(fitted)[:2], atol=0.02)
    assert rmse(answers(again) / 1e9, answers(fitted)) < 0.1


@every
def test_missing_covariates_and_outcomes_are_handled_and_counted(name):
    frame = design(name)
    frame.loc[::10, "noise"], frame.loc[::7, "region"], frame.loc[3::50, "y"], frame.loc[4::100, "t"] = [np.nan] * 4
    fitted = fit(name, frame)
    estimate = fitted.estimate()
    expect_near(estimate, true_average(frame, estimate.estimand), 0.4)
    assert estimate.n <= 1500 - 15 - 30 * (not CARDS[name].dropout)
    assert all(count in " ".join(estimate.notes) for count in ["15 rows have no t", "30 rows have no y", "noise (150)"])
    if "effects" in CARDS[name].gives:
        assert fitted.effects().effect.notna().all()


@having(lambda card: "weights" in card.roles)
def test_sampling_weights_change_the_population(name):
    frame = design(name, 3000).assign(w=lambda rows: np.where(rows.age > 0, 5.0, 1.0))
    estimate = fit(name, frame, {"weights": "w"}).estimate()
    truth = true_average(frame.loc[frame.index.repeat(frame.w.astype(int))], estimate.estimand)
    assert truth - true_average(frame, estimate.estimand) > 0.3
    expect_near(estimate, truth, 0.2)


@having(lambda card: "cluster" in card.roles and card.uncertainty)
def test_copies_within_a_cluster_add_no_evidence(name):
    frame, fitted = small(name)
    copies = pd.concat([frame.assign(unit=frame.index)] * 4, ignore_index=True)
    # Taken as independent, the copies would halve the standard error.
    assert 0.7 < fit(name, copies, {"cluster": "unit"}).estimate().se / fitted.estimate().se < 1.6


@every
def test_what_it_cannot_honour_is_refused_by_name(name):
    frame, card = design(name, 200).assign(extra=np.arange(200) // 4 + 1), CARDS[name]
    for role in {"weights", "cluster", "instruments", "mediators"} - set(card.roles):
        with pytest.raises(ew.DataError, match=f"{name} cannot honour {role}"):
            fit(name, frame, {role: "extra"})
    for kind in {"arms", "dose"} - set(card.treatments):
        with pytest.raises(ew.DataError, match=f"{name} cannot take"):
            fit(name, design(name, 200, kind))
    with pytest.raises(ew.DataError, match="CausalData"):
        make(name).fit(frame)


@having(lambda card: card.assumes != "randomised" and "binary" in card.treatments)
def test_separated_arms_give_no_number(name):
    frame = design(name, 600, "binary")
    with pytest.raises(ew.OverlapError, match="age"):
        fit(name, frame.assign(t=frame.age > 0)).estimate()


@every
def test_saves_loads_and_pickles(name, tmp_path):
    frame, fitted = small(name)
    fitted.save(tmp_path / "rows.ew", rows=True)
    fitted.save(tmp_path / "model.ew")
    for whole in (ew.load(tmp_path / "rows.ew"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(answers(whole), answers(fitted))
    model = ew.load(tmp_path / "model.ew")
    pd.testing.assert_frame_equal(model.summary(), fitted.summary())
    if "effects" in CARDS[name].gives:
        pd.testing.assert_frame_equal(model.effects(frame), fitted.effects(frame))
        with pytest.raises(ew.StorageError, match="rows=True"):
            model.effects()


@having(lambda card: "effects" in card.gives)
def test_new_rows_are_matched_by_name_and_scored_alone(name):
    frame, fitted = small(name)
    new = frame.head(30).set_axis(list("ab") * 15)
    whole = fitted.effects(new)
    assert whole.index.equals(new.index)
    pd.testing.assert_frame_equal(fitted.effects(new.iloc[:, ::-1].assign(other="x")), whole)
    pd.testing.assert_frame_equal(fitted.effects(new.iloc[[4]]), whole.iloc[[4]], atol=1e-5)
    assert fitted.effects(new.head(0)).columns.equals(whole.columns)
    with pytest.raises(ew.DataError, match="no column 'age'"):
        fitted.effects(new.drop(columns="age"))
    with pytest.raises(ew.DataError, match="'region' holds 'mars'"):
        fitted.effects(new.assign(region="mars"))
    assert not fitted.effects(new.assign(region="mars"), unseen="flag").supported.any()


@having(lambda card: "effects" in card.gives)
def test_effects_vary_only_with_the_modifiers(name):
    frame = design(name, 600)
    fitted = fit(name, frame, {"modifiers": ["age"]})
    moved = fitted.effects(frame.assign(income=-frame.income, region="west"))
    np.testing.assert_allclose(moved.effect, fitted.effects(frame).effect, atol=1e-6)


@every
def test_the_fit_offers_what_the_card_says(name):
    frame, fitted = small(name)
    gives = CARDS[name].gives
    for offer in {"effects", "outcomes", "balance", "weights", "matches", *gives}:
        assert hasattr(fitted, offer) == (offer in gives), offer
    if "weights" in gives:
        assert fitted.weights.index.equals(frame.index)
    if "outcomes" in gives:
        outcomes = fitted.outcomes(frame)
        np.testing.assert_allclose(outcomes[1] - outcomes[0], fitted.effects(frame).effect, atol=1e-4)
        assert rmse(np.where(frame.t, outcomes[1], outcomes[0]), frame.y) < frame.y.std() / 2
    fitted.plot().savefig(io.BytesIO(), format="svg")
    with pytest.raises(dataclasses.FrozenInstanceError):
        fitted.contrasts = {}


@pytest.mark.parametrize("name", cards())
def test_settings_and_docstring(name):
    estimator = getattr(estimators, name)(random_state=3)
    assert clone(estimator).get_params() == estimator.clone().get_params() == estimator.get_params()
    assert all(part in estimator.__doc__ for part in ("Assumptions\n", ">>> "))
    assert name in set(ew.methods().name)
    with pytest.raises(ew.SettingError, match="random_state"):
        estimator.clone(random_state=-1)


def test_generated_files_are_current():
    for path, text in generated().items():
        assert path.read_text(encoding="utf-8") == text, "Run scripts/generate.py."
