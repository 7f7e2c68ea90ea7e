"""Targeted maximum likelihood estimation."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from elsewise.core.arrays import Array
from elsewise.core.fit import Contrasts, WeightedFit
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import CrossFittedEstimator
from elsewise.engines.scores.doubly_robust import design_weights, doubly_robust_contrasts

EDGE = 1e-4
LARGEST_SHIFT = 50.0


@dataclass(frozen=True, kw_only=True)
class TMLE(CrossFittedEstimator[WeightedFit]):
    """Doubly robust average effect that is a mean of predictions, and so stays within the outcome's range.

    Each arm's cross-fitted predictions are shifted on the logit scale until their inverse-weighted residuals sum to
    zero. Rows without an outcome stay in the population.

    Parameters
    ----------
    estimand, outcome_model, propensity_model, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`.

    References
    ----------
    van der Laan and Rubin (2006), International Journal of Biostatistics 2(1). Gruber and van der Laan (2010), 6(1).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import TMLE
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(TMLE().fit(data).estimate().value)
    2
    """

    estimand: str = "ate"

    def _fit(self, sample: Sample) -> WeightedFit:
        nuisances, columns = self.nuisances(sample), []
        contrasts: Contrasts = {}
        for arm in range(1, sample.n_arms):
            columns.append(design_weights(nuisances, arm, self.estimand)[0])
            outcomes = nuisances.outcomes().values.copy()
            for code in (arm, 0):
                outcomes[:, code] = targeted(outcomes[:, code], sample.y, columns[-1] * (sample.t == code))
            # No residual is left to add, so the doubly robust mean is the mean of the predictions.
            contrasts |= doubly_robust_contrasts(nuisances, outcomes, self.estimand, [arm])
        return WeightedFit(origin=self._origin(sample), contrasts=contrasts, row_weights=np.column_stack(columns))


def targeted(predicted: Array, y: Array, weights: Array) -> Array:
    """The predictions after a weighted logistic regression of the outcome on an intercept, with them as the offset."""
    low, span, used = np.nanmin(y), np.nanmax(y) - np.nanmin(y), weights > 0
    offset = logit(((predicted - low) / span).clip(EDGE, 1 - EDGE))
    goal = np.clip(np.average((y[used] - low) / span, weights=weights[used]), 1e-12, 1 - 1e-12)
    shift = brentq(lambda by: np.average(expit(offset + by), weights=weights) - goal, -LARGEST_SHIFT, LARGEST_SHIFT)
    return low + span * expit(offset + shift)
