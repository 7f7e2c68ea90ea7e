"""Interference within groups, where what members do together is more than what each does alone."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from elsewise.core.errors import DataError
from elsewise.core.network import Graph
from elsewise.engines.nn.feeds import Batch
from elsewise.engines.nn.graphs import HypergraphConvolution, Memberships
from elsewise.engines.nn.layers import Tensor
from elsewise.engines.nn.trainer import Losses
from elsewise.estimators.networks.interference import InterferenceEstimator, InterferenceNetwork
from elsewise.estimators.networks.neural import GraphEnsemble, earth_movers
from elsewise.estimators.networks.nodes import GroupNeighbours, Neighbours

MOST_MEMBERSHIPS = 20_000_000


class GroupNetwork(InterferenceNetwork):
    layer: HypergraphConvolution

    def summarise(self, codes: Tensor, messages: Tensor, graph: Batch) -> Tensor:
        return self.layer(messages, codes, graph["links"])

    def penalties(self, representation: Tensor, batch: Batch) -> Losses:
        parts = jnp.stack(self.split(representation))
        return {"imbalance": jax.vmap(earth_movers, (0, None, None))(parts, batch["arm"], batch["w"]).sum()}


@dataclass(frozen=True, kw_only=True)
class HyperSCI(InterferenceEstimator):
    """Each node's direct and spillover effects, and outcomes under any assignment, from a hypergraph network.

    An edge counts as a group of two, whatever its weight or direction.

    Parameters
    ----------
    attention : bool, default True
        Whether a node learns which of its groups to heed.
    published : bool, default False
        Use the published convolution, which is linear within groups and hands a node's own treatment back to it, so
        that part of the direct effect can pass for spillover.
    imbalance : float, default 0.001
        The weight of the Wasserstein distances between the arms' codes, and between their summaries of the groups.
    n_components, estimand, width, depth, learning_rate, weight_decay, batch_size, max_steps, patience, n_networks
        As for `NetworkDeconfounder`.

    Assumptions
    -----------
    Only the treatments of those who share a group with a node matter to it. Its and their covariates include every
    confounder. Nodes are dependent, so there is no interval.

    References
    ----------
    Ma, Wan, Yang, Li, Hecht and Teevan (2022), KDD.

    Examples
    --------
    >>> from elsewise.datasets import hypergraph_spillover
    >>> from elsewise.estimators import HyperSCI
    >>> simulated = hypergraph_spillover(response="together")
    >>> fit = HyperSCI(n_networks=2, max_steps=300).fit(simulated.data())
    >>> bool(fit.spillover().effect.corr(simulated.truth.spillover) > 0.9)
    True
    """

    attention: bool = True
    published: bool = False
    imbalance: float = 0.001

    def network(self, shape: tuple[int, ...], rng: np.random.Generator) -> GroupNetwork:
        shared = self._shared_layers(shape, rng)
        layer = HypergraphConvolution(self.width, self.width, rng, attention=self.attention, published=self.published)
        return GroupNetwork(*shared, layer)

    def neighbours(self, graph: Graph) -> list[Neighbours]:
        if graph.incidence.nnz > MOST_MEMBERSHIPS:
            raise DataError(
                f"The groups have {graph.incidence.nnz:,} members in all, and HyperSCI takes at most "
                f"{MOST_MEMBERSHIPS:,}, as it holds a state for each. Use GNNHSIC or ExposureMapping."
            )
        return [GroupNeighbours(graph.incidence)]

    def links(self, graph: Graph, ensemble: GraphEnsemble) -> Memberships:
        return Memberships.of(graph.incidence)
