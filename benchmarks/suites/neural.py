"""Every neural method on IHDP, Jobs, Twins and ACIC, as one Markdown table; and TARNet's speed and memory.

Cases: table, ihdp (all 50 replications), text, speed, scale. Name methods beside a case to run only those.
``--draws`` sets the table's replications of IHDP, and those of the other data sets in proportion.
"""

import time
from itertools import islice

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.designs import as_data, rmse
from benchmarks.suites.who_benefits import acic, ihdp
from elsewise import estimators
from elsewise.core.catalogue import cards
from elsewise.datasets import news
from elsewise.evaluation import policy_risk

METHODS = {name: (name, {}) for name, card in cards().items() if card.family == "representation"}
METHODS |= {f"CFR-{each}": ("CFR", {"distance": each}) for each in ("kernel_mmd", "wasserstein", "mutual_information")}
# Out of sample, under the papers' own tuning and replications. docs/results.md names the sources.
PUBLISHED_COLUMNS = ["IHDP", "Jobs risk", "Jobs ATT", "Twins"]
PUBLISHED = {
    "BNN": (2.1, 0.24, 0.09, 0.309),
    "TARNet": (0.95, 0.21, 0.11, 0.313),
    "CFR": (0.78, 0.21, 0.08, 0.316),
    "CFR-wasserstein": (0.76, 0.21, 0.09, 0.309),
    "SITE": (0.656, 0.219, None, 0.311),
    "ACE": (0.541, 0.215, None, 0.301),
    "CEVAE": (2.6, 0.26, 0.03, None),
}


def jobs(bench):
    if (table := bench.table("jobs")) is not None:
        for _, rows in bench.table("jobs", "splits").merge(table, on="unit").groupby("replication"):
            roles = {"t": rows.treatment, "y": rows.employed, "randomised": rows.experimental == 1}
            yield rows.loc[:, "age":"hispanic_x_u74"].add_prefix("x_").assign(**roles, test=rows.split == "test")


def twins(bench):
    """One of each pair is hidden, as by Yoon, Jordon and van der Schaar (2018)."""
    for seed in range(10) if (table := bench.table("twins")) is not None else []:
        rng, x = np.random.default_rng(seed), table.loc[:, "dtotord":"adequacy"].add_prefix("x_")
        leaning = 1 / (1 + np.exp(-x.to_numpy() @ rng.uniform(-0.01, 0.01, x.shape[1]) - rng.normal(0, 0.01, len(x))))
        t = rng.random(len(x)) < leaning / (2 * leaning.mean())
        y, hidden = np.where(t, table.y1, table.y0), np.where(t, table.y0, table.y1)
        yield x.assign(t=1 * t, y=y, hidden=hidden, effect=1 * table.y1 - table.y0, test=rng.random(len(x)) < 0.2)


def scores(name, outcomes, test):
    effects = outcomes[1] - outcomes[0]
    if name == "Jobs":
        effects, test = effects[test.randomised], test[test.randomised]
        att = test.y[test.t == 1].mean() - test.y[test.t == 0].mean()
        return {"Jobs risk": policy_risk(effects, test.t, test.y), "Jobs ATT": abs(effects[test.t == 1].mean() - att)}
    found = {name: rmse(effects, test.effect)}
    if name == "Twins":
        found["Twins AUC"] = roc_auc_score(test.hidden, np.where(test.t, outcomes[0], outcomes[1]))
    return found


def results(bench, sources, methods):
    """A line per method and replication. The methods share each replication's data, and so its propensity model."""
    lines = []
    for name, frames in sources.items():
        for frame in frames:
            data, test = as_data(frame[frame.test == 0]), frame[frame.test == 1]
            for label in methods:
                method, settings = METHODS[label]
                fit = getattr(estimators, method)(n_jobs=bench.threads, **settings).fit(data)
                lines.append({"method": label} | scores(name, fit.outcomes(test), test))
    return pd.DataFrame(lines).groupby("method", sort=False)


