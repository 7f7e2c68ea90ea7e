"""Counterfactual explanations: Adult beside DiCE, distance from a known optimum, causal constraints, and TDCFD."""

import pickle
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, early_stopping
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from elsewise.datasets import risk_network, simple_bn
from elsewise.structure import StructuralModel
from elsewise.trust import TDCFD, CounterfactualExplainer

NUMBERS = ["age", "hours_per_week"]
LEVELS = ["workclass", "education", "marital_status", "occupation", "race", "sex"]
IMMUTABLE = ["age", "race", "sex"]


def run(bench):
    for case in (adult, optimum, causal, risk, times):
        if bench.wants(case.__name__):
            case(bench)


def adult(bench):
    """Thirty refused people of the test split, under a forest on the eight features of DiCE's own example."""
    if (table := bench.table("adult")) is None:
        return
    table = table.dropna(subset=LEVELS).astype(dict.fromkeys(LEVELS, object))
    train, test = (table[table.split == part] for part in ("train", "test"))
    x, test = train[NUMBERS + LEVELS], test[NUMBERS + LEVELS]
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), LEVELS), remainder="passthrough")
    model = make_pipeline(encoder.set_params(sparse_threshold=0), RandomForestClassifier(100, random_state=0))
    model.fit(x, train.income_over_50k)
    rows = test[model.predict(test) == 0].sample(bench.draws or 30, random_state=0).reset_index(drop=True)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "model.pickle").write_bytes(pickle.dumps((model, rows.to_dict("list"))))
        peer = bench.peer("dice_random.py", x.assign(y=train.income_over_50k), file, ",".join(IMMUTABLE))
    explainer = CounterfactualExplainer(model, x, IMMUTABLE)
    with warnings.catch_warnings(action="ignore"):
        seconds, ours = bench.time(lambda: CounterfactualExplainer(model, x, IMMUTABLE).explain(rows))
        alone = bench.time(lambda: [explainer.explain(rows.loc[[row]]) for row in rows.index], 1)[0]
    bench.report("Adult: seconds a row, set-up included", seconds / len(rows), peer and peer["seconds"] / len(rows))
    bench.report("Adult: seconds a row, one row a call", alone / len(rows), peer and peer["seconds"] / len(rows))
    theirs = peer and pd.DataFrame(peer["lines"]).set_index("row")
    scores = [explainer.metrics(rows, lines) for lines in [ours, *[theirs] * bool(peer)]]
    for metric in scores[0].dropna().index:
        bench.report(f"Adult: {metric}", *(each[metric] for each in scores))


def optimum(bench):
    """For a linear model within bounds the nearest point is known: use up the best value for distance first."""
    for width in (10, 100):
        rng = np.random.default_rng(width)
        table, slopes = pd.DataFrame(rng.normal(size=(2000, width))).add_prefix("x"), rng.normal(size=width)
        model = LogisticRegression().fit(table, table @ slopes + rng.logistic(size=2000) > 0)
        rows, slopes = table[~model.predict(table)].head(20), model.coef_[0]
        scale = (table - table.median()).abs().median().to_numpy()
        order, least = np.argsort(-np.abs(slopes) * scale), []
        for row, margin in zip(rows.to_numpy(), model.decision_function(rows), strict=True):
            room = np.abs(np.where(slopes > 0, table.max(), table.min()) - row)[order]
            gains, costs = (np.cumsum([0, *each]) for each in (room * np.abs(slopes[order]), room / scale[order]))
            least.append(np.interp(-margin, gains, costs))
        explainer = CounterfactualExplainer(model, table, sparsity=0, plausibility=0)
        scores = explainer.metrics(rows, explainer.explain(rows, n=1), n=1)
        bench.report(f"{width} features: validity", scores.validity)
        bench.report(f"{width} features: distance over the least possible", scores.proximity / np.mean(least))


