"""Explanations and fairness on graphs. Cases: cfgnn, community, mutag, gear. Times are CPU seconds."""

import time

import networkx as nx
import numpy as np
import pandas as pd

from elsewise.datasets import biased_network, community_graphs, motif_graph
from elsewise.trust import CLEAR, GEAR, CFGNNExplainer, GraphClassifier, NodeClassifier
from tests.trust.test_gear import unfairness
from tests.trust.test_graph_explanations import causal_gap

PUBLISHED_FIDELITY = {"tree_cycles": 0.21, "tree_grid": 0.07, "ba_shapes": 0.39}


def run(bench):
    cases = {"cfgnn": cfgnn, "community": community, "mutag": mutag, "gear": gear}
    for name, case in cases.items():
        if bench.wants(name) and (rows := [row for seed in range(bench.draws or 3) for row in case(bench, seed)]):
            means = pd.DataFrame(rows).groupby("case", sort=False).mean()
            print(means.to_string(float_format="{:.3f}".format), flush=True)


def timed(work, *arguments, **keywords):
    start = time.process_time()
    return work(*arguments, **keywords), time.process_time() - start


def cfgnn(bench, seed):
    for design, published in PUBLISHED_FIDELITY.items():
        nodes, edges = motif_graph(design, random_state=seed)
        test = nodes.sample(frac=0.2, random_state=seed).index
        model = NodeClassifier(random_state=seed).fit(nodes.drop(test).reindex(nodes.index), edges, label="role")
        predicted = model.predict(nodes, edges)
        in_motif = ~predicted.isin(["base", "tree"])
        for name, settings in {"default": {}, "mask alone": {"n_trials": 0}, "trials alone": {"n_steps": 0}}.items():
            found, seconds = timed(CFGNNExplainer(model, nodes, edges, **settings).explain, test)
            ends = found.deletions[in_motif[found.deletions.index].to_numpy()].stack().droplevel(1)
            others = ends[ends != ends.index]
            easiest = found.nodes["size"][found.nodes.found].nsmallest(round(len(test) * (1 - published)))
            yield found.metrics().to_dict() | {
                "case": f"{design}, {name}",
                "size at published fidelity": easiest.mean(),
                "in motif": others.map(in_motif).mean(),
                "classifier": (predicted == nodes.role)[test].mean(),
                "seconds a node": seconds / len(test),
            }


def explain_graphs(graphs, features, variants, seed):
    n_train = len(graphs) * 4 // 5
    train, test = graphs[:n_train], graphs[n_train:]
    model = GraphClassifier(random_state=seed).fit(train, label="label", features=features)
    accuracy = np.mean(model.predict(test) == [graph.graph["label"] for graph in test])
    for name, (settings, auxiliary) in variants.items():
        generator, seconds = timed(CLEAR(random_state=seed, **settings).fit, model, train, auxiliary=auxiliary)
        found = generator.explain(test)
        yield found, found.metrics().to_dict() | {"case": name, "classifier": accuracy, "seconds": seconds}


def community(bench, seed):
    variants = {
        "edits": ({}, ["s"]),
        "edits, no auxiliary": ({}, []),
        "edits, alpha 0": ({"alpha": 0}, ["s"]),
        "whole": ({"decoder": "whole"}, ["s"]),
        "whole, no auxiliary": ({"decoder": "whole"}, []),
    }
    for found, row in explain_graphs(community_graphs(1500, random_state=seed), ["block", "score"], variants, seed):
        yield row | {"causal gap": causal_gap(found)}


def mutag(bench, seed):
    if (labels := bench.table("mutag", "graphs")) is None:
        return
    graphs = {row.graph: nx.Graph(label=row.mutagenic) for row in labels.itertuples()}
    for row in bench.table("mutag", "nodes").itertuples():
        graphs[row.graph].add_node(row.node, element=row.element)
    for row in bench.table("mutag", "edges").itertuples():
        graphs[row.graph].add_edge(row.source, row.target)
    # Some elements are in one molecule only, and a model cannot take a level that it never saw.
    for graph in graphs.values():
        for atom in graph.nodes.values():
            atom["element"] = atom["element"] if atom["element"] in ("C", "N", "O") else "halogen"
    shuffled = pd.Series(graphs).sample(frac=1, random_state=seed).tolist()
    variants = {"edits": ({}, []), "whole": ({"decoder": "whole"}, [])}
    yield from (row for _, row in explain_graphs(shuffled, ["element"], variants, seed))


def gear(bench, seed):
    world, test = biased_network(random_state=seed), np.arange(1500, 2000)
    data, labels = world.data(test), world.tables()[0].label[test]
    variants = {"GEAR": {}, "fairness 0": {"fairness": 0}, "own value only": {"neighbour_share": 0}}
    for name, settings in (variants | {"no adversary": {"adversary": 0}}).items():
        fit, seconds = timed(GEAR(random_state=seed, **settings).fit, data)
        yield {
            "case": name,
            "accuracy": np.mean(fit.predict()[test] == labels),
            "majority": max(labels.mean(), 1 - labels.mean()),
            "unfairness": unfairness(fit, world, test),
            "from others": unfairness(fit, world, test, keep_own=True),
            "seconds": seconds,
        }
