"""Double machine learning in the partially linear model."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.balance import comparability
from elsewise.core.errors import SettingError, listing, require_choice
from elsewise.core.fit import Fit, WeightedFit
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import CrossFittedEstimator
from elsewise.engines.learners.terms import check_terms
from elsewise.engines.scores import overlap
from elsewise.engines.scores.losses import centred
from elsewise.engines.scores.solver import Solution, as_estimate, measure, solve
from elsewise.estimators.weighting.sparse import lasso, least_squares, standardised, standardised_terms


@dataclass(frozen=True, kw_only=True)
class DoubleML(CrossFittedEstimator[Fit]):
    """The slope of the outcome in a binary treatment or a dose, once both are rid of what the covariates predict.

    Where the effect varies, this averages it most over the rows whose treatment is least predictable, so the estimand
    is "ato". For a binary treatment, each row's weight is the size of its treatment's residual.

    Parameters
    ----------
    selection : {None, "lasso"}, default None
        "lasso" is double selection: least squares on the terms that a lasso finds for the outcome or the treatment.
    terms : str, optional
        A Formulaic formula of the terms that the lasso chooses among. Default: each covariate once.
    outcome_model, propensity_model, folds, random_state, n_jobs
        As for `AIPW`. For a dose, ``propensity_model`` is a regressor.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder, and both models are good. With the lasso, a few
    terms must explain the outcome and the treatment linearly.

    References
    ----------
    Chernozhukov et al. (2018), Econometrics Journal 21(1). Belloni, Chernozhukov and Hansen (2014), Review of
    Economic Studies 81(2).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import DoubleML
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(DoubleML().fit(data).estimate().value)
    2
    """

    selection: str | None = None
    terms: str | None = None
    estimand: str = "ato"

    def _check_settings(self) -> None:
        require_choice("selection", self.selection, [None, "lasso"])
        check_terms(self.terms)
        if self.terms is not None and not self.selection:
            raise SettingError("terms are what the lasso chooses among. Set selection to 'lasso', or leave terms out.")
        if self.selection and not (self.outcome_model is None and self.propensity_model is None):
            raise SettingError("The lasso replaces outcome_model and propensity_model. Give it or them, not both.")

    def _fit(self, sample: Sample) -> Fit:
        nuisances, candidates = self.nuisances(sample), self.selection and standardised_terms(sample, self.terms)
        overlap.support(nuisances)
        notes: tuple[str, ...] = ()
        if candidates:
            t, y, chosen = _double_selection(sample, *candidates)
            notes = (f"The lasso kept {len(chosen)} terms: {listing(chosen) or 'none'}.",)
        else:
            (treatments, y), chosen = centred(nuisances), []
            t = treatments[:, 0]
        slope = solve(t * y, t**2, sample.w)
        slope = Solution(slope.value, slope.influence * np.sqrt(len(t) / max(len(t) - len(chosen), 1)))
        uncertainty = "influence function of the partially linear score"
        estimate = as_estimate(measure(slope, sample.cluster), sample, 1, "ato", uncertainty, notes)
        if not sample.n_arms:
            return Fit(origin=self._origin(sample), contrasts={1: Contrast(estimate)})
        weights = sample.w * t * (2 * sample.t - 1)
        common = overlap.assess(sample, nuisances.propensity().values, 1, "ato")[0]
        contrast = Contrast(estimate, {}, comparability(sample, 1, weights), common)
        return WeightedFit(origin=self._origin(sample), contrasts={1: contrast}, row_weights=weights[:, None])


def _double_selection(sample: Sample, table: Array, names: list[str]) -> tuple[Array, Array, list[str]]:
    """What the selected terms leave of the treatment and the outcome, and their names."""
    w = sample.w
    chosen = np.any([lasso(table, standardised(target, w), w) != 0 for target in (sample.t, sample.y)], axis=0)
    design = np.column_stack([np.ones(len(w)), table[:, chosen]])
    t, y = (target - design @ least_squares(design, target, w) for target in (sample.t, sample.y))
    return t, y, [name for name, kept in zip(names, chosen, strict=True) if kept]
