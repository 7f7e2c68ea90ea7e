"""A feature's response curve: the average risk if everyone were given each of its values, with the others kept."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column
from elsewise.engines.learners.crossfit import Model

QUANTILES = (0.002, 0.02, 0.07, 0.15, 0.3, 0.5, 0.7, 0.85, 0.93, 0.98, 0.998)
N_REFERENCE_ROWS = 200
LARGEST_WEIGHT = 20.0


@dataclass(frozen=True)
class Curve:
    """``risks`` has a line for each fold, made without that fold's outcomes. A last value of NaN stands for missing."""

    values: Array
    risks: Array
    baseline: float = 0.0

    @property
    def risk(self) -> Array:
        return self.risks.mean(axis=0)

    def at(self, values: Array, fold: int | None = None) -> Array:
        risk, known = self.risk if fold is None else self.risks[fold], ~np.isnan(self.values)
        return np.where(np.isnan(values), risk[-1], np.interp(values, self.values[known], risk[known]))


def grid(column: Column, values: Array) -> Array:
    if column.levels:
        return np.arange(len(column.levels), dtype=float)
    points = np.unique(seen := values[~np.isnan(values)]) if column.n_missing < len(values) else np.zeros(1)
    if len(points) > len(QUANTILES):
        common = np.unique(np.quantile(seen, QUANTILES, method="nearest"))
        # A column of mostly zeros would otherwise have nearly no points among its other values.
        spread = np.quantile(points, QUANTILES[1::2], method="nearest")[: None if len(common) < 8 else 0]
        points = np.union1d(common, spread)
    return np.append(points, [np.nan] * bool(column.n_missing))


def nearest_points(points: Array, values: Array) -> Array:
    known = points[~np.isnan(points)]
    return np.where(np.isnan(values), len(points) - 1, np.searchsorted((known[1:] + known[:-1]) / 2, values))


def stabilised_weights(bins: Array, scores: Array) -> Array:
    """The share of each row's bin, over its chance given ``scores``, by linear discriminant analysis."""
    if not scores.any():
        return np.ones(len(bins))
    sizes = np.maximum(np.bincount(bins), 1e-9)
    centres = np.column_stack([np.bincount(bins, column) for column in scores.T]) / sizes[:, None]
    within = scores - centres[bins]
    slopes = centres @ np.linalg.pinv(within.T @ within / len(bins) + 1e-4 * np.eye(scores.shape[1]))
    chances = softmax(scores @ slopes.T - np.sum(slopes * centres, axis=1) / 2 + np.log(sizes), axis=1)
    shares = sizes[bins] / len(bins)
    return shares / np.maximum(chances[np.arange(len(bins)), bins], shares / LARGEST_WEIGHT)


def modelled_risks(model: Model, x: Array, fitted: Array, j: int, points: Array, n_folds: int) -> Array:
    """Each fold's model, averaged over rows that span the range of risk, with feature j set to each point."""
    count = min(N_REFERENCE_ROWS, len(x))
    places = ((np.arange(count * n_folds) + 0.5) * len(x) / (count * n_folds)).astype(int)
    rows = np.argsort(fitted, kind="stable")[places]
    changed = np.repeat(x[rows], len(points), axis=0)
    changed[:, j] = np.tile(points, len(rows))
    risks = model.predict(changed, (np.arange(len(rows)) % n_folds).repeat(len(points)))
    return risks.reshape(count, n_folds, len(points)).mean(axis=0)


def correction(bins: Array, n_bins: int, weights: Array, residuals: Array, variances: Array) -> Array:
    """Each bin's weighted mean residual, shrunk by how much of their scatter chance would explain."""
    mass = np.bincount(bins, weights, n_bins)
    means = np.bincount(bins, weights * residuals, n_bins) / np.maximum(mass, 1e-9)
    errors = np.bincount(bins, weights**2 * variances, n_bins)[mass > 0] / mass[mass > 0] ** 2 + 1e-12
    excess = max(np.mean(means[mass > 0] ** 2 / errors) - 1 - np.sqrt(2 / len(errors)), 0) / np.mean(1 / errors)
    means[mass > 0] *= excess / (excess + errors)
    return means
