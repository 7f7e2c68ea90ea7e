from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elsewise as ew
from elsewise.datasets import selected_ratings
from elsewise.trust import DebiasedFactorization, RatingData, estimate_propensity, evaluate_recommender
from elsewise.trust.recommend import factors
from elsewise.trust.recommend.factors import Factors, WeightedProblem
from elsewise.trust.recommend.ratings import Ratings

ROLES = {"user": "user", "item": "item", "rating": "rating"}


def observed(stars, chances, rng, **options):
    user, item = np.nonzero(rng.random(stars.shape) < chances)
    table = pd.DataFrame({"user": user, "item": item, "rating": stars[user, item], "p": chances[user, item]})
    return table, lambda **more: RatingData(table, **ROLES, **options, **more)


def love_or_hate(seed, shape=(300, 300)):
    """Half of all pairs are fives, rated a fifth of the time. The ones are rated a tenth as often."""
    rng = np.random.default_rng(seed)
    stars = rng.choice([1, 5], shape)
    return observed(stars, np.where(stars == 5, 0.2, 0.02), rng)


def always(value):
    return lambda pairs: np.full(len(pairs), value)


def squared_error(fit, ratings):
    return np.mean((fit.predict(ratings, unseen="average") - ratings.rating) ** 2)


@cache
def world():
    return selected_ratings(300, 200)


@cache
def fitted():
    return DebiasedFactorization().fit(RatingData(world().table, **ROLES, propensity="propensity"))


def test_only_the_naive_error_picks_the_wrong_model():
    data = love_or_hate(0)[1](propensity="p")
    five, three = (evaluate_recommender(always(value), data).summary().value for value in (5, 3))
    assert five.tolist() == pytest.approx([1.45, 8, 8, 8], rel=0.08)
    assert three.tolist() == pytest.approx([4, 4, 4, 4], rel=0.05)
    assert evaluate_recommender(always(5), data, loss="absolute").estimate().value == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(("method", "level"), [("unweighted", 4.64), ("weighted", 3), ("doubly_robust", 3)])
def test_the_fitted_level_is_that_of_all_pairs(method, level):
    table, data = love_or_hate(1)
    fit = DebiasedFactorization(method=method, rank=0).fit(data(propensity="p"))
    pairs = table.assign(item=np.random.default_rng(0).permutation(table.item))
    assert fit.predict(pairs).mean() == pytest.approx(level, abs=0.15)


@pytest.mark.parametrize("known", [True, False])
def test_intervals_cover_and_allow_for_the_size_of_the_random_sample(known):
    scores = []
    for seed in range(30):
        survey = {"rating": np.random.default_rng([seed, 1]).choice([1, 5], 60)}
        data = love_or_hate(seed, (60, 100))[1](**{"propensity": "p"} if known else {"random_ratings": survey})
        found = evaluate_recommender(always(5), data).estimate()
        scores.append((found.value - 8) / found.se)
    # The root mean square of 30 standard normal scores leaves this band about once in 300 runs.
    assert 0.63 < np.sqrt(np.mean(np.square(scores))) < 1.4


def tastes_that_drive_exposure():
    rng = np.random.default_rng(0)
    keen = rng.normal(size=(200, 1))
    stars = keen + rng.normal(size=150) + 0.3 * rng.normal(size=(200, 150))
    table, _ = observed(stars, np.broadcast_to(0.05 + 0.5 * (keen > 0), stars.shape), rng)
    return stars, RatingData(table.assign(p=len(table) / stars.size), **ROLES, propensity="p")


def test_imputation_survives_wrong_propensities():
    stars, data = tastes_that_drive_exposure()
    found, truth = evaluate_recommender(always(2), data).summary().value, np.mean((stars - 2) ** 2)
    assert found.snips < 0.7 * truth
    assert found.doubly_robust == pytest.approx(truth, rel=0.05)


def test_ips_is_withheld_when_the_propensities_are_off_in_scale():
    table = love_or_hate(0)[0]
    found = evaluate_recommender(always(5), RatingData(table.assign(p=table.p * 4), **ROLES, propensity="p"))
    assert "ips" not in found.estimates
    assert found.estimate().value == pytest.approx(8, rel=0.05)


