"""Classify nodes alike whatever their own and their neighbours' sensitive values."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, listing, require_between, require_count
from elsewise.core.network import NetworkData
from elsewise.core.reading import find_column
from elsewise.core.storage import FilePath, per_row, require_rows, save
from elsewise.engines.nn.design import inputs
from elsewise.engines.nn.feeds import Feed
from elsewise.engines.nn.trainer import apply
from elsewise.trust.explain.graphs.nodes import NodeTable
from elsewise.trust.explain.graphs.stacks import GRAPHS_PER_CALL
from elsewise.trust.explain.graphs.training import FEWEST_LABELS, Learned, Training, hold_out
from elsewise.trust.fairness.gear.augmenter import learn_mechanisms
from elsewise.trust.fairness.gear.network import FairNetwork
from elsewise.trust.fairness.gear.subgraphs import subgraphs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NODES_PER_STEP = 64
MOST_HELD_OUT = 2048


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FairNodeModel(Learned):
    """A fitted `GEAR`. ``fitted`` has the representation, probability and group of each node that it was fitted on."""

    encoder: Encoder
    sensitive: Column
    label: str
    width: int
    subgraph_size: int
    fitted: pd.DataFrame | None = per_row()

    def catalogue_name(self) -> str:
        return "GEAR"

    def predict_proba(self, nodes: Any = None, edges: Any = None, *, node: str | None = None) -> pd.Series:
        """Each node's chance of the label 1: in the graph that was fitted, or in another with the same columns."""
        return self._scores(nodes, edges, node).probability

    def predict(self, nodes: Any = None, edges: Any = None, *, node: str | None = None) -> pd.Series:
        return (self.predict_proba(nodes, edges, node=node) > 0.5).astype(int).rename("prediction")

    def represent(self, nodes: Any = None, edges: Any = None, *, node: str | None = None) -> pd.DataFrame:
        """The representations, for use in other models."""
        return self._scores(nodes, edges, node).drop(columns=["probability", "group"])

    def plot(self) -> "Figure":
        """The spread of the fitted probabilities in each group."""
        scores, (figure, axes) = require_rows(self.fitted, "This plot"), plots.new_axes()
        for code, (level, colour) in enumerate(zip(self.sensitive.levels, [plots.BLUE, plots.ORANGE], strict=True)):
            counts, edges = np.histogram(scores.probability[scores.group == code], 20, (0, 1))
            name = plots.plain(f"{self.sensitive.name} = {level}")
            axes.stairs(counts / counts.sum(), edges, color=colour, linewidth=1.6, label=name)
        axes.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
        axes.set(xlabel=f"Predicted chance of {plots.plain(self.label, 24)}", ylabel="Share of the group", xlim=(0, 1))
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        return figure

    def save(self, path: FilePath, *, rows: bool = False) -> None:
        save(self, path, rows=rows)

    def __repr__(self) -> str:
        return f"FairNodeModel({self.label!r}, fair to {self.sensitive.name!r})"

    def score(self, x: Array, s: Array, members: Array, links: Array) -> dict[str, Array]:
        blocks = [slice(start, start + GRAPHS_PER_CALL) for start in range(0, len(x), GRAPHS_PER_CALL)]
        states = np.vstack(
            [apply(self.network, "represent", x[members[at]], links[at], s[members[at]]) for at in blocks]
        )
        chances = softmax(apply(self.network, "logits", states.astype(np.float32)), axis=1)[:, 1]
        return {f"z{k + 1}": values for k, values in enumerate(states.T)} | {"probability": chances, "group": s}

    def _scores(self, nodes: Any, edges: Any, node: str | None) -> pd.DataFrame:
        if nodes is None and edges is None:
            return require_rows(self.fitted, "Predicting without a graph")
        if nodes is None or edges is None:
            raise DataError("Give both nodes and edges, or neither for the graph that was fitted.")
        table = NodeTable.read(nodes, edges, node, [self.sensitive.name, *self.encoder.input_names])
        s, missing = self.sensitive.encode(find_column(table.frame, self.sensitive.name), "error")
        _require_groups(self.sensitive.name, missing)
        x = inputs(self.encoder, self.encoder.encode(table.frame).x)
        scores = self.score(x, s.astype(np.float32), *subgraphs(table.adjacency, self.subgraph_size))
        return table.restore(pd.DataFrame(scores, table.frame.index))

    def _skeleton(self, rng: np.random.Generator) -> FairNetwork:
        return FairNetwork(inputs(self.encoder, np.empty((0, len(self.encoder.columns)))).shape[1], self.width, rng)


