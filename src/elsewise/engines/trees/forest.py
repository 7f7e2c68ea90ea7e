"""The one forest: honest trees in pairs, solved as a locally weighted regression of Y on (1, T)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

from elsewise.core.arrays import Array
from elsewise.core.encoding import Encoder
from elsewise.core.errors import StorageError
from elsewise.core.storage import Stored
from elsewise.core.threads import parallel_map
from elsewise.engines.compiled import announce_compilation
from elsewise.engines.trees import growth, traversal
from elsewise.engines.trees.binning import Binner

LEAVES_NOTED_PER_BLOCK = 4_000_000
# More rows than this place splits little better, and no longer fit the cache. All rows still fill the leaves.
MOST_SPLITTING_ROWS = 100_000


@dataclass(frozen=True)
class Forest(Stored):
    """Trees end to end, with their leaves' moments. ``level_ranks`` is each tree's ordering of each category.

    Variances are multiplied by ``widening``.
    """

    binner: Binner
    nodes: Array
    node_starts: Array
    moments: Array
    leaf_starts: Array
    level_ranks: Array
    scales: Array
    importance: Array
    seed: int
    widening: float = 1.0

    def __post_init__(self) -> None:
        n_trees, size = len(self.node_starts) - 1, len(self.scales) + 1
        if not (
            traversal.valid_trees(self.nodes, self.node_starts, np.diff(self.leaf_starts), len(self.binner.columns))
            and self.moments.shape == (self.leaf_starts[-1], (size - 1) * (size + 2) // 2)
            and self.level_ranks.shape == (n_trees, len(self.binner.unordered), 256)
            and self.level_ranks.dtype == np.uint8
            and (self.leaf_starts[:-1] < self.leaf_starts[1:]).all()
            and self.leaf_starts[0] == n_trees % 2 == 0
        ):
            raise StorageError("The forest's arrays are damaged. Fit and save it again.")

    def predict(self, x: Array, units: Array | None = None) -> tuple[Array, Array]:
        """Each row's slopes (its mean, if there is no T) and their variances, in a column per slope.

        Given the training rows' clusters as ``units``, each row uses only the trees that never drew it.
        """
        codes, n_trees = self.binner.encode(x), len(self.node_starts) - 1
        size = int(np.clip(LEAVES_NOTED_PER_BLOCK // n_trees, 256, 4096))
        known = np.zeros(0, np.int64) if units is None else units.astype(np.int64)
        blocks = parallel_map(
            lambda start: self._predict_block(codes[start : start + size], known[start : start + size]),
            range(0, len(x), size),
            "Predicting",
        )
        values, variances = (np.concatenate(part) for part in zip(*blocks, strict=True))
        scale = self.scales[-1] / (self.scales[:-1] if len(self.scales) > 1 else 1)
        return values * scale, variances * scale**2 * self.widening

    def _predict_block(self, codes: Array, units: Array) -> tuple[Array, Array]:
        n, n_trees, size = len(codes), len(self.node_starts) - 1, len(self.scales)
        found, totals = np.full((n_trees, n), -1, np.int32), np.zeros((n, self.moments.shape[1]))
        trees = (self.nodes, self.node_starts, self.moments, self.leaf_starts, self.binner.unordered, self.level_ranks)
        traversal.gather_moments(*trees, codes, units, self.seed, found, totals)
        a, b = (index[:-1] for index in np.triu_indices(size + 1))
        system = np.zeros((n, size + 1, size + 1))
        system[:, a, b] = system[:, b, a] = totals
        inverse = np.linalg.inv(system[:, :size, :size] + 1e-9 * (1 + totals[:, :1, None]) * np.eye(size))
        solution = np.einsum("nab,nb->na", inverse, system[:, :size, size])
        residual = np.column_stack([-solution, np.ones(n)])
        wanted = range(size > 1, size)
        levers, squares = np.ascontiguousarray(inverse[:, wanted]), np.zeros((n, len(wanted), 3))
        traversal.bag_squares(self.moments, found, residual, levers, (0,) * size, squares)
        n_pairs, between, within = squares.transpose(2, 0, 1)
        return solution[:, wanted], little_bags_variance(n_pairs, between, within) * (2 * n_pairs) ** 2


def little_bags_variance(n_pairs: Array, between: Array, within: Array) -> Array:
    """The variance between half-samples less the trees' own noise, as a posterior mean that cannot be negative."""
    raw = (between - within) / n_pairs
    error = np.maximum(np.maximum(between, within) / n_pairs * np.sqrt(2 / n_pairs), 1e-300)
    return raw + error * np.sqrt(2 / np.pi) / erfcx(-raw / error / np.sqrt(2))


def default_min_leaf(n_rows: int) -> int:
    """5, growing with the root of the rows from 20,000 to 400,000, which keeps large forests small."""
    return round(5 * max(1, min(n_rows, 4 * MOST_SPLITTING_ROWS) / 20_000) ** 0.5)


class TreeRows(NamedTuple):
    """Training rows as the kernels take them."""

    codes: Array
    z: Array
    w: Array

    @classmethod
    def of(cls, binner: Binner, x: Array, values: Array, w: Array) -> "TreeRows":
        z = np.ascontiguousarray(np.hstack([np.ones((len(x), 1)), values], dtype=np.float32))
        return cls(binner.encode(x), z, (w / w.mean()).astype(np.float32))

    def take(self, rows: Array) -> "TreeRows":
        return TreeRows(*(part.take(rows, axis=0) for part in self))

    def rank(self, unordered: Array, ranks: Array) -> None:
        """Put the categories' codes in one tree's order, in place."""
        for column, order in zip(unordered, ranks, strict=True):
            self.codes[:, column] = order[self.codes[:, column]]


