"""Exact nearest neighbours with ties, calipers and removal, in a k-d tree.

A point has coordinates that count towards the distance, followed by limited ones: two points may match only if each
limited coordinate differs by at most its width. Exact matching is a width of 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from elsewise.core.arrays import Array
from elsewise.core.threads import parallel_map
from elsewise.engines.compiled import announce_compilation, kernel

# Scale-free distances this close are equal: rounding must not decide between them.
TIE = 1e-11
QUERIES_PER_TASK = 4096


@dataclass(frozen=True)
class Tree:
    """Node ``i`` has the children ``2i`` and ``2i + 1``, and the box ``boxes[i]``. The last half are the leaves.

    Leaf ``j`` holds the points ``order[edges[j]:edges[j + 1]]``, and ``leaves[j]`` has their coordinates as rows.
    ``counts`` says how many rows stand at each point.
    """

    order: Array
    edges: Array
    leaves: Array
    boxes: Array
    counts: Array
    widths: Array

    @classmethod
    def build(cls, points: Array, counts: Array, widths: Array) -> "Tree":
        announce_compilation(_search)
        free = points.shape[1] - len(widths)
        # In many dimensions few boxes can be ruled out, and long leaves make the scan of the rest vectorise.
        size = 32 if free <= 3 else 128 if free <= 10 else 512
        edges = np.array([0, len(points)])
        while np.diff(edges).max() > size:
            edges = np.sort(np.append(edges, edges[:-1] + np.diff(edges) // 2))
        order = _halving_order(points, widths, size // 2)
        padded = np.minimum(edges[:-1, None] + np.arange(np.diff(edges).max()), edges[1:, None] - 1)
        leaves = np.ascontiguousarray(points[order[padded]].transpose(0, 2, 1))
        levels = [np.stack([leaves.min(axis=2), leaves.max(axis=2)], axis=1)]
        while len(below := levels[0]) > 1:
            pairs = below.reshape(-1, 4, points.shape[1])
            levels.insert(0, np.stack([pairs.min(axis=1), pairs.max(axis=1)], axis=1))
        return cls(order, edges, leaves, np.concatenate([levels[0], *levels]), counts[order], widths)

    def nearest(self, queries: Array, k: int) -> tuple[Array, Array, Array]:
        """(query, point, distance) for the points that hold each query's ``k`` nearest rows, and all that tie."""
        return self._search(queries, k, False)

    def claim(self, queries: Array) -> tuple[Array, Array, Array]:
        """(query, point, distance) when each query in turn takes away one row of the nearest point that has any."""
        return self._search(queries, 1, True)

    def _search(self, queries: Array, k: int, consume: bool) -> tuple[Array, Array, Array]:
        counts, spent = self.counts.copy() if consume else self.counts, np.zeros(2 * len(self.leaves), np.int64)
        parts = self.edges, self.leaves, self.boxes, counts, spent, self.widths

        def search(start: int) -> tuple[Array, Array, Array]:
            return _search(np.ascontiguousarray(queries[start : start + QUERIES_PER_TASK]), start, *parts, k, consume)

        starts = range(0, max(len(queries), 1), QUERIES_PER_TASK)
        found = parallel_map(search, starts, "Matching" if len(starts) > 4 else None, parallel=not consume)
        query, slot, distance = map(np.concatenate, zip(*found, strict=True))
        return query, self.order[slot], distance


def _halving_order(points: Array, widths: Array, leaf_size: int) -> Array:
    """An order in which each half, and each half of that, is compact. Any order is correct; this one is fast."""
    if points.shape[1] == 1:
        return np.argsort(points[:, 0], kind="stable")
    scaled = points / np.append(np.ones(points.shape[1] - len(widths)), np.maximum(widths, 1e-3))
    # SciPy splits off-centre where values repeat.
    scaled += 1e-6 * np.random.default_rng(0).random((len(points), 1))
    return cKDTree(scaled, leaf_size, compact_nodes=False).indices


@kernel(fastmath={"reassoc", "contract", "nsz", "nnan"}, inline="always")
def _box_distance(query: Array, boxes: Array, node: int, widths: Array) -> float:
    """The least squared distance to a box, or infinity if the limits rule it out."""
    free, total = len(query) - len(widths), 0.0
    for j in range(len(widths)):
        if max(boxes[node, 0, free + j] - query[free + j], query[free + j] - boxes[node, 1, free + j]) > widths[j]:
            total = np.inf
    for j in range(free):
        total += max(boxes[node, 0, j] - query[j], query[j] - boxes[node, 1, j], 0.0) ** 2
    return total


