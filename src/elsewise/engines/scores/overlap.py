"""The one rule on overlap: which rows and which populations the data can speak for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import OverlapError, listing
from elsewise.core.results import POPULATIONS, Overlap
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.core.sums import Sums
from elsewise.engines.learners.crossfit import Model
from elsewise.engines.learners.nuisances import Nuisances, PropensityModel

LEAST_PROPENSITY = 0.01
# For a rare arm, the floor is this fraction of its overall share.
RARE_ARM_FRACTION = 0.05
MOST_UNSUPPORTED = 0.10
# Arms that share less than this, where a randomised trial shares 1, are separated.
LEAST_COMMON_GROUND = 0.10
LEAST_DOSE_VARIANCE = 0.01
WIDEST_FIRST = ("ate", "att", "ato")


@dataclass(frozen=True)
class ArmSupport(Stored):
    model: PropensityModel
    floors: Array

    def supported(self, x: Array) -> Array:
        return supported_rows(self.model.predict(x), self.floors)


@dataclass(frozen=True)
class DoseSupport(Stored):
    """A slope is supported where the dose still varies once the covariates are known."""

    variance: Model
    floor: float

    def supported(self, x: Array) -> Array:
        return self.variance.predict(x)[:, None] >= self.floor


def propensity_floors(sample: Sample) -> Array:
    """The least propensity that counts as a real chance, for each arm."""
    return np.minimum(LEAST_PROPENSITY, RARE_ARM_FRACTION * sample.arm_shares)


def support(nuisances: Nuisances) -> tuple[ArmSupport | DoseSupport, Array]:
    """The rule for new rows, and its out-of-fold verdict on the sample's own. Raises if the arms are separated."""
    sample = nuisances.sample
    if sample.n_arms:
        propensity, floors = nuisances.propensity(), propensity_floors(sample)
        refuse_separation(sample, propensity.values)
        return ArmSupport(propensity.model, floors), supported_rows(propensity.values, floors)
    variance, floor = nuisances.dose_variance(), LEAST_DOSE_VARIANCE * float(sample.t.var())
    if variance.values.mean() < floor:
        raise OverlapError(
            f"The covariates ({listing(sample.schema.encoder.names)}) all but fix the dose "
            f"{sample.schema.treatment.name!r}, so no like rows got different doses. Remove any that only restate it."
        )
    return DoseSupport(variance.model, floor), variance.values[:, None] >= floor


def population_weight(propensity: Array, arm: int, estimand: str) -> Array:
    """How much each row counts in the estimand's population, up to a constant."""
    treated, control = propensity[:, arm], propensity[:, 0]
    if estimand == "ato":
        return treated * control / (treated + control)
    return {"ate": np.ones(len(propensity)), "att": treated, "atc": control}[estimand]


def membership(t: Array, propensity: Array, arm: int, estimand: str) -> Array:
    """`population_weight` with the observed arms in place of the propensities, to first order.

    Averaging with it keeps an estimate insensitive to small errors in the propensities.
    """
    if estimand == "ato":
        share = propensity[:, arm] / (propensity[:, arm] + propensity[:, 0])
        return (t == arm) * (1 - share) ** 2 + (t == 0) * share**2
    return np.ones(len(t)) if estimand == "ate" else (t == (arm if estimand == "att" else 0)).astype(float)


def inverse_weights(sample: Sample, propensity: Array, arm: int, estimand: str) -> tuple[Array, int]:
    """Weights that make ``arm`` and the control each stand for the population, and how many were bounded."""
    own = propensity[np.arange(len(sample)), sample.t]
    compared = (sample.t == arm) | (sample.t == 0)
    floor = propensity_floors(sample)[sample.t] * np.isin(sample.t, _imputed(arm, estimand)) * (estimand != "ato")
    return compared * population_weight(propensity, arm, estimand) / np.maximum(own, floor), int(np.sum(own < floor))


def bounding_notes(n_bounded: int, sample: Sample, arm: int, estimand: str) -> tuple[str, ...]:
    floor = propensity_floors(sample)[_imputed(arm, estimand)].max()
    note = f"{n_bounded:,} rows had a propensity under the floor ({floor:.2g}), and were raised to it."
    return (note,) if n_bounded else ()


def assess(sample: Sample, propensity: Array, arm: int, estimand: str) -> tuple[Overlap, str | None]:
    """The overlap of ``arm`` with the control in the estimand's population, and the refusal if it is too poor."""
    return OverlapSums.of(sample, propensity, arm, estimand).assess(sample, arm, estimand)


