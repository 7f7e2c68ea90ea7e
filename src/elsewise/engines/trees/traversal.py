"""Send rows down trees (laid out as in `growth`), and add up what their leaves hold."""

import numpy as np
from numba import uint64

from elsewise.core.arrays import Array
from elsewise.engines.compiled import kernel
from elsewise.engines.trees.primitives import uniform


def valid_trees(nodes: Array, tree_starts: Array, leaf_counts: Array, n_columns: int) -> bool:
    """Whether every path stays within its tree and ends in one of its leaves. The kernels check no bounds."""
    sizes = np.diff(tree_starts)
    if nodes.shape != (tree_starts[-1], 2) or tree_starts[0] or (sizes < 1).any() or len(leaf_counts) != len(sizes):
        return False
    splits, left = nodes.T
    place = np.arange(len(nodes)) - np.repeat(tree_starts[:-1], sizes)
    inner = (left > place) & (left < np.repeat(sizes, sizes) - 1) & (splits >= 0) & (splits < 256 * n_columns)
    return bool((inner | ((left < 0) & (left >= -np.repeat(leaf_counts, sizes)))).all())


@kernel()
def locate(nodes: Array, codes: Array, rows: Array, leaves: Array) -> None:
    """Write each listed row's leaf number to ``leaves[row]``. ``rows`` (uint32) is used up.

    All rows descend one level at a time, so that the processor overlaps their memory reads instead of waiting on each.
    """
    count = uint64(len(rows))
    places = np.empty(len(rows), np.uint32)
    for i in range(count):
        places[i] = 0
        leaves[rows[i]] = 0
    while count and nodes[0, 1] >= 0:
        moving = uint64(0)
        for i in range(count):
            row, split = rows[i], uint64(nodes[places[i], 0])
            child = uint64(nodes[places[i], 1]) + uint64(codes[row, split >> uint64(8)] > (split & uint64(255)))
            onward = nodes[child, 1]
            rows[moving], places[moving], leaves[row] = row, child, -1 - onward
            moving += uint64(onward >= 0)
        count = moving


