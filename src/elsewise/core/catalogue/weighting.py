"""Declarations of the estimators that weight or adjust."""

from elsewise.core.catalogue.card import ALL_ESTIMANDS, Card

CARDS = [
    Card(
        name="DifferenceInMeans",
        module="weighting.difference",
        summary="The unadjusted contrast, for experiments.",
        source="Neyman (1923)",
        uncertainty="influence function",
        assumes="randomised",
        treatments=("binary", "arms"),
        gives=("balance",),
    ),
    Card(
        name="AIPW",
        module="weighting.aipw",
        summary="Doubly robust average effect, with cross-fitted models.",
        source="Robins, Rotnitzky and Zhao (1994); Chernozhukov et al. (2018)",
        uncertainty="influence function",
        treatments=("binary", "arms"),
        estimands=ALL_ESTIMANDS,
        gives=("balance", "weights"),
        dropout=True,
    ),
]
