"""The front-door estimator."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.errors import OverlapError, listing
from elsewise.core.fit import Fit
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import CrossFittedEstimator, Nuisances
from elsewise.engines.scores.overlap import LEAST_DOSE_VARIANCE
from elsewise.engines.scores.solver import Solution, as_estimate, measure, risk_measures, weighted_mean
from elsewise.estimators.mediation.crossed import CrossedWorlds


@dataclass(frozen=True, kw_only=True)
class FrontDoor(CrossFittedEstimator[Fit]):
    """The average effect despite hidden confounding, through mediators that carry all of it.

    A binary treatment gets the efficient, cross-fitted score. A dose gets the product of partially linear slopes.

    Parameters
    ----------
    outcome_model, propensity_model, folds
        As for `AIPW`.

    Assumptions
    -----------
    The treatment affects the outcome only through the mediators. Given the covariates, nothing hidden affects the
    mediators together with the treatment or the outcome. The treatment does not fix the mediators. For a dose, both
    steps are linear.

    References
    ----------
    Pearl (1995). Fulcher, Shpitser, Marealle and Tchetgen Tchetgen (2020).

    Examples
    --------
    Genes confound a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import FrontDoor
    >>> genes, urge, air, noise = np.random.default_rng(0).normal(size=(4, 3000))
    >>> smokes = genes + urge > 0
    >>> frame = pd.DataFrame({"smokes": smokes, "tar": smokes + air, "harm": 2 * (smokes + air) + 2 * genes + noise})
    >>> data = ew.CausalData(frame, treatment="smokes", outcome="harm", covariates=[], mediators=["tar"])
    >>> round(FrontDoor().fit(data).estimate().value)
    2
    """

    def _fit(self, sample: Sample) -> Fit:
        nuisances = self.nuisances(sample)
        if sample.n_arms:
            worlds = CrossedWorlds.of(nuisances)
            treated, control = _arm_mean(worlds, 1), _arm_mean(worlds, 0)
            effect, risks = treated - control, risk_measures(treated, control, sample)
        else:
            effect, risks = _product_of_slopes(nuisances), {}
        note = f"Found by way of {', '.join(sample.schema.roles['mediators'])}, assumed to carry the whole effect."
        estimate = as_estimate(measure(effect, sample.cluster), sample, 1, "ate", "influence function", (note,))
        return Fit(origin=self._origin(sample), contrasts={1: Contrast(estimate, risks)})


def _arm_mean(worlds: CrossedWorlds, arm: int) -> Solution:
    """Rows of this arm show their own outcome. The others keep their hidden causes and get this arm's mediators."""
    sample, other = worlds.before.sample, 1 - arm
    crossed, correction = worlds.terms(other)
    scores = np.where(sample.t == arm, sample.y, crossed) + worlds.before.propensity().values[:, other] * correction
    return weighted_mean(scores, sample.w)


def _product_of_slopes(nuisances: Nuisances) -> Solution:
    sample = nuisances.sample
    w, mediators = sample.w / len(sample), sample.extras["mediators"]
    dose, outcome = sample.t - nuisances.mean_dose().values, sample.y - nuisances.mean_outcome().values
    scale = np.where(np.ptp(mediators, axis=0), mediators.std(axis=0), 1)
    left = np.column_stack([values - nuisances.regress(values).values for values in mediators.T]) / scale
    first = w * dose @ left / (w @ dose**2)
    own = left - np.outer(dose, first)
    covariance = own.T * w @ own
    if min(np.linalg.eigvalsh(covariance)[0], dose.var() / sample.t.var()) < LEAST_DOSE_VARIANCE:
        raise OverlapError(
            f"{sample.schema.treatment.name!r} and the mediators {listing(sample.schema.roles['mediators'])} hardly "
            "vary apart from each other and the covariates. Remove any column that only restates another."
        )
    second = np.linalg.solve(covariance, w * outcome @ own)
    residual = outcome - own @ second - dose * (w * dose @ outcome) / (w @ dose**2)
    influence = dose * (own @ second) / (w @ dose**2) + residual * (own @ np.linalg.solve(covariance, first))
    return Solution(float(first @ second), w * influence)
