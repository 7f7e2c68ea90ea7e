"""Two-stage least squares."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.errors import DataError
from elsewise.core.estimator import Estimator
from elsewise.core.sample import Sample
from elsewise.engines.learners.terms import check_terms, require_few_terms, term_blocks, whitening
from elsewise.estimators.instruments.inference import InstrumentFit, instrument_fit, linear_stages, require_variation


@dataclass(frozen=True, kw_only=True)
class TwoStageLeastSquares(Estimator[InstrumentFit]):
    """The effect of a treatment or dose under hidden confounding, from the part of it that instruments move.

    Errors are robust to unequal variances, and to clusters if the data have them. If the first-stage F is under 10,
    the interval is Anderson-Rubin's, which may be unbounded.

    Parameters
    ----------
    terms : str, optional
        A formula for the covariates, such as ``"age + I(age**2)"``. Default: each of them once.

    Assumptions
    -----------
    Given the covariates, the instruments are as good as random and reach the outcome only through the treatment. They
    move nobody the opposite way, or else the effect is the same for all. The covariates' terms have the right form.

    References
    ----------
    Anderson and Rubin (1949). Imbens and Angrist (1994). Montiel Olea and Pflueger (2013).

    Examples
    --------
    Ability confounds a true effect of 2, and a lottery does not.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import TwoStageLeastSquares
    >>> lottery, ability, noise = np.random.default_rng(0).normal(size=(3, 2000))
    >>> school = lottery + ability
    >>> frame = pd.DataFrame({"lottery": lottery, "school": school, "wage": 2 * school + 2 * ability + noise})
    >>> data = ew.CausalData(frame, treatment="school", outcome="wage", covariates=[], instruments=["lottery"])
    >>> round(TwoStageLeastSquares().fit(data).estimate().value)
    2
    """

    terms: str | None = None

    def _check_settings(self) -> None:
        check_terms(self.terms)

    def _fit(self, sample: Sample) -> InstrumentFit:
        require_variation(sample)
        if self.terms is None:
            require_few_terms(sample.schema.encoder, instead="DoubleMLIV")
        n, w = len(sample), sample.w / len(sample)
        left = np.column_stack([sample.y, sample.t, sample.extras["instruments"]])
        left -= w @ left
        blocks = list(term_blocks(sample, self.terms, np.arange(n)))
        mean = sum(w[rows] @ terms for rows, terms in blocks)
        mapping = whitening(sum(terms.T * w[rows] @ terms for rows, terms in blocks) - np.outer(mean, mean))
        slopes = mapping @ mapping.T @ sum(terms.T @ (w[rows, None] * left[rows]) for rows, terms in blocks)
        for rows, terms in blocks:
            left[rows] -= terms @ slopes - mean @ slopes
        if n <= mapping.shape[1] + left.shape[1]:
            raise DataError(f"{n:,} rows are too few for {mapping.shape[1]:,} terms. Use fewer covariates.")
        stages = linear_stages(
            sample, left[:, 0], left[:, 1], left[:, 2:], np.sqrt((n - 1) / (n - mapping.shape[1] - 2))
        )
        return instrument_fit(self._origin(sample), sample, stages, "robust sandwich", [])
