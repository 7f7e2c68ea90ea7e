"""A large confounded study, corrected by a small experiment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.catalogue import find_class
from elsewise.core.data import CausalData
from elsewise.core.errors import SettingError, require_choice
from elsewise.core.estimator import Method
from elsewise.core.fit import EffectFit
from elsewise.core.results import Contrast, RowEffects
from elsewise.core.sample import Schema
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.linear import adaptive_posterior
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.losses import effect_scores
from elsewise.engines.scores.overlap import support
from elsewise.engines.scores.solver import as_estimate, student_measure
from elsewise.estimators.fusion.sources import encoded_as, require_same_arms


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CorrectedFit(EffectFit):
    """``uncorrected`` is the fit to the observational rows, and ``slopes`` what the trial adds to its effects."""

    uncorrected: EffectFit
    slopes: Array

    def correction(self) -> pd.Series:
        """The estimated bias, with its sign turned: at the modifiers' means, and per standard deviation or level."""
        return pd.Series(self.slopes, ["(intercept)", *self.schema.modifier_encoder.term_names()], name="correction")

    def predict_encoded(self, x: Array) -> RowEffects:
        return _corrected(self.uncorrected.predict_encoded(x).effect, _terms(self.schema, x) @ self.slopes, self.schema)


@dataclass(frozen=True, kw_only=True)
class TrialCorrection(Method):
    """Learn the effect's shape from observational rows, and its bias from a trial. Answers for the observational rows.

    Parameters
    ----------
    method : str, default "AutoEffect"
        The estimator of the observational effects.

    Assumptions
    -----------
    The trial is unconfounded. The *bias* is linear in the modifiers, also beyond the trial's range, which the trial
    cannot test. The interval allows for the trial's noise, and not for error in the observational fit.

    References
    ----------
    Kallus, Puli and Shalit (2018), NeurIPS.

    Examples
    --------
    Zeal is hidden, and doubles the apparent effect of 1.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import TrialCorrection
    >>> age, zeal, coin, noise = np.random.default_rng(0).normal(size=(4, 2000))
    >>> def study(drug):
    ...     frame = pd.DataFrame({"age": age, "drug": drug, "score": drug + age + zeal + noise / 2})
    ...     return ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> fit = TrialCorrection(method="CausalForest").fit(study(zeal + coin > 0), study(coin > 0))
    >>> round(fit.uncorrected.estimate().value), round(fit.estimate().value)
    (2, 1)
    """

    method: str = "AutoEffect"

    def _check_settings(self) -> None:
        require_choice("method", isinstance(self.method, str), [True])

    def fit(self, observational: CausalData, trial: CausalData) -> CorrectedFit:
        sample, experiment = self._checked(observational), self._checked(trial)
        require_same_arms(sample.schema.treatment, experiment.schema.treatment)
        x = encoded_as(sample.schema.encoder, experiment).x
        base: Any = find_class(self.method)(random_state=self.random_state, n_jobs=self.n_jobs).fit(observational)
        if not isinstance(base, EffectFit) or base.training is None:
            raise SettingError(f"method must give per-row effects, as 'CausalForest' does; {self.method!r} does not.")
        with thread_limit(self.n_jobs):
            support(nuisances := Nuisances(experiment, self.random_state))
            # Doubly robust scores have the baseline taken out, which the trial's raw outcomes would drown the bias in.
            gaps = effect_scores(nuisances)[:, 0] - base.predict_encoded(x).effect[:, 0]
            design = _terms(sample.schema, x)
            slopes, covariance, _ = adaptive_posterior(
                design, gaps / gaps.std(), np.ones(len(x)), False, np.zeros(design.shape[1] - 1, int)
            )
        terms = _terms(sample.schema, sample.x)
        training, typical = (
            _corrected(base.training.effect, terms @ slopes * gaps.std(), sample.schema),
            terms.mean(axis=0),
        )
        variance = typical @ covariance @ typical * gaps.var() + training.effect.var() / len(sample)
        found = student_measure(float(training.effect.mean()), np.sqrt(variance), len(x) - 1)
        note = (
            f"A trial of {len(x):,} rows moved the observational effect by {found.show(typical @ slopes * gaps.std())}."
        )
        return CorrectedFit(
            origin=self._origin(sample),
            contrasts={1: Contrast(as_estimate(found, sample, 1, "ate", self.card.uncertainty, (note,)))},
            support=base.support,
            training=training,
            training_supported=base.training_supported,
            uncorrected=base,
            slopes=slopes * gaps.std(),
        )


def _terms(schema: Schema, x: Array) -> Array:
    return np.column_stack([np.ones(len(x)), schema.modifier_encoder.design(schema.modifier_columns(x))])


def _corrected(effects: Array, correction: Array, schema: Schema) -> RowEffects:
    limit = 1 if schema.binary else np.inf
    return RowEffects((effects + correction[:, None]).clip(-limit, limit))