def causal(bench):
    table = simple_bn(5000).drop(columns="y")
    rows, axis = table.head(200), np.linspace(table.min(), table.max(), 200)
    x1, x2 = axis[:, 0, None], axis[:, 1]
    noise = rows.x3 - 10 - 10 * (rows.x1 + rows.x2) ** 2 / 180**2
    x3 = 10 + 10 * (x1 + x2) ** 2 / 180**2 + noise.to_numpy()[:, None, None]
    flips = (10.5 * x1 * x2 / 8100 + 10 > x3) != rows.eval("10.5 * x1 * x2 / 8100 + 10 > x3").to_numpy()[:, None, None]
    flips &= (table.x3.min() <= x3) & (x3 <= table.x3.max())
    bench.report("Simple-BN: rows that their causes can flip, on a grid", flips.any(axis=(1, 2)).mean())
    written = StructuralModel(equations={"x3": lambda x1, x2: 10 * (x1 + x2) ** 2 / 180**2})
    for name, graph in [("free", None), ("true equation", written), ("fitted graph", "x1 -> x3; x2 -> x3")]:
        explainer = CounterfactualExplainer(lambda x: expit(10.5 * x.x1 * x.x2 / 8100 + 10 - x.x3), table, causal=graph)
        with warnings.catch_warnings(action="ignore"):
            found = explainer.explain(rows, n=1)
        before, after = (x.x3 - 10 * (x.x1 + x.x2) ** 2 / 180**2 for x in (rows.loc[found.index], found))
        bench.report(f"Simple-BN, {name}: validity", explainer.metrics(rows, found, n=1).validity)
        bench.report(f"Simple-BN, {name}: x3 off its true mechanism", (after - before).abs().mean())


def risk_tables(bench):
    for n in (2000, 20_000):
        tables = (risk_network(n + 10_000, seed) for seed in range(1, 1 + (bench.draws or 5)))
        yield f"network {n:,}", [(t.iloc[:n], t.iloc[n:], "event") for t in tables]
    if (table := bench.table("adult")) is not None:
        parts = (table[table.split == part].drop(columns=["split", "fnlwgt"]) for part in ("train", "test"))
        yield "Adult", [(*parts, "income_over_50k")]
    if (table := bench.table("german_credit")) is not None:
        table["bad"] = 1 - table.pop("good_credit")
        splits = (train_test_split(table, test_size=0.3, random_state=seed) for seed in range(bench.draws or 5))
        yield "German credit", [(*parts, "bad") for parts in splits]


def risk(bench):
    """Held-out AUC and average precision. Boosting stops early on a fifth of the training rows."""
    for name, cases in risk_tables(bench):
        scores = []
        for train, test, target in cases:
            x, new, y = train.drop(columns=target), test.drop(columns=target), train[target]
            dummies = pd.get_dummies(pd.concat([x, new])).to_numpy(float)
            known, unknown = dummies[: len(x)], dummies[len(x) :]
            ours = TDCFD(n_jobs=bench.threads).fit(x, y)
            first, second, *targets = train_test_split(known, y, test_size=0.2, random_state=0)
            trees = LGBMClassifier(n_estimators=2000, learning_rate=0.05, num_leaves=15, verbosity=-1, n_jobs=1)
            line = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(known, y)
            with warnings.catch_warnings(action="ignore"):
                trees.fit(
                    first, targets[0], eval_set=[(second, targets[1])], callbacks=[early_stopping(50, verbose=False)]
                )
                chances = {"TDCFD": ours.predict_proba(new), "LightGBM": trees.predict_proba(unknown)}
            found = {}
            for method, each in (chances | {"logistic": line.predict_proba(unknown)}).items():
                found[f"{method} AUC"] = roc_auc_score(test[target], each[:, 1])
                found[f"{method} average precision"] = average_precision_score(test[target], each[:, 1])
            if causes := train.attrs.get("causes"):
                gains = pd.Series(trees.booster_.feature_importance("gain"), x.columns)
                for method, sizes in {"TDCFD": ours.importance_, "LightGBM": gains}.items():
                    found[f"{method} importance on non-causes"] = sizes.drop(causes).sum() / sizes.sum()
            scores.append(found)
        for what, value in pd.DataFrame(scores).mean().items():
            bench.report(f"{name}: {what}", value)


def times(bench):
    for n in (2000, 20_000, 200_000):
        table = risk_network(n)
        seconds = bench.time(lambda t=table: TDCFD().fit(t.drop(columns="event"), t.event), 1 + (n == 2000))[0]
        bench.report(f"TDCFD, {n:,} x 20: seconds", seconds)
    with tempfile.TemporaryDirectory() as folder:
        risk_network(20_000).to_csv(file := Path(folder) / "table.csv", index=False)
        command = [sys.executable, "-m", "elsewise", "explain", file, "--outcome", "event", "--rows", "0,1,2,3,4"]
        bench.report("explain, fitting 20,000 x 20, 5 rows: seconds", bench.time_command(*command, repeats=1))
