"""Augmented inverse-propensity weighting."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.fit import WeightedFit
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import CrossFittedEstimator
from elsewise.engines.scores.doubly_robust import design_weights, doubly_robust_contrasts


@dataclass(frozen=True, kw_only=True)
class AIPW(CrossFittedEstimator[WeightedFit]):
    """Average effect of each arm, by augmented inverse weighting with cross-fitted models.

    Rows without an outcome stay in the population: like rows are weighted to stand in for them.

    Parameters
    ----------
    estimand : {"ate", "att", "atc", "ato"}, default "ate"
        The population: all rows, the treated, the controls, or the rows that could well have had either arm.
    outcome_model, propensity_model : scikit-learn learner, optional
        Default: a calibrated blend of a linear model and boosted trees, which needs no tuning.
    folds : int, optional
        Each row is scored by models fitted on the other folds. Default: 5, falling to 2 as the rows grow.
    random_state : int, default 0
        Fixes the folds and the learners.
    n_jobs : int, optional
        Threads. Default: all cores.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder; any row could have had either arm; rows do not
    affect each other; the covariates and the arm explain which outcomes are missing. One correct model (outcome or
    propensity) makes the value consistent. The interval needs both to be good.

    References
    ----------
    Robins, Rotnitzky and Zhao (1994), JASA 89(427). Chernozhukov et al. (2018), Econometrics Journal 21(1).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import AIPW
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 2000))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(AIPW().fit(data).estimate().value)
    2
    """

    estimand: str = "ate"

    def _fit(self, sample: Sample) -> WeightedFit:
        nuisances = self.nuisances(sample)
        contrasts = doubly_robust_contrasts(nuisances, nuisances.outcomes().values, self.estimand)
        weights = np.column_stack([design_weights(nuisances, arm, self.estimand)[0] for arm in contrasts])
        return WeightedFit(origin=self._origin(sample), contrasts=contrasts, row_weights=weights)
