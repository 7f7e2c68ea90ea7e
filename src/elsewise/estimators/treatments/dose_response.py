"""The doubly robust dose-response curve."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import ndtri

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import SettingError, require_count
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.engines.learners.crossfit import Model
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.nuisances import CrossFittedEstimator, Nuisances
from elsewise.engines.scores.curves import (
    Curves,
    DoseFit,
    adjusted_dose_fields,
    average_curve,
    dose_grid,
    on_grid,
    possible,
)
from elsewise.engines.scores.dose_law import fit_dose_law
from elsewise.engines.scores.overlap import support
from elsewise.engines.scores.sandwich import LARGEST_HAT
from elsewise.engines.scores.solver import Solution, measure

KNOT_COUNTS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 19, 24)
FEWEST_ROWS_PER_KNOT = 10
MOST_ROWS_CHOOSING = 100_000


@dataclass(frozen=True)
class LearnedSurface(Stored):
    """A model that takes the `_dose_terms` as its last covariates."""

    model: Model
    dose: Column

    def predict(self, x: Array, doses: Array, folds: Array | None = None) -> Array:
        return self.model.predict(np.column_stack([x, _dose_terms(self.dose, doses)]), folds)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class DoseResponseFit(DoseFit):
    """A `DoseFit` with bands. Widened by the factor ``widening``, they hold at all doses at once."""

    knots: Array
    widening: float

    def response(
        self, doses: Any = None, rows: Any = None, *, unseen: str = "error", simultaneous: bool = False
    ) -> pd.DataFrame:
        """The mean outcome if all ``rows`` got each dose: ``dose`` and ``value``.

        Without ``rows``, it is for the training population, and has the 95% bounds ``low`` and ``high``: for each dose
        alone, or for the whole curve if ``simultaneous``.
        """
        if simultaneous and rows is not None:
            raise SettingError("Bands hold only for the training population. Leave out rows, or simultaneous.")
        curve = super().response(doses, rows, unseen=unseen)
        if simultaneous:
            reach = self.widening * np.maximum(curve.high - curve.value, curve.value - curve.low)
            curve = _banded(curve.dose, curve.value, reach, self.schema.binary)
        return curve


@dataclass(frozen=True, kw_only=True)
class DoseResponse(CrossFittedEstimator[DoseResponseFit]):
    """The mean outcome at each dose, doubly robust and with confidence bands.

    Each row's residual from a cross-fitted outcome model is added to that model's average at the row's dose. A natural
    cubic spline is fitted to the result, under weights that make the dose independent of the covariates.

    Parameters
    ----------
    n_knots : int, optional
        Of the spline, at quantiles of the dose. Default: a step more than leave-one-out error picks, so that the bias
        of smoothing is small beside the band.
    estimand : {"ate", "ato"}, default "ate"
        For ``estimate()``, the average slope. "ato" weights rows by how much their dose varies.
    outcome_model, propensity_model : scikit-learn regressor, optional
        The first takes the dose and a bump over its middle as last columns, and the second predicts the dose.
    folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    The covariates precede the dose and include every confounder, and the curve is smooth. One correct model (outcome
    or dose) makes the curve consistent where any row could have had the dose. The band needs both to be good. Per-row
    curves rest on the outcome model alone.

    References
    ----------
    Kennedy, Ma, McHugh and Small (2017), JRSS B 79(4).

    Examples
    --------
    >>> from elsewise.datasets import dose_curve
    >>> from elsewise.estimators import DoseResponse
    >>> curve = DoseResponse().fit(dose_curve().data()).response([0.1, 0.5, 0.9])
    >>> list(curve), int(curve.value.idxmax())
    (['dose', 'value', 'low', 'high'], 1)
    """

    n_knots: int | None = None
    estimand: str = "ate"

    def _check_settings(self) -> None:
        if self.n_knots is not None:
            require_count("n_knots", self.n_knots, 2)

    def _fit(self, sample: Sample) -> DoseResponseFit:
        nuisances = self.nuisances(sample)
        support(nuisances)  # A dose that the covariates fix should fail before the costly part.
        law, rows, ratios = fit_dose_law(nuisances)
        surface, fitted = self._outcome_surface(nuisances)
        grid = dose_grid(sample.t)
        plug_in = average_curve(surface, sample, grid, nuisances.folds)
        scores = sample.y - fitted + np.interp(sample.t, grid, plug_in)
        knots = _place_knots(sample.t, self.n_knots) if self.n_knots else _choose_knots(sample, scores)
        # The bound grows with the rows, so the bias that it brings vanishes.
        weights = sample.w * ratios.clip(max=np.sqrt(sample.cluster.max() + 1))
        heights, errors = _spline(knots, sample.t, scores, weights, sample.cluster)
        # The population's mix of covariates was itself estimated.
        own = on_grid(surface, sample.x, knots, nuisances.folds)
        errors += (own - np.average(own, 0, sample.w)) * (sample.w / sample.w.sum())[:, None]
        lines = _basis(knots, grid)
        reach = np.array([measure(Solution(0.0, errors @ line), sample.cluster).high for line in lines])
        # No residual checks the model for rows that never get a dose. Allow it an error of the usual size on them.
        doubt = (1 - law.shares(rows, grid, sample.w)) * np.sqrt(np.average((sample.y - fitted) ** 2, weights=sample.w))
        table = _banded(grid, lines @ heights, np.hypot(reach, doubt), sample.schema.binary)
        model = Curves(surface, table, table.value.to_numpy() - plug_in, sample.schema)
        return DoseResponseFit(
            origin=self._origin(sample),
            knots=knots,
            widening=_widening(lines, errors, sample.cluster, self.random_state),
            **adjusted_dose_fields(nuisances, model, nuisances.folds, law, rows, self.estimand),
        )

    def _outcome_surface(self, nuisances: Nuisances) -> tuple[LearnedSurface, Array]:
        sample = nuisances.sample
        terms = _dose_terms(dose := Column.of_numbers("dose", sample.t), sample.t)
        encoder = Encoder(sample.schema.encoder.columns + Encoder.of_numbers(terms).columns)
        dosed = self.nuisances(sample.with_covariates(np.column_stack([sample.x, terms]), encoder)).mean_outcome()
        return LearnedSurface(dosed.model, dose), dosed.values


def _dose_terms(column: Column, doses: Array) -> Array:
    """The dose, and a bump over its middle. Products with the bump let a covariate's effect bend with the dose."""
    scores = column.terms(doses)
    return np.hstack([scores, np.exp(-(scores**2))])