def test_debiasing_beats_the_unweighted_fit_and_imputing_helps_further():
    data, test = RatingData(world().table, **ROLES, propensity="propensity"), world().random_ratings(5000)
    plain, weighted = (
        squared_error(DebiasedFactorization(method=m).fit(data), test) for m in ("unweighted", "weighted")
    )
    assert squared_error(fitted(), test) + 0.1 < weighted < test.rating.var() < plain / 2
    surveyed = RatingData(world().table, **ROLES, random_ratings=world().random_ratings(500, random_state=2))
    assert squared_error(DebiasedFactorization().fit(surveyed), test) < weighted


def test_the_correction_improves_on_the_imputer_where_popular_items_are_rated(monkeypatch):
    def mean_error():
        worlds = [selected_ratings(400, 300, by="popularity", random_state=seed) for seed in range(3)]
        fits = [DebiasedFactorization().fit(RatingData(w.table, **ROLES, propensity="propensity")) for w in worlds]
        return np.mean([squared_error(fit, w.random_ratings(5000)) for fit, w in zip(fits, worlds, strict=True)])

    corrected = mean_error()
    monkeypatch.setattr(WeightedProblem, "correct", lambda self, imputer, *_: imputer)
    assert corrected < mean_error() - 0.005


def test_features_reveal_exposure_and_serve_users_without_ratings():
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"user": range(200), "style": rng.choice(["sporty", "formal"], 200)})
    items = pd.DataFrame({"item": range(100), "style": rng.choice(["sporty", "formal"], 100)})
    suits = users["style"].to_numpy(str)[:, None] == items["style"].to_numpy(str)
    chances = np.where(suits, 0.3, 0.05) * (users.user.to_numpy() > 0)[:, None]
    table, data = observed(2 + 2 * suits + rng.normal(size=suits.shape), chances, rng, users=users, items=items)
    assert estimate_propensity(data()).groupby(table.p).median().tolist() == pytest.approx([0.05, 0.3], rel=0.2)
    newcomer = DebiasedFactorization().fit(data()).predict(items.assign(user=0))
    assert newcomer.groupby(suits[0]).mean().tolist() == pytest.approx([2, 4], abs=0.4)


def test_a_split_keeps_the_weights_standing_for_all_pairs():
    table, data = love_or_hate(0)
    training, held = data(propensity="p").split(0.25)
    pd.testing.assert_series_equal(estimate_propensity(held), table.p[held.index].rename("propensity") / 4, rtol=1e-3)
    assert evaluate_recommender(always(5), held).estimates["ips"].value == pytest.approx(8, rel=0.15)
    with pytest.raises(ew.DataError, match="these very ratings"):
        evaluate_recommender(DebiasedFactorization(rank=0).fit(training), training)


def small_problem(seed, rank):
    rng = np.random.default_rng(seed)
    rated = (rng.random((7, 600)) < 0.9) & (np.arange(7) != 2)[:, None]
    values, weights = rng.normal(size=rated.shape), rated * rng.uniform(0.2, 5, rated.shape)
    ratings = Ratings(*np.array(np.nonzero(rated), np.int32), values[rated], (np.empty((7, 0)), np.empty((600, 0))))
    start = Factors(0.3, *(rng.standard_normal((n, rank + 1), np.float32) for n in rated.shape))
    return WeightedProblem(ratings, weights[rated]), start, values, weights / weights[rated].mean()


@given(st.integers(0, 1000), st.integers(0, 4))
def test_the_kernel_solves_each_rows_ridge_regression(seed, rank):
    problem, start, values, weights = small_problem(seed, rank)
    penalties, design = np.arange(2.0, rank + 3), np.column_stack([np.ones(600), start.items[:, 1:]])
    solved = problem._solve(0, start.items, 0.3, penalties, start.users)
    for user, w in enumerate(weights):
        ridge = penalties * (w @ w / w.sum() if w.any() else 1)
        target = design.T @ (w * (values[user] - 0.3 - start.items[:, 0])) + ridge * start.users[user]
        expected = np.linalg.solve(design.T * w @ design + np.diag(ridge), target)
        np.testing.assert_allclose(solved[user], expected, atol=1e-4)


