"""Declarations of the honest trees and forests."""

from elsewise.core.catalogue.card import ALL_ESTIMANDS, Card

CARDS = [
    Card(
        name="CausalForest",
        module="forests.causal_forest",
        summary="Honest generalised random forest, with an interval for each row.",
        source="Athey, Tibshirani and Wager (2019)",
        uncertainty="influence function; little bags per row",
        treatments=("binary", "arms", "dose"),
        estimands=ALL_ESTIMANDS,
        needs=("covariates",),
        gives=("effects", "outcomes", "balance", "importance"),
    ),
    Card(
        name="CausalTree",
        module="forests.causal_tree",
        summary="One honest, pruned tree: subgroups as readable rules, with intervals.",
        source="Athey and Imbens (2016)",
        uncertainty="influence function, also per leaf",
        estimands=ALL_ESTIMANDS,
        needs=("covariates",),
        gives=("effects", "balance", "rules"),
    ),
    Card(
        name="DoubleSampleForest",
        module="forests.arm_forests",
        summary="Honest trees that split on the variance of the effect.",
        source="Wager and Athey (2018)",
        uncertainty="influence function; little bags per row",
        estimands=ALL_ESTIMANDS,
        needs=("covariates",),
        gives=("effects", "balance", "importance"),
    ),
    Card(
        name="PropensityForest",
        module="forests.arm_forests",
        summary="Trees that split on the treatment alone, for strong confounding.",
        source="Wager and Athey (2018)",
        uncertainty="influence function; little bags per row",
        estimands=ALL_ESTIMANDS,
        needs=("covariates",),
        gives=("effects", "balance", "importance"),
    ),
]
