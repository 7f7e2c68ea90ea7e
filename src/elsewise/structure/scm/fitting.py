"""Learn one node's mechanism from a table."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, SettingError, listing
from elsewise.engines.learners.crossfit import Constant, Model, cross_fit
from elsewise.engines.learners.folds import default_fold_count, thin
from elsewise.engines.learners.linear import penalised_fit
from elsewise.structure.scm.mechanisms import Additive, Mechanism, Ordered, Residuals, Unordered
from elsewise.structure.variables import Variables

MOST_ROWS_COMPARED = 20_000
# Flexibility must lower the held-out error by this many standard errors to be preferred to a line.
EVIDENCE_FOR_CURVES = 3.0


@dataclass(frozen=True)
class Linear:
    """An intercept, and an effect for each level and a slope for each number, all in the inputs' own units."""

    intercept: float
    effects: tuple[Array | float, ...]
    binary: bool

    def predict(self, x: Array, folds: Array | None = None) -> Array:
        margin = np.full(len(x), self.intercept)
        for effect, values in zip(self.effects, x.T, strict=True):
            margin += effect[values.astype(int)] if isinstance(effect, np.ndarray) else effect * values
        return expit(margin) if self.binary else margin


@dataclass(frozen=True)
class CellMeans:
    """A mean for each combination of levels."""

    means: Array

    def predict(self, x: Array, folds: Array | None = None) -> Array:
        return self.means[tuple(x.T.astype(int))]


def fit_mechanism(inputs: Variables, column: Column, y: Array, kind: str, signs: Array, random_state: int) -> Mechanism:
    """``signs`` holds 1 or -1 for each input whose effect must have that sign, and 0 for the others."""
    if not column.levels:
        model, fitted = _regress(inputs, y, np.ones(len(y)), False, kind, signs, random_state)
        residuals = y - fitted
        return Additive(model.predict, Residuals(residuals - residuals.mean()))
    # A cause that raises the level lowers the chance of stopping early.
    stops = tuple(
        _regress(inputs, (y == level) * 1.0, (y >= level) * 1.0, True, kind, -signs, random_state)[0]
        for level in range(len(column.levels) - 1)
    )
    return (Ordered if has_order(column) else Unordered)(stops)


def has_order(column: Column) -> bool:
    return len(column.levels) <= 2 or not any(isinstance(level, str) for level in column.levels)


def _regress(
    inputs: Variables, y: Array, w: Array, binary: bool, kind: str, signs: Array, random_state: int
) -> tuple[Model, Array]:
    """The model, and its predictions of its own rows: out of fold, where it could otherwise overfit them."""
    x, sizes = inputs.x, inputs.sizes
    if not sizes:
        return (constant := Constant(float(w @ y / w.sum()))), constant.predict(x)
    if kind == "auto" and not signs.any() and 0 < math.prod(sizes) <= len(y):
        cells = np.ravel_multi_index(tuple(x.T.astype(int)), sizes)
        if np.bincount(cells, minlength=math.prod(sizes)).all():
            means = np.bincount(cells, w * y) / np.maximum(np.bincount(cells, w), 1)
            return CellMeans(means.reshape(sizes)), means[cells]

    def boost(rows: Array) -> tuple[Model, Array]:
        folds = np.random.default_rng(random_state).permutation(len(rows)) % default_fold_count(len(rows))
        return cross_fit(x[rows], inputs.encoder, y[rows], w[rows], folds, binary=binary, random_state=random_state)

    everyone = np.arange(len(y))
    if kind == "boosted" and not signs.any():
        return boost(everyone)
    line = _linear(inputs, y, w, binary, signs)
    fitted = line.predict(x)
    if kind == "auto" and not signs.any():
        rows = np.arange(len(y)) if len(y) <= MOST_ROWS_COMPARED else thin(np.flatnonzero(w), MOST_ROWS_COMPARED)
        curved = boost(rows)
        gains = w[rows] * ((y - fitted)[rows] ** 2 - (y[rows] - curved[1]) ** 2)
        if gains.mean() * np.sqrt(len(rows)) > EVIDENCE_FOR_CURVES * gains.std():
            return curved if len(rows) == len(y) else boost(everyone)
    return line, fitted


def _linear(inputs: Variables, y: Array, w: Array, binary: bool, signs: Array) -> Linear:
    encoder = inputs.encoder
    if unordered := [c.name for c, sign in zip(encoder.columns, signs, strict=True) if sign and len(c.levels) > 2]:
        raise SettingError(f"{listing(unordered)} has several levels, so its effect has no single sign.")
    design = np.column_stack([np.ones(len(y)), encoder.design(inputs.x)])
    sources = encoder.term_sources()
    if not binary:
        _refuse_collinearity(design, encoder)
    wanted, free = np.append(0, signs[sources]), np.ones(design.shape[1], bool)
    # The faint prior only keeps separated classes, and the indicators of one category, from making the fit singular.
    variances, centre = np.full(len(free), 1e3 if binary else 1e6), 0.0 if binary else y.mean()
    while True:
        slopes = penalised_fit(design * free, y - centre, w, binary, variances, np.zeros(len(free)))
        if (slopes * wanted).min() >= 0:
            break
        free[(slopes * wanted).argmin()] = False
    intercept, effects = centre + slopes[0], list[Array | float]()
    for j, column in enumerate(encoder.columns):
        own = slopes[1:][sources == j]
        effects.append(column.terms(np.arange(len(column.levels))) @ own if column.levels else own[0] / column.sd)
        intercept -= 0 if column.levels else own[0] / column.sd * column.mean
    return Linear(float(intercept), tuple(effects), binary)


def _refuse_collinearity(design: Array, encoder: Encoder) -> None:
    wide = sum(len(column.levels) != 2 for column in encoder.columns if column.levels)
    if np.linalg.matrix_rank(design.T @ design, rtol=1e-12, hermitian=True) < design.shape[1] - wide:
        raise DataError(
            f"The causes {listing(encoder.names)} do not vary apart from each other, so their effects cannot be "
            "separated. Remove a constant or copied one from the graph, or give more rows."
        )
