"""The Gibbs sampler for ``y = sum over terms of (loading of the row's group) * (sum of trees) + noise``.

While it is sampled, a tree is a heap: the root is node 1, and the children of node i are 2i and 2i + 1. Each row holds
its leaf as one byte per tree, so that every pass over the rows is branch-free and vectorises.

A tree sees the rows only through ``pull`` (weight * loading * residual) and ``mass`` (weight * loading ** 2).
"""

from typing import NamedTuple

import numpy as np
from numba import float32, uint8
from numpy.random import Generator

from elsewise.core.arrays import Array
from elsewise.engines.compiled import kernel, subroutine

DEEPEST = 6
N_NODES = 2 ** (DEEPEST + 1)
LEAF, ABSENT = -1, -2
# The chance of a birth, and of a death. The rest is shared by new rules and by nudges of a cut.
BIRTH = 0.3
NOISE_FREEDOM = 3.0


class Trees(NamedTuple):
    """A line per tree. A rule is ``256 * column + cut``. The first ``sizes`` entries of ``leaves`` list the leaves."""

    rules: Array
    values: Array
    leaves: Array
    sizes: Array
    places: Array


class Terms(NamedTuple):
    """A line per sum of trees. ``columns`` is the cumulative chance of each column, and ``splits`` that of each depth.

    ``medians`` are those of the leaf scales' half-Cauchy priors, or 0 for a fixed scale. ``fits`` are the sums by row.
    A row's group is 0 or 1, and picks its loading. Those of a ``recoded`` term are sampled.
    """

    starts: Array
    columns: Array
    splits: Array
    variances: Array
    medians: Array
    groups: Array
    loadings: Array
    recoded: Array
    fits: Array


class Rows(NamedTuple):
    """``codes`` has a line per column. ``signs`` is empty, or 1 and -1 under a probit, whose ``target`` is latent."""

    codes: Array
    n_cuts: Array
    w: Array
    signs: Array
    target: Array
    residual: Array


@kernel(fastmath=True)
def tally(place: Array, first: int, last: int, column: Array, least: int, pull: Array, mass: Array) -> tuple:
    """The pull and mass of the rows in node ``first`` or ``last`` whose code is at least ``least``."""
    a, b, floor, pulled, massed = uint8(first), uint8(last), uint8(least), float32(0), float32(0)
    for i in range(len(place)):
        inside, p, m = ((place[i] == a) | (place[i] == b)) & (column[i] >= floor), pull[i], mass[i]
        pulled += p if inside else float32(0)
        massed += m if inside else float32(0)
    return float(pulled), float(massed)


@kernel(fastmath=True)
def add_tree(place: Array, leaves: Array, size: int, values: Array, sign: float, mass: Array, pull: Array) -> None:
    """``pull += sign * mass * values[place]``, two leaves at a time, since selecting is faster than gathering."""
    # In the many trees with three leaves, the third is whatever the first two leave, so one pass serves.
    otherwise = float32(sign * values[leaves[2]]) if size == 3 else float32(0)
    for k in range(0, size - (size == 3), 2):
        a, b = uint8(leaves[k]), uint8(leaves[min(k + 1, size - 1)])
        step_a, step_b = float32(sign * values[a]), float32(sign * values[b])
        for i in range(len(place)):
            pull[i] += mass[i] * (step_a if place[i] == a else step_b if place[i] == b else otherwise)


@kernel()
def relabel(place: Array, first: int, last: int, column: Array, cut: int, left: int) -> None:
    """Send the rows of node ``first`` or ``last`` to ``left``, or past ``cut`` to the node after it."""
    a, b, edge, low, high = uint8(first), uint8(last), uint8(cut), uint8(left), uint8(left + 1)
    for i in range(len(place)):
        now, onward = place[i], high if column[i] > edge else low
        place[i] = onward if (now == a) | (now == b) else now


@kernel(fastmath=True, error_model="numpy")
def evidence(pull: float, mass: float, variance: float, noise: float) -> float:
    """The log likelihood of a leaf's rows with its value integrated out, up to a constant."""
    widening = 1 + max(mass, 0.0) * variance / noise
    return 0.5 * (variance * (pull / noise) ** 2 / widening - np.log(widening))


@kernel()
def open_cuts(rules: Array, node: int, column: int, n_cuts: int) -> tuple[int, int]:
    """The half-open range of a column's cuts that the node's ancestors leave to it."""
    low, high = 0, n_cuts
    while node > 1:
        rule = rules[node >> 1]
        if rule >> 8 == column:
            low, high = (max(low, (rule & 255) + 1), high) if node & 1 else (low, min(high, rule & 255))
        node >>= 1
    return low, high


