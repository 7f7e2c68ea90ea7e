"""Declarations of the estimators for many arms, doses, factors, sequences and structured treatments."""

from elsewise.core.catalogue.card import Card

CARDS = [
    Card(
        name="DoseResponse",
        module="treatments.dose_response",
        summary="The doubly robust dose-response curve, with confidence bands.",
        source="Kennedy, Ma, McHugh and Small (2017)",
        uncertainty="influence function",
        treatments=("dose",),
        estimands=("ate", "ato"),
        gives=("effects", "response", "curves", "best_dose"),
        fewest_per_arm=20,
    ),
]
