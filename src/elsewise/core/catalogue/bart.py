"""Declarations of the Bayesian sums of trees."""

from functools import partial

from elsewise.core.catalogue.card import ALL_ESTIMANDS, Card

_sampled = partial(
    Card,
    uncertainty="posterior",
    estimands=ALL_ESTIMANDS,
    roles=(),
    needs=("covariates",),
    gives=("effects", "outcomes", "importance", "diagnostics"),
    most_rows=500_000,
)

CARDS = [
    _sampled(
        name="BART",
        module="bart.bart",
        summary="Bayesian additive regression trees, with posterior intervals for each row.",
        source="Chipman, George and McCulloch (2010); Hill (2011)",
        treatments=("binary", "arms", "dose"),
    ),
    _sampled(
        name="BCF",
        module="bart.bcf",
        summary="Bayesian trees that shrink the effect towards a constant and resist confounding.",
        source="Hahn, Murray and Carvalho (2020)",
        treatments=("binary", "arms"),
    ),
]
