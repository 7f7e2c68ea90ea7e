"""BART's milliseconds per sweep beside dbarts and bartz, and its posterior beside that of dbarts.

Cases: sweep, posterior.
"""

import numpy as np

from benchmarks.designs import as_data, rmse, speed_design
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.estimators import BART
from elsewise.estimators.bart.chain import Chain


def sweep_milliseconds(bench, frame, sweeps):
    """One chain of 200 trees, which has already made as many sweeps."""
    sample = as_data(frame).sample
    chain = Chain(BART()._model(Nuisances(sample)), sample.w, [0])
    return 1000 * bench.time(lambda: chain.advance(sweeps))[0] / sweeps


def run(bench):
    for n, sweeps in [(1000, 400), (20_000, 100)] if bench.wants("sweep") else []:
        ours = sweep_milliseconds(bench, frame := speed_design(n), sweeps)
        for peer, script in {"dbarts": "dbarts_sweep.R", "bartz": "bartz_sweep.py"}.items():
            bench.report(f"{n:,} rows: ms a sweep ({peer})", ours, (bench.peer(script, frame, sweeps) or {}).get("ms"))
    for seed in range(bench.draws or 2) if bench.wants("posterior") else []:
        frame = speed_design(1000, seed)
        seconds, effects = bench.time(lambda frame=frame: BART().fit(as_data(frame)).effects(), repeats=1)
        bench.report(f"draw {seed}: seconds for the whole fit", seconds)
        if theirs := bench.peer("dbarts_posterior.R", frame):
            mean, low, high = (np.array([effects[name], theirs[name]]) for name in ("effect", "low", "high"))
            truth = frame.effect.to_numpy()
            bench.report(f"draw {seed}: RMS gap between the posterior means", rmse(*mean))
            bench.report(f"draw {seed}: root PEHE", *(rmse(each, truth) for each in mean))
            bench.report(f"draw {seed}: coverage", *np.mean((low <= truth) & (truth <= high), axis=1))
            bench.report(f"draw {seed}: width", *np.mean(high - low, axis=1))
