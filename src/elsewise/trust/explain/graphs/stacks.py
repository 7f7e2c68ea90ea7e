"""Many small graphs as arrays of one size, in which any pair of nodes can be linked by degrees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError, SettingError
from elsewise.engines.nn.layers import Tensor
from elsewise.engines.nn.trainer import apply
from elsewise.trust.explain.graphs.nodes import node_inputs
from elsewise.trust.inputs import learn_encoder

MOST_NODES = 100
MOST_PAIRS = 2_000_000_000
GRAPHS_PER_CALL = 256


class StackedEdges(NamedTuple):
    """A square matrix per graph, which the layers of `elsewise.engines.nn.graphs` take like any other edges."""

    matrices: Tensor

    def send(self, states: Tensor, n_receivers: int) -> Tensor:
        return jnp.matmul(self.matrices, states)


@dataclass(frozen=True)
class GraphList:
    """The caller's graphs under their own keys."""

    graphs: list[nx.Graph]
    index: pd.Index

    @classmethod
    def read(cls, graphs: Any) -> "GraphList":
        if isinstance(graphs, nx.Graph):
            graphs = [graphs]
        if not isinstance(graphs, Mapping | pd.Series | Sequence) or not len(graphs):
            raise DataError("Give a list, dict or Series of NetworkX graphs, with at least one.")
        pairs = list(graphs.items() if isinstance(graphs, Mapping | pd.Series) else enumerate(graphs))
        for key, graph in pairs:
            if not isinstance(graph, nx.Graph) or graph.is_directed() or graph.is_multigraph():
                raise DataError(f"Graph {key!r} is a {type(graph).__name__}. Give a plain, undirected networkx.Graph.")
            if not 1 <= len(graph) <= MOST_NODES:
                raise DataError(
                    f"Graph {key!r} has {len(graph):,} nodes. This method weighs every pair of them, so it takes 1 to "
                    f"{MOST_NODES}. For one large graph, use NodeClassifier and CFGNNExplainer."
                )
        return cls([graph for _, graph in pairs], pd.Index([key for key, _ in pairs]))

    def __len__(self) -> int:
        return len(self.graphs)

    def attributes(self) -> pd.DataFrame:
        """What each graph holds in its ``graph`` dict."""
        return pd.DataFrame([graph.graph for graph in self.graphs], self.index)

    def node_table(self) -> pd.DataFrame:
        rows = [attributes for graph in self.graphs for _, attributes in graph.nodes(data=True)]
        return pd.DataFrame(rows, range(len(rows)))

    def stack(self, encoder: Encoder, size: int = 1) -> dict[str, Array]:
        """The nodes' inputs ``x`` (all 0 for the filling), and the ``links``, for at least ``size`` nodes each."""
        counts = np.array([len(graph) for graph in self.graphs])
        size = max(size, counts.max() + -counts.max() % 4)
        if len(self) * size**2 > MOST_PAIRS:
            raise DataError(f"The graphs hold more than {MOST_PAIRS:,} pairs of nodes. Give fewer at a time.")
        design = node_inputs(encoder, encoder.encode(self.node_table()).x)
        x, links = np.zeros((len(self), size, design.shape[1]), np.float32), np.zeros((len(self), size, size), bool)
        x[np.arange(size) < counts[:, None]] = design
        for graph, matrix in zip(self.graphs, links, strict=True):
            place = {node: k for k, node in enumerate(graph)}
            ends = np.array([(place[a], place[b]) for a, b in graph.edges if a != b], int).reshape(-1, 2).T
            matrix[ends[0], ends[1]] = matrix[ends[1], ends[0]] = True
        return {"x": x, "links": links}


def attribute_encoder(table: pd.DataFrame, names: Sequence[str], role: str) -> Encoder:
    if isinstance(names, str):
        raise SettingError(f"{role} must be a list, such as [{names!r}].")
    return learn_encoder(table, names)[0]


def in_blocks(network: Any, method: str, *columns: Array) -> Any:
    """`apply`, a few graphs at a time, which keeps one compiled shape and little in memory."""
    starts = range(0, len(columns[0]), GRAPHS_PER_CALL)
    return np.concatenate(
        [apply(network, method, *(values[at : at + GRAPHS_PER_CALL] for values in columns)) for at in starts]
    )
