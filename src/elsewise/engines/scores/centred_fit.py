"""The fit of a method that models effects alone, and borrows its outcomes from the nuisance models."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.fit import OutcomeFit
from elsewise.engines.learners.nuisances import OutcomeModel, PropensityModel
from elsewise.engines.scores.doubly_robust import outcomes_around


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CentredFit(OutcomeFit):
    """``centring`` holds the outcome and propensity models, and is None for a dose."""

    centring: tuple[OutcomeModel, PropensityModel] | None

    def outcomes_encoded(self, x: Array) -> Array:
        assert self.centring is not None
        outcomes, propensity = (model.predict(x) for model in self.centring)
        mean = np.sum(outcomes * propensity, axis=1)
        return outcomes_around(mean, propensity, self.predict_encoded(x).effect, self.schema.binary)
