"""What the forests share: their settings, and a fit that predicts with intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from elsewise.core.arrays import Array
from elsewise.core.errors import require_count
from elsewise.core.estimator import FitType
from elsewise.core.fit import BalancedFit, EffectFit
from elsewise.core.results import RowEffects
from elsewise.core.sample import Schema
from elsewise.engines.learners.nuisances import CrossFittedEstimator, Nuisances
from elsewise.engines.scores.doubly_robust import effect_fit_fields
from elsewise.engines.trees.forest import Forest


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ForestFit(EffectFit, BalancedFit):
    forest: Forest

    def importance(self) -> pd.Series:
        """Each modifier's share of the splits near the roots. It says what the forest uses, not what is significant."""
        names = self.schema.modifier_encoder.names
        return pd.Series(self.forest.importance, names, name="importance").sort_values(ascending=False)

    def predict_encoded(self, x: Array) -> RowEffects:
        return with_intervals(*self.forest.predict(self.schema.modifier_columns(x)), self.schema)


@dataclass(frozen=True, kw_only=True)
class ForestEstimator(CrossFittedEstimator[FitType]):
    n_trees: int = 2000
    min_leaf: int | None = None
    estimand: str = "ate"

    def _check_settings(self) -> None:
        require_count("n_trees", self.n_trees, 8)
        if self.min_leaf is not None:
            require_count("min_leaf", self.min_leaf)

    def _fields(self, nuisances: Nuisances, forest: Forest) -> dict[str, Any]:
        sample = nuisances.sample
        training = with_intervals(*forest.predict(sample.modifiers(), sample.cluster), sample.schema)
        return {
            "origin": self._origin(sample),
            "forest": forest,
            **effect_fit_fields(nuisances, training, self.estimand),
        }


def with_intervals(effects: Array, variances: Array, schema: Schema) -> RowEffects:
    reach, limit = ndtri(0.975) * np.sqrt(variances), schema.largest_effect
    return RowEffects(*(values.clip(-limit, limit) for values in (effects, effects - reach, effects + reach)))
