"""Nearest neighbours beside MatchIt (time, and whether the matches agree), and at 2 million rows."""

import time

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.designs import as_data, speed_design
from elsewise.estimators import RNNM, NearestNeighborMatching

# Rows, our settings, and MatchIt's arguments.
CASES = {
    "mahalanobis": (20_000, {"distance": "mahalanobis"}, ["mahalanobis", "replace"]),
    "propensity": (200_000, {}, ["glm", "replace"]),
    "greedy": (200_000, {"replace": False, "caliper": 0.2}, ["glm", "once", 0.2]),
}


def run(bench):
    for case, (n, settings, arguments) in CASES.items():
        if bench.wants(case):
            beside_matchit(bench, case, speed_design(n), NearestNeighborMatching(**settings), arguments)
    for case in ("long", "campaign"):
        if bench.wants(case):
            for name, value in bench.in_new_process(at_scale, case, bench.threads).items():
                bench.report(f"{case}: {name}", value)


def beside_matchit(bench, case, frame, estimator, arguments):
    peer = bench.peer("matchit.R", frame, *arguments) or {}
    seconds, fit = bench.time(lambda: estimator.fit(as_data(frame)), 3)
    bench.report(f"{case}: seconds, from the frame to the interval", seconds, peer.get("seconds"))
    if peer:
        ours = fit.matches.groupby("unit").match.first().reindex(frame.index[frame.t == 1], fill_value=-1)
        bench.report(f"{case}: share of matches that agree", np.mean(ours == peer["matches"]))


def at_scale(case, threads):
    frame = speed_design(2_000_000) if case == "long" else campaign(2_000_000, 200)
    start = time.perf_counter()
    estimator = (NearestNeighborMatching if case == "long" else RNNM)(n_jobs=threads)
    value = estimator.fit(as_data(frame)).estimate().value
    return {"seconds": time.perf_counter() - start, "value": value, "truth": frame.effect[frame.t == 1].mean()}


def campaign(n, width):
    """Three hidden traits drive every column, the outcome, and who is among the 5% that get the e-mail."""
    rng = np.random.default_rng(0)
    traits, x = rng.normal(size=(3, n)), np.empty((width, n))
    for column in x:
        column[:] = rng.normal(size=3) @ traits + 0.5 * rng.normal(size=n)
    t = rng.random(n) < expit(traits[0] - 3.4)
    frame = pd.DataFrame(x.T, columns=[f"x{j:03}" for j in range(width)], copy=False)
    frame["t"], frame["y"], frame["effect"] = t, traits.sum(axis=0) + t + rng.normal(size=n), 1.0
    return frame
