"""Declarations of the estimators that stratify."""

from elsewise.core.catalogue.card import Card

CARDS = [
    Card(
        name="Stratification",
        module="stratification.stratification",
        summary="Comparison within propensity quantiles, exact cells or coarsened cells.",
        source="Rosenbaum and Rubin (1984); Iacus, King and Porro (2012)",
        uncertainty="influence function",
        assumes="parametric",
        estimands=("ate", "att", "atc"),
        needs=("covariates",),
        gives=("balance", "weights", "strata"),
    ),
]
