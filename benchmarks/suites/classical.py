"""The weighting and matching methods: coverage, LaLonde, NHEFS, and what each learned method's own part gains."""

import numpy as np
import pandas as pd
from scipy.special import expit

import elsewise as ew
from benchmarks.designs import as_data, rmse
from elsewise import estimators as e

WITH_INTERVALS = {
    "RegressionAdjustment": e.RegressionAdjustment(),
    "TMLE": e.TMLE(),
    "DoubleML": e.DoubleML(),
    "DoubleML, lasso": e.DoubleML(selection="lasso"),
    "IPW": e.IPW(),
    "EntropyBalancing": e.EntropyBalancing(),
    "CBPS": e.CBPS(),
    "CBPS, over-identified": e.CBPS(method="over"),
    "D2VD": e.D2VD(),
    "Stratification": e.Stratification(),
    "Nearest, propensity": e.NearestNeighborMatching(),
    "Nearest, propensity, uncorrected": e.NearestNeighborMatching(bias_correction=False),
    "Nearest, Mahalanobis": e.NearestNeighborMatching(distance="mahalanobis"),
    "Nearest, Euclidean, 4 neighbours": e.NearestNeighborMatching(distance="euclidean", n_neighbors=4),
    "Nearest, prognostic": e.NearestNeighborMatching(distance="prognostic"),
    "Nearest, without replacement": e.NearestNeighborMatching(replace=False),
    "OptimalMatching": e.OptimalMatching(),
    "KernelMatching": e.KernelMatching(),
    "KernelMatching, local linear": e.KernelMatching(local_linear=True),
}
OTHERS = {
    "Stratification, coarsened": e.Stratification(by="coarsened"),
    "DCB": e.DCB(),
    "RNNM": e.RNNM(),
    "HSICMatching": e.HSICMatching(),
    "BNRMatching": e.BNRMatching(),
}
NHEFS_COVARIATES = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
NHEFS_TERMS = "sex + race + C(education) + C(exercise) + C(active) + " + " + ".join(
    f"{name} + I({name}**2)" for name in ["age", "smokeintensity", "smokeyrs", "wt71"]
)


def run(bench):
    for case in (coverage, lalonde, nhefs, ablations):
        if bench.wants(case.__name__):
            case(bench)


def linear(n, rng):
    """A logistic score and a linear outcome, with an effect that varies. The naive contrast is about 0.9 too high."""
    x = rng.normal(size=(n, 5))
    chance, effect = expit(0.6 * x[:, 0] - 0.4 * x[:, 1] - 1), 1 + 0.5 * x[:, 0]
    t = rng.random(n) < chance
    y = x[:, 0] - x[:, 1] + x[:, 2] + t * effect + rng.normal(size=n)
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y, effect=effect, chance=chance)


def coverage(bench):
    everyone = linear(2_000_000, np.random.default_rng(0))
    p = everyone.chance
    truths = {k: np.average(everyone.effect, weights=w) for k, w in {"ate": None, "att": p, "ato": p * (1 - p)}.items()}
    methods = WITH_INTERVALS | {
        "IPW, ato": e.IPW(estimand="ato"),
        "Nearest, propensity, ate": e.NearestNeighborMatching(estimand="ate"),
    }
    found = {name: [] for name in methods}
    for seed in range(1, 1 + (bench.draws or 1000)):
        data = as_data(linear(1000, np.random.default_rng(seed)))
        for name, estimator in methods.items():
            estimate = estimator.clone(n_jobs=1).fit(data).estimate()
            truth = truths[estimate.estimand]
            found[name].append((estimate.low < truth < estimate.high, estimate.value - truth, estimate.se))
    for name, rows in found.items():
        covered, errors, ses = np.array(rows).T
        bench.report(f"{name}: coverage", covered.mean())
        print(f"    bias {errors.mean():+.3f}, spread {errors.std():.3f}, mean SE {ses.mean():.3f}")


