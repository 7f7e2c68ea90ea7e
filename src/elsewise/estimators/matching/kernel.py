"""Kernel and local linear matching on the propensity score."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import require_between, require_choice
from elsewise.core.fit import WeightedFit
from elsewise.core.sample import Sample
from elsewise.engines.scores.design import ScoreEstimator, exclusion_note, population
from elsewise.engines.scores.overlap import inverse_weights
from elsewise.engines.scores.sandwich import LARGEST_HAT
from elsewise.engines.scores.solver import Solution, weighted_mean
from elsewise.estimators.matching.imputation import DONOR_ARMS, require_matched

MOST_LANDMARKS = 500
# Seifert and Gasser's (2000) ridge, which steadies a local slope where the neighbours all lie to one side.
RIDGE = 0.3125


@dataclass(frozen=True, kw_only=True)
class KernelMatching(ScoreEstimator[WeightedFit]):
    """Average effect from comparing each row with all of the other arm, weighted by nearness in the propensity score.

    It is steadier than nearest neighbours when the other arm is large. Past 500 distinct scores, rows are grouped at
    500 landmarks. Rows with no neighbour in reach are left out, and the notes say who remains.

    Parameters
    ----------
    kernel : {"gaussian", "epanechnikov"}, default "gaussian"
    bandwidth : float, optional
        On the scale of the score. Default: its standard deviation over the cube root of the other arm's size (2.2
        times that for "epanechnikov"). That is less than prediction would want, so that bias stays below the noise.
    local_linear : bool, default False
        Fit a line through the neighbours instead of a level, which has less bias at the edges. Some weights may be
        negative.
    estimand : {"att", "atc", "ate"}, default "att"
    terms, propensity_model
        As for `IPW`.

    Assumptions
    -----------
    Those of `IPW`, and an outcome that changes smoothly with the score.

    References
    ----------
    Heckman, Ichimura and Todd (1998), Review of Economic Studies 65(2).

    Examples
    --------
    Age confounds a true effect of 2.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import KernelMatching
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> drug = age + 2 * urge > 1
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> data = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(KernelMatching().fit(data).estimate().value)
    2
    """

    kernel: str = "gaussian"
    bandwidth: float | None = None
    local_linear: bool = False
    estimand: str = "att"

    def _check_settings(self) -> None:
        require_choice("kernel", self.kernel, ["gaussian", "epanechnikov"])
        require_choice("local_linear", self.local_linear, [True, False])
        if self.bandwidth is not None:
            require_between("bandwidth", self.bandwidth, 1e-12, 1e12)

    def _fit(self, sample: Sample) -> WeightedFit:
        self._refuse_separation(sample)
        score, members = self._score(sample), population(sample, 1, self.estimand)
        landmarks, site = _landmarks(score.chances[:, 1])
        smoothers, left_out = {}, np.zeros(len(sample), bool)
        for code in DONOR_ARMS[self.estimand]:
            own = sample.t == code
            mass, usual = np.bincount(site, sample.w * own), max(score.chances[:, 1].std() / own.sum() ** (1 / 3), 1e-9)
            # Under a narrow kernel a row predicts itself, so the noise is always measured at the usual width.
            pilot = self._smoother(landmarks, mass, "gaussian", usual)
            bandwidth = self.bandwidth or usual * (1 if self.kernel == "gaussian" else 2.2)
            smoothers[code] = self._smoother(landmarks, mass, self.kernel, bandwidth), pilot
            left_out |= ~own & (np.count_nonzero(smoothers[code][0], axis=1) == 0)[site]
        require_matched((members & ~left_out).sum(), members.sum())
        target = sample.w * (members & ~left_out)
        inverse = sample.w * inverse_weights(sample, score.chances, 1, self.estimand)[0]
        weights, means = target.copy(), [weighted_mean(sample.y, target)] * 2
        for code, (smoother, pilot) in smoothers.items():
            own = sample.w * (sample.t == code)
            weights += own * (np.bincount(site, target * (own == 0)) @ smoother)[site]
            fitted = (pilot @ np.bincount(site, own * sample.y))[site]
            noise = (sample.y - fitted) / (1 - (own * pilot[site, site]).clip(max=LARGEST_HAT))
            mean = weighted_mean(fitted, target) + weighted_mean(noise, weights * (own > 0))
            # The smoother's own weights would count an outlier whose score is stuck at 0 or 1.
            allowance = score.allowance(weighted_mean(noise, inverse * (own > 0)).influence, 1, self.estimand)
            means[code] = Solution(weighted_mean(sample.y, weights * (own > 0)).value, mean.influence + allowance)
        notes = exclusion_note(sample, self.estimand, left_out, "have no row of the other arm within the bandwidth")
        uncertainty = self._allowing("influence function")
        contrast = self._contrast(sample, 1, weights, (means[1], means[0]), uncertainty, notes, left_out)
        return WeightedFit(origin=self._origin(sample), contrasts={1: contrast}, row_weights=weights[:, None])

    def _smoother(self, landmarks: Array, mass: Array, shape: str, bandwidth: float) -> Array:
        """Entry (i, j) is the weight of one donor at landmark j in the outcome imputed at landmark i."""
        gaps = (landmarks - landmarks[:, None]) / bandwidth
        squares = np.where(mass > 0, gaps**2, np.inf)
        if shape == "gaussian":
            # Measuring from the nearest donor keeps a narrow kernel from underflowing to no donor at all.
            kernel = np.exp((squares.min(axis=1, keepdims=True) - squares).clip(-1400) / 2) * (mass > 0)
        else:
            kernel = (1 - squares).clip(0)
        total = (kernel @ mass)[:, None].clip(1e-300)
        kernel /= total
        if self.local_linear:
            centre = ((kernel * gaps) @ mass)[:, None]
            spread = ((kernel * (gaps - centre) ** 2) @ mass)[:, None] + RIDGE * np.abs(centre) / total
            kernel *= 1 - centre * (gaps - centre) / spread.clip(1e-12)
        return kernel


def _landmarks(scores: Array) -> tuple[Array, Array]:
    """The landmarks, and each row's own."""
    distinct, site = np.unique(scores.round(12), return_inverse=True)
    if len(distinct) > MOST_LANDMARKS:
        # Bins half by rank and half by value are narrow both where rows crowd and in the tails.
        place = (site / len(distinct) + (scores - distinct[0]) / np.ptp(distinct)) / 2
        site = np.unique((place * MOST_LANDMARKS).astype(int), return_inverse=True)[1]
    return np.bincount(site, scores) / np.bincount(site), site
