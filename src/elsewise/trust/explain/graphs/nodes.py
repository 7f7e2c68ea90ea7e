"""A small graph convolutional network that classifies the nodes of one graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import softmax

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import fold, label_key
from elsewise.core.encoding import Encoder
from elsewise.core.errors import DataError, SettingError, listing, require_count
from elsewise.core.links import EdgeReader, Matrix, edge_table
from elsewise.core.reading import find_column, read_table
from elsewise.engines.nn.design import inputs
from elsewise.engines.nn.feeds import Batch, Feed
from elsewise.engines.nn.graphs import AnyEdges, Edges, FixedEdges, GraphConvolution, gcn_matrix
from elsewise.engines.nn.layers import Dense, Tensor
from elsewise.engines.nn.penalties import cross_entropy
from elsewise.engines.nn.trainer import Losses, Network
from elsewise.trust.explain.graphs.training import Learned, Training, hold_out, read_classes
from elsewise.trust.inputs import learn_encoder

# It makes up for the layers' small first weights, under which little of a node's surroundings would reach the head.
GAIN = 3.0
SHAPE_GAIN = 10.0


@dataclass(frozen=True)
class NodeTable:
    """A table of nodes sorted by label, its links in that order, and where each node stands in the caller's table."""

    frame: pd.DataFrame
    adjacency: Matrix
    position: Array

    @classmethod
    def read(cls, nodes: Any, edges: Any, node: str | None, expected: Sequence[str]) -> "NodeTable":
        frame = read_table(nodes, [*expected, *([node] if node else [])])
        if node is not None:
            frame = frame.set_axis(pd.Index(find_column(frame, node), name=node))
        if not frame.index.is_unique or frame.index.hasnans:
            odd = frame.index[frame.index.duplicated() | frame.index.isna()].unique().tolist()
            raise DataError(f"The nodes' labels repeat or lack {listing(odd, 5)}. Give each node one labelled row.")
        if hasattr(edges, "is_directed") and edges.is_directed():
            raise DataError("The graph is directed, and this method takes undirected ones. Use graph.to_undirected().")
        position = np.argsort([label_key(label) for label in frame.index], kind="stable")
        links = EdgeReader(frame.index[position], False).links(edge_table(edges, frame.index))[0]
        return cls(frame.iloc[position], links, position)

    def restore(self, values: Any) -> Any:
        """A Series or frame over the sorted nodes, in the caller's order."""
        return values.iloc[np.argsort(self.position)]


class NodeNetwork(Network):
    """Every layer's state goes into one linear map, so a class can rest on the node itself or on its surroundings."""

    layers: tuple[GraphConvolution, ...]
    head: Dense

    def __init__(self, n_inputs: int, width: int, depth: int, n_classes: int, rng: np.random.Generator) -> None:
        self.layers = tuple(GraphConvolution(pair, rng) for pair in pairwise([n_inputs, *[width] * depth]))
        self.head = Dense(width * depth, n_classes, rng)
        # Shape reaches a node as small departures from 1 of the constant input's sum, so the units start bent there.
        first = self.layers[0].layers[0]
        first.weight[0] *= SHAPE_GAIN
        first.bias[0] = -GAIN * first.weight[0] * rng.uniform(0.8, 1.2, width)

    def __call__(self, x: Tensor, edges: Edges) -> Tensor:
        return self.logits(x, edges.normalised(len(x)))

    def logits(self, states: Tensor, edges: AnyEdges) -> Tensor:
        found = []
        for layer in self.layers:
            found.append(states := layer(GAIN * states, edges))
        return self.head(jnp.hstack(found))

    def losses(self, batch: Batch) -> Losses:
        return {"classification": self.held_out_loss(batch)}

    def held_out_loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.logits(batch["x"], batch["edges"]), batch["y"], batch["w"])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NodeModel(Learned):
    """A fitted `NodeClassifier`. It holds no graph, and can classify the nodes of any."""

    encoder: Encoder
    classes: tuple[Label, ...]
    node: str | None
    width: int
    depth: int

    def catalogue_name(self) -> str:
        return "NodeClassifier"

    def predict_proba(self, nodes: Any, edges: Any) -> pd.DataFrame:
        """A row per node and a column per class."""
        table = NodeTable.read(nodes, edges, self.node, self.encoder.names)
        logits = call(self.network, self.design(table.frame), Edges.of(table.adjacency))
        return table.restore(pd.DataFrame(softmax(np.array(logits, float), axis=1), table.frame.index, self.classes))

    def predict(self, nodes: Any, edges: Any) -> pd.Series:
        return self.predict_proba(nodes, edges).idxmax(axis=1).rename("prediction")

    def design(self, frame: pd.DataFrame) -> Array:
        return node_inputs(self.encoder, self.encoder.encode(frame).x)

    def __repr__(self) -> str:
        return f"NodeModel({self.depth} layers; classes {listing(self.classes)})"

    def _skeleton(self, rng: np.random.Generator) -> NodeNetwork:
        n_inputs = node_inputs(self.encoder, np.empty((0, len(self.encoder.columns)))).shape[1]
        return NodeNetwork(n_inputs, self.width, self.depth, len(self.classes), rng)


@dataclass(frozen=True, kw_only=True)
class NodeClassifier(Training):
    """A graph convolutional network, as a model for `CFGNNExplainer` to explain.

    Parameters
    ----------
    width, depth : int, default 20 and 3
        A node's class depends on what lies within ``depth`` edges of it.

    References
    ----------
    Kipf and Welling (2017), ICLR.
    """

    width: int = 20
    depth: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("depth", self.depth)

    def fit(
        self, nodes: Any, edges: Any, *, label: str, features: Sequence[str] = (), node: str | None = None
    ) -> NodeModel:
        """``nodes`` has a row per node, named by its index or its column ``node``. ``label`` may have gaps.

        ``edges`` are undirected, in any form that `elsewise.NetworkData` takes.
        """
        if isinstance(features, str) or fold(label) in map(fold, features):
            raise SettingError(f"features must be a list of columns, without the label {label!r}.")
        table, rng = NodeTable.read(nodes, edges, node, [label, *features]), np.random.default_rng(self.random_state)
        codes, classes = read_classes(find_column(table.frame, label))
        encoder = learn_encoder(table.frame, features)[0]
        x = node_inputs(encoder, encoder.encode(table.frame).x)
        training, held = (np.bincount(rows, minlength=len(x)).astype(np.float32) for rows in hold_out(codes, rng))
        graph = {"x": x, "edges": FixedEdges.of(gcn_matrix(table.adjacency)), "y": codes, "w": training}
        network = NodeNetwork(x.shape[1], self.width, self.depth, len(classes), rng)
        learned = self._train(network, Feed({"w": held}, constants=graph), rng)
        return NodeModel(**learned, encoder=encoder, classes=classes, node=node, width=self.width, depth=self.depth)


def node_inputs(encoder: Encoder, x: Array) -> Array:
    """A constant comes first, so that even nodes without features have something to send."""
    return np.hstack([np.ones((len(x), 1), np.float32), inputs(encoder, x)])


@eqx.filter_jit
def call(model: Any, x: Tensor, edges: Edges) -> Tensor:
    return model(x, edges)
