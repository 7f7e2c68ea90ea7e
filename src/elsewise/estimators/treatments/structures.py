"""Texts, graphs and vectors as the numbers that a network reads, alike for training and for new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, listing
from elsewise.core.storage import Stored
from elsewise.core.text import TextModel
from elsewise.engines.nn.design import inputs
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.graphs import Edges, padded_size

# Every training step passes messages over all the graphs.
MOST_NODES = 200_000
MOST_NODE_LABELS = 1_000


@dataclass(frozen=True)
class Reader(Stored):
    """``encoder`` reads a table with a row per text, per vector, or per node of the graphs."""

    kind: str
    encoder: Encoder

    @classmethod
    def learn(cls, items: Sequence[Any], uses: Array) -> "Reader":
        """``uses`` is the position of each row's item. Rare words are judged by rows, as they are in covariates."""
        kind = _kind(items)
        table = _table(kind, items)
        texts: tuple[TextModel, ...] = ()
        if kind == "text":
            model = TextModel.learn(table.text.iloc[uses])
            table, texts = model.topics(table.text), (model,)
        if not (columns := [Column.learn(cells)[0] for _, cells in table.items()]):
            raise DataError("The treatments' vectors are empty. Give each at least one number.")
        for column in (column for column in columns if len(column.levels) > MOST_NODE_LABELS):
            raise DataError(
                f"The nodes' attribute {column.name!r} has {len(column.levels):,} different values, and the limit is "
                f"{MOST_NODE_LABELS:,}. Group them, or remove the attribute if it only names the nodes."
            )
        # A topic on which the texts agree differs only by rounding, which scaling would blow up.
        return cls(kind, Encoder(tuple(each for each in columns if kind != "text" or each.sd > 1e-6), texts))

    def read(self, items: Sequence[Any]) -> Batch:
        """Each item's ``features``; or for graphs the ``nodes``, ``edges``, ``members`` and ``sizes`` of them all."""
        if _kind(items) != self.kind:
            raise DataError(
                f"The model was fitted to {self.kind}s, and was given a {_kind(items)}. Give a {self.kind}."
            )
        table = _table(self.kind, items)
        if self.kind == "vector" and table.shape[1] != len(self.encoder.columns):
            raise DataError(f"A treatment needs {len(self.encoder.columns)} numbers, and was given {table.shape[1]}.")
        design = inputs(self.encoder, self.encoder.encode(table).x)
        return _joined(items, design) if self.kind == "graph" else {"features": design}


def _kind(items: Sequence[Any]) -> str:
    if isinstance(items, np.ndarray):
        return "vector"
    kinds = {"graph" if isinstance(each, nx.Graph) else "text" if isinstance(each, str) else "vector" for each in items}
    if len(kinds) > 1:
        raise DataError(f"The treatments mix {listing(sorted(kinds))}. Give only texts, NetworkX graphs or vectors.")
    return kinds.pop()


def _table(kind: str, items: Sequence[Any]) -> pd.DataFrame:
    if kind == "text":
        return pd.DataFrame({"text": items})
    if kind == "graph":
        return _node_table(items)
    try:
        vectors = np.array(items, dtype=float).reshape(len(items), -1)
    except (TypeError, ValueError) as error:
        raise DataError("A treatment must be a text, a NetworkX graph, or numbers as many as the others'.") from error
    if not np.isfinite(vectors).all():
        raise DataError("A treatment's vector has a missing or infinite number. Fill it in.")
    return pd.DataFrame(vectors).add_prefix("component ")


def _node_table(graphs: Sequence[nx.Graph]) -> pd.DataFrame:
    if min(map(len, graphs)) == 0:
        raise DataError("One of the graphs has no nodes. Give an empty treatment a single node.")
    if (count := sum(map(len, set(graphs)))) > MOST_NODES:
        raise DataError(f"The graphs have {count:,} nodes in all, and the limit is {MOST_NODES:,}. Use embeddings.")
    return pd.DataFrame(
        [
            _flat(attributes) | {"(degree)": np.log1p(graph.degree(node))}
            for graph in graphs
            for node, attributes in graph.nodes(data=True)
        ]
    ).sort_index(axis=1)


def _flat(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """A node's attributes, with a column for each number of one that is a vector."""
    flat: dict[str, Any] = {}
    for name, value in attributes.items():
        is_vector = isinstance(value, list | tuple | np.ndarray)
        flat |= {f"{name}[{k}]": part for k, part in enumerate(np.ravel(value))} if is_vector else {str(name): value}
    return flat


def _joined(graphs: Sequence[nx.Graph], design: Array) -> Batch:
    sizes, ends = np.array([len(graph) for graph in graphs]), []
    for graph, first in zip(graphs, np.cumsum(sizes) - sizes, strict=True):
        number = {node: first + k for k, node in enumerate(graph)}
        ends += [(number[node], number[neighbour]) for node in graph for neighbour in graph.adj[node]]
    senders, receivers = np.array(ends, int).reshape(-1, 2).T
    return {
        "nodes": np.pad(design, ((0, padded_size(len(design)) - len(design)), (0, 0))),
        "edges": Edges.averaging(senders, receivers),
        "members": Edges.averaging(np.arange(len(design)), np.repeat(np.arange(len(sizes)), sizes)),
        "sizes": np.pad(np.log(sizes / 20), (0, padded_size(len(sizes)) - len(sizes)))[:, None].astype(np.float32),
    }
