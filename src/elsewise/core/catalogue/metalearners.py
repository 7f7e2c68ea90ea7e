"""Declarations of the meta-learners and the Gaussian process."""

from functools import partial

from elsewise.core.catalogue.card import ALL_ESTIMANDS, Card

_effects = partial(Card, treatments=("binary", "arms"), estimands=ALL_ESTIMANDS, needs=("covariates",))
_learner = partial(_effects, uncertainty="influence function", gives=("effects", "outcomes", "balance"))
_plug_in = partial(_learner, module="metalearners.plug_in", source="Künzel, Sekhon, Bickel and Yu (2019)")

CARDS = [
    _plug_in(name="SLearner", summary="One outcome model, with the arm as a column."),
    _plug_in(name="TLearner", summary="An outcome model for each arm."),
    _plug_in(name="XLearner", summary="Imputed effects regressed in each arm, for arms of unequal size."),
    _learner(
        name="RLearner",
        module="metalearners.orthogonal",
        summary="Effects fitted to the residuals of the outcome and the treatment.",
        source="Nie and Wager (2021)",
        treatments=("binary", "arms", "dose"),
    ),
    _learner(
        name="DRLearner",
        module="metalearners.orthogonal",
        summary="Doubly robust scores regressed on the modifiers.",
        source="Kennedy (2023)",
    ),
    _effects(
        name="GaussianProcess",
        module="metalearners.gaussian_process",
        summary="Smooth posterior effects, with a length scale for each column.",
        source="Alaa and van der Schaar (2017)",
        uncertainty="posterior",
        roles=(),
        gives=("effects", "outcomes", "length_scales"),
    ),
]