def lalonde(bench):
    if (trial := bench.table("lalonde", "nsw_dehejia_wahba")) is None:
        return
    roles = {"treatment": "treat", "outcome": "re78", "covariates": "all"}
    print("  experiment:", e.DifferenceInMeans().fit(ew.CausalData(trial, **roles)).estimate().in_words())
    for survey in ("psid", "cps"):
        frame = pd.concat([trial[trial.treat == 1], bench.table("lalonde", f"{survey}_controls")], ignore_index=True)
        data = ew.CausalData(frame, **roles)
        for name, estimator in ({"Unadjusted": e.DifferenceInMeans()} | WITH_INTERVALS | OTHERS).items():
            for_treated = estimator.clone(estimand="att") if "att" in estimator.card.estimands else estimator
            try:
                estimate = for_treated.fit(data).estimate()
                print(f"  {survey} {name:36}{estimate.estimand} {estimate.in_words()}", *estimate.notes)
            except ew.ElsewiseError as error:
                print(f"  {survey} {name:36}refused: {error}")


def nhefs(bench):
    if (frame := bench.table("nhefs")) is None:
        return
    data = ew.CausalData(frame, treatment="qsmk", outcome="wt82_71", covariates=NHEFS_COVARIATES)
    for estimator in (e.IPW(terms=NHEFS_TERMS), e.RegressionAdjustment(terms=f"{NHEFS_TERMS} + qsmk:smokeintensity")):
        estimate = estimator.fit(data).estimate()
        bench.report(f"NHEFS, {estimator.card.name}: {estimate.in_words()}", estimate.value)


def ablations(bench):
    """The root mean squared error of each method, and of the simpler ones that it should beat. Every effect is 1."""
    plain = {"bias_correction": False}
    euclidean = e.NearestNeighborMatching(distance="euclidean", **plain)
    studies = {
        kang_schafer: {
            "CBPS": e.CBPS(estimand="ate"),
            "CBPS, over-identified": e.CBPS(estimand="ate", method="over"),
            "EntropyBalancing": e.EntropyBalancing(estimand="ate"),
            "IPW": e.IPW(),
        },
        adjusters: {"D2VD": e.D2VD(), "IPW": e.IPW()},
        wide: {"DCB": e.DCB(), "EntropyBalancing": e.EntropyBalancing(), "IPW": e.IPW(estimand="att")},
        traits: {"RNNM": e.RNNM(**plain), "one projection": e.RNNM(n_projections=1, **plain), "Euclidean": euclidean},
        curved: {
            "HSICMatching": e.HSICMatching(**plain),
            "BNRMatching": e.BNRMatching(**plain),
            "BNRMatching, no balance": e.BNRMatching(balance=(0,), **plain),
            "Euclidean": euclidean,
        },
    }
    for design, methods in studies.items():
        draws = [as_data(draw(design, seed)) for seed in range(bench.draws or 20)]
        for name, estimator in methods.items():
            values = []
            for data in draws:
                try:
                    values.append(estimator.fit(data).estimate().value)
                except ew.ElsewiseError:
                    continue
            bench.report(f"{design.__name__}: {name}, {len(values)} answers", rmse(values, 1) if values else np.nan)


def kang_schafer(rng):
    z = rng.normal(size=(4, 1000))
    seen = [np.exp(z[0] / 2), z[1] / (1 + np.exp(z[0])), (z[0] * z[2] / 25 + 0.6) ** 3, (z[1] + z[3] + 20) ** 2]
    return np.transpose(seen), [-1, 0.5, -0.25, -0.1] @ z, [27.4, 13.7, 13.7, 13.7] @ z


def adjusters(rng):
    x = rng.normal(size=(2000, 50))
    return x, 0.5 * x[:, :5].sum(axis=1), 0.5 * x[:, :5].sum(axis=1) + 2 * x[:, 5:15].sum(axis=1)


def wide(rng):
    x = rng.normal(size=(1000, 50))
    return x, 0.25 * x[:, :40].sum(axis=1), x[:, :10] @ np.arange(10) / 2


def traits(rng):
    u = rng.normal(size=(1000, 3))
    return u @ rng.normal(size=(3, 200)) + 0.5 * rng.normal(size=(1000, 200)), u[:, 0] - 1, u.sum(axis=1)


def curved(rng):
    x = rng.normal(size=(1000, 20))
    return x, 0.7 * (x[:, 0] + x[:, 1]) - 0.5, 2 * x[:, 0] + np.exp(x[:, 1].clip(max=2))


def draw(design, seed):
    """A design gives covariates, log odds of treatment and a baseline outcome."""
    x, logit, baseline = design(rng := np.random.default_rng(seed))
    t = rng.random(len(x)) < expit(logit)
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=baseline + t + rng.normal(size=len(x)))
