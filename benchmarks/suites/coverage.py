"""How often AIPW's 95% interval covers the truth, for the population that `analyze` would report."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import expit

import elsewise as ew
from benchmarks.designs import as_data
from elsewise.estimators import AIPW

ROWS = {"linear": 1000, "nonlinear": 1000, "weak_overlap": 1000, "rare_outcome": 3000, "clustered": 1000}
ROWS |= {"missing_outcomes": 1000, "small": 200}


def draw(design, n, rng):
    """The table, and each row's true effect and propensity."""
    x, noise = rng.normal(size=(n, 5)), rng.normal(size=n)
    score, baseline, effect = 0.6 * x[:, 0] - 0.4 * x[:, 1], x[:, 0] - x[:, 1] + x[:, 2], 1 + 0.5 * x[:, 0]
    cluster, urge = np.arange(n), rng.random(n)
    if design == "nonlinear":
        score = np.sin(1.5 * x[:, 0]) + 0.8 * (x[:, 1] > 0.5) + 0.4 * np.abs(x[:, 2]) - 0.6
        baseline = 1.5 * np.sin(1.5 * x[:, 0]) + (x[:, 1] > 0.5) + 0.5 * x[:, 2] ** 2 + x[:, 3] * x[:, 4]
    elif design == "weak_overlap":
        score = 4 * score
    elif design == "clustered":
        cluster = cluster // 10
        x[:, :2], urge, noise = x[cluster, :2], urge[cluster], noise + rng.normal(size=n)[cluster]
        score, baseline, effect = 0.6 * x[:, 0] - 0.4 * x[:, 1], x[:, 0] - x[:, 1] + x[:, 2], 1 + 0.5 * x[:, 0]
    t = urge < expit(score)
    y = baseline + t * effect + noise
    if design == "rare_outcome":
        untreated, treated = (expit(-4.5 + 0.6 * baseline + 0.5 * arm) for arm in (0, 1))
        y, effect = rng.random(n) < np.where(t, treated, untreated), treated - untreated
    elif design == "missing_outcomes":
        y = np.where(rng.random(n) < expit(1.2 + (1.2 * t - 0.6) * x[:, 2] - 0.4 * x[:, 0]), y, np.nan)
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y, cluster=cluster), effect, expit(score)


def widest_supported(data):
    for estimand in ("ate", "att", "ato"):
        if estimate := AIPW(estimand=estimand, n_jobs=1).fit(data).contrast().estimate:
            return estimate
    raise ew.OverlapError("No population is supported.")


def run(bench):
    for design, n in ROWS.items():
        if not bench.wants(design):
            continue
        _, effect, e = draw(design, 2_000_000, np.random.default_rng(0))
        truths = {
            name: np.average(effect, weights=w) for name, w in {"ate": None, "att": e, "ato": e * (1 - e)}.items()
        }
        covered, errors, reported = [], [], Counter()
        for seed in range(1, 1 + (bench.draws or 1000)):
            frame = draw(design, n, np.random.default_rng(seed))[0]
            try:
                estimate = widest_supported(as_data(frame, cluster="cluster"))
            except ew.DataError:
                reported["refused"] += 1
                continue
            reported[estimate.estimand] += 1
            covered.append(estimate.low < truths[estimate.estimand] < estimate.high)
            errors.append((estimate.value - truths[estimate.estimand]) / estimate.se)
        bench.report(f"{design}: coverage", np.mean(covered))
        print(f"    mean error {np.mean(errors):+.2f} SE, spread {np.std(errors):.2f} SE; {dict(reported)}")
