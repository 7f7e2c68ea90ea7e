"""Discovery beside causal-learn. Cases: PC, GES, BOSS, DirectLiNGAM (speed), sachs, and each Bayesian network."""

import numpy as np
import pandas as pd

from elsewise import structure
from elsewise.structure import CausalGraph
from elsewise.structure.discovery.knowledge import Knowledge
from elsewise.structure.discovery.pattern import Pattern
from tests.structure.worlds import linear_table

SIZES = {"PC": 100, "GES": 30, "BOSS": 60, "DirectLiNGAM": 30}


def by_pair(edges):
    return {frozenset((a, b)): (a, b) if kind == "->" else "--" for a, b, kind in edges}


def equivalence_class(dag):
    names = dag.nodes
    pattern = Pattern.of_dag([set(map(names.index, dag.parents(name))) for name in names], Knowledge.about(names))
    return [(names[i], names[j], kind) for i, j, kind in pattern.links()]


def compare(bench, name, method, frame, dag, kind="linear", with_peer=True):
    """Seconds, and the structural Hamming distance: from the DAG for DirectLiNGAM, and else from its class."""
    seconds, found = bench.time(lambda: getattr(structure, method)().fit(frame))
    peer = bench.peer("causal_learn.py", frame, method, kind) if with_peer else None
    truth = by_pair(dag.edge_list if method == "DirectLiNGAM" else equivalence_class(dag))
    graphs = [by_pair(found.graph.edge_list), *([by_pair(peer["edges"])] if peer else [])]
    distances = [sum(edges.get(pair) != truth.get(pair) for pair in edges | truth) for edges in graphs]
    bench.report(f"{method}, {name}: seconds", seconds, peer and peer["seconds"])
    print(f"    wrong edges (truth has {len(truth)}), ours and the peer's: {distances}")
    if peer and method == "PC":
        print(f"    links that only one of the two has: {len(graphs[0].keys() ^ graphs[1].keys())}")


def draw_network(tables, dag, n):
    rng, frame = np.random.default_rng(0), pd.DataFrame(index=range(n))
    for node in dag.nodes:
        own, values = tables[tables.node == node], np.empty(n, object)
        for states, rows in own.groupby(own.parent_states.map(tuple)):
            matching = (frame[list(rows.parents.iloc[0])] == list(states)).all(axis=1).to_numpy()
            values[matching] = rng.choice(rows.state, matching.sum(), p=rows.probability / rows.probability.sum())
        frame[node] = values
    return frame.apply(lambda column: pd.factorize(column)[0])


def run(bench):
    for method, size in SIZES.items():
        for seed in range(bench.draws or 1) if bench.wants(method) else ():
            frame, dag = linear_table(np.random.default_rng(seed), size, 5000, uniform=method == "DirectLiNGAM")
            compare(bench, f"5,000 x {size}", method, frame, dag)
    if bench.wants("sachs") and (cells := bench.table("sachs")) is not None:
        dag = CausalGraph(bench.table("sachs", "edges_17").to_numpy().tolist())
        for method in SIZES:
            compare(bench, "Sachs", method, cells.query("condition == 'cd3_cd28'")[list(dag.nodes)], dag)
    for name in filter(bench.wants, ["asia", "child", "insurance", "alarm"]):
        if (edges := bench.table("bayes_nets", "edges")) is not None:
            dag = CausalGraph(edges[edges.network == name][["cause", "effect"]].to_numpy().tolist())
            tables = bench.table("bayes_nets", "probabilities")
            frame = draw_network(tables[tables.network == name], dag, 5000)
            for method in ("PC", "GES", "BOSS"):
                # The peer's discrete score takes minutes on the larger networks.
                compare(bench, name, method, frame, dag, "discrete", method == "PC" or name == "asia")
