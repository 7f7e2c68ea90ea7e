"""Effects on networks. Cases: confounding, history, groups, coverage, epoch, large, growth."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import elsewise as ew
from elsewise import datasets, estimators
from elsewise.estimators.networks.nodes import Components

SOCIAL = ("blogcatalog", "flickr")


def run(bench):
    for case in (confounding, history, groups, coverage, epoch, large, growth):
        if bench.wants(case.__name__):
            case(bench)


def rmse(found, truth):
    return float(np.sqrt(np.mean((np.asarray(found) - np.asarray(truth)) ** 2)))


def report_means(bench, title, draws):
    for name, value in pd.DataFrame(draws).mean().items():
        bench.report(f"{title}: {name}", value)


def real_graphs(bench, names=SOCIAL):
    return [(name, edges) for name in names if (edges := bench.table(name, "edges")) is not None]


def words(bench, name):
    return sparse.csr_array(sparse.load_npz(bench.data / name / "features.npz"), dtype=float)


def confounding(bench):
    """Root PEHE over all nodes. Methods that ignore the graph get the same components of the words."""
    for name, edges in real_graphs(bench):
        topics, kept = datasets.topic_shares(words(bench, name))
        components = pd.DataFrame(Components.learn(kept, 64).scores(kept)).add_prefix("c")
        draws = []
        for seed in range(bench.draws or 5):
            simulated = datasets.network_confounding(edges, topics, kept, random_state=seed)
            order, method = (
                np.random.default_rng(seed).permutation(len(topics)),
                estimators.NetworkDeconfounder(n_networks=3),
            )
            flat = ew.CausalData(simulated.table.join(components), **simulated.roles | {"covariates": "all"})
            fits = {
                "NetworkDeconfounder": (method, simulated.data()),
                "normalised GCN": (method.clone(aggregation="gcn"), simulated.data()),
                "shuffled graph": (method, replace(simulated, edges=simulated.edges[order][:, order]).data()),
                "BART": (estimators.BART(n_chains=1, n_burn=300, n_draws=300), flat),
                "CausalForest": (estimators.CausalForest(n_trees=200), flat),
                "CFR": (estimators.CFR(n_networks=3), flat),
            }
            truth = simulated.truth.effect
            draws.append(
                {
                    key: rmse(each.clone(n_jobs=bench.threads).fit(data).effects().effect, truth)
                    for key, (each, data) in fits.items()
                }
            )
            print(f"    seed {seed}:", {key: round(value, 2) for key, value in draws[-1].items()}, flush=True)
        report_means(bench, f"{name}, root PEHE", draws)


def history(bench):
    """Root PEHE. NetworkDeconfounder gets every period, each as a separate copy of the graph."""
    for name, edges in real_graphs(bench, SOCIAL[:1]):
        for weight in (0, 2):
            draws = []
            for seed in range(bench.draws or 5):
                simulated = datasets.evolving_network(edges, n_periods=6, history=weight, random_state=seed)
                network, table = simulated.data(), simulated.table
                n, truth, dated = len(network), simulated.truth.effect, simulated.edges
                pooled = ew.NetworkData(
                    ew.CausalData(
                        table, treatment="treatment", outcome="outcome", covariates=simulated.roles["covariates"]
                    ),
                    dated[["source", "target"]].to_numpy() + n * dated[["time"]].to_numpy(),
                )
                quick = {"n_networks": 2, "n_jobs": bench.threads}
                static = estimators.NetworkDeconfounder(**quick).fit(pooled).effects().effect
                dynamic = estimators.DNDC(max_steps=125, **quick).fit(network).effects().effect
                draws.append(
                    {"DNDC": rmse(dynamic, truth), "NetworkDeconfounder": rmse(static, truth.swaplevel().sort_index())}
                )
            report_means(bench, f"{name}, history {weight}", draws)


def groups(bench):
    """The error in each node's effect and in its spillover. GNNHSIC reads the hypergraph's projection."""
    if (contact := bench.table("contact_high_school", "incidence")) is None:
        return
    settings = {"n_networks": 3, "max_steps": 400, "n_jobs": bench.threads}
    methods = {
        "HyperSCI": estimators.HyperSCI(**settings),
        "1-GNN": estimators.GNNHSIC(**settings),
        "GCN": estimators.GNNHSIC(form="gcn", **settings),
    }
    designs = {
        f"contact, {each}": {"hyperedges": contact, "response": each, "size": 10}
        for each in ("linear", "quadratic", "together")
    }
    designs["contact, as published"] = {"hyperedges": contact, "response": "quadratic", "n_covariates": 50}
    for title, design in (designs | {"triples, together": {"response": "together"}}).items():
        draws = []
        for seed in range(bench.draws or 5):
            simulated = datasets.hypergraph_spillover(**design, random_state=seed)
            fits = {key: method.fit(simulated.data()) for key, method in methods.items()}
            draws.append(
                {f"effect, {key}": rmse(fit.effects().effect, simulated.truth.effect) for key, fit in fits.items()}
                | {
                    f"spillover, {key}": rmse(fit.spillover().effect, simulated.truth.spillover)
                    for key, fit in fits.items()
                }
            )
        report_means(bench, title, draws)


def coverage(bench):
    """The share of 95% intervals that hold the truth, with confounding and with shocks that neighbours share."""
    graphs = dict(real_graphs(bench)) | {"random, degree 3": datasets.random_graph(2000, 3)}
    if (contact := bench.table("contact_high_school", "incidence")) is not None:
        pairs = contact.merge(contact, on="hyperedge")
        graphs["contact"] = pairs[["node_x", "node_y"]].to_numpy()
    for name, edges in graphs.items():
        edges, draws, cut = datasets.network_spillover(edges).edges, [], 0 if name.startswith("random") else 0.5
        for seed in range(bench.draws or 100):
            data = datasets.network_spillover(edges, threshold=cut, shared_noise=1, random_state=seed).data()
            fit = estimators.ExposureMapping(exposure="share", cuts=[cut], n_jobs=bench.threads).fit(data)
            found = {
                effect: (fit.estimate(effect=effect), truth)
                for effect, truth in [("direct", 1), ("spillover", 1), ("total", 2)]
            }
            draws.append({effect: each.low < truth < each.high for effect, (each, truth) in found.items()})
        report_means(bench, f"{name}, coverage", draws)


def seconds_per_step(method, data, n_steps=25):
    """The trainer's time for a step, after one run that compiles it."""
    from elsewise.engines.nn import settings

    times, train = [], settings.train

    def timed(*arguments):
        start = time.perf_counter()
        result = train(*arguments)
        times.append(time.perf_counter() - start)
        return result

    settings.train = timed
    try:
        method.clone(n_networks=2, max_steps=n_steps, patience=n_steps, n_jobs=1).fit(data)
    finally:
        settings.train = train
    return times[1] / n_steps, times[0] - times[1]