@dataclass(frozen=True, kw_only=True)
class GEAR(Training):
    """A node classifier whose representations stay the same when sensitive values change, its own or its neighbours'.

    An auto-encoder learns what those values do to features and edges. Each node's subgraph is then remade under other
    values, and the classifier is trained to represent the real and the remade subgraph alike.

    Parameters
    ----------
    fairness : float, default 30
        The weight of the cosine distance between those representations. 0 gives an ordinary graph network.
    neighbour_share : float, default 0.4
        The part of that weight that goes to changing the neighbours' values, and not the node's own.
    adversary : float, default 1
        The weight of the rival that keeps sensitive values out of the auto-encoder's codes.
    subgraph_size : int, default 16
        How many nodes, by personalised PageRank, a node's prediction may depend on.

    Assumptions
    -----------
    The sensitive value shares no cause with the features or the links, so that all that goes with it is its effect.
    Fairness is pursued by a penalty, and is not guaranteed.

    References
    ----------
    Ma, Guo, Wan, Yang, Zhang and Li (2022), WSDM.

    Examples
    --------
    >>> from elsewise.datasets import biased_network
    >>> world = biased_network()
    >>> fit = GEAR(max_steps=150).fit(world.data(unlabelled=range(1500, 2000)))
    >>> swapped = fit.predict(*world.tables(1 - world.sensitive))
    >>> bool((swapped != fit.predict()).mean() < 0.15)
    True
    """

    fairness: float = 30.0
    neighbour_share: float = 0.4
    adversary: float = 1.0
    subgraph_size: int = 16
    learning_rate: float = 0.005
    weight_decay: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("fairness", self.fairness, 0, 1e6)
        require_between("adversary", self.adversary, 0, 1e6)
        require_between("neighbour_share", self.neighbour_share, 0, 1)
        require_count("subgraph_size", self.subgraph_size, 2)
        require_between("subgraph_size", self.subgraph_size, 2, 100)

    def fit(self, data: NetworkData) -> FairNodeModel:
        """The treatment is the sensitive value, with two groups. The outcome is a yes or no, and may have gaps."""
        _check(data)
        graph, schema, rng = data.graph, data.data.sample.schema, np.random.default_rng(self.random_state)
        x, s = inputs(graph.encoder, graph.x), graph.t.astype(np.float32)
        codes, (members, links) = (
            np.nan_to_num(graph.y, nan=-1).astype(int),
            subgraphs(graph.adjacency, self.subgraph_size),
        )
        training, held = hold_out(codes, rng)

        def sampler(rng: np.random.Generator, n_steps: int) -> Array:
            # Fairness needs no label, so a quarter of each batch is any node, with its label hidden if it is held out.
            anyone = rng.integers(len(x), size=(n_steps, NODES_PER_STEP // 4))
            return np.hstack([rng.choice(training, (n_steps, NODES_PER_STEP - anyone.shape[1])), anyone])

        mechanisms, curves = learn_mechanisms(x, s, graph.adjacency, self.width, self.adversary, rng)
        constants = {
            "x": x,
            "s": s,
            "mechanisms": mechanisms,
            "strengths": self.fairness * np.array([1 - self.neighbour_share, self.neighbour_share], np.float32),
        }
        columns = {"members": members, "links": links, "y": codes, "w": np.ones(len(x), np.float32)}
        checks = Feed.of_rows(columns, sampler, rng.permutation(held)[:MOST_HELD_OUT], constants).held_out
        columns["y"] = np.where(np.isin(np.arange(len(x)), held), -1, codes)
        learned = self._train(FairNetwork(x.shape[1], self.width, rng), Feed(checks, columns, sampler, constants), rng)
        learned["history"] = pd.concat([curves, learned["history"].assign(stage=2)], ignore_index=True)
        model = FairNodeModel(
            **learned,
            encoder=graph.encoder,
            sensitive=Column(schema.treatment.name, tuple(schema.treatment.arms)),
            label=schema.outcome if schema.event is None else f"{schema.outcome} = {schema.event}",
            width=self.width,
            subgraph_size=self.subgraph_size,
        )
        return replace(model, fitted=graph.frame(model.score(x, s, members, links)))


def _check(data: NetworkData) -> None:
    if not isinstance(data, NetworkData) or not isinstance(data.data, CausalData):
        raise DataError(
            "GEAR takes NetworkData(CausalData(table, treatment=SENSITIVE, outcome=LABEL, covariates=...), edges)."
        )
    graph, schema = data.graph, data.data.sample.schema
    if len(schema.treatment.arms) != 2:
        raise DataError(f"GEAR needs two groups in column {schema.treatment.name!r}. Merge its values into two.")
    if not schema.binary or np.sum(~np.isnan(graph.y)) < FEWEST_LABELS:
        raise DataError(f"GEAR needs a yes or no in column {schema.outcome!r}, for at least {FEWEST_LABELS} nodes.")
    unmet = [*schema.roles, *["directed edges"] * graph.directed, *["features"] * (graph.features is not None)]
    if unmet:
        raise DataError(f"GEAR cannot honour {listing(unmet)}. Give only covariates and undirected edges.")
    if not graph.adjacency.nnz or not graph.encoder.columns:
        raise DataError("GEAR needs edges and covariates. For rows that are not linked, use FairLearning.")
    _require_groups(schema.treatment.name, np.isnan(graph.t))


def _require_groups(name: str, missing: Array) -> None:
    if missing.any():
        raise DataError(f"Column {name!r} is empty for {missing.sum():,} nodes. Fill it in, or remove those nodes.")
