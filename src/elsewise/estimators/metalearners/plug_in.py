"""Meta-learners that subtract predicted outcomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.storage import Stored
from elsewise.core.threads import progress
from elsewise.engines.learners.nuisances import Fitted, Nuisances, OutcomeModel, PropensityModel
from elsewise.estimators.metalearners.base import EffectModel, MetaLearner, on_modifiers, regress_effects


@dataclass(frozen=True)
class OutcomeGap(Stored):
    outcomes: OutcomeModel

    def predict(self, x: Array) -> Array:
        return gaps(self.outcomes.predict(x))


@dataclass(frozen=True)
class CrossedEffects(Stored):
    """One model learned from each arm's own rows, and one from the controls."""

    from_treated: EffectModel
    from_controls: EffectModel
    propensity: PropensityModel

    def predict(self, x: Array) -> Array:
        return _cross(self.from_treated.predict(x), self.from_controls.predict(x), self.propensity.predict(x))


def gaps(outcomes: Array) -> Array:
    """Each arm's column less the control's."""
    return outcomes[:, 1:] - outcomes[:, :1]


@dataclass(frozen=True, kw_only=True)
class PlugInLearner(MetaLearner):
    def _effects(self, nuisances: Nuisances, outcomes: Fitted[OutcomeModel]) -> Fitted[EffectModel]:
        return on_modifiers(nuisances, Fitted(OutcomeGap(outcomes.model), gaps(outcomes.values)))


@dataclass(frozen=True, kw_only=True)
class SLearner(PlugInLearner):
    """Effects from a single model of the outcome, with the arm as one more column.

    Parameters
    ----------
    outcome_model, propensity_model, estimand, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`. The learner must be able to cross the arm with the covariates: a linear one gives every row the
    same effect. Regularisation pulls the effects towards 0. Rows have no intervals.

    References
    ----------
    Künzel, Sekhon, Bickel and Yu (2019), PNAS 116(10).

    Examples
    --------
    The drug adds 2 on average, and more for the old.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import SLearner
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 800))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": drug * (2 + age) + age + noise / 2})
    >>> fit = SLearner().fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [1, 3]
    """

    def _outcomes(self, nuisances: Nuisances) -> Fitted[OutcomeModel]:
        sample, n_arms = nuisances.sample, nuisances.sample.n_arms
        model = nuisances.regress(sample.y, True, sample.schema.binary, self.outcome_model, with_arm=True).model
        values = [model.predict(np.c_[sample.x, np.full(len(sample), arm)], nuisances.folds) for arm in range(n_arms)]
        return Fitted(OutcomeModel(model, (None,) * n_arms, (1.0,) * n_arms, (0.0, 1.0)), np.column_stack(values))


@dataclass(frozen=True, kw_only=True)
class TLearner(PlugInLearner):
    """Effects from a separate model of the outcome in each arm.

    Parameters
    ----------
    outcome_model, propensity_model, estimand, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`. The arms share nothing, so the models' errors look like variation in the effect, above all when an
    arm is small. Rows have no intervals.

    References
    ----------
    Künzel, Sekhon, Bickel and Yu (2019), PNAS 116(10).

    Examples
    --------
    The drug adds 2 on average, and more for the old.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import TLearner
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 800))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": drug * (2 + age) + age + noise / 2})
    >>> fit = TLearner().fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [1, 3]
    """

    def _outcomes(self, nuisances: Nuisances) -> Fitted[OutcomeModel]:
        sample, n_arms = nuisances.sample, nuisances.sample.n_arms
        fits = [
            nuisances.regress(sample.y, sample.t == arm, sample.schema.binary, self.outcome_model)
            for arm in progress(range(n_arms), "Modelling outcomes")
        ]
        model = OutcomeModel(None, tuple(fit.model for fit in fits), (0.0,) * n_arms, (0.0, 1.0))
        return Fitted(model, np.column_stack([fit.values for fit in fits]))


@dataclass(frozen=True, kw_only=True)
class XLearner(TLearner):
    """Effects imputed in each arm from the other's outcome model, regressed, and mixed by the propensity.

    Where an arm is rare, its rows are compared with the well-fitted model of the common arm, and that version prevails.

    Parameters
    ----------
    effect_model : scikit-learn regressor, optional
        Regresses the effects on the modifiers. Default: the blend that `AIPW` uses.
    outcome_model, propensity_model, estimand, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`. It does best when the effect is simpler than the outcome. Rows have no intervals.

    References
    ----------
    Künzel, Sekhon, Bickel and Yu (2019), PNAS 116(10).

    Examples
    --------
    The drug adds 2 on average, and more for the old.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import XLearner
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 800))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": drug * (2 + age) + age + noise / 2})
    >>> fit = XLearner().fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [1, 3]
    """

    effect_model: Any = None

    def _effects(self, nuisances: Nuisances, outcomes: Fitted[OutcomeModel]) -> Fitted[EffectModel]:
        sample, propensity = nuisances.sample, nuisances.propensity()
        arms, surprise = sample.t[:, None] == np.arange(sample.n_arms), sample.y[:, None] - outcomes.values
        imputed = np.repeat(surprise[:, :1], sample.n_arms - 1, axis=1)
        treated = regress_effects(nuisances, imputed, arms[:, 1:], self.effect_model)
        controls = regress_effects(nuisances, -surprise[:, 1:], arms[:, :1], self.effect_model)
        model = CrossedEffects(treated.model, controls.model, propensity.model)
        return on_modifiers(nuisances, Fitted(model, _cross(treated.values, controls.values, propensity.values)))


def _cross(from_treated: Array, from_controls: Array, propensity: Array) -> Array:
    share = propensity[:, 1:] / (propensity[:, 1:] + propensity[:, :1])
    return share * from_controls + (1 - share) * from_treated
