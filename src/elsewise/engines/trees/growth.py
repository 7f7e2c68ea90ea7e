"""Grow one tree: relabel each node's rows with their influence on its slopes, then split on those labels.

A row is ``z = (1, T_1, ..., T_K, Y)``. With K = 0 this is a regression tree. A node's *moments* are its weighted sums
of ``z[a] * z[b]`` for ``a <= K`` and ``a <= b``, in that order.

The other rules split on the two arms' own means. Their rows are ``z = (counted, arm, Y)``, where ``counted`` says
whether the row counts towards a leaf's minimum.

A tree is an int32 array with a line per node: ``(256 * column + threshold, left child)``. The right child follows the
left, and children follow their parent. Leaf number ``i`` has ``-1 - i`` in place of a left child.

The kernels index with unsigned integers where it matters, which spares Numba's test for negative indices.
"""

import numpy as np
from numba import uint64

from elsewise.core.arrays import Array
from elsewise.engines.compiled import kernel, subroutine
from elsewise.engines.trees.primitives import add_four, uniform

# Each child keeps at least this share of the rows on either side of the node's mean treatment.
LEAST_CHILD_SHARE = 0.05
COARSEST_SHIFT = 5
DEPTHS_COUNTED = 4
# What a split maximises: the spread of the influence labels; the variance of the children's effects; that variance less
# the cost of estimating them on as many new rows; or the purity of the arms.
# Given None, Numba leaves the other rules out of what it compiles.
INFLUENCE, EFFECTS, HONEST_EFFECTS, PURITY = None, 1, 2, 3


@subroutine(fastmath=True)
def sum_moments(z: Array, w: Array, rows: Array, out: Array) -> None:
    m = 0
    for a in range(z.shape[1] - 1):
        for b in range(a, z.shape[1]):
            total = 0.0
            for row in rows:
                total += w[row] * z[row, uint64(a)] * z[row, uint64(b)]
            out[m] = total
            m += 1


@subroutine(error_model="numpy")
def _solve_node(moments: Array, swept: Array) -> bool:
    """Sweep the moments on (1, T): the last column becomes the regression of Y, and the rest minus the inverse."""
    size, m = len(swept), 0
    for a in range(size - 1):
        for b in range(a, size):
            swept[a, b] = swept[b, a] = moments[m]
            m += 1
    swept[size - 1, size - 1] = 0.0
    for k in range(size - 1):
        pivot = swept[k, k]
        if not pivot > 1e-7 * moments[0]:
            return False
        for a in range(size):
            for b in range(size):
                if a != k and b != k:
                    swept[a, b] -= swept[a, k] * swept[k, b] / pivot
        for a in range(size):
            swept[a, k] = swept[k, a] = swept[a, k] / pivot
        swept[k, k] = -1 / pivot
    return True


@subroutine(fastmath=True)
def _fill_histogram(
    codes: Array,
    z: Array,
    w: Array,
    rows: Array,
    swept: Array,
    k: int,
    mean: float,
    columns: Array,
    starts: Array,
    histogram: Array,
) -> None:
    """Per bin and column: the sum of labels for coefficient ``k``, the weight, and the rows each side of ``mean``."""
    last = z.shape[1] - 1
    for row in rows:
        residual, leverage = np.float64(z[row, last]), 0.0
        for a in range(uint64(last)):
            residual -= swept[a, last] * z[row, a]
            leverage += swept[k, a] * z[row, a]
        label = np.float32(w[row] * residual * leverage * len(rows))
        # A regression tree has no sides, so every row counts as both.
        above = np.float32(k == 0 or z[row, k] > mean)
        below = np.float32(k == 0 or z[row, k] <= mean)
        weight, line = w[row], codes[row]
        for j in range(uint64(len(columns))):
            add_four(histogram, starts[line[columns[j]]] + 4 * np.int64(j), label, weight, below, above)


@subroutine(fastmath=True)
def _accumulate(histogram: Array, n_bins: int, stride: int) -> int:
    """Turn each bin into the sum of the bins up to it, and say where the last one, the node's total, starts."""
    for b in range(1, n_bins):
        before, line = histogram[(b - 1) * stride : b * stride], histogram[b * stride : (b + 1) * stride]
        for i in range(uint64(stride)):
            line[i] += before[i]
    return (n_bins - 1) * stride


