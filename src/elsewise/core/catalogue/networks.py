"""Declarations of the estimators for linked units. Each takes `NetworkData`."""

from typing import Any

from elsewise.core.catalogue.card import ALL_ESTIMANDS, Card

NEURAL: dict[str, Any] = {"uncertainty": "", "estimands": ALL_ESTIMANDS, "dropout": True, "extra": "neural"}
CARDS = [
    Card(
        name="ExposureMapping",
        module="networks.exposure",
        summary="On a network: doubly robust direct, spillover and total effects.",
        source="Aronow and Samii (2017); Forastiere, Airoldi and Mealli (2021)",
        uncertainty="influence function, correlated within two steps",
        assumes="interference",
        roles=("cluster",),
        gives=("effects", "spillover"),
        dropout=True,
    ),
    Card(
        name="AutoGComputation",
        module="networks.auto_g",
        summary="On a network: effects where outcomes or mediators influence one another.",
        source="Tchetgen Tchetgen, Fulcher and Shpitser (2021); Sherman and Shpitser (2018)",
        uncertainty="parametric bootstrap",
        assumes="chain graph",
        roles=("mediators",),
        gives=("effects", "spillover", "outcomes"),
        dropout=True,
    ),
    Card(
        name="GNNHSIC",
        module="networks.gnn_hsic",
        summary="On a network: each node's direct and spillover effects.",
        source="Ma and Tresp (2021)",
        assumes="interference",
        gives=("effects", "spillover", "outcomes"),
        **NEURAL,
    ),
    Card(
        name="HyperSCI",
        module="networks.hypersci",
        summary="On a hypergraph: each node's direct and spillover effects.",
        source="Ma et al. (2022)",
        assumes="interference",
        gives=("effects", "spillover", "outcomes"),
        **NEURAL,
    ),
    Card(
        name="NetworkDeconfounder",
        module="networks.deconfounder",
        summary="On a network: links as proxies for hidden confounders.",
        source="Guo, Li and Liu (2020)",
        assumes="network proxy",
        gives=("effects",),
        **NEURAL,
    ),
    Card(
        name="DNDC",
        module="networks.dndc",
        summary="On an evolving network: an effect for each node and period.",
        source="Ma et al. (2021); Ma et al. (2022)",
        assumes="network proxy",
        treatments=("panel",),
        roles=(),
        gives=("effects",),
        **NEURAL,
    ),
]
