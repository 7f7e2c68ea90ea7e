"""AutoEffect's error, interval coverage and time, on simulated designs, IHDP and ACIC.

Cases: designs, ihdp, acic, nhefs, scale. Name ``peers`` beside them to run grf, dbarts, EconML and TARNet too.
"""

import time

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.designs import as_data, rmse, speed_design
from elsewise import estimators

N_TEST = 500
PEER_SCRIPTS = ["effects_r.R", "effects_econml.py"]


def friedman(x):
    u = expit(1.7 * x)
    return np.sin(np.pi * u[0] * u[1]) + 2 * (u[2] - 0.5) ** 2 + u[3] + 0.5 * u[4]


def mild(x):
    return expit(0.6 * x[0] - 0.4 * x[3])


def steps(x):
    return 2.0 * (x[0] > 0) + 1.5 * (x[2] > 0.5) * (x[3] < 0.3) - (x[4] > -0.6)


# Each design is (training rows, columns, propensity, untreated mean, effect), on standard normal columns.
DESIGNS = {
    "no effect": (1000, 10, mild, lambda x: 2 * friedman(x), lambda x: 0 * x[0]),
    "constant": (1000, 10, mild, lambda x: 2 * np.logaddexp(0, x[0] + x[1] + x[2]), lambda x: 1 + 0 * x[0]),
    "linear": (1000, 10, mild, lambda x: x[:6].sum(axis=0) / 2, lambda x: 1 + 0.5 * x[0] - 0.5 * x[6]),
    "smooth": (1000, 10, mild, lambda x: 2 * friedman(x), lambda x: np.sin(1.5 * x[0]) + np.logaddexp(0, x[5])),
    "stepwise": (1000, 10, mild, steps, lambda x: 2.0 * (x[1] > 0.4) - (x[0] > 0) * (x[5] > 0)),
    "interaction": (2000, 6, mild, lambda x: x[0] * x[3], lambda x: (1 + expit(6 * x[0])) * (1 + expit(6 * x[1]))),
    "sparse": (1000, 200, mild, lambda x: x[0] + np.abs(x[1]) + x[3], lambda x: 1 + np.maximum(x[2], 0) + (x[0] > 0)),
    "strong confounding": (
        1000, 10, lambda x: 0.03 + 0.94 * expit(4 * (friedman(x) - 1.45)), lambda x: 4 * friedman(x),
        lambda x: 0.5 + 0.5 * np.tanh(x[1]),
    ),
    "rare treatment": (2000, 10, lambda x: expit(0.5 * x[0] - 3), steps, lambda x: 1 + np.maximum(x[1], -0.5)),
    "heavy tails": (1000, 10, mild, lambda x: 2 * friedman(x), lambda x: 1 + np.tanh(2 * x[1])),
    "binary outcome": (2000, 10, mild, lambda x: friedman(x) - 2, lambda x: 0.5 + (x[1] > 0) - 0.5 * x[5]),
    "unrelated arms": (
        1000, 6, mild, lambda x: np.maximum(x[0] + x[1], x[2]), lambda x: np.abs(x[3] + x[4]) - np.maximum(x[0], x[2])
    ),
    "weak signal": (1000, 10, lambda x: 0.5 + 0 * x[0], lambda x: 0.3 * x[0], lambda x: 0.2 + 0.3 * (x[1] > 0)),
    "200 rows": (200, 5, mild, lambda x: x[0] + np.abs(x[2]), lambda x: 1 + np.tanh(x[1])),
}  # fmt: skip


def simulated(name, seed):
    n, width, propensity, untreated, effect = DESIGNS[name]
    rng = np.random.default_rng([seed, list(DESIGNS).index(name)])
    x = rng.normal(size=(width, n + N_TEST))
    t = rng.random(n + N_TEST) < propensity(x)
    low, high = untreated(x), untreated(x) + effect(x)
    if name == "binary outcome":
        low, high = expit(low), expit(high)
        y = rng.random(len(t)) < np.where(t, high, low)
    else:
        y = np.where(t, high, low) + rng.standard_t(2.5 if name == "heavy tails" else 1e6, len(t))
    frame = pd.DataFrame(x.T, columns=[f"x{j:03}" for j in range(width)])
    return frame.assign(t=1 * t, y=1 * y, effect=high - low, test=1 * (np.arange(len(t)) >= n))