@dataclass(frozen=True)
class OverlapSums(Sums):
    population: float
    lacking: float
    histograms: Array

    @classmethod
    def of(cls, sample: Sample, propensity: Array, arm: int, estimand: str) -> "OverlapSums":
        imputed = _imputed(arm, estimand)
        lacking = (propensity[:, imputed] < propensity_floors(sample)[imputed]).any(axis=1)
        members = sample.w * (
            population_weight(propensity, arm, "ato")
            if estimand == "ato"
            else membership(sample.t, propensity, arm, estimand)
        )
        share = propensity[:, arm] / (propensity[:, arm] + propensity[:, 0])
        histograms = np.array([np.histogram(share[sample.t == code], 40, (0, 1))[0] for code in (arm, 0)])
        return cls(members.sum(), members @ lacking, histograms)

    def assess(self, sample: Sample, arm: int, estimand: str) -> tuple[Overlap, str | None]:
        found = Overlap(float(self.lacking / self.population), self.histograms)
        if found.unsupported <= MOST_UNSUPPORTED or estimand == "ato":
            return found, None
        arms = sample.schema.treatment.arms
        narrower = "'att' (the treated) or 'ato'" if estimand == "ate" else "'ato'"
        return found, (
            f"The effect of {arms[arm]!r} against {arms[0]!r} cannot be estimated for {POPULATIONS[estimand]}: "
            f"{found.unsupported:.0%} of them had almost no chance of one of the two arms, and the limit is "
            f"{MOST_UNSUPPORTED:.0%}. The arms differ most in {separating_columns(sample, arm)}. "
            f"Set estimand to {narrower} (the rows that could have had either arm), or restrict the rows."
        )


def cause_of(refusal: str) -> str:
    """A refusal without its advice on the estimand, for callers that have another remedy."""
    return refusal.partition(" Set estimand")[0]


def widest_estimand(nuisances: Nuisances, arm: int) -> str:
    """The first population of `WIDEST_FIRST` that the data support."""
    sample, propensity = nuisances.sample, nuisances.propensity().values
    refuse_separation(sample, propensity)
    return next(estimand for estimand in WIDEST_FIRST if assess(sample, propensity, arm, estimand)[1] is None)


def refuse_separation(sample: Sample, propensity: Array) -> None:
    """Raise if the covariates tell some arm from the control almost without fail."""
    shares, arms = sample.arm_shares[None], sample.schema.treatment.arms
    for arm in range(1, sample.n_arms):
        common = np.average(population_weight(propensity, arm, "ato"), weights=sample.w)
        if common < LEAST_COMMON_GROUND * population_weight(shares, arm, "ato")[0]:
            raise OverlapError(
                f"The arms {arms[arm]!r} and {arms[0]!r} of {sample.schema.treatment.name!r} do not overlap: they are "
                f"separated by {separating_columns(sample, arm)}, so no like rows can be compared. Remove a column "
                "that follows from treatment. If it decided treatment, adjustment cannot give this effect."
            )


def _imputed(arm: int, estimand: str) -> list[int]:
    return {"att": [0], "atc": [arm]}.get(estimand, [0, arm])


def supported_rows(propensity: Array, floors: Array) -> Array:
    """Whether each row had a real chance of both arms, in a column per contrast."""
    possible = propensity >= floors
    return possible[:, 1:] & possible[:, :1]


def separating_columns(sample: Sample, arm: int) -> str:
    rows = (sample.t == arm) | (sample.t == 0)
    treated, n_groups = sample.t[rows] == arm, int(np.clip(rows.sum() // 20, 2, 20))
    explained = {}
    for column, values in zip(sample.schema.encoder.columns, sample.x.T, strict=True):
        ranks = pd.Series(values[rows]).rank(pct=True, na_option="bottom").to_numpy()
        groups = pd.factorize(values[rows] if column.levels else np.ceil(ranks * n_groups))[0]
        sizes = np.bincount(groups)
        between = sizes @ (np.bincount(groups, treated) / sizes - treated.mean()) ** 2
        explained[column.name] = (between / treated.var() - len(sizes)) / len(groups)
    ranked = sorted(explained, key=lambda name: -explained[name])[:4]
    return listing(name for name in ranked if name == ranked[0] or explained[name] > explained[ranked[0]] / 4)
