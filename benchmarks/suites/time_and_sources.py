"""Series, panels and several sources: known answers, false alarms, speed and memory."""

import time

import numpy as np
import pandas as pd
from scipy.special import expit

import elsewise as ew
from benchmarks.designs import as_data, rmse
from elsewise import estimators
from elsewise.datasets import staggered_panel


def series(seed, noise=1.0, drift=0.0, effect=0.0, n=100, n_spare=2):
    """The outcome follows one of several wandering controls. Its own level wanders by ``drift`` times the noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(100 + rng.normal(size=(n, 1 + n_spare)).cumsum(axis=0)).add_prefix("x")
    own = noise * (rng.normal(size=n) + drift * rng.normal(size=n).cumsum())
    return frame.assign(y=1.2 * frame.x0 + own + effect * (frame.index >= 0.7 * n), week=frame.index)


def as_series(frame, controls="all"):
    return ew.SeriesData(frame, time="week", outcome="y", start=0.7 * len(frame), controls=controls)


def site(seed, n, shift=0.0, bias=0.0):
    """The effect is 1 + x0, plus the site's ``bias``."""
    rng = np.random.default_rng(seed)
    x = rng.normal(shift, size=(n, 3))
    t = rng.random(n) < expit(0.6 * (x[:, 1] - shift))
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=t * (1 + x[:, 0] + bias) + 2 * x[:, 1] + rng.normal(size=n))


def domain(seed, n, centre):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 6)) + centre * np.array([1, 1, 1, 0, 0, 0])
    t, effect = rng.random(n) < expit(x[:, 3]), 2 * np.sin(x[:, 0]) + np.cos(x[:, 1])
    y = t * effect + np.sin(x[:, 2]) + x[:, 3] + 0.5 * rng.normal(size=n)
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y, effect=effect)


def known_answers(bench):
    if (states := bench.table("prop99")) is None:
        return
    panel = ew.PanelData(states, unit="state", time="year", treatment="treated", outcome="cigsale")
    methods = {
        "synthetic differences": estimators.SyntheticControl(),
        "plain differences": estimators.DifferenceInDifferences(),
    }
    for name, method in (
        methods | {"classic synthetic control": estimators.SyntheticControl(differences=False)}
    ).items():
        print(f"  Proposition 99, {name}: {method.fit(panel).estimate().in_words()}")
    roads = bench.table("seatbelts")
    start = roads.month[roads.law == 1].min()
    data = ew.SeriesData(roads, time="month", outcome="drivers", start=start, controls=["rear", "kms", "petrol_price"])
    print("  Seat belts:", *estimators.StructuralTimeSeries(seasons=12).fit(data).in_words())


def false_alarms(bench):
    for noise, drift in [(0.05, 0), (1, 0), (10, 0), (1, 0.1), (1, 0.5)]:
        method = estimators.StructuralTimeSeries(n_draws=1000)
        found = [method.fit(as_series(series(seed, noise, drift))).estimate() for seed in range(bench.draws or 1000)]
        bench.report(
            f"false alarms, noise {noise}, own drift {drift}", np.mean([each.p_value <= 0.05 for each in found])
        )
        assert all((each.p_value <= 0.05) == (each.low * each.high > 0) for each in found)


def speed(bench):
    frame = series(0, effect=5, n=200, n_spare=4)
    seconds, fit = bench.time(lambda: estimators.StructuralTimeSeries(n_draws=1000).fit(as_series(frame)), repeats=3)
    for script in ("bsts_causalimpact.py", "tf_causalimpact.py"):
        if peer := bench.peer(script, frame.drop(columns="week")):
            bench.report(f"200 periods, 5 controls: seconds ({script})", seconds, peer["seconds"])
            bench.report("effect (truth 5)", fit.estimate().value, peer["effect"])


def large_panel():
    start = time.process_time()
    fit = estimators.DifferenceInDifferences().fit(staggered_panel(50_000, 20, starts=range(2, 20)))
    return {"CPU seconds": time.process_time() - start, "effect at the start (truth 2)": fit.event_study.effect[0]}


def memory(bench):
    for name, value in bench.in_new_process(large_panel).items():
        bench.report(f"a million unit-periods: {name}", value)


def federation(bench):
    face, errors, weights, covered = estimators.FACE(), [], [], []
    for seed in range(bench.draws or 100):
        target = as_data(site([seed, 0], 300))
        others = {str(k): as_data(site([seed, k], 1000, 0.15 * k - 0.3, 2 * (k == 4))) for k in range(1, 5)}
        fit = face.fit(target, {name: face.summarize(data, face.invite(target)) for name, data in others.items()})
        errors.append([fit.estimate().value - 1, fit.sites.effect.iloc[0] - 1])
        weights.append(fit.sites.weight["4"])
        covered.append(fit.estimate().low < 1 < fit.estimate().high)
    bench.report("FACE: RMSE (the target alone)", *np.sqrt(np.mean(np.square(errors), axis=0)))
    bench.report("FACE: the biased site's mean weight", np.mean(weights))
    bench.report("FACE: coverage", np.mean(covered))


def continual(bench):
    errors = []
    for seed in range(bench.draws or 3):
        old, new, *tests = (domain([seed, k], 3000, centre) for k, centre in enumerate([-1.5, 1.5] * 2))
        first, both = estimators.CERL().fit(as_data(old)), as_data(pd.concat([old, new], ignore_index=True))
        fits = {"CERL": first.update(as_data(new)), "frozen": first, "retrained": estimators.CERL().fit(both)}
        fits["fine-tuned"] = estimators.CERL(memory=0, distillation=0).fit(as_data(old)).update(as_data(new))
        fits["CERL as published"] = estimators.CERL(rehearse=False).fit(as_data(old)).update(as_data(new))
        fits["CFR, retrained"] = estimators.CFR().fit(both)
        errors.append([[rmse(fit.effects(rows).effect, rows.effect) for rows in tests] for fit in fits.values()])
    for name, (on_old, on_new) in zip(fits, np.mean(errors, axis=0), strict=True):
        bench.report(f"{name}: root PEHE on the old domain", on_old)
        bench.report(f"{name}: root PEHE on the new domain", on_new)


def run(bench):
    for case in (known_answers, false_alarms, speed, memory, federation, continual):
        if bench.wants(case.__name__):
            case(bench)
