"""CausalForest beside grf and EconML at 20,000 x 20 with 500 trees, and alone at a million rows."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.designs import as_data, rmse, speed_design
from elsewise.core.encoding import Encoder
from elsewise.engines.trees.forest import grow_forest
from elsewise.estimators import CausalForest

TREES = 500


def with_nuisances_given(frame):
    x, units = frame.filter(regex="^x").to_numpy(), np.arange(len(frame))
    t, y = (frame.t - frame.propensity).to_numpy(), (frame.y - frame["mean"]).to_numpy()
    forest = grow_forest(x, Encoder.of_numbers(x), t[:, None], y, np.ones(len(y)), units, n_trees=TREES)
    effect, variance = forest.predict(x, units)
    return effect[:, 0], 1.96 * np.sqrt(variance[:, 0])


def on_defaults(frame):
    effects = CausalForest(n_trees=TREES).fit(as_data(frame)).effects()
    return effects.effect, effects.high - effects.effect


def whole_fit(n, threads):
    CausalForest(n_trees=8).fit(as_data(speed_design(500)))
    frame = speed_design(n)
    start = time.perf_counter()
    fit = CausalForest(n_trees=TREES, n_jobs=threads).fit(as_data(frame))
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "forest.ew")
        return {"seconds": seconds, "mb": path.stat().st_size / 1e6, "rmse": rmse(fit.effects().effect, frame.effect)}


def run(bench):
    for case, fit in {"given": with_nuisances_given, "defaults": on_defaults}.items():
        for seed in range(bench.draws or 1) if bench.wants(case) else []:
            frame = speed_design(20_000, seed)
            seconds, (effect, reach) = bench.time(lambda fit=fit, frame=frame: fit(frame))
            covered = np.mean(np.abs(effect - frame.effect) < reach)
            ours = {
                "seconds": seconds,
                "rmse": rmse(effect, frame.effect),
                "coverage": covered,
                "width": 2 * reach.mean(),
            }
            grf = bench.peer("grf_forest.R", frame, TREES, case) or {}
            for name, value in ours.items():
                bench.report(f"nuisances {case}, draw {seed}: {name} (grf)", value, grf.get(name))
            if case == "given" and not seed and bench.wants("econml"):
                for name, value in (bench.peer("econml_forest.py", frame, TREES) or {}).items():
                    bench.report(f"nuisances given: {name} (EconML)", ours[name], value)
    if bench.wants("scale"):
        small, large = (bench.in_new_process(whole_fit, n, bench.threads) for n in (100_000, 1_000_000))
        for name in large:
            bench.report(f"100,000 rows: {name}", small[name])
            bench.report(f"1,000,000 rows: {name}", large[name])
        bench.report("time for ten times the rows", large["seconds"] / small["seconds"])