@subroutine(error_model="numpy")
def _merit(sums: Array, rule: int) -> float:
    """A node's worth under an arm rule, from each arm's (weighted Y, weight, weighted Y squared, count)."""
    weight = sums[1] + sums[5]
    if rule == PURITY:
        return sums[5] ** 2 / weight
    control, treated = sums[0] / sums[1], sums[4] / sums[5]
    merit = (treated - control) ** 2
    if rule == HONEST_EFFECTS:
        merit -= 2 * (sums[2] / sums[1] - control**2) / (sums[3] - 1)
        merit -= 2 * (sums[6] / sums[5] - treated**2) / (sums[7] - 1)
    return weight * merit


@kernel()
def _arm_gains(
    codes: Array, z: Array, w: Array, rows: Array, columns: Array, starts: Array, histogram: Array, n_bins: int,
    min_leaf: int, rule: int, gains: Array,
) -> None:  # fmt: skip
    for i in range(n_bins * len(columns) * 8):
        histogram[i] = 0
    for row in rows:
        counted, arm, y, weight = z[row, 0], np.int64(z[row, 1] > 0), z[row, 2], w[row]
        for j in range(len(columns)):
            at = 2 * starts[codes[row, columns[j]]] + 8 * j + 4 * arm
            add_four(histogram, at, weight * y, weight, weight * y * y, counted)
    whole, right = histogram[_accumulate(histogram, n_bins, 8 * len(columns)) :], np.empty(8, np.float32)
    unsplit = _merit(whole, rule)
    for i in range((n_bins - 1) * len(columns)):
        left = histogram[8 * i : 8 * i + 8]
        for lane in range(8):
            right[lane] = whole[lane] - left[lane]
        lightest = min(left[1], left[5], right[1], right[5])
        if min(left[3], left[7], right[3], right[7]) >= min_leaf and lightest > 1e-5 * (whole[1] + whole[5]):
            gains[i] = _merit(left, rule) + _merit(right, rule) - unsplit


@subroutine(fastmath=True, error_model="numpy")
def _add_gains(histogram: Array, n_bins: int, width: int, min_leaf: int, gains: Array) -> None:
    """Add the gain of splitting after each bin of each column, or a large loss where a child would be too small."""
    end = _accumulate(histogram, n_bins, 4 * width)
    weight, below, above = histogram[end + 1], histogram[end + 2], histogram[end + 3]
    least_below = np.float32(max(min_leaf, LEAST_CHILD_SHARE * below))
    least_above = np.float32(max(min_leaf, LEAST_CHILD_SHARE * above))
    for i in range(uint64((n_bins - 1) * width)):
        at = uint64(4) * i
        label, left = histogram[at], histogram[at + uint64(1)]
        low, high = histogram[at + uint64(2)], histogram[at + uint64(3)]
        allowed = (min(low, below - low) >= least_below) & (min(high, above - high) >= least_above)
        # The node's labels sum to 0, so the right child's sum is minus the left's.
        gain = label * label / max(left * (weight - left), np.float32(1e-20))
        gains[i] += gain if allowed else np.float32(-1e30)


@subroutine()
def _partition(codes: Array, rows: Array, column: int, threshold: int, spare: Array) -> int:
    """Move the left child's rows to the front, keeping their order, and count them."""
    n_left, n_right = uint64(0), uint64(0)
    for i in range(uint64(len(rows))):
        row = rows[i]
        right = codes[row, uint64(column)] > threshold
        rows[n_left] = spare[n_right] = row
        n_left += uint64(not right)
        n_right += uint64(right)
    for i in range(n_right):
        rows[n_left + i] = spare[i]
    return int(np.int64(n_left))


