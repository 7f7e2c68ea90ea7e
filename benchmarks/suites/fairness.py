"""Fair predictors on the law school data, Berkeley's admissions, COMPAS, and the coverage and speed of an audit."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from elsewise.datasets import berkeley_admissions
from elsewise.trust import FairLearning, audit

SENSITIVE, SCORES = ["race", "sex"], ["lsat", "ugpa"]


def run(bench):
    for case in (law_school, berkeley, compas, coverage, times):
        if bench.wants(case.__name__):
            case(bench)


def swapped(train, test):
    """White and Black students in each other's place, under an additive model fitted apart from the library."""
    rows = test[test.race.isin(["White", "Black"])]
    other = rows.assign(race=rows.race.map({"White": "Black", "Black": "White"}))
    means = make_pipeline(OneHotEncoder(drop="first", sparse_output=False), LinearRegression())
    means.fit(train[SENSITIVE], train[SCORES])
    other[SCORES] += means.predict(other[SENSITIVE]) - means.predict(rows[SENSITIVE])
    return rows, other


def law_school(bench):
    if (table := bench.table("law_school")) is None:
        return
    everything = make_column_transformer((OneHotEncoder(drop="first"), SENSITIVE), remainder="passthrough")
    models = {
        "full": make_pipeline(everything, LinearRegression()),
        "unaware": make_pipeline(make_column_transformer(("passthrough", SCORES)), LinearRegression()),
        "constant": DummyRegressor(),
        **{f"level {level}": FairLearning(SENSITIVE, level) for level in (1, 2, 3)},
    }
    errors, moves = [], []
    for seed in range(bench.draws or 20):
        train, test, y, truth = train_test_split(
            table[SENSITIVE + SCORES], table.zfya, test_size=0.2, random_state=seed
        )
        fitted, (rows, other) = {name: model.fit(train, y) for name, model in models.items()}, swapped(train, test)
        errors.append({name: root_mean_squared_error(truth, model.predict(test)) for name, model in fitted.items()})
        moves.append({name: np.abs(m.predict(other) - m.predict(rows)).mean() for name, m in fitted.items()})
    errors, moves = pd.DataFrame(errors), pd.DataFrame(moves)
    for name in models:
        bench.report(f"law school, {name}: test RMSE", errors[name].mean())
        bench.report(f"law school, {name}: splits better than constant", (errors[name] < errors.constant - 1e-9).sum())
        bench.report(f"law school, {name}: move when race is swapped", moves[name].mean())


def berkeley(bench):
    found = audit(berkeley_admissions(), sensitive="gender", decision="admitted", mediators=["department"])
    print(found.decomposition.round(6))


def compas(bench):
    if (table := bench.table("compas")) is not None:
        found = audit(
            table, sensitive="race", decision="decile_score", threshold=5, outcome="two_year_recid", features=[]
        )
        for group in ("African-American", "Caucasian"):
            bench.report(f"COMPAS, {group}: false-positive rate", found.groups.false_positive_rate[group])


def routes(n, seed):
    """A confounder z and a mediator w, whose true parts are 1 (direct), 1 (indirect) and 0.6 (spurious)."""
    rng = np.random.default_rng(seed)
    z = rng.random(n) < 0.5
    x = rng.random(n) < 0.3 + 0.4 * z
    w = 2 * x + z + 2 * rng.normal(size=n)
    return pd.DataFrame({"z": z * 1, "x": x * 1, "w": w, "y": x + 0.5 * w + z + rng.normal(size=n)})


def coverage(bench):
    truth = pd.Series({"total": 2.6, "direct": 1, "indirect": 1, "spurious": 0.6})
    roles = {"sensitive": "x", "decision": "y", "confounders": "z", "mediators": "w", "reference": 0, "features": []}
    parts = [audit(routes(1000, seed), **roles).decomposition.xs(1) for seed in range(bench.draws or 1000)]
    for part, share in pd.DataFrame([(p.low <= truth) & (truth <= p.high) for p in parts]).mean().items():
        bench.report(f"coverage of the {part} part", share)


def times(bench):
    for n in (10_000, 1_000_000):
        rng, table = np.random.default_rng(0), routes(n, 0)
        table[[f"other{j}" for j in range(6)]] = rng.normal(size=(n, 6)).round(3)
        table["truth"], table["y"] = (rng.random((2, n)) < expit(table.y.to_numpy() - 2)) * 1
        roles = {"sensitive": "x", "decision": "y", "outcome": "truth", "confounders": "z", "mediators": "w"}
        seconds = bench.time(lambda t=table, r=roles: audit(t, **r), 1 + (n < 100_000))[0]
        bench.report(f"audit, {n:,} x 11: seconds", seconds)
        with tempfile.TemporaryDirectory() as folder:
            table.round(3).to_csv(file := Path(folder) / "table.csv", index=False)
            flags = [f"--{role}={name}" for role, name in (roles | {"report": Path(folder) / "a.html"}).items()]
            seconds = bench.time_command(sys.executable, "-m", "elsewise", "audit", file, *flags, repeats=1)
        bench.report(f"audit, {n:,} x 11: CSV to report, seconds", seconds)
