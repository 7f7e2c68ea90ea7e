"""Which doses like rows get: a model of the dose's normal score, whose centre and spread vary with the covariates."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtri

from elsewise.core.arrays import Array
from elsewise.core.storage import Stored
from elsewise.engines.learners.crossfit import Model
from elsewise.engines.learners.nuisances import Nuisances

SCORES = np.linspace(-5, 5, 501)
# A dose this many spreads from a row's centre is one that it had almost no chance of.
REACH = 3.0
LEAST_VARIANCE = 0.005


@dataclass(frozen=True)
class Spread:
    """Each row's expected score, and the standard deviation around it."""

    centre: Array
    sd: Array


@dataclass(frozen=True)
class DoseLaw(Stored):
    """``doses`` holds the dose at each of `SCORES`. On that scale, skewed and bounded doses are like any other."""

    doses: Array
    mean: Model
    variance: Model
    least_step: float

    def spread(self, x: Array, folds: Array | None = None) -> Spread:
        return Spread(self.mean.predict(x, folds), np.sqrt(self.variance.predict(x, folds).clip(LEAST_VARIANCE)))

    def span(self, rows: Spread, reach: float = REACH) -> tuple[Array, Array]:
        """The lowest and highest dose that each row had a real chance of."""
        low, high = (np.interp(rows.centre + side * rows.sd, SCORES, self.doses) for side in (-reach, reach))
        return low, high

    def shares(self, rows: Spread, doses: Array, w: Array) -> Array:
        """For each dose, the share of rows that had a real chance of it."""
        low, high = self.span(rows)
        return np.array([np.average((low <= dose) & (dose <= high), weights=w) for dose in doses])

    def typical_pair(self, rows: Spread) -> tuple[Array, Array]:
        """A low and a high dose of the kind that each row gets, between which its slope is taken."""
        low, high = self.span(rows, 1.0)
        low = np.minimum(low, high - self.least_step).clip(self.doses[0])
        return low, np.maximum(high, low + self.least_step)


def fit_dose_law(nuisances: Nuisances) -> tuple[DoseLaw, Spread, Array]:
    """The law, its out-of-fold spread, and weights that make the dose independent of the covariates."""
    t = nuisances.sample.t
    # Breaking ties at random gives a dose with few values, or a heap at zero, a density.
    order = np.lexsort((np.random.default_rng(nuisances.random_state).random(len(t)), t))
    scores = np.empty(len(t))
    scores[order] = ndtri((np.arange(len(t)) + 0.5) / len(t))
    mean = nuisances.regress(scores, learner=nuisances.propensity_model)
    variance = nuisances.regress((scores - mean.values) ** 2)
    law = DoseLaw(np.interp(SCORES, scores[order], t[order]), mean.model, variance.model, float(t.std()) / 4)
    rows = Spread(mean.values, np.sqrt(variance.values.clip(LEAST_VARIANCE)))
    return law, rows, _density(scores) * rows.sd / _density((scores - rows.centre) / rows.sd)


def _density(values: Array) -> Array:
    """A kernel estimate, up to a constant, at each of these values of about unit variance."""
    cells = np.searchsorted(SCORES[:-1], values)
    width = len(values) ** -0.2 / (SCORES[1] - SCORES[0])
    return gaussian_filter1d(np.bincount(cells, minlength=len(SCORES)).astype(float), width)[cells]
