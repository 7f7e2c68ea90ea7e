"""Declarations of the estimators that use instruments."""

from elsewise.core.catalogue.card import Card

CARDS = [
    Card(
        name="TwoStageLeastSquares",
        module="instruments.two_stage",
        summary="Linear instrumental variables, safe under weak instruments.",
        source="Anderson and Rubin (1949); Imbens and Angrist (1994)",
        uncertainty="robust sandwich; Anderson-Rubin if weak",
        assumes="instrument",
        treatments=("binary", "dose"),
        estimands=("late",),
        needs=("instruments",),
    ),
    Card(
        name="DoubleMLIV",
        module="instruments.double_ml",
        summary="The complier effect, with cross-fitted models of the covariates.",
        source="Chernozhukov et al. (2018)",
        uncertainty="influence function; Anderson-Rubin if weak",
        assumes="instrument",
        treatments=("binary", "dose"),
        estimands=("late",),
        needs=("instruments",),
    ),
    Card(
        name="DeepIV",
        module="instruments.deep_iv",
        summary="Curved and varying effects from instruments, with two networks.",
        source="Hartford, Lewis, Leyton-Brown and Taddy (2017)",
        uncertainty="",
        assumes="instrument",
        treatments=("dose", "binary", "arms"),
        estimands=("late",),
        needs=("instruments",),
        gives=("effects", "response", "curves", "best_dose"),
        fewest_per_arm=20,
        extra="neural",
    ),
]
