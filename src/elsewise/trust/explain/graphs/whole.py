"""A small message-passing network that classifies whole graphs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import softmax

from elsewise.core.arrays import Array, Label
from elsewise.core.encoding import Encoder
from elsewise.core.errors import listing, require_count
from elsewise.core.reading import find_column
from elsewise.engines.nn.feeds import Batch, Feed, stratified
from elsewise.engines.nn.graphs import MessagePassing
from elsewise.engines.nn.layers import MLP, Tensor
from elsewise.engines.nn.penalties import cross_entropy
from elsewise.engines.nn.trainer import Losses, Network, Player, Stage
from elsewise.trust.explain.graphs.nodes import node_inputs
from elsewise.trust.explain.graphs.stacks import GRAPHS_PER_CALL, GraphList, StackedEdges, attribute_encoder, in_blocks
from elsewise.trust.explain.graphs.training import Learned, Training, hold_out, read_classes

GRAPHS_PER_STEP = 32


class Embedding(eqx.Module):
    """Each node's state, and the graph's. Neighbours are summed, so that the number of edges counts."""

    layers: MessagePassing

    def __init__(self, n_inputs: int, width: int, depth: int, rng: np.random.Generator) -> None:
        self.layers = MessagePassing([n_inputs, *[width] * depth], rng)

    def __call__(self, x: Tensor, links: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
        """``typical`` is the usual degree and the usual number of nodes."""
        states = self.layers(x, StackedEdges(links / typical[0])) * x[:, :, :1]  # type: ignore[arg-type]
        return states, states.sum(axis=1) / typical[1]


class GraphNetwork(Network):
    embedding: Embedding
    head: MLP
    typical: Tensor
    stages: ClassVar = (Stage((Player(trains=("embedding", "head")),)),)

    def __init__(self, sizes: Sequence[int], typical: Sequence[float], rng: np.random.Generator) -> None:
        n_inputs, width, depth, n_classes = sizes
        self.embedding, self.head = Embedding(n_inputs, width, depth, rng), MLP([width, width, n_classes], rng)
        self.typical = np.array(typical, np.float32)

    def logits(self, x: Tensor, links: Tensor) -> Tensor:
        return self.head(self.embedding(x, links.astype(jnp.float32), self.typical)[1])

    def losses(self, batch: Batch) -> Losses:
        return {"classification": self.held_out_loss(batch)}

    def held_out_loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.logits(batch["x"], batch["links"]), batch["y"], batch["w"])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GraphModel(Learned):
    """A fitted `GraphClassifier`."""

    encoder: Encoder
    classes: tuple[Label, ...]
    width: int
    depth: int

    def catalogue_name(self) -> str:
        return "GraphClassifier"

    def predict_proba(self, graphs: Any) -> pd.DataFrame:
        """A row per graph and a column per class."""
        given = GraphList.read(graphs)
        return pd.DataFrame(softmax(self.logits(given.stack(self.encoder)), axis=1), given.index, self.classes)

    def predict(self, graphs: Any) -> pd.Series:
        return self.predict_proba(graphs).idxmax(axis=1).rename("prediction")

    def logits(self, stack: dict[str, Array]) -> Array:
        return in_blocks(self.network, "logits", stack["x"], stack["links"])

    @property
    def n_inputs(self) -> int:
        return node_inputs(self.encoder, np.empty((0, len(self.encoder.columns)))).shape[1]

    def __repr__(self) -> str:
        return f"GraphModel({self.depth} layers; classes {listing(self.classes)})"

    def _skeleton(self, rng: np.random.Generator) -> GraphNetwork:
        return GraphNetwork((self.n_inputs, self.width, self.depth, len(self.classes)), (1, 1), rng)


@dataclass(frozen=True, kw_only=True)
class GraphClassifier(Training):
    """A message-passing network for graphs of up to 100 nodes, as a model for `CLEAR` to explain.

    It reads the nodes' ``features`` and who is linked to whom. It ignores self-loops and the edges' attributes.

    Parameters
    ----------
    width, depth : int, default 32 and 2
    """

    depth: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("depth", self.depth)

    def fit(self, graphs: Any, *, label: str, features: Sequence[str] = ()) -> GraphModel:
        """``label`` is a key of each graph's ``graph`` dict, and ``features`` are attributes of the nodes."""
        given, rng = GraphList.read(graphs), np.random.default_rng(self.random_state)
        codes, classes = read_classes(find_column(given.attributes(), label))
        encoder = attribute_encoder(given.node_table(), features, "features")
        stack = given.stack(encoder)
        n_nodes = stack["x"][:, :, 0].sum(dtype=float)
        typical = max(stack["links"].sum() / n_nodes, 1), n_nodes / len(given)
        network = GraphNetwork((stack["x"].shape[2], self.width, self.depth, len(classes)), typical, rng)
        learned = self._train(network, graph_feed(stack | {"y": codes}, codes, rng), rng)
        return GraphModel(**learned, encoder=encoder, classes=classes, width=self.width, depth=self.depth)


def graph_feed(columns: dict[str, Array], codes: Array, rng: np.random.Generator, **constants: Any) -> Feed:
    training, held = hold_out(codes, rng)
    sampler = stratified(training, np.zeros(len(training)), GRAPHS_PER_STEP)
    columns = columns | {"w": np.ones(len(codes), np.float32)}
    return Feed.of_rows(columns, sampler, rng.permutation(held)[:GRAPHS_PER_CALL], constants)