def test_the_correction_minimises_the_doubly_robust_loss_over_all_pairs():
    problem, imputer, values, weights = small_problem(0, 2)
    imputed, penalties = imputer.predict_all(np.arange(7)), np.array([1.0, 2, 2])
    scale = weights.size / weights.sum()

    def loss(model):
        predicted, sides = model.predict_all(np.arange(7)), [model.users - imputer.users, model.items - imputer.items]
        errors = (predicted - imputed) ** 2 + scale * weights * ((predicted - values) ** 2 - (predicted - imputed) ** 2)
        return errors.sum() + scale * sum(
            n @ moved**2 @ penalties for n, moved in zip(problem.noise, sides, strict=True)
        )

    best, rng = problem.correct(imputer, penalties, 200), np.random.default_rng(0)
    for _ in range(10):
        users, items = (
            0.01 * rng.normal(size=best.users.shape) * weights.any(axis=1)[:, None],
            0.003 * rng.normal(size=best.items.shape),
        )
        up, down = (loss(Factors(0.3, best.users + way * users, best.items + way * items)) for way in (1, -1))
        assert abs(up - down) < 0.1 * (up + down - 2 * loss(best))


def test_order_units_threads_and_files_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(factors, "FEWEST_RATINGS_THREADED", 0)
    table = world().table.sample(frac=1, random_state=0).iloc[:, ::-1]
    table.assign(rating=table.rating * 1000 + 50).to_csv(tmp_path / "ratings.csv", sep=";", index=False)
    fit = DebiasedFactorization(n_jobs=2).fit(RatingData(tmp_path / "ratings.csv", **ROLES, propensity="propensity"))
    np.testing.assert_allclose((fit.predict(table) - 50) / 1000, fitted().predict(table), atol=1e-3)


def test_recommendations_are_the_best_unrated_items_and_survive_saving(tmp_path):
    table = world().table.assign(user=lambda t: "u" + t.user.astype(str))
    fit = DebiasedFactorization(rank=2).fit(RatingData(table, **ROLES))
    top, others = fit.recommend(["u5", "u9"], 3), np.setdiff1d(table.item, table.item[table.user == "u5"])
    best = fit.predict(pd.DataFrame({"user": "u5", "item": others})).nlargest(3)
    assert top.item[:3].tolist() == others[best.index].tolist()
    assert top.prediction[:3].tolist() == pytest.approx(best.tolist(), abs=1e-4)
    assert len(fit.recommend("u5", 10_000)) == len(others)
    fit.save(tmp_path / "whole.ew", rows=True)
    fit.save(tmp_path / "model.ew")
    pd.testing.assert_frame_equal(ew.load(tmp_path / "whole.ew").recommend(["u5", "u9"], 3), top)
    pd.testing.assert_series_equal(ew.load(tmp_path / "model.ew").predict(table), fit.predict(table))
    with pytest.raises(ew.StorageError, match="rows=True"):
        ew.load(tmp_path / "model.ew").recommend("u5")
    with pytest.raises(ew.DataError, match="'user' holds 'stranger'"):
        fit.recommend("stranger")
    assert len(fit.recommend("stranger", unseen="average")) == 10
    assert fit.plot().axes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t[:2]]), "repeat a pair in 2 rows"),
        (lambda t: t.assign(propensity=100 * t.propensity), "'propensity' must hold chances"),
        (lambda t: t.assign(user=t.user.mask(t.index == 3)), "'user' is empty in 1 rows"),
        (lambda t: t.assign(rating=1), "'rating' is always 1"),
        (lambda t: t.assign(propensity=t.propensity.mask(t.index == 0, 1e-9)), "outweigh"),
        (lambda t: t[:10], "at least 50"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ew.DataError, match=message):
        DebiasedFactorization().fit(RatingData(change(world().table), **ROLES, propensity="propensity"))
