"""Effects that may vary only with the modifiers, from a model whose effects vary with every covariate."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.sample import Schema
from elsewise.core.storage import Stored
from elsewise.engines.learners.crossfit import Model, cross_fit
from elsewise.engines.learners.nuisances import Nuisances


@dataclass(frozen=True)
class ModifierEffects(Stored):
    """For each contrast, the mean of the full model's effect among rows with the same modifiers."""

    models: tuple[Model, ...]

    def predict(self, x: Array, schema: Schema) -> Array:
        return np.column_stack([model.predict(schema.modifier_columns(x)) for model in self.models])


def average_over_others(nuisances: Nuisances, effects: Array) -> tuple[ModifierEffects | None, Array]:
    """The model and its out-of-fold effects; or None and ``effects`` as they are, if all covariates are modifiers."""
    sample = nuisances.sample
    if len(sample.schema.modifiers) == sample.x.shape[1]:
        return None, effects
    x, encoder = sample.modifiers(), sample.schema.modifier_encoder
    fits = [
        cross_fit(x, encoder, each, sample.w, nuisances.folds, random_state=nuisances.random_state)
        for each in effects.T
    ]
    return ModifierEffects(tuple(model for model, _ in fits)), np.column_stack([values for _, values in fits])
