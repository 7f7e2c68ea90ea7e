"""The unadjusted difference in means."""

from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.balance import comparability
from elsewise.core.estimator import Estimator
from elsewise.core.fit import BalancedFit
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.engines.scores.solver import Solution, as_estimate, measure, ratio, risks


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
        control = arm_totals(sample, 0)
        contrasts = {
            arm: replace(
                difference(arm_totals(sample, arm), control, sample, arm),
                comparability=comparability(sample, arm, sample.w),
            )
            for arm in range(1, sample.n_arms)
        }
        return BalancedFit(origin=self._origin(sample), contrasts=contrasts)


def arm_totals(sample: Sample, arm: int) -> Array:
    """For each cluster: its rows with an outcome, and the total outcome and weight of those in the arm."""
    w = sample.w * (sample.t == arm) * sample.observed
    return sample.cluster_totals(np.array([sample.observed, w * np.nan_to_num(sample.y), w]))


def difference(treated_totals: Array, control_totals: Array, sample: Sample, arm: int) -> Contrast:
    n, notes = int(control_totals[0].sum()), ("Unadjusted: the covariates were not used.",)
    treated, control = (_arm_mean(*totals[1:, totals[0] > 0]) for totals in (treated_totals, control_totals))
    found = measure(treated - control)
    return Contrast(
        as_estimate(found, sample, arm, "ate", "influence function", notes if sample.x.shape[1] else (), n),
        risks(treated, control, n) if sample.schema.binary else {},
    )


def _arm_mean(outcomes: Array, weights: Array) -> Solution:
    mean = ratio(outcomes, weights)
    # Each arm spends a degree of freedom on its own mean, where the solver allows for one in all.
    own, everyone = np.count_nonzero(weights), len(weights)
    return Solution(mean.value, mean.influence * np.sqrt(own / (own - 1) * (everyone - 1) / everyone))
