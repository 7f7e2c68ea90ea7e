"""Identification and counterfactuals. Cases: enumeration, dagitty, y0, adjustment, counterfactuals."""

import json

import numpy as np
import pandas as pd

from elsewise.structure import CausalGraph, StructuralModel, identify
from tests.structure.worlds import BinaryWorld, linear_table, random_graph, random_question

SECONDS_ALLOWED = 10


def questions(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        graph = random_graph(rng, rng.integers(4, 8))
        yield graph, *random_question(rng, graph)


def enumeration(bench):
    rng, errors = np.random.default_rng(1), []
    for graph, x, y, z in questions(bench.draws or 3000):
        if (found := identify(graph, x, y, z)).identified:
            world, (do, given) = BinaryWorld(graph, rng), ({v: rng.integers(2) for v in names} for names in (x, z))
            value = found.evaluate(world.table(), do, given, weights="p")
            errors.append(np.abs(value.to_numpy() - world.truth(y, do, given).to_numpy()).max())
    bench.report(f"largest error among {len(errors):,} formulas", max(errors))


def dagitty(bench):
    asked = list(questions(bench.draws or 1000))
    rows = [(graph.to_dagitty(), *map(" ".join, roles)) for graph, *roles in asked]
    if peer := bench.peer("dagitty.R", pd.DataFrame(rows, columns=["graph", "x", "y", "z"])):
        agreements = [
            (
                graph.d_separated(x, y, z) == answer["separated"],
                {" ".join(sorted(nodes)) for nodes in identify(graph, x, y).minimal_sets()} == set(answer["sets"]),
                CausalGraph(answer["text"]) == graph,
            )
            for (graph, x, y, z), answer in zip(asked, peer["answers"], strict=True)
        ]
        for what, count in zip(["d-separation", "minimal sets", "text"], np.sum(agreements, axis=0), strict=True):
            bench.report(f"{what}: agreements in {len(asked):,}", count)


def y0(bench):
    asked, rows = list(questions(bench.draws or 1000)), []
    for graph, *roles in asked:
        diagram = graph.diagram().hiding(graph.latent)
        edges = [[(a, b) for b in ends for a in ends[b]] for ends in (diagram.parents, diagram.spouses)]
        rows.append(json.dumps([list(diagram.parents), *edges, *roles]))
    if peer := bench.peer("y0_identify.py", pd.DataFrame({"question": rows})):
        pairs = zip(asked, peer["identified"], strict=True)
        agreed = [identify(*question).identified == answer for question, answer in pairs if answer is not None]
        bench.report(f"identifiability: agreements in the {len(agreed):,} that y0 answers", sum(agreed))


def far_pair(graph):
    """A treatment with causes and many effects, and the last of those."""
    cause = max(graph.nodes, key=lambda node: len(graph.ancestors(node)) * len(graph.descendants(node)))
    return cause, max(graph.descendants(cause), key=graph.nodes.index)


def adjustment(bench):
    graph = linear_table(np.random.default_rng(0), 1000, 2, degree=4)[1]
    text, pair = graph.to_dagitty(), far_pair(graph)
    seconds, _ = bench.time(lambda: identify(text, *pair).adjustment_set)
    peer = bench.peer("dowhy_graphs.py", graph.edges, "adjust", *pair, SECONDS_ALLOWED) or {}
    stopped = "" if peer.get("finished", True) else " (peer stopped)"
    bench.report(f"adjustment set, 1,000 nodes, from text: seconds{stopped}", seconds, peer.get("seconds"))


def counterfactuals(bench):
    frame, graph = linear_table(np.random.default_rng(0), 10, 1_000_000, degree=4)
    frame, (cause, outcome) = frame.round(4), far_pair(graph)
    model = StructuralModel(graph).fit(frame.head(20_000))
    seconds, found = bench.time(lambda: model.counterfactual(frame, do={cause: 1.0}))
    edges = json.dumps([edge[:2] for edge in graph.edge_list])
    peer = bench.peer("dowhy_graphs.py", frame, "counterfactual", edges, cause, outcome) or {}
    bench.report("counterfactuals, 1,000,000 x 10: seconds", seconds, peer.get("seconds"))
    bench.report("their mean outcome", found[outcome].mean(), peer.get("mean"))


def run(bench):
    for case in (enumeration, dagitty, y0, adjustment, counterfactuals):
        if bench.wants(case.__name__):
            case(bench)
