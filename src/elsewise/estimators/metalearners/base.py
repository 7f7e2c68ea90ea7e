"""What the meta-learners share: regressions of an effect on the modifiers, and their fit."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.fit import BalancedFit
from elsewise.core.results import RowEffects
from elsewise.core.sample import Sample, Schema
from elsewise.core.storage import Stored
from elsewise.engines.learners.crossfit import Model, check_learner
from elsewise.engines.learners.modifiers import regress_on_modifiers
from elsewise.engines.learners.nuisances import CrossFittedEstimator, Fitted, Nuisances, OutcomeModel
from elsewise.engines.scores.centred_fit import CentredFit
from elsewise.engines.scores.doubly_robust import effect_fit_fields
from elsewise.engines.scores.overlap import support


class EffectModel(Protocol):
    def predict(self, x: Array) -> Array:
        """Effects for rows with every covariate, in a column per contrast."""


@dataclass(frozen=True)
class EffectRegression(Stored):
    """A model on the modifiers for each contrast."""

    schema: Schema
    models: tuple[Model, ...]

    def predict(self, x: Array) -> Array:
        return np.column_stack([model.predict(self.schema.modifier_columns(x)) for model in self.models])


def regress_effects(
    nuisances: Nuisances, targets: Array, weights: Array | float = 1.0, learner: Any = None
) -> Fitted[EffectModel]:
    fitted, values = regress_on_modifiers(nuisances, targets, weights, learner)
    return Fitted(EffectRegression(nuisances.sample.schema, fitted.models), values)


def on_modifiers(nuisances: Nuisances, effects: Fitted[EffectModel]) -> Fitted[EffectModel]:
    """Average effects that vary with every covariate over those that are not modifiers."""
    sample = nuisances.sample
    return effects if len(sample.schema.modifiers) == sample.x.shape[1] else regress_effects(nuisances, effects.values)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MetaLearnerFit(CentredFit, BalancedFit):
    model: EffectModel

    def predict_encoded(self, x: Array) -> RowEffects:
        return _bounded(self.model.predict(x), self.schema)


@dataclass(frozen=True, kw_only=True)
class MetaLearner(CrossFittedEstimator[MetaLearnerFit]):
    """Models the outcomes, and from those the effects."""

    estimand: str = "ate"

    def _check_settings(self) -> None:
        check_learner("effect_model", self.get_params().get("effect_model"))

    def _outcomes(self, nuisances: Nuisances) -> Fitted[OutcomeModel]:
        return nuisances.outcomes()

    @abstractmethod
    def _effects(self, nuisances: Nuisances, outcomes: Any) -> Fitted[EffectModel]:
        """``outcomes`` is the result of `_outcomes`, or None for a dose."""

    def _fit(self, sample: Sample) -> MetaLearnerFit:
        nuisances = self.nuisances(sample)
        support(nuisances)  # Separated arms should fail before the costly part.
        outcomes = self._outcomes(nuisances) if sample.n_arms else None
        effects = self._effects(nuisances, outcomes)
        training = _bounded(effects.values, sample.schema)
        return MetaLearnerFit(
            origin=self._origin(sample),
            model=effects.model,
            centring=(outcomes.model, nuisances.propensity().model) if outcomes else None,
            **effect_fit_fields(nuisances, training, self.estimand, outcomes.values if outcomes else None),
        )


def _bounded(effects: Array, schema: Schema) -> RowEffects:
    return RowEffects(effects.clip(-schema.largest_effect, schema.largest_effect))
