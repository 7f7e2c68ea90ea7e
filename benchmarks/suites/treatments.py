"""Treatments beyond yes or no. Cases: vcnet, coverage, memory, waves, arms, paths, graphs, esol, airline."""

import time
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd

import elsewise as ew
from benchmarks.designs import as_data, rmse, speed_design
from elsewise import datasets, estimators

# Defaults were chosen on seeds below this one.
FIRST_SEED = 100


def run(bench):
    cases = [(vcnet, 20), (coverage, 200), (memory, 1), (waves, 1), (arms, 3), (paths, 1), (graphs, 1), (esol, 1)]
    for case, draws in [*cases, (airline, 1)]:
        if bench.wants(case.__name__):
            case(bench, range(FIRST_SEED, FIRST_SEED + (bench.draws or draws)))


def compare(bench, what, methods, error, seeds):
    """Each method's mean error over the seeds."""
    for name, method in methods.items():
        errors = [error(method.clone(n_jobs=bench.threads), seed) for seed in seeds]
        bench.report(f"{what}: {name}", np.mean(errors))
        if len(errors) > 5:
            bench.report("  its standard error", np.std(errors, ddof=1) / np.sqrt(len(errors)))


def truth_at(simulated, treatments):
    return np.column_stack([simulated.outcome_at(simulated.table, each) for each in treatments])


def pairwise_error(errors, weights=None):
    """The root mean squared error of an effect, over rows and over pairs of different treatments."""
    weights = np.ones_like(errors) if weights is None else weights
    pairs = weights[:, :, None] * weights[:, None] * (1 - np.eye(errors.shape[1]))
    return np.sqrt(np.sum(pairs * (errors[:, :, None] - errors[:, None]) ** 2) / pairs.sum())


def vcnet(bench, seeds):
    def error(method, seed):
        train, test = datasets.dose_curve(random_state=seed), datasets.dose_curve(200, random_state=seed + 10_000)
        doses = test.table.treatment.clip(train.table.treatment.min(), train.table.treatment.max())
        return rmse(method.fit(train.data()).response(doses, test.table).value, test.response(doses)) ** 2

    methods = {name: getattr(estimators, name)() for name in ("VCNet", "DRNet", "DoseResponse")}
    compare(bench, "curve MSE", methods | {"VCNet, no targeting": estimators.VCNet(targeting=0)}, error, seeds)


def coverage(bench, seeds):
    doses = np.linspace(0.05, 0.95, 19)
    for design in (datasets.dose_curve, datasets.dose_waves):
        truth, pointwise, whole = design(200_000, random_state=99).response(doses), [], []
        for seed in seeds:
            fit = estimators.DoseResponse(n_jobs=bench.threads).fit(design(500, random_state=seed).data())
            inside = doses.clip(*fit.response().dose.iloc[[0, -1]])
            for found, simultaneous in [(pointwise, False), (whole, True)]:
                curve = fit.response(inside, simultaneous=simultaneous)
                found.append((curve.low <= truth) & (truth <= curve.high))
        bench.report(f"{design.__name__}: pointwise coverage", np.mean(pointwise))
        bench.report("  of the whole curve", np.all(whole, axis=1).mean())
        print("    by dose:", np.mean(pointwise, axis=0).round(2).tolist())


def million_rows(threads):
    frame, rng = speed_design(1_000_000), np.random.default_rng(1)
    frame["t"] = 2 * frame.propensity + rng.normal(size=len(frame))
    frame["y"] = np.sin(frame.t) * frame.effect + 3 * frame.propensity + rng.normal(size=len(frame))
    start, doses = time.process_time(), np.linspace(-1, 3, 21)
    curve = estimators.DoseResponse(n_jobs=threads).fit(as_data(frame)).response(doses)
    truth = np.sin(doses) * frame.effect.mean() + 3 * frame.propensity.mean()
    return {"cpu_seconds": time.process_time() - start, "curve_rmse": rmse(curve.value, truth)}


def memory(bench, seeds):
    for name, value in bench.in_new_process(million_rows, bench.threads).items():
        bench.report(f"DoseResponse, 1,000,000 x 20: {name}", value)


def waves(bench, seeds):
    def error(method, seed):
        simulated, doses = datasets.dose_waves(n_covariates=100, random_state=seed), np.linspace(0.05, 0.95, 19)
        return rmse(method.fit(simulated.data()).curves(simulated.table, doses), truth_at(simulated, doses))

    methods = {"DRNet": estimators.DRNet(), "one interval": estimators.DRNet(n_intervals=1, repeat_dose=False)}
    compare(bench, "per-row RMSE", methods | {"VCNet": estimators.VCNet()}, error, seeds)


def arms(bench, seeds):
    def error(method, seed):
        simulated = datasets.many_arms(n_covariates=30, random_state=seed)
        return pairwise_error(
            method.fit(simulated.data()).outcomes(simulated.table).to_numpy() - truth_at(simulated, range(4))
        )

    methods = {name: getattr(estimators, name)() for name in ("TARNet", "PerfectMatch", "MTAL")}
    methods |= {
        "MTAL, no penalty": estimators.MTAL(lasso=0, ridge=0),
        "MTAL, no adversary": estimators.MTAL(adversary=0),
    }
    compare(bench, "pairwise PEHE", methods, error, seeds)