@kernel()
def in_half(seed: int, group: int, unit: int) -> bool:
    """Whether a cluster is in a group of trees' half-sample. Groups come in pairs with opposite halves."""
    return (uniform(seed + group // 2, unit) < 0.5) == (group % 2 == 0)


@kernel()
def draw_rows(units: Array, seed: int, group: int, tree_seed: int) -> tuple[Array, Array]:
    """One tree's rows for choosing splits, and its rows for filling leaves. No cluster is in both."""
    splitting, filling = np.empty(len(units), np.uint32), np.empty(len(units), np.uint32)
    n_splitting = n_filling = 0
    for row in range(len(units)):
        drawn, splits = in_half(seed, group, units[row]), uniform(tree_seed, units[row]) < 0.5
        splitting[n_splitting] = filling[n_filling] = row
        n_splitting += drawn & splits
        n_filling += drawn & (not splits)
    return splitting[:n_splitting], filling[:n_filling]


def fill_leaves(nodes: Array, codes: Array, z: Array, w: Array) -> Array:
    return leaf_means(nodes, leaf_sums(nodes, codes, z, w))


@kernel()
def leaf_sums(nodes: Array, codes: Array, z: Array, w: Array) -> Array:
    """Each leaf's moments, and last its count of rows."""
    n_moments = (z.shape[1] - 1) * (z.shape[1] + 2) // 2
    rows, leaves = np.empty(len(z), np.uint32), np.empty(len(z), np.int32)
    for row in range(len(z)):
        rows[row] = row
    for start in range(0, len(z), 4096):
        locate(nodes, codes, rows[start : start + 4096], leaves)
    sums = np.zeros(((len(nodes) + 1) // 2, n_moments + 1))
    for row in range(len(z)):
        leaf, m = leaves[row], 0
        for a in range(z.shape[1] - 1):
            for b in range(a, z.shape[1]):
                sums[leaf, m] += w[row] * z[row, a] * z[row, b]
                m += 1
        sums[leaf, n_moments] += 1
    return sums


@kernel()
def leaf_means(nodes: Array, by_leaf: Array) -> Array:
    """Each leaf's moments per row. A leaf that no row reaches takes those of its nearest ancestor that one does."""
    n_moments = by_leaf.shape[1] - 1
    sums, means = np.empty((len(nodes), n_moments + 1)), np.empty((len(by_leaf), n_moments), np.float32)
    for node in range(len(nodes) - 1, -1, -1):
        left = nodes[node, 1]
        for m in range(n_moments + 1):
            sums[node, m] = sums[left, m] + sums[left + 1, m] if left >= 0 else by_leaf[-1 - left, m]
    for node in range(len(nodes)):
        left = nodes[node, 1]
        for m in range(n_moments + 1):
            if left >= 0:
                for child in range(left, left + 2):
                    if sums[child, n_moments] == 0:
                        sums[child, m] = sums[node, m]
            elif m < n_moments:
                means[-1 - left, m] = sums[node, m] / max(sums[node, n_moments], 1)
    return means


@kernel()
def gather_moments(
    nodes: Array, node_starts: Array, moments: Array, leaf_starts: Array, unordered: Array, level_ranks: Array,
    codes: Array, units: Array, seed: int, found: Array, totals: Array,
) -> None:  # fmt: skip
    """Add each row's leaf moments over the trees to ``totals``, and note in ``found`` which leaves those were.

    Given ``units``, a tree skips the rows of its own half-sample, and notes -1 for them.
    """
    n = len(codes)
    ranked, rows, leaves = codes.copy(), np.empty(n, np.uint32), np.empty(n, np.int32)
    wanted, count = np.empty(n, np.uint32), 0
    for tree in range(len(found)):
        if tree % 2 == 0:
            count = 0
            for row in range(n):
                wanted[count] = row
                count += len(units) == 0 or not in_half(seed, tree // 2, units[row])
        for slot in range(len(unordered)):
            for row in range(n):
                ranked[row, unordered[slot]] = level_ranks[tree, slot, codes[row, unordered[slot]]]
        for i in range(count):
            rows[i] = wanted[i]
        locate(nodes[node_starts[tree] : node_starts[tree + 1]], ranked, rows[:count], leaves)
        for row in wanted[:count]:
            leaf = uint64(leaf_starts[tree] + leaves[row])
            found[tree, row] = leaf
            for m in range(uint64(moments.shape[1])):
                totals[row, m] += moments[leaf, m]


@kernel(fastmath=True)
def bag_squares(moments: Array, found: Array, residual: Array, levers: Array, terms: tuple, squares: Array) -> None:
    """Per row and lever, over the pairs of trees that hold it: their count, and the squares between and within pairs.

    A tree's deviation is ``lever @ M @ residual``, where ``M`` is its leaf's moments as a symmetric matrix. ``terms``
    has an entry per coefficient. A tuple's length is part of its type, so the loops of a small model unroll.
    """
    size = uint64(len(terms))
    first, second = np.empty(len(terms)), np.empty(len(terms))
    for tree in range(0, len(found), 2):
        for row in range(uint64(found.shape[1])):
            if found[tree, row] < 0:
                continue
            one, other, m = uint64(found[tree, row]), uint64(found[tree + 1, row]), uint64(0)
            for a in range(size):
                first[a] = second[a] = 0.0
            for a in range(size):
                own, others, start = 0.0, 0.0, m - a
                for b in range(a, size + uint64(1)):
                    own += moments[one, start + b] * residual[row, b]
                    others += moments[other, start + b] * residual[row, b]
                for b in range(a + uint64(1), size):
                    first[b] += moments[one, start + b] * residual[row, a]
                    second[b] += moments[other, start + b] * residual[row, a]
                first[a] += own
                second[a] += others
                m += size + uint64(1) - a
            for k in range(uint64(levers.shape[1])):
                between = within = 0.0
                for a in range(size):
                    between += levers[row, k, a] * (first[a] + second[a])
                    within += levers[row, k, a] * (first[a] - second[a])
                squares[row, k, 0] += 1
                squares[row, k, 1] += between**2 / 4
                squares[row, k, 2] += within**2 / 4
