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
]
