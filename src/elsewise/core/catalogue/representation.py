"""Declarations of the neural estimators that learn a representation."""

from elsewise.core.catalogue.card import ALL_ESTIMANDS, Card

CARDS = [
    Card(
        name="TARNet",
        module="representation.tarnet",
        summary="A shared representation, with a head for each arm.",
        source="Shalit, Johansson and Sontag (2017)",
        uncertainty="influence function",
        treatments=("binary", "arms"),
        estimands=ALL_ESTIMANDS,
        needs=("covariates",),
        gives=("effects", "outcomes", "balance", "representation"),
        extra="neural",
    ),
]