@subroutine()
def first_reaching(totals: Array, level: float) -> int:
    """``np.searchsorted``, whose general form is slow to compile."""
    low, high = 0, len(totals) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if totals[middle] < level else (low, middle)
    return low


@kernel(error_model="numpy")
def move(
    rules: Array, leaves: Array, size: int, place: Array, sums: Array, codes: Array, n_cuts: Array,
    chances: Array, splits: Array, pull: Array, mass: Array, variance: float, noise: float, rng: Generator,
) -> int:  # fmt: skip
    """One Metropolis-Hastings move on a tree's shape. Returns its size, and updates the leaves' ``sums``."""
    kind, pick = rng.random(), rng.random()
    birth, death = size == 1 or kind < BIRTH, size > 1 and BIRTH <= kind < 2 * BIRTH
    # A twig is a node whose children are both leaves. Leaves are listed left to right, so those are neighbours.
    n_twigs, slot = 0, int(pick * size)
    for k in range(size - 1):
        n_twigs += leaves[k] ^ 1 == leaves[k + 1]
    if not birth:
        slot, skipped = -1, int(pick * n_twigs) + 1
        while skipped:
            slot += 1
            skipped -= leaves[slot] ^ 1 == leaves[slot + 1]
    first, last = leaves[slot], leaves[slot + (not birth)]
    node = first if birth else first >> 1
    depth = 0
    while node >> (depth + 1):
        depth += 1
    if not splits[depth]:
        return size
    whole_pull, whole_mass = sums[first, 0], sums[first, 1]
    odds = -evidence(whole_pull, whole_mass, variance, noise)
    if not birth:
        odds -= evidence(sums[last, 0], sums[last, 1], variance, noise)
        whole_pull, whole_mass = whole_pull + sums[last, 0], whole_mass + sums[last, 1]
    if birth or death:
        smaller = size - death
        twigs_after = n_twigs + (birth and rules[node ^ 1] != LEAF)
        prior = splits[depth] * (1 - splits[depth + 1]) ** 2 / (1 - splits[depth])
        proposal = (BIRTH if smaller == 1 else 1.0) * smaller / twigs_after
        odds += np.log(prior * proposal) * (1 if birth else -1)
    column, cut, right_pull, right_mass = 0, 255, 0.0, 0.0
    if not death:
        nudge = not birth and kind > 0.5 + BIRTH
        column = rules[node] >> 8 if nudge else first_reaching(chances, rng.random() * chances[-1])
        low, high = open_cuts(rules, node, column, n_cuts[column])
        if nudge:
            # Steps of every size, since the data may pin a cut to one code or hardly at all.
            cut = (rules[node] & 255) + int(64 ** rng.random()) * (1 if rng.random() < 0.5 else -1)
        else:
            cut = low + int(rng.random() * (high - low))
        if not low <= cut < high:
            return size
        right_pull, right_mass = tally(place, first, last, codes[column], cut + 1, pull, mass)
        odds += evidence(right_pull, right_mass, variance, noise)
    odds += evidence(whole_pull - right_pull, whole_mass - right_mass, variance, noise)
    if -rng.standard_exponential() > odds:
        return size
    left = node if death else 2 * node
    relabel(place, first, last, codes[column], cut, left)
    sums[left, 0], sums[left, 1] = whole_pull - right_pull, whole_mass - right_mass
    if death:
        rules[node], rules[first], rules[last] = LEAF, ABSENT, ABSENT
        for k in range(slot + 1, size - 1):
            leaves[k] = leaves[k + 1]
    else:
        rules[node], rules[left], rules[left + 1] = 256 * column + cut, LEAF, LEAF
        for k in range(size if birth else 0, slot + 1, -1):
            leaves[k] = leaves[k - 1]
        leaves[slot + 1], sums[left + 1, 0], sums[left + 1, 1] = left + 1, right_pull, right_mass
    leaves[slot] = left
    return size + birth - death