def paths(bench, seeds):
    def error(method, seed):
        simulated = datasets.treatment_paths(random_state=seed)
        table = simulated.table.assign(arm=lambda rows: 6 * rows.stage1 + 3 * rows.stage2 + rows.stage3)
        as_arms = {"treatment": "arm", "treatment_type": "arms"} if isinstance(method, estimators.TARNet) else {}
        outcomes = method.fit(ew.CausalData(table, **simulated.roles | as_arms)).outcomes(table).to_numpy()
        rarest = np.argsort(np.bincount(table.arm))[:4]
        return rmse(outcomes[:, rarest], truth_at(simulated, product([0, 1], [0, 1], [0, 1, 2]))[:, rarest])

    methods = {"SequentialPaths": estimators.SequentialPaths(), "TARNet": estimators.TARNet()}
    methods["no self-supervision"] = estimators.SequentialPaths(stage=0, path=0, reconstruction=0)
    compare(bench, "RMSE of rare paths", methods, error, seeds)


def structured(bench, what, treatments, data, rows, truth, chances):
    """Errors over each new row's six likeliest treatments, and over those that no training row got."""
    likeliest = np.argsort(-chances, axis=1)[:, :6]
    unseen = np.setdiff1d(list(treatments), data.sample.schema.treatment.keys)[:50]
    method = estimators.SIN(treatments=treatments, n_networks=2, max_steps=1500, n_jobs=bench.threads)
    predictions = {"zero": 0.0} | {
        name: method.clone(orthogonal=orthogonal).fit(data).outcomes(rows)
        for name, orthogonal in {"SIN": True, "plain regression": False}.items()
    }
    for name, predicted in predictions.items():
        errors = np.asarray(predicted) - truth
        found = pairwise_error(*(np.take_along_axis(each, likeliest, 1) for each in (errors, chances)))
        bench.report(f"{what}, likeliest: {name}", found)
        bench.report(f"{what}, unseen: {name}", pairwise_error(errors[:, unseen]))


def graphs(bench, seeds):
    for seed in seeds:
        world = datasets.small_world(1500, random_state=seed)
        truth, chances = truth_at(world, world.treatments)[1000:], world.truth.to_numpy()[1000:]
        data, rows = world.take(range(1000)).data(), world.table[1000:]
        structured(bench, "small world", world.treatments, data, rows, truth, chances)


def esol(bench, seeds):
    """Real molecules, and simulated rows whose outcome follows the measured solubility. A fifth are never given."""
    if (molecules := bench.table("esol", "graphs")) is None:
        return
    treatments = {key: nx.Graph() for key in molecules.graph}
    for atom in bench.table("esol", "nodes").to_dict("records"):
        treatments[atom.pop("graph")].add_node(atom.pop("node"), **atom)
    for bond in bench.table("esol", "edges").itertuples():
        treatments[bond.graph].add_edge(bond.source, bond.target)
    solubility = ((values := molecules.log_solubility.to_numpy()) - values.mean()) / values.std()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame(x := rng.normal(size=(5000, 10))).add_prefix("x")
        chances = np.exp(np.outer(x[:, 0] / 2, solubility)) * (rng.random(len(solubility)) < 0.8)
        chances /= chances.sum(axis=1, keepdims=True)
        truth = np.outer(2 + x[:, 1], solubility) + 10 * (x[:, :1] + np.sin(x[:, 2:3]))
        rows["t"] = [rng.choice(len(solubility), p=line) for line in chances]
        rows["y"] = truth[np.arange(len(x)), rows.t] + rng.normal(size=len(x))
        data = as_data(rows[:4500], treatment_type="structured")
        structured(bench, "ESOL", treatments, data, rows[4500:], truth[4500:], chances[4500:])


def airline(bench, seeds):
    def error(method, seed):
        train, test = datasets.airline_demand(random_state=seed), datasets.airline_demand(1000, random_state=99)
        prices = np.linspace(*train.table.treatment.quantile([0.025, 0.975]), 20)
        fit = method.fit(train.data() if method.card.assumes == "instrument" else train.data(instruments=None))
        if hasattr(fit, "curves"):
            return rmse(fit.curves(test.table, prices), truth_at(test, prices)) ** 2
        slope, design = fit.estimate().value, lambda rows: rows[["time", "customer"]].assign(one=1).to_numpy(float)
        rest = np.linalg.lstsq(design(train.table), train.table.outcome - slope * train.table.treatment)[0]
        return rmse((design(test.table) @ rest)[:, None] + slope * prices, truth_at(test, prices)) ** 2

    methods = {name: getattr(estimators, name)() for name in ("DeepIV", "TwoStageLeastSquares")}
    compare(bench, "MSE", methods | {"DRNet, without the instrument": estimators.DRNet()}, error, seeds)
