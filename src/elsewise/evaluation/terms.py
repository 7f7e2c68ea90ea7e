"""One contrast of one table as per-row scores, from which any group's effect follows."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array, Label
from elsewise.core.checks import FEWEST_CLUSTERS, require_enough
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, listing
from elsewise.core.estimator import sample_of
from elsewise.core.results import Measure
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.doubly_robust import effect_terms
from elsewise.engines.scores.losses import centred
from elsewise.engines.scores.overlap import support, widest_estimand
from elsewise.engines.scores.solver import measure, solve

FEWEST_PER_ARM = 10


def unconfounded_nuisances(data: CausalData, random_state: int, what: str) -> Nuisances:
    """The default models of data whose covariates are taken to remove all confounding."""
    sample = sample_of(data)
    if sample.extras:
        raise DataError(
            f"{what} assumes that nothing is hidden, and cannot honour {listing(sample.extras)}. Leave them out."
        )
    require_enough(sample, FEWEST_PER_ARM)
    return Nuisances(sample if sample.n_arms else sample.complete(), random_state)


@dataclass(frozen=True)
class EffectTerms:
    """A group's effect is its total ``numerator`` over its total ``denominator``, in the ``estimand`` population."""

    nuisances: Nuisances
    arm: int
    estimand: str
    numerator: Array
    denominator: Array

    @classmethod
    def of(cls, data: CausalData, arm: Label | None, random_state: int, what: str) -> "EffectTerms":
        """The terms for the widest population that the data support."""
        code = sample_of(data).schema.treatment.code(arm)
        nuisances = unconfounded_nuisances(data, random_state, what)
        if nuisances.sample.n_arms:
            estimand = widest_estimand(nuisances, code)
            return cls(nuisances, code, estimand, *effect_terms(nuisances, code, estimand))
        support(nuisances)
        dose, y = centred(nuisances)
        return cls(nuisances, code, "ato", dose[:, 0] * y, dose[:, 0] ** 2)

    @property
    def sample(self) -> Sample:
        return self.nuisances.sample

    def group(self, rows: Array) -> Measure | None:
        """The effect in the masked rows, or None if they hold too little of either arm."""
        sample = self.sample
        for arm in [sample.t == 0, sample.t == self.arm] if sample.n_arms else [True]:
            clusters = sample.cluster[rows & arm & sample.observed]
            if len(clusters) < FEWEST_PER_ARM or np.count_nonzero(np.bincount(clusters)) < FEWEST_CLUSTERS:
                return None
        return measure(solve(self.numerator, self.denominator, sample.w * rows), sample.cluster)

    def row(self, rows: Array) -> dict[str, object]:
        """A line of a table of groups."""
        found, mass = self.group(rows), self.sample.w
        effect = found or Measure(np.nan)
        return {
            "share": mass[rows].sum() / mass.sum(),
            **effect.as_row(),
            "estimable": bool(found),
            "estimand": self.estimand,
        }
