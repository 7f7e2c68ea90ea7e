"""The outcome under one arm, with the mediators as they would have been under the other."""

from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, OverlapError, listing
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap


def with_mediators(nuisances: Nuisances) -> Nuisances:
    """Models on the same folds that know the mediators as well as the covariates."""
    sample = nuisances.sample

    def extend() -> Sample:
        pairs = list(zip(sample.schema.roles["mediators"], sample.extras["mediators"].T, strict=True))
        if constant := [name for name, values in pairs if not np.ptp(values)]:
            raise DataError(f"Mediator {listing(constant)} never varies in the rows used. Leave it out.")
        encoder = Encoder((*sample.schema.encoder.columns, *(Column.of_numbers(*pair) for pair in pairs)))
        return sample.with_covariates(np.column_stack([sample.x, sample.extras["mediators"]]), encoder)

    return replace(nuisances, sample=sample.remember("with mediators", extend))


@dataclass(frozen=True)
class CrossedWorlds:
    """``before`` holds the models of the covariates alone, and ``after`` those that also know the mediators."""

    before: Nuisances
    after: Nuisances

    @classmethod
    def of(cls, nuisances: Nuisances) -> "CrossedWorlds":
        """Raises unless both arms are possible for like rows, also at like values of the mediators."""
        worlds = cls(nuisances, with_mediators(nuisances))
        for models in (worlds.before, worlds.after):
            overlap.refuse_separation(models.sample, models.propensity().values)
            if refusal := overlap.assess(models.sample, models.propensity().values, 1, "ate")[1]:
                raise OverlapError(
                    f"{overlap.cause_of(refusal)} Both arms must occur at each value of the covariates "
                    "and the mediators. Restrict the rows, or use coarser mediators."
                )
        return worlds

    def chances(self, models: Nuisances) -> Array:
        return np.maximum(models.propensity().values, overlap.propensity_floors(models.sample))

    def terms(self, arm: int) -> tuple[Array, Array]:
        """Each row's expected outcome under ``arm`` with the other arm's mediators, and the correction to it.

        Their sum has the right mean if any two of the outcome, mediator and treatment models are right.
        """
        sample, other = self.before.sample, 1 - arm
        outcome = self.after.outcomes().values[:, arm]
        crossed = self.before.regress(outcome, sample.t == other).values
        late = self.chances(self.after)
        surprise = np.where(sample.t == arm, late[:, other] / late[:, arm] * (sample.y - outcome), outcome - crossed)
        return crossed, surprise / self.chances(self.before)[:, other]
