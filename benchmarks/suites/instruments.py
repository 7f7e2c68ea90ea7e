"""Instruments and mediators. Cases: real, 2sls, dml, coverage."""

from functools import partial

import numpy as np

import elsewise as ew
from benchmarks.designs import as_data, speed_design
from elsewise.estimators import DoubleMLIV, FrontDoor, Mediation, TwoStageLeastSquares
from tests.estimators.test_mediators_and_instruments import dosed, encouraged, fit, front_door, mediated

CARD = ["exper", "expersq", "black", "smsa", "south", "smsa66", *(f"reg66{k}" for k in range(2, 10))]
PENSION = ["age", "inc", "fsize", "educ", "db", "marr", "twoearn", "pira", "hown"]


def offers(n):
    """The speed design, with its treatment as an offer that only some follow. Compliers gain 2."""
    frame, keen = speed_design(n), np.random.default_rng(1).normal(size=n)
    t = np.where(keen > 1, 1, frame.t * (keen > -1))
    y = frame.y - (frame.t - 0.5) * frame.effect + 2 * t + keen
    return frame.filter(regex="^x").assign(z=frame.t, t=t, y=y).round(4)


def run(bench):
    for name, kind, treatment, outcome, instrument, covariates in [
        ("card", TwoStageLeastSquares, "educ", "lwage", "nearc4", CARD),
        ("pension_401k", DoubleMLIV, "p401", "net_tfa", "e401", PENSION),
    ]:
        if bench.wants("real") and (table := bench.table(name)) is not None:
            roles = {"treatment": treatment, "outcome": outcome, "covariates": covariates, "instruments": [instrument]}
            found = kind().fit(ew.CausalData(table, **roles))
            print(f"  {name}: {found.estimate().value:.6g}, se {found.estimate().se:.4g}, F {found.first_stage_f:.1f}")
    for case, kind, n in [("2sls", TwoStageLeastSquares, 1_000_000), ("dml", DoubleMLIV, 200_000)]:
        if bench.wants(case):
            frame = offers(n)
            seconds, found = bench.time(lambda k=kind, f=frame: k().fit(as_data(f, instruments=["z"])).estimate())
            peer = bench.peer("instruments_python.py", frame, case) or {}
            bench.report(f"{kind.__name__}, {n:,} x 20: seconds with checks", seconds, peer.get("seconds"))
            if kind is TwoStageLeastSquares:
                alone, _ = bench.time(partial(kind().fit, as_data(frame, instruments=["z"])))
                bench.report("seconds of the fit alone", alone, peer.get("seconds"))
            bench.report("value (truth 2)", found.value, peer.get("value"))
            bench.report("standard error", found.se, peer.get("se"))
    if bench.wants("coverage"):
        coverage(bench, bench.draws or 1000)


def coverage(bench, draws):
    cases = {
        "2SLS": lambda seed: [(fit(TwoStageLeastSquares, dosed(1000, seed)).estimate(), 2)],
        "2SLS, weak": lambda seed: [(fit(TwoStageLeastSquares, dosed(1000, seed, 0.05)).estimate(), 2)],
        "DoubleMLIV": lambda seed: [(fit(DoubleMLIV, encouraged(1000, seed)).estimate(), 2)],
        "FrontDoor": lambda seed: [(fit(FrontDoor, front_door(1000, seed)).estimate(), 2)],
        "Mediation: direct, indirect": lambda seed: [
            ((f := fit(Mediation, mediated(1000, seed))).direct, 1),
            (f.indirect, 3),
        ],
    }
    for name, case in cases.items():
        covered = [[part.low <= truth <= part.high for part, truth in case(seed)] for seed in range(draws)]
        for rate in np.mean(covered, axis=0):
            bench.report(f"{name}: coverage in {draws} draws", rate)
