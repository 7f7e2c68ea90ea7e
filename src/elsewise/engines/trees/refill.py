"""Fill a forest's leaves from more rows than grew its trees, a part of the table at a time."""

from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.trees import traversal
from elsewise.engines.trees.binning import Binner
from elsewise.engines.trees.forest import Forest, TreeRows, draw_seeds


@dataclass(frozen=True)
class Skeleton:
    """A forest without its leaves' moments, which are most of its size."""

    binner: Binner
    trees: list[Array]
    level_ranks: Array
    scales: Array
    seeds: list[int]

    @classmethod
    def of(cls, forest: Forest, random_state: int) -> "Skeleton":
        trees = np.split(forest.nodes, forest.node_starts[1:-1])
        return cls(forest.binner, trees, forest.level_ranks, forest.scales, draw_seeds(random_state, len(trees)))

    def leaf_sums(self, x: Array, values: Array, w: Array, units: Array) -> Array:
        """Each leaf's totals over these rows. As in growing, ``units`` decide which rows fill which tree."""
        rows, sums = TreeRows.of(self.binner, x, values / self.scales, w), []
        for tree, nodes in enumerate(self.trees):
            filling = rows.take(traversal.draw_rows(units, self.seeds[0], tree // 2, self.seeds[1 + tree])[1])
            filling.rank(self.binner.unordered, self.level_ranks[tree])
            sums.append(traversal.leaf_sums(nodes, *filling))
        totals = np.concatenate(sums)
        totals[:, :-1] *= w.mean()
        return totals


def refilled(forest: Forest, sums: Array, x: Array, units: Array) -> Forest:
    """The forest with the moments of `Skeleton.leaf_sums`.

    More rows remove the leaves' noise and none of their smoothing, which intervals do not allow for. So the intervals
    are kept as wide as before, on average over the training rows ``x``.
    """
    sums = np.column_stack([sums[:, :-1] * (sums[:, -1].sum() / sums[:, 0].sum()), sums[:, -1]])
    trees = zip(np.split(forest.nodes, forest.node_starts[1:-1]), np.split(sums, forest.leaf_starts[1:-1]), strict=True)
    filled = replace(forest, moments=np.concatenate([traversal.leaf_means(*tree) for tree in trees]))
    before, after = (each.predict(x, units)[1].mean() for each in (forest, filled))
    return replace(filled, widening=max(float(before / after), 1.0))
