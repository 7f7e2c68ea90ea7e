"""Effects that may vary only with the modifiers, from a model whose effects vary with every covariate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.sample import Schema
from elsewise.core.storage import Stored
from elsewise.core.threads import progress
from elsewise.engines.learners.crossfit import Model, cross_fit
from elsewise.engines.learners.nuisances import Nuisances


@dataclass(frozen=True)
class ModifierEffects(Stored):
    """For each contrast, the mean of the full model's effect among rows with the same modifiers."""

    models: tuple[Model, ...]

    def predict(self, x: Array, schema: Schema) -> Array:
        return np.column_stack([model.predict(schema.modifier_columns(x)) for model in self.models])


def regress_on_modifiers(
    nuisances: Nuisances, targets: Array, weights: Array | float = 1.0, learner: Any = None
) -> tuple[ModifierEffects, Array]:
    """Cross-fit each column of ``targets`` on the modifiers, under that column of ``weights``."""
    sample, seed = nuisances.sample, nuisances.random_state
    x, encoder = sample.modifiers(), sample.schema.modifier_encoder
    w = np.broadcast_to(sample.w[:, None] * weights, targets.shape)
    fits = [
        cross_fit(x, encoder, targets[:, k], w[:, k], nuisances.folds, learner=learner, random_state=seed)
        for k in progress(range(targets.shape[1]), "Modelling effects")
    ]
    return ModifierEffects(tuple(model for model, _ in fits)), np.column_stack([values for _, values in fits])


def average_over_others(nuisances: Nuisances, effects: Array) -> tuple[ModifierEffects | None, Array]:
    """The model and its out-of-fold effects; or None and ``effects`` as they are, if all covariates are modifiers."""
    unrestricted = len(nuisances.sample.schema.modifiers) == nuisances.sample.x.shape[1]
    return (None, effects) if unrestricted else regress_on_modifiers(nuisances, effects)
