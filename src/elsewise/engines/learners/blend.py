"""The default learner: an adaptive linear model, trees boosted on what it misses, and a calibrated sum of the two."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from elsewise.core.arrays import Array
from elsewise.core.encoding import Encoder
from elsewise.core.storage import Stored
from elsewise.core.threads import parallel_map
from elsewise.engines.learners.boosting import FEWEST_ROWS_THREADED, BoostedTrees, boost_folds
from elsewise.engines.learners.features import Features
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.linear import INTERCEPT_VARIANCE, adaptive_fit, penalised_fit

MOST_ROWS_BOOSTED = 500_000
MOST_ROWS_LINEAR = 100_000
MOST_TERMS = 300
MOST_DESIGN_CELLS = 4_000_000
LINK_QUANTILES = (0.1, 0.3, 0.7, 0.9)


@dataclass(frozen=True)
class Blend(Stored):
    """One model per fold. Its margin is ``mix`` applied to (1, linear part, trees).

    The margin is then bent at ``knots`` by ``bends``. ``scale`` is the target's (centre, spread).
    """

    features: Features
    coefficients: Array
    trees: tuple[BoostedTrees, ...]
    mix: Array
    knots: Array
    bends: Array
    binary: bool
    scale: tuple[float, float]

    def predict(self, x: Array, folds: Array | None = None) -> Array:
        """The folds' models averaged; or, given each row's fold, the one model that never saw the row."""
        table = self.features.table(x, folds)
        linear = _linear_margins(self.features, table, self.coefficients)
        boosted = np.zeros(len(x))
        for k, trees in enumerate(self.trees):
            if folds is None:
                boosted += trees.margin(table) / len(self.trees)
            elif (folds == k).any():
                boosted[folds == k] = trees.margin(table[folds == k])
        return self.combine(linear.mean(axis=1) if folds is None else linear[np.arange(len(x)), folds], boosted)

    def combine(self, linear: Array, boosted: Array) -> Array:
        margin = self.mix[0] + self.mix[1] * linear + self.mix[2] * boosted
        margin = _pieces(margin, self.knots) @ self.bends[1:] + self.bends[0]
        return expit(margin) if self.binary else self.scale[0] + self.scale[1] * margin


def fit_blend(
    x: Array,
    encoder: Encoder,
    y: Array,
    w: Array,
    folds: Array,
    binary: bool,
    random_state: int,
    redundancy: float = 1.0,
) -> tuple[Blend, Array]:
    """The model and its out-of-fold predictions. Rows of weight 0 are predicted but not learned from.

    The number of trees and the few calibrating weights are chosen on the pooled out-of-fold predictions. So few numbers
    carry next to nothing of any one row, and choosing them there spares an inner cross-validation.
    ``redundancy`` is how many rows carry one row's worth of evidence, and strengthens every prior that much.
    """
    w = w / w[w > 0].mean() / redundancy
    centre, spread = target_scale(y, w, binary)
    y = ((y - centre) / spread).astype(np.float32).astype(float)
    features, table = Features.learn(x, encoder, y, w, folds, binary)
    usable, n_folds = np.flatnonzero(w), folds.max() + 1
    # With few clusters, all the usable rows can fall in one fold.
    trains = [rows if len(rows := usable[folds[usable] != k]) else usable for k in range(n_folds)]

    def fit_linear(rows: Array) -> Array:
        rows = thin(rows, min(MOST_ROWS_LINEAR, MOST_DESIGN_CELLS // features.terms(table[:1])[0].shape[1]))
        design, groups = features.terms(table[rows])
        kept = strongest_terms(design, y[rows], w[rows])
        coefficients = np.zeros(design.shape[1])
        coefficients[kept] = adaptive_fit(design[:, kept].astype(float), y[rows], w[rows], binary, groups[kept[1:] - 1])
        return coefficients

    coefficients = np.column_stack(parallel_map(fit_linear, trains, parallel=len(usable) > FEWEST_ROWS_THREADED))
    margins = _linear_margins(features, table, coefficients)
    linear = margins[np.arange(len(y)), folds]
    shift, trust = _calibrate([linear], y, w, binary)
    splits = [(thin(rows, MOST_ROWS_BOOSTED), np.flatnonzero(folds == k)) for k, rows in enumerate(trains)]
    trees, boosted = boost_folds(
        table, features.categories, y, w, binary, splits, shift + trust * margins, random_state
    )
    mix = _calibrate([linear, boosted], y, w, binary)
    # Models overshoot where the truth levels off, and it is in those tails that inverse weights are made.
    margin = mix[0] + mix[1] * linear + mix[2] * boosted
    knots = np.quantile(margin[usable], LINK_QUANTILES)
    bends = _calibrate(list(_pieces(margin, knots).T), y, w, binary, doubt=0.1)
    blend = Blend(features, coefficients, trees, mix, knots, bends, binary, (centre, spread))
    return blend, blend.combine(linear, boosted)


def target_scale(y: Array, w: Array, binary: bool) -> tuple[float, float]:
    """The centre and spread that standardise a target. A binary one stays as it is."""
    centre = float(w @ y / w.sum())
    return (0.0, 1.0) if binary else (centre, float(np.sqrt(w @ (y - centre) ** 2 / w.sum())))


def strongest_terms(design: Array, y: Array, w: Array, most: int = MOST_TERMS) -> Array:
    """The intercept and the terms most correlated with ``y``, if there are too many to fit."""
    if design.shape[1] <= most:
        return np.arange(design.shape[1])
    strength = np.abs((w * (y - w @ y / w.sum())) @ design) / (design.std(axis=0) + 1e-9)
    strength[0] = np.inf
    return np.sort(np.argsort(-strength, kind="stable")[:most])


def _linear_margins(features: Features, table: Array, coefficients: Array) -> Array:
    blocks = [table[start : start + 4096] for start in range(0, len(table), 4096)]
    return np.concatenate(parallel_map(lambda block: features.terms(block)[0] @ coefficients, blocks))


def _calibrate(parts: list[Array], y: Array, w: Array, binary: bool, doubt: float = 0.25) -> Array:
    """An intercept, and a non-negative weight for each part that stays near 1 unless the held-out rows object."""
    rows = thin(np.flatnonzero(w), 2 * MOST_ROWS_LINEAR)
    design = np.column_stack([np.ones(len(rows)), *(part[rows] for part in parts)])
    centre, variances = (
        np.append(0, np.ones(len(parts))),
        np.append(100 * INTERCEPT_VARIANCE, np.full(len(parts), doubt)),
    )
    while (mix := penalised_fit(design, y[rows], w[rows], binary, variances, centre))[1:].min() < 0:
        dropped = 1 + mix[1:].argmin()
        design[:, dropped], centre[dropped] = 0, 0
    return mix


def _pieces(margin: Array, knots: Array) -> Array:
    """The margin cut into its stretches between knots. They sum to the margin."""
    lows, highs = np.append(-np.inf, knots), np.append(knots, np.inf)
    return margin[:, None].clip(lows, highs) - np.append(0, knots)
