"""The unadjusted difference in means."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.balance import comparability
from elsewise.core.estimator import Estimator
from elsewise.core.fit import BalancedFit
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.engines.scores.solver import Solution, as_estimate, measure, risk_measures, weighted_mean


@dataclass(frozen=True, kw_only=True)
class DifferenceInMeans(Estimator[BalancedFit]):
    """Each arm's mean outcome minus the control's. Covariates are shown in the balance table but not adjusted for.

    Assumptions
    -----------
    Treatment was randomised, and so is whether an outcome is missing. Otherwise this is the naive answer that the
    other estimators exist to correct.

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import DifferenceInMeans
    >>> coin, noise = np.random.default_rng(0).normal(size=(2, 2000))
    >>> frame = pd.DataFrame({"drug": coin > 0, "score": 2 * (coin > 0) + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=[])
    >>> round(DifferenceInMeans().fit(data).estimate().value)
    2
    """

    def _fit(self, sample: Sample) -> BalancedFit:
        notes = ("Unadjusted: the covariates were not used.",) if sample.schema.encoder.columns else ()
        control, contrasts = _arm_mean(sample, 0), {}
        for arm in range(1, sample.n_arms):
            treated = _arm_mean(sample, arm)
            found = measure(treated - control, sample.cluster)
            contrasts[arm] = Contrast(
                as_estimate(found, sample, arm, "ate", "influence function", notes),
                risk_measures(treated, control, sample),
                comparability(sample, arm, sample.w),
            )
        return BalancedFit(origin=self._origin(sample), contrasts=contrasts)


def _arm_mean(sample: Sample, arm: int) -> Solution:
    mean = weighted_mean(sample.y, sample.w * (sample.t == arm))
    # Each arm spends a degree of freedom on its own mean, where the solver allows for one in all.
    own, everyone = len(np.unique(sample.cluster[sample.t == arm])), sample.cluster.max() + 1
    return Solution(mean.value, mean.influence * np.sqrt(own / (own - 1) * (everyone - 1) / everyone))