def with_truth(covariates, rows, test):
    return covariates.assign(t=rows.treatment, y=rows.y_factual, effect=rows.mu1 - rows.mu0, test=1 * test)


def ihdp(bench):
    if (table := bench.table("ihdp")) is not None:
        for _, rows in table.groupby("replication"):
            yield with_truth(rows.loc[:, "bw":"was"].add_prefix("x_"), rows, rows.split == "test")


def acic(bench):
    if (covariates := bench.table("acic2016", "covariates")) is not None:
        for _, rows in bench.table("acic2016", "outcomes").merge(covariates, on="unit").groupby("instance"):
            yield with_truth(rows.filter(regex="^x_"), rows, rows.unit % 10 == 0)


def ours(bench, frame, method="AutoEffect"):
    train, test = frame[frame.test == 0], frame[frame.test == 1]
    seconds, found = bench.time(lambda: getattr(estimators, method)().fit(as_data(train)).effects(test), repeats=1)
    scores = {"root PEHE": rmse(found.effect, test.effect), "seconds": seconds}
    if "low" in found:
        scores |= {
            "coverage": test.effect.between(found.low, found.high).mean(),
            "width": (found.high - found.low).mean(),
        }
    return scores


def peers(bench, frame, scripts=PEER_SCRIPTS):
    """Each peer's root PEHE, and its seconds under "NAME seconds"."""
    numeric = pd.get_dummies(frame, dtype=int)
    return {name: value for script in scripts for name, value in (bench.peer(script, numeric) or {}).items()}


def compare(bench, case, frames, scripts=PEER_SCRIPTS, most_for_peers=None):
    if not (frames := list(frames)):
        return
    found = pd.DataFrame(ours(bench, frame) for frame in frames)
    for name, value in found.mean().items():
        bench.report(f"{case}: {name}", value)
    bench.report(f"{case}: median root PEHE", found["root PEHE"].median())
    if "peers" in bench.only:
        same = found[:most_for_peers].mean()
        for name, value in pd.DataFrame(peers(bench, f, scripts) for f in frames[:most_for_peers]).mean().items():
            bench.report(f"{case}: {name}", same["seconds" if name.endswith("seconds") else "root PEHE"], value)


def whole_fit(n, threads):
    frame = speed_design(n)
    start = time.perf_counter()
    effects = estimators.AutoEffect(n_jobs=threads).fit(as_data(frame)).effects()
    covered = frame.effect.between(effects.low, effects.high).mean()
    return {"seconds": time.perf_counter() - start, "rmse": rmse(effects.effect, frame.effect), "coverage": covered}


def run(bench):
    ours(bench, simulated("200 rows", 0))
    for name in DESIGNS if bench.wants("designs") else []:
        compare(bench, name, (simulated(name, seed) for seed in range(bench.draws or 3)))
    if bench.wants("ihdp"):
        compare(bench, "IHDP", ihdp(bench), ["effects_tarnet.py"], 1)
    if bench.wants("acic"):
        compare(bench, "ACIC", acic(bench), ["effects_r.R"], 1)
    if bench.wants("nhefs") and (table := bench.table("nhefs")) is not None:
        usual = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
        frame = table[usual].add_prefix("x_").assign(t=table.qsmk, y=table.wt82_71)
        bench.report("NHEFS: seconds", bench.time(lambda: estimators.AutoEffect().fit(as_data(frame)))[0])
    for n in (100_000, 1_000_000) if bench.wants("scale") else []:
        for name, value in bench.in_new_process(whole_fit, n, bench.threads).items():
            bench.report(f"{n:,} rows: {name}", value)