@kernel(error_model="numpy", inline="always")
def update_trees(
    trees: Trees, terms: Terms, term: int, rows: Rows, pull: Array, mass: Array, noise: float, rng: Generator
) -> None:
    """Redraw each tree of one term given the others, and then the scale of their leaves."""
    variance, chances, splits, codes = terms.variances[term], terms.columns[term], terms.splits[term], rows.codes
    sums, n_leaves, squares = np.empty((N_NODES, 2)), 0, 0.0
    for tree in range(terms.starts[term], terms.starts[term + 1]):
        values, leaves, size, place = trees.values[tree], trees.leaves[tree], trees.sizes[tree], trees.places[tree]
        add_tree(place, leaves, size, values, 1.0, mass, pull)
        for k in range(size):
            sums[leaves[k], 0], sums[leaves[k], 1] = tally(place, leaves[k], leaves[k], place, np.int64(0), pull, mass)
        size = trees.sizes[tree] = move(
            trees.rules[tree], leaves, size, place, sums, codes, rows.n_cuts, chances, splits, pull, mass, variance,
            noise, rng,
        )  # fmt: skip
        for k in range(size):
            leaf = leaves[k]
            spread = 1 / (max(sums[leaf, 1], 0.0) / noise + 1 / variance)
            values[leaf] = spread * sums[leaf, 0] / noise + np.sqrt(spread) * rng.standard_normal()
            squares += values[leaf] ** 2
        n_leaves += size
        add_tree(place, leaves, size, values, -1.0, mass, pull)
    median = terms.medians[term]
    if median:
        # A half-Cauchy is an inverse gamma with a gamma rate. The floor keeps the leaves within float32's reach.
        rate = rng.standard_exponential() / (1 / median**2 + 1 / variance)
        terms.variances[term] = max((rate + squares / 2) / rng.standard_gamma((n_leaves + 1) / 2), 1e-8 * median**2)


@kernel(error_model="numpy")
def recode(loadings: Array, group: Array, fit: Array, w: Array, residual: Array, noise: float, rng: Generator) -> None:
    """Redraw a term's two loadings, which are N(0, 1/2) a priori."""
    for side in range(2):
        pulled = massed = 0.0
        for i in range(len(w)):
            pulled += (group[i] == side) * w[i] * fit[i] * residual[i]
            massed += (group[i] == side) * w[i] * fit[i] * fit[i]
        spread = 1 / (massed / noise + 2)
        drawn = spread * (pulled + massed * loadings[side]) / noise + np.sqrt(spread) * rng.standard_normal()
        for i in range(len(w)):
            residual[i] -= (group[i] == side) * (drawn - loadings[side]) * fit[i]
        loadings[side] = drawn


@kernel(error_model="numpy")
def normal_above(bound: float, rng: Generator) -> float:
    """A standard normal that exceeds ``bound``; in the tail, by Robert's (1995) exponential proposals."""
    drawn, rate, rejected = 0.0, (bound + np.sqrt(bound * bound + 4)) / 2, True
    while rejected:
        if bound < 0:
            drawn = rng.standard_normal()
            rejected = drawn <= bound
        else:
            drawn = bound + rng.standard_exponential() / rate
            rejected = (drawn - rate) ** 2 > 2 * rng.standard_exponential()
    return drawn


@kernel(error_model="numpy")
def sweep(n_sweeps: int, trees: Trees, terms: Terms, rows: Rows, noise: float, guess: float, rng: Generator) -> float:
    """Update everything ``n_sweeps`` times, and return the noise variance. ``guess`` is the scale of its prior."""
    w, residual, n = rows.w, rows.residual, len(rows.w)
    pull, mass = np.empty(n, np.float32), np.empty(n, np.float32)
    for _ in range(n_sweeps):
        for i in range(len(rows.signs)):
            mean = rows.target[i] - residual[i]
            residual[i] = rows.signs[i] * normal_above(-rows.signs[i] * mean, rng)
            rows.target[i] = mean + residual[i]
        for term in range(len(terms.variances)):
            loadings, group, fit = terms.loadings[term], terms.groups[term], terms.fits[term]
            for i in range(n):
                pull[i], mass[i] = w[i] * loadings[group[i]] * residual[i], w[i] * loadings[group[i]] ** 2
            update_trees(trees, terms, term, rows, pull, mass, noise, rng)
            for i in range(n):
                if mass[i] > 0:
                    step = residual[i] / loadings[group[i]] - pull[i] / mass[i]
                    fit[i] += step
                    residual[i] -= loadings[group[i]] * step
            if terms.recoded[term]:
                recode(loadings, group, fit, w, residual, noise, rng)
        if not len(rows.signs):
            squares, count = NOISE_FREEDOM * guess, NOISE_FREEDOM
            for i in range(n):
                squares, count = squares + w[i] * residual[i] ** 2, count + w[i]
            noise = squares / 2 / rng.standard_gamma(count / 2)
    return noise