@kernel(error_model="numpy")
def grow_tree(
    codes: Array, z: Array, w: Array, rule: int | None, min_leaf: int, n_tried: int, seed: int, splits_by_depth: Array
) -> Array:
    """Grow on all the given rows, trying ``n_tried`` random columns in each node. Counts its splits near the root."""
    n, n_columns = codes.shape
    n_slopes = z.shape[1] - 2
    smallest = min_leaf * (2 if n_slopes else 1)
    capacity = 2 * (n // smallest) + 3
    nodes, spans = np.empty((capacity, 2), np.int32), np.empty((capacity, 3), np.int32)
    moments = np.empty((capacity, (n_slopes + 1) * (n_slopes + 4) // 2))
    swept = np.empty((n_slopes + 2, n_slopes + 2))
    rows, spare, pool = np.empty(n, np.uint32), np.empty(n, np.uint32), np.empty(n_columns, np.uint32)
    for i in range(n):
        rows[i] = i
    for j in range(n_columns):
        pool[j] = j
    columns, starts = pool[:n_tried], np.empty(256, np.int32)
    histogram, gains = np.empty(257 * 8 * n_tried, np.float32), np.empty(257 * n_tried, np.float32)
    spans[0, 0], spans[0, 1], spans[0, 2] = 0, n, 0
    sum_moments(z, w, rows, moments[0])
    # Depth first, so that a branch's rows stay in the processor's cache until it is finished.
    waiting = np.empty(capacity, np.int32)
    waiting[0] = 0
    n_nodes, n_leaves, n_waiting, draws = 1, 0, 1, 0
    while n_waiting:
        n_waiting -= 1
        node = waiting[n_waiting]
        start, stop, depth = spans[node, 0], spans[node, 1], spans[node, 2]
        own, best, shift, offset = rows[start:stop], -1, 0, 0
        if len(own) >= 2 * smallest and (rule is not None or _solve_node(moments[node], swept)):
            for j in range(n_tried if n_tried < n_columns else 0):
                draws += 1
                other = j + int(uniform(seed, draws) * (n_columns - j))
                pool[j], pool[other] = pool[other], pool[j]
            # Small nodes merge neighbouring codes, or scanning bins would cost more than filling them. A random
            # offset leaves every threshold within reach of some tree.
            while shift < COARSEST_SHIFT and (256 >> shift) * min(n_tried, 20) > 4 * len(own):
                shift += 1
            draws += 1
            offset, n_bins = int(uniform(seed, draws) * (1 << shift)), (256 >> shift) + 1
            for code in range(256):
                starts[code] = ((code + offset) >> shift) * 4 * n_tried
            for i in range(n_bins * n_tried):
                gains[i] = 0
            if rule is not None:
                _arm_gains(codes, z, w, own, columns, starts, histogram, n_bins, min_leaf, rule, gains)
            for k in range(min(n_slopes, 1), n_slopes + 1 if rule is None else 0):
                for i in range(n_bins * n_tried * 4):
                    histogram[i] = 0
                mean = moments[node, k] / moments[node, 0]
                _fill_histogram(codes, z, w, own, swept, k, mean, columns, starts, histogram)
                _add_gains(histogram, n_bins, n_tried, min_leaf, gains)
            highest = 0.0
            for i in range((n_bins - 1) * n_tried):
                if gains[i] > highest:
                    # The margin keeps rounding from choosing between two columns that part the rows alike.
                    best, highest = i, gains[i] * 1.0001
        if best < 0:
            nodes[node, 0], nodes[node, 1] = 0, -1 - n_leaves
            n_leaves += 1
        else:
            column, threshold = np.int64(columns[best % n_tried]), ((best // n_tried + 1) << shift) - 1 - offset
            middle = start + _partition(codes, own, column, threshold, spare)
            nodes[node, 0], nodes[node, 1] = 256 * column + threshold, n_nodes
            spans[n_nodes, 0], spans[n_nodes, 1], spans[n_nodes, 2] = start, middle, depth + 1
            spans[n_nodes + 1, 0], spans[n_nodes + 1, 1], spans[n_nodes + 1, 2] = middle, stop, depth + 1
            smaller = n_nodes + (2 * middle > start + stop)
            sum_moments(z, w, rows[spans[smaller, 0] : spans[smaller, 1]], moments[smaller])
            for m in range(moments.shape[1]):
                moments[2 * n_nodes + 1 - smaller, m] = moments[node, m] - moments[smaller, m]
            if depth < DEPTHS_COUNTED:
                splits_by_depth[depth, column] += 1
            waiting[n_waiting], waiting[n_waiting + 1] = n_nodes + 1, n_nodes
            n_waiting += 2
            n_nodes += 2
    return nodes[:n_nodes]