def epoch(bench):
    """One step with as many rows as there are nodes. Pin the process to ``--threads`` cores, as JAX takes them all."""
    for name, edges in real_graphs(bench, SOCIAL[:1]):
        features = words(bench, name)
        simulated = datasets.network_confounding(edges, features=features)
        table = pd.DataFrame(Components.learn(features, 64).scores(features)).add_prefix("x")
        y = simulated.table.outcome
        table = table.assign(t=simulated.table.treatment, y=(y - y.mean()) / y.std())
        with tempfile.TemporaryDirectory() as folder:
            pd.DataFrame(np.column_stack(simulated.edges.nonzero())).to_csv(
                links := Path(folder) / "edges.csv", index=False
            )
            for hops in (1, 2):
                method = estimators.NetworkDeconfounder(n_hops=hops, batch_size=len(table))
                ours, compiling = seconds_per_step(method, simulated.data(), 100)
                bench.report(f"{hops} hops: seconds of compiling", compiling)
                for form, seconds in (bench.peer("pyg_epoch.py", table, links, hops) or {"absent": np.nan}).items():
                    bench.report(f"{hops} hops: ms an epoch; PyG {form}", 1000 * ours, 1000 * seconds)


def fit_large(name, n):
    simulated = datasets.network_spillover(datasets.random_graph(n, 20))
    start, data = time.perf_counter(), simulated.data()
    read = time.perf_counter()
    if name == "GNNHSIC":
        return {"seconds a step": seconds_per_step(estimators.GNNHSIC(), data)[0]}
    fit = getattr(estimators, name)().fit(data)
    found = {"seconds to read": read - start, "seconds to fit": time.perf_counter() - read}
    return found | {"root PEHE": rmse(fit.effects().effect, simulated.truth.effect)}


def report_large(bench, name, n):
    """In a process of its own, whose peak includes the simulation."""
    for what, value in bench.in_new_process(fit_large, name, n).items():
        bench.report(f"{name}, {10 * n:,} edges: {what}", value)


def large(bench):
    """Whole fits on defaults."""
    for n in (100_000, 1_000_000):
        report_large(bench, "NetworkDeconfounder", n)


def growth(bench):
    """Steps that pass messages over the whole graph."""
    for n in (100_000, 1_000_000):
        report_large(bench, "GNNHSIC", n)
