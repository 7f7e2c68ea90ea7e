"""Grow a causal tree on the rows that choose it, and prune it by cross-validation."""

import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.doubly_robust import design_weights, effect_terms
from elsewise.engines.scores.losses import centred
from elsewise.engines.trees import growth
from elsewise.engines.trees.binning import Binner
from elsewise.engines.trees.forest import TreeRows, rank_levels
from elsewise.engines.trees.rules import RuleTree, Split, rows_on

# The prices per split that cross-validation tries, in units of the noise in a split's gain.
PRICES = (0.0, 1.0, 2.0, 4.0, 6.0, 9.0, 13.0, 20.0, 40.0, np.inf)
# About one standard error of the cross-validated merit of a four-leaf tree, in the same units.
TOLERANCE = 6.0


def choose_tree(nuisances: Nuisances, max_depth: int, min_leaf: int, estimand: str) -> RuleTree:
    return _Search(nuisances, max_depth, min_leaf, estimand).best_tree()


class _Search:
    def __init__(self, nuisances: Nuisances, max_depth: int, min_leaf: int, estimand: str) -> None:
        sample = nuisances.sample
        self.x, self.encoder, self.folds = sample.modifiers(), sample.schema.modifier_encoder, nuisances.folds
        self.max_depth, self.min_leaf, self.cluster = max_depth, min_leaf, sample.cluster
        self.binner = Binner.learn(self.x, self.encoder)
        y = centred(nuisances)[1]
        values = np.column_stack([sample.t, y / (y.std() or 1)])
        self.rows = TreeRows.of(self.binner, self.x, values, design_weights(nuisances, 1, estimand)[0])
        numerator, denominator = effect_terms(nuisances, 1, estimand)
        self.mass = sample.w * denominator
        self.excess = sample.w * numerator - self.mass * (sample.w @ numerator) / self.mass.sum()
        self.noise = np.sum(np.bincount(self.cluster, self.excess) ** 2) / self.mass.sum()

    def best_tree(self) -> RuleTree:
        merits = np.zeros(len(PRICES))
        for fold in range(self.folds.max() + 1):
            held = self.folds == fold
            grown = self._grow(~held)
            for i, price in enumerate(PRICES):
                paths = self._prune(grown, ~held, price)[0].paths()
                merits[i] += sum(self._merit(held & rows_on(path, self.x), held.mean()) for path in paths)
        # Of the prices that cross-validation cannot tell apart, the highest gives the simplest tree.
        price = max(
            price for price, merit in zip(PRICES, merits, strict=True) if merit >= merits.max() - TOLERANCE * self.noise
        )
        everyone = np.ones(len(self.x), dtype=bool)
        return self._prune(self._grow(everyone), everyone, price)[0]

    def _merit(self, rows: Array, relative_size: float = 1.0) -> float:
        """A leaf's squared departure from the average effect, less the noise here and in the estimating rows."""
        mass, totals = self.mass[rows].sum(), np.bincount(self.cluster[rows], self.excess[rows])
        return float((totals.sum() ** 2 - (1 + relative_size) * (totals @ totals)) / mass) if mass else 0.0

    def _prune(self, node: RuleTree, rows: Array, price: float) -> tuple[RuleTree, float]:
        as_leaf = RuleTree(), self._merit(rows)
        if node.split is None:
            return as_leaf
        left = node.split.goes_left(self.x)
        sides, merits = zip(*map(self._prune, node.sides, (rows & left, rows & ~left), (price, price)), strict=True)
        merit = sum(merits) - (price * self.noise if np.isfinite(price) else np.inf)
        return (RuleTree(node.split, sides), merit) if merit > as_leaf[1] else as_leaf

    def _grow(self, mask: Array) -> RuleTree:
        rows, width = self.rows.take(np.flatnonzero(mask)), len(self.binner.columns)
        ranks = np.tile(np.arange(256), (width, 1))
        for column in self.binner.unordered:
            ranks[column] = rank_levels(rows.codes[:, column], rows.z, rows.w)
            rows.codes[:, column] = ranks[column, rows.codes[:, column]]
        counts = np.zeros((growth.DEPTHS_COUNTED, width), np.int32)
        nodes = growth.grow_tree(*rows, growth.HONEST_EFFECTS, self.min_leaf, width, 0, counts)

        def read(node: int, depth: int) -> RuleTree:
            (column, threshold), left = divmod(nodes[node, 0], 256), nodes[node, 1]
            if left < 0 or depth == self.max_depth:
                return RuleTree()
            split = Split.from_codes(self.binner.columns[column], ranks[column] <= threshold, self.x, self.encoder)
            return RuleTree(split, (read(left, depth + 1), read(left + 1, depth + 1)))

        return read(0, 0)
