"""Data-driven variable decomposition."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from elsewise.core.arrays import Array
from elsewise.core.errors import require_between
from elsewise.core.fit import WeightedFit
from elsewise.core.sample import Sample
from elsewise.engines.scores.design import DesignEstimator, Score
from elsewise.engines.scores.overlap import propensity_floors
from elsewise.engines.scores.solver import weighted_mean
from elsewise.estimators.weighting.ipw import inverse_weighting
from elsewise.estimators.weighting.sparse import (
    lasso,
    least_squares,
    minimise_l1,
    noise_level,
    standardised,
    standardised_terms,
)

# With less weight on the likelihood, the score drifts to whatever steadies the adjusted outcome.
LIKELIHOOD_WEIGHT = 10.0
ORTHOGONALITY = 10.0


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class D2VDFit(WeightedFit):
    term_roles: dict[str, str]

    def roles(self) -> pd.Series:
        """Each term's part: "confounder" (it predicts treatment), "adjuster" (only the outcome) or "noise"."""
        return pd.Series(self.term_roles, name="role", dtype=str).rename_axis("covariate")


@dataclass(frozen=True, kw_only=True)
class D2VD(DesignEstimator[D2VDFit]):
    """Inverse weighting that sorts the covariates into confounders, adjusters and noise; see ``fit.roles()``.

    One penalised objective finds the parts. The confounders then make the score, and what the adjusters predict is
    taken out of the outcome, both refitted without a penalty so that shrinkage leaves no confounding behind.

    Parameters
    ----------
    sparsity : float, default 1
        Scales the L1 penalties, which by default let about one column of pure noise into each part.
    terms : str, optional
        As for `IPW`.

    Assumptions
    -----------
    Those of `IPW`, with few terms that matter. The interval takes the selected parts as given. A column that predicts
    treatment counts as a confounder whether or not it affects the outcome.

    References
    ----------
    Kuang, Cui, Li, Jiang, Yang and Wang (2017), AAAI.

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import D2VD
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(D2VD().fit(data).estimate().value)
    2
    """

    sparsity: float = 1.0

    def _check_settings(self) -> None:
        require_between("sparsity", self.sparsity, 0, 1e6)

    def _fit(self, sample: Sample) -> D2VDFit:
        (table, names), w = standardised_terms(sample, self.terms), sample.w
        self._refuse_separation(sample)
        in_outcome, confounders = self._decompose(sample, table)[:2, 1:] != 0
        adjusters = in_outcome & ~confounders
        # The treatment and the confounders stay in this regression, or the adjusters would take on their effects.
        design = np.column_stack([table[:, adjusters], table[:, confounders], sample.t, np.ones(len(w))])
        adjustment = table[:, adjusters] @ least_squares(design, sample.y, w)[: adjusters.sum()]
        score = Score.logistic(sample, table[:, confounders])
        weights, means, notes = inverse_weighting(sample, score, sample.y - adjustment, 1, "ate")
        shared = weighted_mean(adjustment, w)
        uncertainty = "sandwich, allowing for the score's fit but not for the selection"
        contrast = self._contrast(sample, 1, weights, (means[0] + shared, means[1] + shared), uncertainty, notes)
        roles = np.select([confounders, adjusters], ["confounder", "adjuster"], "noise").tolist()
        return D2VDFit(
            origin=self._origin(sample),
            contrasts={1: contrast},
            row_weights=weights[:, None],
            term_roles=dict(zip(names, roles, strict=True)),
        )

    def _decompose(self, sample: Sample, table: Array) -> Array:
        """Coefficients, intercept first, of the adjustment, the score and the effect."""
        t, w, y = sample.t, sample.w / sample.w.sum(), standardised(sample.y, sample.w)
        design, sign, floor = np.column_stack([np.ones(len(t)), table]), 2 * t - 1, propensity_floors(sample)[t]
        penalised, share = np.arange(design.shape[1]) > 0, w @ t

        def smooth(flat: Array) -> tuple[float, Array]:
            a, b, _ = coefficients = flat.reshape(3, -1)
            adjustment, index, effect = coefficients @ design.T
            chance = expit(sign * index)
            own = floor + (1 - floor) * chance
            adjusted = (y - adjustment) * sign / own
            miss, clash = adjusted - effect, a * b * penalised
            on_index = -sign * (1 - chance) * (2 * miss * adjusted * (1 - floor) * chance / own + LIKELIHOOD_WEIGHT)
            gradient = (np.array([-2 * miss * sign / own, on_index, -2 * miss]) * w) @ design
            gradient[:2] += 2 * ORTHOGONALITY * clash * np.array([b, a])
            value = w @ (miss**2 + LIKELIHOOD_WEIGHT * np.logaddexp(0, -sign * index)) + ORTHOGONALITY * clash @ clash
            return value, gradient.ravel()

        start = np.zeros((3, design.shape[1]))
        start[0, 1:], start[1, 0] = lasso(table, y, w), logit(share)
        inverse = sign / np.where(t, share, 1 - share)
        miss = (y - design @ start[0]) * inverse
        miss -= w @ miss
        scores = 2 * miss * inverse, LIKELIHOOD_WEIGHT * (t - share), 2 * miss
        penalties = np.concatenate([noise_level(design, score, w) * penalised for score in scores])
        # Missing a confounder costs more than keeping noise, so about one column of noise is let through.
        threshold = -ndtri(0.5 / design.shape[1])
        return minimise_l1(smooth, start.ravel(), self.sparsity * threshold * penalties).reshape(3, -1)
