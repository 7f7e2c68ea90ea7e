"""What the default learner sees: z-scores, a score for each level of a wide category, and smooth terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.encoding import MOST_LEVELS_AS_INDICATORS, Encoder
from elsewise.core.storage import Stored

MOST_COLUMNS_CURVED = 40
# With more rows than this, trees find the curves for less.
MOST_ROWS_CURVED = 30_000
MOST_COLUMNS_CROSSED = 10
N_WAVES = 5
# Curved terms flatten beyond this many standard deviations, so that an outlier cannot dominate them.
CURVE_RANGE = 3.0


@dataclass(frozen=True)
class Features(Stored):
    """``level_scores`` maps each wide category's position to its levels' shrunken mean targets, as z-scores: a
    line without each fold, and last a line from all rows.

    Models of a chance have ``flat_tails``. A logit that kept rising through a long tail, such as incomes, would give a
    few rows near-certain arms on no evidence, and those rows huge weights.
    """

    encoder: Encoder
    flat_tails: bool
    curved: tuple[int, ...]
    level_scores: dict[int, Array]

    @classmethod
    def learn(
        cls, x: Array, encoder: Encoder, y: Array, w: Array, folds: Array, binary: bool
    ) -> tuple["Features", Array]:
        """The features, and their table for ``x``, where no row's level score uses its own fold."""
        columns = list(enumerate(encoder.columns))
        probe = x[:: -(-len(x) // 2000)]
        continuous = tuple(j for j, column in columns if not column.levels and len(np.unique(probe[:, j])) > 3)
        curved = (
            continuous if len(continuous) <= MOST_COLUMNS_CURVED and np.count_nonzero(w) <= MOST_ROWS_CURVED else ()
        )
        wide = encoder.wide_categories
        masses = [w * (folds != fold) for fold in range(folds.max() + 2)] if wide else []
        scores = {j: np.array([shrunken_means(x[:, j].astype(int), wide[j], y, mass) for mass in masses]) for j in wide}
        features = cls(encoder, binary, curved, scores)
        return features, features.table(x, folds)

    @cached_property
    def categories(self) -> list[int]:
        """The columns of the table that hold codes of unordered levels."""
        return [
            j for j, column in enumerate(self.encoder.columns) if 2 < len(column.levels) <= MOST_LEVELS_AS_INDICATORS
        ]

    @cached_property
    def _scales(self) -> Array:
        return np.array([[column.mean, column.sd] for column in self.encoder.columns]).T

    def table(self, x: Array, folds: Array | None = None) -> Array:
        """One float32 column per covariate. The rounding also makes the table the same in any units."""
        table = np.empty(x.shape, dtype=np.float32)
        means, sds = self._scales
        for start in range(0, len(x), 16_384):
            table[start : start + 16_384] = (x[start : start + 16_384] - means) / sds
        for j, scores in self.level_scores.items():
            table[:, j] = scores[-1 if folds is None else folds, x[:, j].astype(int)]
        return table

    def terms(self, table: Array) -> tuple[Array, Array]:
        """A design with its intercept first, and each later column's group: main effects, products, or a curve."""
        columns = self.encoder.columns
        ordered = np.nan_to_num(np.delete(table, self.categories, axis=1), copy=False)
        gappy = [j for j, column in enumerate(columns) if column.n_missing and not column.levels]
        levels = [table[:, j, None] == np.arange(len(columns[j].levels)) for j in self.categories]
        bounded = ordered.clip(-CURVE_RANGE, CURVE_RANGE)
        mains = [bounded if self.flat_tails else ordered, np.isnan(table[:, gappy]), *levels]
        curved = list(self.curved)
        z = np.nan_to_num(table[:, curved], copy=False).clip(-CURVE_RANGE, CURVE_RANGE)
        curves = [(z * z - 1) / 2, *_waves(z)]
        first, second = np.triu_indices(ordered.shape[1] if ordered.shape[1] <= MOST_COLUMNS_CROSSED else 0, 1)
        products = [bounded[:, first] * bounded[:, second]]
        design = np.hstack([np.ones((len(table), 1), np.float32), *mains, *products, *curves], dtype=np.float32)
        groups = np.repeat([0, 1], [sum(block.shape[1] for block in mains), len(first)])
        return design, np.append(groups, np.tile(2 + np.arange(len(curved)), len(curves)))


def _waves(z: Array) -> list[Array]:
    """Chebyshev polynomials of a squashed z. Faster waves are smaller, so that a common prior favours smoothness."""
    waves = [np.ones_like(z), np.tanh(z / 1.5)]
    while len(waves) <= N_WAVES:
        waves.append(2 * waves[1] * waves[-1] - waves[-2])
    return [wave * min(1.0, 3 / order) for order, wave in enumerate(waves) if order]


def shrunken_means(codes: Array, n_levels: int, y: Array, w: Array) -> Array:
    if not w.any():
        return np.zeros(n_levels)
    centred = y - w @ y / w.sum()
    mass, totals = np.bincount(codes, w, n_levels), np.bincount(codes, w * centred, n_levels)
    noise = w @ centred**2 / w.sum() or 1.0
    seen = mass > 0
    between = max((np.sum(totals[seen] ** 2 / mass[seen]) - noise * seen.sum()) / w.sum(), 1e-3 * noise)
    return totals / (mass + noise / between) / np.sqrt(between)
