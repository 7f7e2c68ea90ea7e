"""A large confounded study, corrected by a small experiment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.catalogue import find_card, find_class
from elsewise.core.data import CausalData
from elsewise.core.errors import SettingError
from elsewise.core.estimator import Method
from elsewise.core.fit import EffectFit
from elsewise.core.results import Contrast, RowEffects
from elsewise.core.sample import Schema
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.linear import adaptive_posterior
from elsewise.engines.learners.terms import require_few_terms
from elsewise.engines.scores.overlap import MOST_UNSUPPORTED
from elsewise.engines.scores.solver import as_estimate, student_measure
from elsewise.estimators.fusion.sources import encoded_as, require_same_arms, scores_for_all_rows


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
        card = find_card(self.method) if isinstance(self.method, str) else None
        if not (card and card.adjusts and "effects" in card.gives):
            raise SettingError(
                f"method must name an estimator of per-row effects, such as 'CausalForest', not {self.method!r}."
            )

    def fit(self, observational: CausalData, trial: CausalData) -> CorrectedFit:
        sample, experiment = self._checked(observational), self._checked(trial)
        require_few_terms(sample.schema.modifier_encoder, instead="modifiers to name those that the bias varies with")
        require_same_arms(sample.schema.treatment, experiment.schema.treatment)
        x = encoded_as(sample.schema.encoder, experiment).x
        with thread_limit(self.n_jobs):
            scores = scores_for_all_rows(experiment, self.random_state)
            base: Any = find_class(self.method)(random_state=self.random_state, n_jobs=self.n_jobs).fit(observational)
            # Doubly robust scores have the baseline taken out, which the trial's raw outcomes would drown the bias in.
            slopes, covariance = _fit_bias(_terms(sample.schema, x), scores - base.predict_encoded(x).effect[:, 0])
        terms = _terms(sample.schema, sample.x)
        training, typical = _corrected(base.training.effect, terms @ slopes, sample.schema), terms.mean(axis=0)
        variance = typical @ covariance @ typical + training.effect.var() / len(sample)
        found = student_measure(float(training.effect.mean()), np.sqrt(variance), len(x) - 1)
        note = f"A trial of {len(x):,} rows moved the observational effect by {found.show(typical @ slopes)}."
        contrast = Contrast(as_estimate(found, sample, 1, "ate", self.card.uncertainty, (note,)))
        if (share := 1 - base.training_supported.mean()) > MOST_UNSUPPORTED:
            contrast = Contrast(
                refusal=f"{share:.0%} of the observational rows had almost no chance of one of the two arms, and the "
                f"limit is {MOST_UNSUPPORTED:.0%}, so they have no effect for the trial to correct. Restrict the rows."
            )
        return CorrectedFit(
            origin=self._origin(sample),
            contrasts={1: contrast},
            support=base.support,
            training=training,
            training_supported=base.training_supported,
            uncorrected=base,
            slopes=slopes,
        )


def _fit_bias(design: Array, gaps: Array) -> tuple[Array, Array]:
    """The posterior mean and covariance of the gaps' slopes."""
    groups, spread = np.zeros(design.shape[1] - 1, int), gaps.std()
    slopes, covariance, _ = adaptive_posterior(design, gaps / spread, np.ones(len(gaps)), False, groups)
    return slopes * spread, covariance * spread**2


def _terms(schema: Schema, x: Array) -> Array:
    return np.column_stack([np.ones(len(x)), schema.modifier_encoder.design(schema.modifier_columns(x))])


def _corrected(effects: Array, correction: Array, schema: Schema) -> RowEffects:
    limit = schema.largest_effect
    return RowEffects((effects + correction[:, None]).clip(-limit, limit))