@kernel(fastmath={"contract"})
def _scan(query: Array, leaf: Array, widths: Array, squares: Array, bound: float) -> int:
    """Fill in the squared distances to a leaf's points, and count those under ``bound``."""
    free, near = len(query) - len(widths), 0
    for i in range(len(squares)):
        squares[i] = 0.0
    for j in range(free):
        value = query[j]
        for i in range(len(squares)):
            squares[i] += (leaf[j, i] - value) ** 2
    for j in range(len(widths)):
        value, width = query[free + j], widths[j]
        for i in range(len(squares)):
            squares[i] = squares[i] if abs(leaf[free + j, i] - value) <= width else np.inf
    for i in range(len(squares)):
        near += squares[i] < bound
    return near


@kernel()
def _search(
    queries: Array, n_earlier: int, edges: Array, leaves: Array, boxes: Array, counts: Array, spent: Array,
    widths: Array, k: int, consume: bool,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """``spent`` marks the nodes that have no row left."""
    n_leaves = len(leaves)
    squares, nodes, reaches = np.empty(leaves.shape[2]), np.empty(64, np.int64), np.empty(64)
    best, best_slots = np.empty(len(counts) + 1), np.empty(len(counts) + 1, np.int64)
    found_queries, found_slots, found_distances = [], [], []
    for q in range(n_earlier, n_earlier + len(queries)):
        # A literal 0 would make Numba compile `_admit` twice.
        query, bound, n_best = queries[q - n_earlier], np.inf, int(np.int64(0))
        nodes[0], reaches[0], depth = 1, 0.0, 1
        while depth:
            depth -= 1
            node = nodes[depth]
            if reaches[depth] >= bound or spent[node]:
                continue
            if node < n_leaves:
                left = _box_distance(query, boxes, 2 * node, widths)
                right = _box_distance(query, boxes, 2 * node + 1, widths)
                nodes[depth], nodes[depth + 1] = 2 * node + (left <= right), 2 * node + (left > right)
                reaches[depth], reaches[depth + 1] = max(left, right), min(left, right)
                depth += 2
            elif _scan(query, leaves[node - n_leaves], widths, squares, bound):
                start = edges[node - n_leaves]
                for slot in range(start, edges[node - n_leaves + 1]):
                    if squares[slot - start] < bound and counts[slot]:
                        n_best, bound = _admit(best, best_slots, n_best, squares[slot - start], slot, counts, k)
        first, last = 0, n_best
        if consume and n_best:
            # Taking turns among ties favours no side.
            first, last = q % n_best, q % n_best + 1
            _consume(best_slots[first], counts, edges, spent)
        for i in range(first, last):
            found_queries.append(q)
            found_slots.append(best_slots[i])
            found_distances.append(np.sqrt(best[i]))
    return np.array(found_queries), np.array(found_slots), np.array(found_distances)


@kernel()
def _admit(best: Array, slots: Array, size: int, square: float, slot: int, counts: Array, k: int) -> tuple[int, float]:
    """Insert a point in the sorted list of the best. Returns the list's size, and the bound for entering it."""
    i = size
    while i and best[i - 1] > square:
        best[i], slots[i] = best[i - 1], slots[i - 1]
        i -= 1
    best[i], slots[i], held = square, slot, 0
    for i in range(size + 1):
        held += counts[slots[i]]
        if held >= k:
            bound = (np.sqrt(best[i]) + TIE) ** 2
            while best[size] >= bound:
                size -= 1
            return size + 1, bound
    return size + 1, np.inf


@kernel()
def _consume(slot: int, counts: Array, edges: Array, spent: Array) -> None:
    """Take one row from a point, and mark the nodes that are now empty."""
    counts[slot] -= 1
    n_leaves = len(edges) - 1
    leaf = slot * n_leaves // edges[-1]
    while edges[leaf] > slot:
        leaf -= 1
    while edges[leaf + 1] <= slot:
        leaf += 1
    for other in range(edges[leaf], edges[leaf + 1]):
        if counts[other]:
            return
    node = n_leaves + leaf
    spent[node] = 1
    while node > 1 and spent[node ^ 1]:
        node //= 2
        spent[node] = 1
