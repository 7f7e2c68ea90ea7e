"""The numbers that a saved result must reproduce. ``asked`` is what it predicts for, as plain values."""

import json

import networkx as nx
import pandas as pd

from elsewise.core.fit import EffectFit
from elsewise.estimators.networks.base import NodeFit
from elsewise.study.network import NetworkStudy
from elsewise.study.result import Study


def answers(result, asked):
    """Plain values, as {table: {column: [cells]}}."""
    tables = {name: pd.DataFrame(table).rename(columns=str) for name, table in _tables(result, asked).items()}
    return {
        name: {column: json.loads(table[column].to_json(orient="values", double_precision=12)) for column in table}
        for name, table in tables.items()
    }


def _tables(result, asked):
    rows = pd.DataFrame(asked.get("rows"))
    if "edges" in asked:
        return {"chances": result.predict_proba(rows, pd.DataFrame(asked["edges"]))}
    if "graphs" in asked:
        graphs = [_graph(**each) for each in asked["graphs"]]
        if hasattr(result, "explain"):
            return {
                "explained": result.explain(graphs, n_draws=4).metrics(),
                "chances": result.model.predict_proba(graphs),
            }
        return {"chances": result.predict_proba(graphs)}
    if hasattr(result, "recommend"):
        return {"ratings": result.predict(rows), "best": result.recommend(rows.user[0], 3)}
    # Wording may change from one version to the next, and numbers may not.
    tables = {"summary": result.summary().select_dtypes("number")}
    if isinstance(result, EffectFit | Study):
        tables["effects"] = result.effects(rows)
    if isinstance(result, NodeFit | NetworkStudy):
        tables["effects"] = result.effects().head(len(rows))
    if hasattr(result, "assign"):
        tables["arms"] = result.assign(rows)
    if "weights" in dir(result):
        tables["weights"] = result.weights.head(len(rows))
    return tables


def _graph(nodes, edges, attributes):
    graph = nx.Graph(**attributes)
    graph.add_nodes_from(enumerate(nodes))
    graph.add_edges_from(edges)
    return graph
