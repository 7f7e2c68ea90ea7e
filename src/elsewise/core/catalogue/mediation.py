"""Declarations of the estimators that use mediators."""

from elsewise.core.catalogue.card import Card

CARDS = [
    Card(
        name="Mediation",
        module="mediation.natural",
        summary="Natural and controlled direct and indirect effects.",
        source="Pearl (2001); Tchetgen Tchetgen and Shpitser (2012)",
        uncertainty="influence function",
        assumes="mediated",
        needs=("mediators",),
        gives=("decomposition",),
    ),
    Card(
        name="FrontDoor",
        module="mediation.front_door",
        summary="The effect under hidden confounding, by way of mediators that carry all of it.",
        source="Pearl (1995); Fulcher et al. (2020)",
        uncertainty="influence function",
        assumes="front door",
        treatments=("binary", "dose"),
        needs=("mediators",),
    ),
]