def table(bench, methods):
    most = bench.draws or 20
    sources = {"IHDP": ihdp, "Jobs": jobs, "Twins": twins, "ACIC": acic}
    # The other data sets are four to fifteen times the size.
    counts = dict.fromkeys(sources, max(most // 20, 1)) | {"IHDP": most}
    found = results(bench, {name: islice(each(bench), counts[name]) for name, each in sources.items()}, methods)
    means = found.mean()
    means.insert(1, "IHDP median", found.IHDP.median())
    print(f"Replications: {counts}\n\n| Method | {' | '.join(means)} |\n|{' --- |' * (means.shape[1] + 1)}")
    for label, line in means.iterrows():
        published = dict(zip(PUBLISHED_COLUMNS, PUBLISHED.get(label, ()), strict=False))
        cells = [f"{value:.3f}" + (f" ({published[key]})" if published.get(key) else "") for key, value in line.items()]
        print(f"| {label} | {' | '.join(cells)} |")


def text(bench, reviews, methods):
    simulated = news(reviews.review)
    train, test = (simulated.take(rows) for rows in (reviews.index % 5 > 0, reviews.index % 5 == 0))
    data, truth = train.data(), test.truth.effect
    arms = train.table.groupby("treatment").outcome.mean()
    bench.report("reviews: root PEHE, difference in means", rmse(arms[1] - arms[0], truth))
    for method in methods:
        effects = getattr(estimators, method)(n_jobs=bench.threads).fit(data).effects(test.table).effect
        bench.report(f"reviews: root PEHE, {method}", rmse(effects, truth))


def speed(bench, frame):
    def fit():
        return estimators.TARNet().fit(as_data(frame[frame.test == 0])).effects(frame[frame.test == 1]).effect

    first, (seconds, effects) = bench.time(fit, 1)[0], bench.time(fit)
    peer = bench.peer("effects_tarnet.py", frame) or {}
    bench.report("TARNet on IHDP 1: seconds, first fit", first, peer.get("TARNet seconds"))
    bench.report("TARNet on IHDP 1: seconds, later fits", seconds, peer.get("TARNet seconds"))
    bench.report("TARNet on IHDP 1: root PEHE", rmse(effects, frame.effect[frame.test == 1]), peer.get("TARNet"))


def million_rows(threads):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1_000_000, 50)), copy=False).add_prefix("x")
    frame["t"], effect = rng.logistic(size=len(frame)) < frame.x0, 1 + np.tanh(frame.x1)
    frame["y"] = frame.t * effect + frame.x0 + frame.x2.abs() + rng.normal(size=len(frame))
    start = time.process_time()
    effects = estimators.TARNet(n_jobs=threads).fit(as_data(frame)).effects().effect
    return {"CPU seconds": time.process_time() - start, "root PEHE": rmse(effects, effect)}


def run(bench):
    named = [label for label in METHODS if label in bench.only]
    if bench.data is None:
        print("  skipped: all but scale need --data")
    if bench.data and bench.wants("table"):
        table(bench, named or METHODS)
    if bench.data and bench.wants("ihdp"):
        for label, found in results(bench, {"IHDP": ihdp(bench)}, named or ["TARNet", "CFR"]):
            bench.report(f"IHDP: {label}, mean root PEHE", found.IHDP.mean())
            bench.report(f"IHDP: {label}, median", found.IHDP.median())
    if bench.data and bench.wants("text"):
        text(bench, bench.table("fine_foods", "reviews"), ["CausalForest", "TARNet", "CFR", "CTAM"])
    if bench.data and bench.wants("speed"):
        speed(bench, next(ihdp(bench)))
    for name, value in bench.in_new_process(million_rows, bench.threads).items() if bench.wants("scale") else []:
        bench.report(f"1,000,000 x 50: {name}", value)
