"""Recommendation and ads. Cases: coat, simulated, coverage, large."""

import time

import numpy as np

from elsewise.datasets import ad_log, selected_ratings
from elsewise.trust import DebiasedFactorization, RatingData, evaluate_policy, evaluate_recommender

ROLES = {"user": "user", "item": "item", "rating": "rating"}
METHODS = ["unweighted", "weighted", "doubly_robust"]
ADS = {"action": "ad", "reward": "click", "context": ["age", "interest"]}


def squared_error(fit, ratings):
    return float(np.mean((fit.predict(ratings, unseen="average") - ratings.rating) ** 2))


def run(bench):
    if bench.wants("coat") and bench.table("coat", "train") is not None:
        coat(bench)
    if bench.wants("simulated"):
        simulated(bench)
    if bench.wants("coverage"):
        coverage(bench, bench.draws or 100)
    if bench.wants("large"):
        for name, value in bench.in_new_process(ten_million, bench.threads).items():
            bench.report(f"ten million ratings: {name}", value)
        log, _ = ad_log(1_000_000, 20)
        start = time.process_time()
        bench.time(lambda: evaluate_policy(log, {"ad 5": 1}, propensity="propensity", **ADS), 1)
        bench.report("evaluate_policy, 1,000,000 rows, 20 ads: CPU seconds", time.process_time() - start)


def compare(bench, name, draws):
    """``draws`` are pairs of training data and test ratings, each fitted with its own seed."""
    for method in METHODS:
        errors = [
            squared_error(DebiasedFactorization(method=method, random_state=seed).fit(data), test)
            for seed, (data, test) in enumerate(draws)
        ]
        bench.report(f"{name}, {method} (worst {max(errors):.3f})", np.mean(errors))


def coat(bench):
    train, test, chances, users, items = (
        bench.table("coat", name) for name in ["train", "test", "propensities", "users", "items"]
    )
    train, features = train.merge(chances), {"users": users, "items": items}
    for name, known in {
        "nothing": {},
        "authors' chances": {"propensity": "propensity"},
        "features": features,
        "both": features | {"propensity": "propensity"},
    }.items():
        compare(bench, f"Coat, {name}", [(RatingData(train, **ROLES, **known), test)] * 5)
    surveys = [test.sample(frac=0.05, random_state=seed) for seed in range(5)]
    for name, known in {"survey": {}, "survey, features": features}.items():
        draws = [(RatingData(train, **ROLES, **known, random_ratings=each), test.drop(each.index)) for each in surveys]
        compare(bench, f"Coat, {name}", draws)


def knowledge(world, seed):
    return {
        "known": {"propensity": "propensity"},
        "survey": {"random_ratings": world.random_ratings(500, random_state=1000 + seed)},
        "estimated": {},
    }


def simulated(bench):
    for by in ["rating", "popularity"]:
        worlds = [selected_ratings(by=by, random_state=seed) for seed in range(1, 4)]
        for name in ["known", "survey", "estimated"]:
            draws = [
                (RatingData(world.table, **ROLES, **knowledge(world, seed)[name]), world.random_ratings(20_000))
                for seed, world in enumerate(worlds)
            ]
            compare(bench, f"by {by}, {name}", draws)


def coverage(bench, draws):
    found, click_rate = {}, ad_log(1_000_000)[1]["ad 5"].mean()

    def record(case, valuation, truth):
        for method, each in valuation.estimates.items():
            found.setdefault(f"{case}, {method}", []).append((each.low <= truth <= each.high, each.value - truth))

    for seed in range(draws):
        world = selected_ratings(300, 200, random_state=seed)
        truth = np.mean((4 - world.random_ratings(200_000).rating) ** 2)
        for name in ["known", "survey"]:
            data = RatingData(world.table, **ROLES, **knowledge(world, seed)[name])
            record(f"ratings, {name}", evaluate_recommender(lambda pairs: np.full(len(pairs), 4), data), truth)
        log, _ = ad_log(5000, random_state=seed)
        valuation = evaluate_policy(log, {"ad 5": 1}, propensity="propensity", **ADS)
        record("ads", valuation, click_rate)
    for name, results in found.items():
        covered, errors = np.transpose(results)
        bench.report(f"{name}: coverage (RMSE {np.sqrt(np.mean(errors**2)):.3g})", covered.mean())


def ten_million(threads):
    world = selected_ratings(100_000, 10_000, density=0.0102, by="popularity")
    start = time.process_time()
    fit = DebiasedFactorization(n_jobs=threads).fit(RatingData(world.table, **ROLES))
    seconds = time.process_time() - start
    error = squared_error(fit, world.random_ratings(100_000))
    return {"millions": len(world.table) / 1e6, "CPU seconds": seconds, "test squared error": error}
