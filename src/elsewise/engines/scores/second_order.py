"""Remove the bias that two imperfect models leave in a very large table.

A doubly robust mean is off by the product of its models' errors. Models learn from a bounded number of rows, so that
product stays put while the standard error shrinks. Within small cells of like rows, all rows measure both errors, and
their product is taken out: the second-order correction of Robins, Li, Tchetgen and van der Vaart (2008).
"""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.trees import growth, traversal
from elsewise.engines.trees.binning import Binner
from elsewise.engines.trees.forest import TreeRows

MOST_ROWS_LEARNED = 1_000_000
MOST_LEAVES = 10_000
FEWEST_ROWS_PER_LEAF = 10
# The correction adds about 1 / this to the variance, which the interval leaves out.
UNITS_PER_CELL = 200


@dataclass(frozen=True)
class Cells:
    """The leaves of one deep tree that follows the log odds of an arm, each divided by fold."""

    binner: Binner
    nodes: Array
    n_folds: int

    @classmethod
    def learn(cls, nuisances: Nuisances, arm: int, arm_sizes: Array) -> "Cells | None":
        """``arm_sizes`` counts the rows of the whole table. None if there is too little to measure in cells."""
        sample, n_folds = nuisances.sample, int(nuisances.folds.max()) + 1
        n_units = min(
            len(np.unique(sample.cluster[sample.t == code])) if sample.clustered else int(arm_sizes[code])
            for code in (arm, 0)
        )
        rows, n_leaves = thin(np.arange(len(sample)), MOST_ROWS_LEARNED), n_units // (UNITS_PER_CELL * n_folds)
        odds = np.diff(np.log(nuisances.propensity().values[rows][:, [0, arm]]))
        if n_leaves < 2 or not sample.x.shape[1] or odds.std() < 1e-9:
            return None
        binner = Binner.learn(sample.x, sample.schema.encoder)
        learning = TreeRows.of(binner, sample.x[rows], (odds - odds.mean()) / odds.std(), np.ones(len(rows)))
        width, min_leaf = len(binner.columns), max(FEWEST_ROWS_PER_LEAF, len(rows) // min(n_leaves, MOST_LEAVES))
        splits = np.zeros((growth.DEPTHS_COUNTED, width), np.int32)
        return cls(binner, growth.grow_tree(*learning, growth.INFLUENCE, min_leaf, width, 0, splits).copy(), n_folds)

    def totals(self, nuisances: Nuisances, terms: Array) -> Array:
        """For each arm's ``terms`` (the population's mass, weighted residuals and weights): their totals per cell, and
        the arm's count of rows.
        """
        x, leaves = nuisances.sample.x, np.empty(len(nuisances.sample), np.int32)
        traversal.locate(self.nodes, self.binner.encode(x), np.arange(len(x), dtype=np.uint32), leaves)
        cells, count = leaves * self.n_folds + nuisances.folds, (len(self.nodes) + 1) // 2 * self.n_folds
        return np.array([[np.bincount(cells, line, count) for line in (*lines, lines[-1] > 0)] for lines in terms])
