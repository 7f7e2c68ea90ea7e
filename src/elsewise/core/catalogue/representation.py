"""Declarations of the neural estimators that learn a representation."""

from functools import partial

from elsewise.core.catalogue.card import ALL_ESTIMANDS, Card

_GIVES = ("effects", "outcomes", "balance", "representation")
_SEVERAL = ("binary", "arms")
_neural = partial(
    Card, uncertainty="influence function", estimands=ALL_ESTIMANDS, needs=("covariates",), gives=_GIVES, extra="neural"
)

CARDS = [
    _neural(
        name="BNN",
        module="representation.bnn",
        summary="A balanced representation, and one outcome network that reads the treatment.",
        source="Johansson, Shalit and Sontag (2016)",
    ),
    _neural(
        name="TARNet",
        module="representation.tarnet",
        summary="A shared representation, with a head for each arm.",
        source="Shalit, Johansson and Sontag (2017)",
        treatments=_SEVERAL,
    ),
    _neural(
        name="CFR",
        module="representation.cfr",
        summary="TARNet, with the arms balanced by MMD, Wasserstein distance or mutual information.",
        source="Shalit, Johansson and Sontag (2017)",
        treatments=_SEVERAL,
    ),
    _neural(
        name="Dragonnet",
        module="representation.dragonnet",
        summary="TARNet, with a head for the treatment and targeted regularisation.",
        source="Shi, Blei and Veitch (2019)",
    ),
    _neural(
        name="SITE",
        module="representation.site",
        summary="A representation that preserves local similarity on each batch's hardest rows.",
        source="Yao et al. (2018)",
    ),
    _neural(
        name="ACE",
        module="representation.ace",
        summary="A balanced representation that preserves the similarity of all pairs of rows.",
        source="Yao et al. (2019)",
    ),
    _neural(
        name="DRCFR",
        module="representation.drcfr",
        summary="Separate representations of instruments, confounders and adjusters.",
        source="Hassanpour and Greiner (2020)",
        gives=(*_GIVES, "roles"),
    ),
    _neural(
        name="DeRCFR",
        module="representation.dercfr",
        summary="Instruments, confounders and adjusters from separate columns, with learned row weights.",
        source="Wu et al. (2020)",
        gives=(*_GIVES, "roles"),
        most_rows=100_000,
    ),
    _neural(
        name="MIMDRCFR",
        module="representation.mimdrcfr",
        summary="Instruments, confounders and adjusters, with their mutual information minimised.",
        source="Cheng et al. (2022)",
        gives=(*_GIVES, "roles"),
    ),
    _neural(
        name="DKLITE",
        module="representation.dklite",
        summary="A deep kernel that seeks overlap, and shows where data are thin.",
        source="Zhang, Bellot and van der Schaar (2020)",
        gives=(*_GIVES, "uncertainty"),
    ),
    _neural(
        name="CEVAE",
        module="representation.cevae",
        summary="Adjusts for a hidden confounder that it infers from noisy proxies.",
        source="Louizos et al. (2017)",
        uncertainty="",
        assumes="proxy",
        estimands=("ate",),
        gives=("effects", "outcomes", "representation"),
    ),
    _neural(
        name="GANITE",
        module="representation.ganite",
        summary="Adversarial imputation of the missing outcomes, then a generator of all outcomes.",
        source="Yoon, Jordon and van der Schaar (2018)",
        treatments=_SEVERAL,
    ),
    _neural(
        name="DAVSPS",
        module="representation.davsps",
        summary="Doubly robust, with a propensity network that drops instruments and noise.",
        source="Chu et al. (2023)",
        gives=(*_GIVES, "selection"),
    ),
    _neural(
        name="CTAM",
        module="representation.ctam",
        summary="Matching in a representation without near-instruments, for text covariates.",
        source="Yao et al. (2019)",
    ),
]
