"""Save small results in tests/saved/VERSION/, each beside the numbers that every later version must get from it.

A file that exists is never written again. To remake the files of a format that is not yet released, remove them first.
"""

import json
import sys
from functools import cache, partial
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

import elsewise as ew
from benchmarks import cases
from elsewise import datasets, trust
from elsewise.core.catalogue import find_card, find_class
from elsewise.core.storage import FORMAT_VERSION
from tests.saved.answers import answers

FOLDER = Path(__file__).parents[1] / "tests" / "saved" / str(FORMAT_VERSION)
N_ROWS, N_ASKED = 400, 8
FEW_COVARIATES = ["x000", "x001", "xflag", "xregion"]
TINY = {"n_trees": 10, "n_burn": 20, "n_draws": 100, "n_chains": 2, "n_bootstrap": 10}
TINY |= {"n_networks": 2, "width": 4, "max_steps": 20}
METHODS = [
    "AIPW",
    "AutoEffect",
    "AutoGComputation",
    "BCF",
    "CausalForest",
    "CausalTree",
    "DifferenceInDifferences",
    "DoseResponse",
    "ExposureMapping",
    "FACE",
    "FactorialEffects",
    "Mediation",
    "NearestNeighborMatching",
    "Stratification",
    "StructuralTimeSeries",
    "SyntheticControl",
    "TARNet",
    "TrialCorrection",
    "TwoStageLeastSquares",
    "XLearner",
]


def as_lists(frame):
    return json.loads(pd.Series(frame.to_dict("list")).to_json())


def case(name):
    """What the method's ``fit`` takes, and new rows to ask about."""
    card = find_card(name)
    rows, roles = cases.table(card, N_ASKED, "plain", seed=2)
    asked = {"rows": as_lists(rows[roles["covariates"]].round(2))}
    if card.family in ("fusion", "networks", "time"):
        return cases.arguments(card, N_ROWS)[0], asked
    return [ew.CausalData(cases.table(card, N_ROWS, "plain")[0], **roles | {"covariates": FEW_COVARIATES})], asked


def fit(name):
    method, (arguments, asked) = find_class(name)(), case(name)
    method = method.clone(method="CausalTree") if name == "TrialCorrection" else method
    return method.clone(**{key: TINY[key] for key in TINY.keys() & method.get_params()}).fit(*arguments), asked


def study():
    (data,), asked = case("CausalForest")
    return ew.analyze(data, method=ew.estimators.CausalForest(n_trees=20), better="higher", cost=1.5), asked


def network_study():
    (data,), asked = case("ExposureMapping")
    return ew.analyze(data), asked


def policy():
    (data,), asked = case("AIPW")
    return ew.evaluation.PolicyTree(better="higher", cost=1.5).fit(data), asked


def recommender():
    table = datasets.selected_ratings(150, 100).table
    data = trust.RatingData(table, user="user", item="item", rating="rating", propensity="propensity")
    return trust.DebiasedFactorization(rank=2).fit(data), {"rows": as_lists(table[["user", "item"]].head(N_ASKED))}


def small_network(nodes):
    chain = {"source": list(range(N_ASKED - 1)), "target": list(range(1, N_ASKED))}
    return {"rows": as_lists(nodes.head(N_ASKED)), "edges": chain}


def node_classifier():
    nodes, edges = datasets.biased_network(200).tables()
    features = [name for name in nodes if name != "label"][:3]
    model = trust.NodeClassifier(width=4, depth=2, max_steps=20).fit(nodes, edges, label="label", features=features)
    return model, small_network(nodes[features])


def gear():
    world = datasets.biased_network(200)
    return trust.GEAR(width=4, subgraph_size=4, max_steps=10).fit(world.data()), small_network(world.tables()[0])


@cache
def graph_classifier():
    graphs = datasets.community_graphs(60)
    model = trust.GraphClassifier(width=8, max_steps=150).fit(graphs, label="label", features=["block", "score"])
    described = [
        {"nodes": list(graph.nodes.values()), "edges": list(graph.edges), "attributes": graph.graph}
        for graph in graphs[:2]
    ]
    return model, {"graphs": json.loads(json.dumps(described, default=lambda number: number.item()))}


def clear():
    model, asked = graph_classifier()
    return trust.CLEAR(width=8, max_steps=150).fit(model, datasets.community_graphs(60), auxiliary=["s"]), asked


MAKERS = {name: partial(fit, name) for name in METHODS} | {
    "CLEAR": clear,
    "DebiasedFactorization": recommender,
    "GEAR": gear,
    "GraphClassifier": graph_classifier,
    "NetworkStudy": network_study,
    "NodeClassifier": node_classifier,
    "PolicyTree": policy,
    "Study": study,
}
# These need their rows to answer. The rest are saved as they are by default.
WITH_ROWS = [
    "AIPW",
    "AutoGComputation",
    "DebiasedFactorization",
    "ExposureMapping",
    "NearestNeighborMatching",
    "NetworkStudy",
    "Stratification",
]


def save(name):
    path, numbers = FOLDER / f"{name}.ew", FOLDER / f"{name}.json"
    if path.exists() or numbers.exists():
        return
    result, asked = MAKERS[name]()
    # The answers come from the result in memory, so the test also shows that saving lost nothing.
    content = json.dumps({"asked": asked, "answers": answers(result, asked)})
    result.save(path, **({"rows": True} if name in WITH_ROWS else {}))
    numbers.write_text(content + "\n", encoding="utf-8")
    print(f"Wrote {path.name}, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in MAKERS:
        save(name)
