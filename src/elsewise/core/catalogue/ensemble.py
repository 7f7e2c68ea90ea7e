"""Declaration of the default ensemble."""

from elsewise.core.catalogue.card import ALL_ESTIMANDS, Card

CARDS = [
    Card(
        name="AutoEffect",
        module="ensemble.auto_effect",
        summary="The default for who benefits: a cross-validated ensemble, with an interval for each row.",
        source="After van der Laan, Polley and Hubbard (2007)",
        uncertainty="influence function; mixture of the candidates per row",
        treatments=("binary", "arms"),
        estimands=ALL_ESTIMANDS,
        needs=("covariates",),
        gives=("effects", "outcomes", "balance", "candidates"),
    ),
]