Grower = Callable[[TreeRows, int | None, int], Array]
# Given a tree's splitting rows, its filling rows and ``grow(rows, rule, min_leaf)``: the nodes and the leaves' moments.
Recipe = Callable[[TreeRows, TreeRows, Grower], tuple[Array, Array]]


def grow_forest(
    x: Array,
    encoder: Encoder,
    treatments: Array,
    y: Array,
    w: Array,
    units: Array,
    *,
    n_trees: int,
    min_leaf: int | None = None,
    random_state: int = 0,
) -> Forest:
    """The generalised forest, on centred ``y`` and centred ``treatments`` (a column per slope, or none)."""
    values = np.column_stack([treatments, y])
    scales = np.where(values.std(axis=0) > 0, values.std(axis=0), 1)

    def recipe(splitting: TreeRows, filling: TreeRows, grow: Grower) -> tuple[Array, Array]:
        nodes = grow(splitting, growth.INFLUENCE, min_leaf or default_min_leaf(len(y)))
        return nodes, traversal.fill_leaves(nodes, *filling)

    return plant(x, encoder, values / scales, w, units, recipe, scales, n_trees=n_trees, random_state=random_state)


def plant(
    x: Array,
    encoder: Encoder,
    values: Array,
    w: Array,
    units: Array,
    recipe: Recipe,
    scales: Array,
    *,
    n_trees: int,
    random_state: int,
    n_ordering: int | None = None,
) -> Forest:
    """Grow pairs of trees by ``recipe``, each pair on half of the ``units``.

    Only the first ``n_ordering`` columns of ``values`` (default: all) have a say in how categories are ordered.
    """
    binner = Binner.learn(x, encoder)
    everyone, unordered, units = TreeRows.of(binner, x, values, w), binner.unordered, units.astype(np.int64)
    n_columns = len(binner.columns)
    n_tried = min(n_columns, int(np.ceil(np.sqrt(n_columns) + 20)))
    seed, *tree_seeds = draw_seeds(random_state, n_trees)

    def one_tree(tree: int) -> tuple[Array, Array, Array, Array]:
        choosing, estimating = traversal.draw_rows(units, seed, tree // 2, tree_seeds[tree])
        if len(choosing) > MOST_SPLITTING_ROWS:
            drawn = np.random.default_rng(tree_seeds[tree]).random(len(choosing))
            choosing = choosing[drawn < MOST_SPLITTING_ROWS / len(choosing)]
        splitting, filling = everyone.take(choosing), everyone.take(estimating)
        ranks = np.empty((len(unordered), 256), np.uint8)
        for slot, column in enumerate(unordered):
            guide = splitting.z[:, : n_ordering and n_ordering + 1]
            ranks[slot] = rank_levels(splitting.codes[:, column], guide, splitting.w, tree)
        for part in (splitting, filling):
            part.rank(unordered, ranks)
        splits = np.zeros((growth.DEPTHS_COUNTED, n_columns), np.int32)

        def grow(rows: TreeRows, rule: int | None, min_leaf: int) -> Array:
            return growth.grow_tree(*rows, rule, min_leaf, n_tried, ~tree_seeds[tree], splits).copy()

        return *recipe(splitting, filling, grow), ranks, splits

    announce_compilation(growth.grow_tree)
    nodes, moments, ranks, splits = zip(*parallel_map(one_tree, range(len(tree_seeds)), "Growing trees"), strict=True)
    return Forest(
        binner=binner,
        nodes=np.concatenate(nodes),
        node_starts=np.cumsum([0, *map(len, nodes)]),
        moments=np.concatenate(moments),
        leaf_starts=np.cumsum([0, *map(len, moments)]),
        level_ranks=np.array(ranks),
        scales=scales,
        importance=np.bincount(binner.sources, _importance(np.sum(splits, axis=0))),
        seed=seed,
    )


def draw_seeds(random_state: int, n_trees: int) -> list[int]:
    """The forest's seed, then each tree's."""
    return np.random.default_rng(random_state).integers(2**62, size=1 + n_trees + n_trees % 2).tolist()


def rank_levels(codes: Array, z: Array, w: Array, tree: int = 0, every: int = 2) -> Array:
    """Order a category's levels by their slope or mean, so that a threshold can part them as a subset would.

    By default only every other row has a say. Ordered on all of them, a category of pure noise would win the root.
    """
    present = np.flatnonzero(np.bincount(codes))
    codes, z, w = codes[::every], z[::every], w[::every]
    n_slopes = z.shape[1] - 2
    t = z[:, 1 + tree % n_slopes] if n_slopes else z[:, 0]
    t = t - bool(n_slopes) * (w @ t) / (w.sum() + 1e-9)
    pull, mass = np.bincount(codes, w * t * z[:, -1], 256), np.bincount(codes, w * t * t, 256)
    departure = (pull - mass * pull.sum() / (mass.sum() + 1e-9)) / (mass + 5)
    ordered = np.sort(departure[present])
    return np.minimum(np.searchsorted(ordered, departure) * 255 // max(len(present) - 1, 1), 255)


def _importance(splits_by_depth: Array) -> Array:
    """Each column's share of the splits at each of the first depths, weighted by 1 / depth squared."""
    shares = splits_by_depth / np.maximum(splits_by_depth.sum(axis=1, keepdims=True), 1)
    weighted = 1 / np.arange(1, len(shares) + 1) ** 2 @ shares
    return weighted / (weighted.sum() or 1)
