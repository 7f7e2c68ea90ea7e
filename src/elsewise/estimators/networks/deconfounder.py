"""Links and neighbours' features as proxies for hidden confounders."""

from dataclasses import dataclass

import jax
import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import require_choice, require_count
from elsewise.core.links import Matrix
from elsewise.core.network import Graph, NetworkData
from elsewise.core.threads import thread_limit
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.graphs import FixedEdges, GraphConvolution, MessagePassing, gcn_matrix
from elsewise.engines.nn.layers import Dense, Heads, Tensor
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.networks.neural import (
    GraphEnsemble,
    GraphEstimator,
    GraphNetwork,
    GraphNeuralFit,
    aggregator,
    bounded,
    earth_movers,
    padded,
    padded_links,
)
from elsewise.estimators.networks.nodes import NodeInputs


class DeconfoundingNetwork(GraphNetwork):
    """What the first graph layer's edges bring never changes, so "x" already holds it.

    With no ``further`` layer, a step then costs only its batch. The linear ``shortcut`` carries the model out to hubs,
    whose sums are far larger than any others.
    """

    first: Dense
    shortcut: Tensor
    further: GraphConvolution | MessagePassing | None

    def represent(self, graph: Batch, rows: Tensor) -> Tensor:
        x = graph["x"][rows]
        if self.further is None:
            return jax.nn.elu(self.first(x)) + x @ self.shortcut
        return self.further(jax.nn.elu(self.first(graph["x"])), graph["edges"])[rows] + x @ self.shortcut

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        return {"imbalance": earth_movers(representation, batch["arm"], batch["w"])}


@dataclass(frozen=True, kw_only=True)
class NetworkDeconfounder(GraphEstimator):
    """Each node's effect, from a graph network whose representation stands in for hidden confounders.

    Parameters
    ----------
    aggregation : {"sum", "mean", "gcn"}, default "sum"
        A node's own inputs beside the sum or the mean of its neighbours'. "gcn" is the published normalised
        convolution, which blurs the two together.
    n_hops : int, default 1
        Graph layers. With more than one, each step works on the whole graph.
    imbalance : float, default 0.001
        The weight of the Wasserstein distance between the arms' representations.
    n_components : int, default 64
        How many leading components of the sparse features are read.
    estimand, width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `TARNet`. ``depth`` counts the heads' hidden layers.

    Assumptions
    -----------
    A node's covariates, its links and its neighbours' covariates reveal every confounder. No node's treatment affects
    another's outcome. Nodes are dependent, so there is no interval.

    References
    ----------
    Guo, Li and Liu (2020), WSDM.

    Examples
    --------
    >>> from elsewise.datasets import network_confounding
    >>> from elsewise.estimators import NetworkDeconfounder
    >>> simulated = network_confounding()
    >>> fit = NetworkDeconfounder(n_networks=2, max_steps=300).fit(simulated.data())
    >>> bool(fit.effects().effect.corr(simulated.truth.effect) > 0.95)
    True
    """

    aggregation: str = "sum"
    n_hops: int = 1
    imbalance: float = 0.001
    n_components: int = 64
    learning_rate: float = 0.003
    weight_decay: float = 1.0
    patience: int = 200

    @property
    def whole_graph(self) -> bool:  # type: ignore[override]
        return self.n_hops > 1

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("aggregation", self.aggregation, ["sum", "mean", "gcn"])
        require_count("n_hops", self.n_hops)

    def fit(self, data: NetworkData) -> GraphNeuralFit:
        sample, graph = self._sample(data), data.graph
        with thread_limit(self.n_jobs):
            trained = self._train_on_table(graph, sample)
        effects = self.node_effects(graph, trained.outcomes, trained.supported)
        return GraphNeuralFit(
            origin=trained.ensemble.origin,
            contrasts={1: self._average(trained, effects["effect"])},
            ensemble=trained.ensemble,
            graph=graph,
            per_node={"effects": effects},
        )

    def network(self, shape: tuple[int, ...], rng: np.random.Generator) -> DeconfoundingNetwork:
        layers = GraphConvolution if self.aggregation == "gcn" else MessagePassing
        return DeconfoundingNetwork(
            Heads([self.width] * (self.depth + 1), 2, rng, shortcut=True),
            Dense(shape[0], self.width, rng),
            Dense(shape[0], self.width, rng).weight,
            layers([self.width] * self.n_hops, rng) if self.whole_graph else None,
        )

    def tensors(self, graph: Graph, ensemble: GraphEnsemble) -> Batch:
        own, heard, matrix = self._heard(graph, ensemble.inputs)
        heard = (heard - ensemble.constants["centre"]) / ensemble.constants["spread"]
        x = padded(heard) if self.aggregation == "gcn" else padded(own, heard)
        return {"x": x} | ({"edges": FixedEdges.of(padded_links(matrix))} if self.whole_graph else {})

    def _constants(self, graph: Graph, inputs: NodeInputs) -> dict[str, Array]:
        own, heard, _ = self._heard(graph, inputs)
        # Averaging shrinks what is heard. One factor undoes that, and keeps the inputs' sizes relative to one another.
        shrinkage = np.sqrt(heard[:, 1:].var(axis=0).sum() / (own.var(axis=0).sum() or 1))
        spread = np.append(heard[:, 0].std(), np.full(own.shape[1], shrinkage))
        return {"centre": heard.mean(axis=0), "spread": np.where(spread > 1e-6, spread, 1)}

    def _heard(self, graph: Graph, inputs: NodeInputs) -> tuple[Array, Array, Matrix]:
        """Each node's inputs; what it hears of a constant, which gives its degree, and of those; and the matrix."""
        own, links = bounded(inputs.own(inputs.covariates(graph), inputs.scores(graph))), graph.adjacency
        matrix = gcn_matrix(links) if self.aggregation == "gcn" else aggregator(links, self.aggregation, inputs)
        return own, matrix @ np.column_stack([np.ones(len(own)), own]), matrix
