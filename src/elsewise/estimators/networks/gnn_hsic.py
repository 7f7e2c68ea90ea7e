"""Interference between pairs of nodes, with representations kept independent of the treatment."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from elsewise.core.errors import require_choice
from elsewise.core.links import tidy
from elsewise.core.network import Graph
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.graphs import FixedEdges, GraphConvolution, MessagePassing, gcn_matrix
from elsewise.engines.nn.layers import Tensor
from elsewise.engines.nn.penalties import PENALISED_ROWS, scale_free, squared_distances
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.networks.interference import InterferenceEstimator, InterferenceNetwork
from elsewise.estimators.networks.neural import GraphEnsemble, aggregator, padded_links


def hsic(rows: Tensor, arm: Tensor) -> Tensor:
    """The Hilbert-Schmidt criterion under a Gaussian kernel. For two arms it is a quadratic form, up to a constant."""
    rows, centred = scale_free(rows), arm - arm.mean()
    return 4 * centred @ jnp.exp(-squared_distances(rows, rows) / 2) @ centred / len(arm) ** 2


class PairwiseNetwork(InterferenceNetwork):
    """One graph layer, without self-loops: a second would bring a node's own treatment back to it."""

    layer: GraphConvolution | MessagePassing

    def summarise(self, codes: Tensor, messages: Tensor, graph: Batch) -> Tensor:
        if isinstance(self.layer, MessagePassing):
            return self.layer(codes, graph["links"], messages)
        return self.layer(messages, graph["links"])

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        parts = jnp.stack(self.split(representation[:PENALISED_ROWS]))
        own, heard = jax.vmap(hsic, (0, None))(parts, batch["arm"][:PENALISED_ROWS])
        return {"hsic": own, "neighbour_hsic": heard}


@dataclass(frozen=True, kw_only=True)
class GNNHSIC(InterferenceEstimator):
    """Each node's direct and spillover effects, and outcomes under any assignment, from a graph network.

    Parameters
    ----------
    form : {"1-gnn", "gcn"}, default "1-gnn"
        The graph layer: the node's code beside its neighbours' messages, or their normalised convolution.
    aggregation : {"mean", "sum"}, default "mean"
        Of the neighbours' messages, in the 1-GNN.
    hsic, neighbour_hsic : float, default 0.1
        The weights on the dependence between a node's treatment and its code, or its summary of the neighbours.
    n_components, estimand, width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `NetworkDeconfounder`.

    Assumptions
    -----------
    Only direct neighbours' treatments matter. A node's and its neighbours' covariates include every confounder. Nodes
    are dependent, so there is no interval.

    References
    ----------
    Ma and Tresp (2021), AISTATS.

    Examples
    --------
    >>> from elsewise.datasets import network_spillover
    >>> from elsewise.estimators import GNNHSIC
    >>> simulated = network_spillover()
    >>> fit = GNNHSIC(n_networks=2, max_steps=200).fit(simulated.data())
    >>> round(fit.outcomes(1).mean() - fit.outcomes(0).mean())
    3
    """

    form: str = "1-gnn"
    aggregation: str = "mean"
    hsic: float = 0.1
    neighbour_hsic: float = 0.1

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("form", self.form, ["1-gnn", "gcn"])
        require_choice("aggregation", self.aggregation, ["mean", "sum"])

    def network(self, shape: tuple[int, ...], rng: np.random.Generator) -> PairwiseNetwork:
        layer = GraphConvolution if self.form == "gcn" else MessagePassing
        return PairwiseNetwork(*self._shared_layers(shape, rng), layer([self.width, self.width], rng))

    def links(self, graph: Graph, ensemble: GraphEnsemble) -> FixedEdges:
        if self.form == "gcn":
            matrix = gcn_matrix(graph.adjacency)
            return FixedEdges.of(padded_links(tidy(matrix - sparse.diags_array(matrix.diagonal()))))
        return FixedEdges.of(padded_links(aggregator(graph.adjacency, self.aggregation, ensemble.inputs)))
