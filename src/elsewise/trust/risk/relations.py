"""Which features bear on the outcome, and which of those each feature depends on: two rounds of the group lasso."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column

MOST_SWEEPS = 100
MOST_LEVELS_AS_TERMS = 20
KNOTS = (0.01, 0.2, 0.5, 0.8, 0.99)
# How much harder a feature is penalised in a propensity, the less it has to do with the outcome.
ADAPTATION = 2.0


@dataclass(frozen=True)
class Relations:
    """``terms`` holds an orthonormal block for each feature. ``relevance`` is the size of its part in the outcome."""

    terms: Array
    blocks: list[slice]
    gram: Array
    noise: Array
    relevance: Array

    @classmethod
    def learn(cls, columns: tuple[Column, ...], x: Array, y: Array) -> "Relations":
        bases = [_basis(column, values) for column, values in zip(columns, x.T, strict=True)]
        widths = np.array([basis.shape[1] for basis in bases])
        terms, blocks = np.hstack(bases), [slice(end - w, end) for end, w in zip(widths.cumsum(), widths, strict=True)]
        # The size that a block's coefficients reach by chance alone.
        gram, noise = terms.T @ terms / len(y), np.sqrt(widths / len(y))
        slopes = group_lasso(gram, terms.T @ (y - y.mean())[:, None] / y.std() / len(y), blocks, noise)
        return cls(terms, blocks, gram, noise, np.array([np.linalg.norm(slopes[block]) for block in blocks]))

    def dependence(self, j: int) -> Array:
        """Coefficients that predict feature j's block from the others, without those that leave the outcome alone."""
        own, relevant = self.blocks[j], self.relevance > 0
        penalties = np.full(len(self.blocks), np.inf)
        penalties[relevant] = self.noise[relevant] * (1 + self.noise[relevant] / self.relevance[relevant]) ** ADAPTATION
        penalties[j] = np.inf
        return group_lasso(self.gram, self.gram[:, own], self.blocks, penalties * np.sqrt(own.stop - own.start))


def group_lasso(gram: Array, products: Array, blocks: list[slice], penalties: Array) -> Array:
    """Least squares plus a penalty on each orthonormal block's norm, by exact updates of one block at a time."""
    slopes, left = np.zeros_like(products), products.copy()
    free = [(block, penalty) for block, penalty in zip(blocks, penalties, strict=True) if 0 < penalty < np.inf]
    for _ in range(MOST_SWEEPS):
        moved = 0.0
        for block, penalty in free:
            alone = left[block] + slopes[block]
            step = alone * max(1 - penalty / max(float(np.linalg.norm(alone)), 1e-300), 0) - slopes[block]
            if step.any():
                slopes[block] += step
                left -= gram[:, block] @ step
                moved = max(moved, np.abs(step).max())
        if moved < 1e-5:
            break
    return slopes


def _basis(column: Column, values: Array) -> Array:
    if column.levels:
        commonest = np.argsort(-np.bincount(values.astype(int)), kind="stable")[:MOST_LEVELS_AS_TERMS]
        raw = (values[:, None] == commonest) * 1.0
    elif (missing := np.isnan(values)).all():
        raw = missing[:, None] * 1.0
    else:
        seen = values[~missing]
        # Knots from the distinct values too, or a column of mostly zeros would have none.
        knots = np.unique(np.quantile(seen if np.ptp(np.quantile(seen, KNOTS[1::2])) else np.unique(seen), KNOTS))
        raw = np.column_stack([missing, *(np.nan_to_num(np.interp(values, knots, hat)) for hat in np.eye(len(knots)))])
    raw = raw - raw.mean(axis=0)
    sizes, directions = np.linalg.eigh(raw.T @ raw / len(raw))
    return raw @ (directions[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9]))
