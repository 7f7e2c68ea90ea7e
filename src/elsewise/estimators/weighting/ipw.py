"""Inverse-propensity weighting."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.checks import require_enough
from elsewise.core.errors import DataError, OverlapError, require_between
from elsewise.core.fit import WeightedFit
from elsewise.core.sample import Sample
from elsewise.engines.learners.terms import MOST_TERMS, require_few_terms
from elsewise.engines.scores import overlap
from elsewise.engines.scores.design import Means, Score, ScoreEstimator
from elsewise.engines.scores.solver import weighted_mean

# The multinomial model has coefficients for each arm, and a curvature for each row and pair of arms.
MOST_COEFFICIENTS = 2_000
MOST_CURVATURES = 100_000_000


@dataclass(frozen=True, kw_only=True)
class IPW(ScoreEstimator[WeightedFit]):
    """Average effect of each arm, weighting each row by the inverse of its chance of the arm that it had.

    The weights are normalised within each arm, and the interval allows for their having been estimated.

    Parameters
    ----------
    estimand : {"ate", "att", "atc", "ato"}, default "ate"
    terms : str, optional
        A Formulaic formula for the logistic model (multinomial with several arms), such as
        ``"age + I(age**2) + C(region)"``. Default: each covariate once.
    propensity_model : scikit-learn learner, optional
        Cross-fitted in place of the logistic model. The interval then takes the weights as known; `AIPW` makes better
        use of a flexible learner.
    trim : float, optional
        Leave out the rows whose chance of some arm is below this, and fit again. The answer is for the rest.

    Assumptions
    -----------
    The covariates precede treatment and include every confounder, and the model of treatment is right.

    References
    ----------
    Lunceford and Davidian (2004), Statistics in Medicine 23(19). Li, Morgan and Zaslavsky (2018), JASA 113(521).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import IPW
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(IPW().fit(data).estimate().value)
    2
    """

    trim: float | None = None

    def _check_settings(self) -> None:
        if self.trim is not None:
            require_between("trim", self.trim, 0, 0.5)

    def _fit(self, sample: Sample) -> WeightedFit:
        if self.propensity_model is None:
            self._require_size(sample)
        self._refuse_separation(sample)
        score = self._score(sample)
        if self.trim and not (kept := score.chances.min(axis=1) >= self.trim).all():
            if not kept.any():
                raise OverlapError(f"No row has a chance of {self.trim:g} or more of every arm. Lower trim.")
            sample = sample.take(kept).with_note(
                f"{np.sum(~kept):,} rows had a propensity below {self.trim:g} for some arm and were trimmed: the "
                f"answer is for the population of the other {kept.sum():,}."
            )
            require_enough(sample, self.card.fewest_per_arm)
            score = self._score(sample)
        contrasts, columns = {}, []
        for arm in range(1, sample.n_arms):
            weights, means, notes = inverse_weighting(sample, score, sample.y, arm, self.estimand)
            contrasts[arm] = self._contrast(sample, arm, weights, means, self._allowing("sandwich"), notes)
            columns.append(weights)
        return WeightedFit(origin=self._origin(sample), contrasts=contrasts, row_weights=np.column_stack(columns))

    def _require_size(self, sample: Sample) -> None:
        n_indices = sample.n_arms - 1
        if self.terms is None:
            require_few_terms(sample.schema.encoder, min(MOST_TERMS, MOST_COEFFICIENTS // n_indices))
        if len(sample) * n_indices**2 > MOST_CURVATURES:
            raise DataError(
                f"With {sample.n_arms} arms, IPW's logistic model takes at most {MOST_CURVATURES // n_indices**2:,} "
                f"rows, and the table has {len(sample):,}. Give a propensity_model, or use AIPW."
            )


def inverse_weighting(
    sample: Sample, score: Score, y: Array, arm: int, estimand: str
) -> tuple[Array, Means, tuple[str, ...]]:
    """The weights, the weighted means of ``y`` in ``arm`` and the control, and a note if any weight was bounded."""
    weights, n_bounded = overlap.inverse_weights(sample, score.chances, arm, estimand)
    weights = weights * sample.w
    treated, control = (score.allow(weighted_mean(y, weights * (sample.t == code)), arm, estimand) for code in (arm, 0))
    return weights, (treated, control), overlap.bounding_notes(n_bounded, sample, arm, estimand)
