"""Standardisation: predict every row's outcome under each arm, and average."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from elsewise.core.arrays import Array
from elsewise.core.errors import FitError, SettingError
from elsewise.core.fit import Fit, WeightedFit
from elsewise.core.sample import Sample
from elsewise.engines.learners.crossfit import check_learner
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.learners.terms import basis, require_few_terms, term_table, terms_by_arm, whitening
from elsewise.engines.scores.design import DesignEstimator, population
from elsewise.engines.scores.overlap import MOST_UNSUPPORTED
from elsewise.engines.scores.sandwich import IndexFit, block_gram, fit_index, logistic_loss, squared_loss
from elsewise.engines.scores.solver import Solution, weighted_mean


@dataclass(frozen=True, kw_only=True)
class RegressionAdjustment(DesignEstimator[Fit]):
    """Average effect of each arm by standardisation, with a model that is linear, or logistic for a binary outcome.

    ``weights`` are those that the regression implies. Negative ones show where it extrapolates.

    Parameters
    ----------
    estimand : {"ate", "att", "atc"}, default "ate"
    terms : str, optional
        A Formulaic formula, fitted in each arm apart. One that names the treatment, such as
        ``"drug + age + drug:age"``, is fitted once to all rows. Default: each covariate once, in each arm apart.
    outcome_model : scikit-learn learner, optional
        Cross-fitted in each arm instead. There are then no weights and no valid interval; `AIPW` has both.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder, and the model of the outcome is right.

    References
    ----------
    Robins (1986), Mathematical Modelling 7. Chattopadhyay and Zubizarreta (2023), Biometrika 110(3).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import RegressionAdjustment
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(RegressionAdjustment().fit(data).estimate().value)
    2
    """

    outcome_model: Any = None

    def _check_settings(self) -> None:
        check_learner("outcome_model", self.outcome_model)
        if self.outcome_model is not None and self.terms is not None:
            raise SettingError("terms shape the default linear model. Give terms or outcome_model, not both.")

    def _fit(self, sample: Sample) -> Fit:
        if self.terms is None and self.outcome_model is None:
            require_few_terms(sample.schema.encoder)
        self._refuse_separation(sample)
        if self.outcome_model is not None:
            return self._fit_learner(sample)
        models, contrasts, columns = self._models(sample), {}, []
        for arm in range(1, sample.n_arms):
            members = sample.w * population(sample, arm, self.estimand)
            (treated, raising), (control, lowering) = (_standardise(sample, *models[a], members) for a in (arm, 0))
            columns.append(members.sum() * (raising - lowering) * np.where(sample.t == 0, -1, 1))
            unseen = (_undetermined(*models[arm]) | _undetermined(*models[0])) & (members > 0)
            note = f"{unseen.sum():,} rows have levels or combinations of terms that one arm never shows"
            notes = (f"{note}, so the model guesses their outcome there.",) * bool(unseen.any())
            contrasts[arm] = self._contrast(sample, arm, columns[-1], (treated, control), "sandwich", notes)
            if np.average(unseen, weights=members) > MOST_UNSUPPORTED:
                refusal = contrasts[arm].refusal or f"{note}. Merge rare levels, or use fewer terms."
                contrasts[arm] = replace(contrasts[arm], estimate=None, risks={}, refusal=refusal)
        return WeightedFit(origin=self._origin(sample), contrasts=contrasts, row_weights=np.column_stack(columns))

    def _models(self, sample: Sample) -> list[tuple[IndexFit, Array]]:
        """For each arm, its model and every row's terms under that arm."""
        y = sample.y
        loss = logistic_loss(y.astype(int)) if sample.schema.binary else squared_loss((y - y.mean()) / y.std())
        if (designs := terms_by_arm(sample, self.terms)) is not None:
            pooled = fit_index(designs[sample.t, np.arange(len(sample))], loss, sample.w)
            models = [(pooled, design) for design in designs]
        else:
            design = basis(term_table(sample, self.terms)[0])
            models = [(fit_index(design, loss, sample.w * (sample.t == a)), design) for a in range(sample.n_arms)]
        for model, _ in models:
            if not model.converged or (sample.schema.binary and np.abs(model.scores[model.w > 0]).max() < 0.5):
                raise FitError(
                    f"The model of {sample.schema.outcome!r} has too many terms for its rows or events, and cannot be "
                    "fitted. Use fewer terms, or AIPW."
                )
        return models

    def _fit_learner(self, sample: Sample) -> Fit:
        outcomes, contrasts = Nuisances(sample, self.random_state, None, self.outcome_model).outcomes().values, {}
        for arm in range(1, sample.n_arms):
            members = sample.w * population(sample, arm, self.estimand)
            means = weighted_mean(outcomes[:, arm], members), weighted_mean(outcomes[:, 0], members)
            contrasts[arm] = self._contrast(sample, arm, None, means, "")
        return Fit(origin=self._origin(sample), contrasts=contrasts)


def _standardise(sample: Sample, model: IndexFit, design: Array, members: Array) -> tuple[Solution, Array]:
    """The population's mean prediction, and its slope in each row's outcome."""
    index = design @ model.coefficients[:, 0]
    if sample.schema.binary:
        predicted, slope, scale = expit(index), expit(index) * expit(-index), 1.0
    else:
        predicted, slope, scale = sample.y.mean() + sample.y.std() * index, 1.0, sample.y.std()
    mean, gradient = weighted_mean(predicted, members), (members * slope / members.sum())[:, None]
    influence = mean.influence + scale * model.unshrunk(model.influence(gradient, design))
    return Solution(mean.value, influence), model.leverage(gradient, design)[:, 0]


def _undetermined(model: IndexFit, design: Array) -> Array:
    """The rows of ``design`` that lie outside the span of the rows that the model was fitted on."""
    span = whitening(block_gram(model.design, model.w[:, None, None]))
    inside = design @ (span / np.linalg.norm(span, axis=0))
    return np.einsum("ij,ij->i", design, design) - np.einsum("ij,ij->i", inside, inside) > 1e-6