def _banded(doses: Array, values: Array, reach: Array, binary: bool) -> pd.DataFrame:
    return possible(
        pd.DataFrame({"dose": doses, "value": values, "low": values - reach, "high": values + reach}), binary
    )


def _basis(knots: Array, doses: Array) -> Array:
    """A natural cubic spline whose coefficients are its heights at the knots."""
    return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(doses)


def _place_knots(doses: Array, count: int) -> Array:
    return np.unique(np.quantile(np.unique(doses), np.linspace(0, 1, count), method="nearest"))


def _least_squares(design: Array, y: Array, w: Array, cluster: Array) -> tuple[Array, Array, Array]:
    """The coefficients, each row's pull on them, and its residual as if its cluster had been left out."""
    pull = design @ np.linalg.pinv(design.T * w @ design, hermitian=True) * w[:, None]
    coefficients = y @ pull
    hat = np.bincount(cluster, np.einsum("ij,ij->i", pull, design))[cluster]
    return coefficients, pull, (y - design @ coefficients) / (1 - hat.clip(max=LARGEST_HAT))


def _spline(knots: Array, doses: Array, y: Array, w: Array, cluster: Array) -> tuple[Array, Array]:
    """The heights at the knots, and each row's share of their error."""
    heights, pull, residuals = _least_squares(_basis(knots, doses), y, w, cluster)
    return heights, pull * residuals[:, None]


def _choose_knots(sample: Sample, scores: Array) -> Array:
    rows = thin(np.arange(len(sample)), MOST_ROWS_CHOOSING)
    t, w, most = sample.t[rows], sample.w[rows], max((sample.cluster.max() + 1) // FEWEST_ROWS_PER_KNOT, 2)
    counts = [count for count in KNOT_COUNTS if count <= most]
    losses = [
        w @ _least_squares(_basis(_place_knots(t, count), t), scores[rows], w, sample.cluster[rows])[2] ** 2
        for count in counts
    ]
    return _place_knots(sample.t, counts[min(int(np.argmin(losses)) + 1, len(counts) - 1)])


def _widening(lines: Array, errors: Array, cluster: Array, random_state: int) -> float:
    """The 95th percentile of the largest standardised error along the curve, over that at one dose."""
    totals = np.array([np.bincount(cluster, each) for each in errors.T])
    variances, directions = np.linalg.eigh(totals @ totals.T)
    root = lines @ (directions * np.sqrt(variances.clip(0))) @ directions.T
    root /= np.linalg.norm(root, axis=1, keepdims=True).clip(1e-300)
    draws = root @ np.random.default_rng(random_state).normal(size=(root.shape[1], 4000))
    return max(float(np.quantile(np.abs(draws).max(axis=0), 0.95) / ndtri(0.975)), 1.0)
