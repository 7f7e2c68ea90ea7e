"""The search for one row's counterfactuals.

A search never calls the model. It yields candidates and is told how they fared, so that one call of the model can
serve many rows. Changes that bring the goal nearer are combined, and valid points are drawn back towards the row.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.trust.explain.space import Space

EXPLORING_ROUNDS = 4
MOST_POLISHING_ROUNDS = 8
MOST_RESCUE_ROUNDS = 6
GROWN_PER_ROUND = 160
DRAWN_PER_RESCUE = 2_000
MOST_COMPARED = 300
# In median absolute deviations.
STRIDES = np.array([-4, -2, -1, -0.4, 0.4, 1, 2, 4])
MOST_VALUES_LISTED = 24
# Each round cuts the stretch that holds the model's boundary into this many parts, plus one.
CUTS = np.arange(1, 6) / 6


@dataclass(frozen=True)
class Wishes:
    n: int
    sparsity: float
    diversity: float
    effort: int
    random_state: int


class RowSearch:
    """``space``, ``row`` and the bounds hold just the features that this row may change."""

    def __init__(self, space: Space, row: Array, low: Array, high: Array, wishes: Wishes) -> None:
        self.space, self.row, self.wishes = space, row, wishes
        # Every row gets the same stream, so that its answer does not depend on the rows beside it.
        self.rng = np.random.default_rng(wishes.random_state)
        self.may_stay = (low <= row) & (row <= high)
        self.low = np.ceil(low * space.precision - 1e-6) / space.precision
        self.high = np.floor(high * space.precision + 1e-6) / space.precision
        self.values = [self._values(j) for j in range(len(row))]
        self.start = np.array(
            [values[np.abs(values - own).argmin()] for values, own in zip(self.values, row, strict=True)]
        )
        self.move_feature = np.repeat(np.arange(len(row)), list(map(len, self.values)))
        self.move_value = np.concatenate([np.zeros(0), *self.values])
        self.points, self.margin, self.cost = np.empty((0, len(row))), np.zeros(0), np.zeros(0)
        self.valid, self.outdone = np.zeros(0, bool), np.zeros(0, bool)
        self.seen, self.settled = set[bytes](), set[int]()

    def candidates(self, seeds: Array) -> Iterator[Array]:
        """Batches of new points. Each must be answered with `record` before the next is asked for."""
        singles = self._moved(np.tile(self.start, (len(self.move_value), 1)), np.arange(len(self.move_value)))
        yield self._new(self.start[None], singles, seeds)
        if not len(self.row) or (self.valid[0] and (self.start == self.row).all()):
            self.valid[1:] = False
            return
        promise, ladders = self._learn_from_singles()
        for number in range(EXPLORING_ROUNDS * self.wishes.effort):
            parents = self.choose(self.wishes.n + 2)
            grown = self._grown(promise, chosen := parents[: self.wishes.n])
            varied = self._varied(self.points[parents])
            varied = varied[self._price(varied) < self._worth(chosen)]
            yield self._new(*ladders[: None if number == 0 else 0], grown, varied, *map(self._trimmed, parents))
        for _ in range(MOST_RESCUE_ROUNDS * self.wishes.effort):
            if self.valid.sum() < self.wishes.n:
                yield self._new(self._scattered(), self._grown(promise, []))
        for _ in range(MOST_POLISHING_ROUNDS * self.wishes.effort):
            if not len(points := self._new(*map(self._trimmed, self.choose(self.wishes.n)))):
                return
            yield points

    def record(self, points: Array, margin: Array, valid: Array, surcharge: Array) -> None:
        self.points, self.margin = np.vstack([self.points, points]), np.append(self.margin, margin)
        self.cost = np.append(self.cost, self._price(points) + surcharge)
        self.valid, self.outdone = np.append(self.valid, valid), np.append(self.outdone, np.zeros(len(points), bool))

    def choose(self, count: int) -> list[int]:
        """Valid points, taken greedily for low cost and a large determinant of their likeness 1 / (1 + distance).

        A point is outdone, and taken last, if part of its change is enough and costs no more.
        """
        pool = np.flatnonzero(self.valid)
        pool = pool[np.lexsort((self.cost[pool], self.outdone[pool]))[: MOST_COMPARED + 4 * count]]
        points, cost = self.points[pool], self.cost[pool]
        unlike, factors, chosen = np.ones(len(pool)), np.zeros((0, len(pool))), list[int]()
        while len(chosen) < min(count, len(pool)):
            merit = self.wishes.diversity * np.log(np.maximum(unlike, 1e-12)) - cost - 1e6 * self.outdone[pool]
            merit[chosen] = -np.inf
            best = int(merit.argmax())
            if not self.outdone[pool[best]]:
                enough = np.flatnonzero(self._part_of(points, points[best]) & (cost <= cost[best]))
                least = enough[cost[enough].argmin()]
                needless = self._part_of(points[least], points) & (cost >= cost[least])
                needless[least] = False
                self.outdone[pool[needless]] = True
                if least != best:
                    continue
            likeness = 1 / (1 + self.space.gaps(points, points[best]).sum(axis=1))
            factor = (likeness - factors[:, best] @ factors) / math.sqrt(max(unlike[best], 1e-12))
            unlike, factors = unlike - factor**2, np.vstack([factors, factor])
            chosen.append(best)
        return [int(pool[i]) for i in chosen]

    def _values(self, j: int) -> Array:
        feature, own, low, high = self.space.features[j], self.row[j], self.low[j], self.high[j]
        steps = (high - low) * self.space.precision[j]
        if feature.levels is not None:
            values = feature.landmarks
        elif steps <= MOST_VALUES_LISTED:
            values = np.linspace(low, high, max(round(steps) + 1, 0))
        else:
            values = np.concatenate([feature.landmarks, own + STRIDES * feature.scale, [low, high]])
        values = np.round(values * self.space.precision[j]) / self.space.precision[j] + 0.0
        values = values[(low <= values) & (values <= high)]
        stays = self.may_stay[j] and (feature.allowed is None or own in feature.allowed)
        # With nowhere to go the feature stays, and the check of constraints then refuses every point.
        return np.unique(np.append(values, [own] * bool(stays or not len(values))))

    def _price(self, points: Array) -> Array:
        gaps = self.space.gaps(points, self.row)
        return gaps.sum(axis=1) + self.wishes.sparsity * (gaps > 0).sum(axis=1)

    def _part_of(self, part: Array, whole: Array) -> Array:
        between = ((part - self.row) * (whole - part) >= 0) & ~self.space.categorical
        return (between | (part == self.row) | (part == whole)).all(axis=-1)

    def _project(self, points: Array) -> Array:
        numbers = np.clip(self.space.round(points), self.low, self.high)
        points = np.where((points == self.start) | np.isnan(points) | (self.low > self.high), self.start, numbers)
        for j in np.flatnonzero(self.space.categorical):
            points[(points[:, j, None] != self.values[j]).all(axis=1), j] = self.start[j]
        return points + 0.0

    def _new(self, *parts: Array) -> Array:
        points, fresh = self._project(np.vstack([self.points[:0], *parts])), []
        cells, size = points.tobytes(), points.itemsize * len(self.row)
        for i in range(len(points)):
            if (key := cells[i * size : (i + 1) * size]) not in self.seen:
                self.seen.add(key)
                fresh.append(i)
        return points[fresh]

    def _moved(self, points: Array, moves: Array) -> Array:
        points[np.arange(len(points)), self.move_feature[moves]] = self.move_value[moves]
        return points

    def _learn_from_singles(self) -> tuple[Array, list[Array]]:
        """The chance of drawing each move, and points that pile up the best moves, which solves an additive model."""
        single = np.flatnonzero((self.points != self.start).sum(axis=1) == 1)
        moved = (self.points[single] != self.start).argmax(axis=1)
        margin = self.margin.clip(-1e3)
        gain = dict(zip(zip(moved, self.points[single, moved], strict=True), margin[single] - margin[0], strict=True))
        gains = np.array([gain.get(move, 0.0) for move in zip(self.move_feature, self.move_value, strict=True)])
        changes = np.abs(self.move_value - self.row[self.move_feature]) / self.space.scale[self.move_feature]
        prices = np.where(self.space.categorical[self.move_feature], 1, changes) + self.wishes.sparsity + 1e-9
        ladders = []
        for merit in (gains / prices, gains):
            point, reached, rungs = self.start.copy(), np.zeros(len(self.row)), [self.start]
            for move in np.argsort(-merit, kind="stable"):
                if gains[move] > reached[j := self.move_feature[move]]:
                    point[j], reached[j] = self.move_value[move], gains[move]
                    rungs.append(point.copy())
            ladders.append(np.array(rungs))
        ranks = np.argsort(np.argsort(-gains / prices, kind="stable"), kind="stable")
        promising = (gains > 0) / (ranks + 10)
        even = 1 / np.bincount(self.move_feature)[self.move_feature] / len(self.row)
        promise = even + 2 * promising / (promising.sum() or 1)
        return promise / promise.sum(), ladders

    def _worth(self, chosen: list[int]) -> float:
        """The price above which a new point is not worth a call of the model."""
        if len(chosen) < self.wishes.n or self.outdone[chosen].any():
            return np.inf
        return float(self.cost[chosen].max())

    def _grown(self, promise: Array, chosen: list[int]) -> Array:
        """Failures that came close for their cost, each with one more change."""
        worth = self._worth(chosen)
        failed = np.flatnonzero(~self.valid & (self.cost < worth))
        if not len(failed):
            return self.points[:0]
        failed = failed[np.argsort(self.cost[failed], kind="stable")]
        margin = self.margin[failed].clip(-1e3)
        frontier = failed[margin >= np.maximum.accumulate(margin)]
        thrifty = failed[np.argsort((margin[0] - margin) / (self.cost[failed] + 0.5), kind="stable")[:24]]
        count = 4 * GROWN_PER_ROUND
        parents = np.append(self.rng.choice(frontier, count // 2), self.rng.choice(thrifty, count // 2))
        points = self._moved(
            self.points[self.rng.permutation(parents)], self.rng.choice(len(promise), count, p=promise)
        )
        useful = self._price(points) < worth
        for i in chosen if worth < np.inf else ():
            useful &= ~self._part_of(self.points[i], points)
        return points[useful][:GROWN_PER_ROUND]

    def _trimmed(self, i: int) -> Array:
        """A valid point with each change undone, or cut back to where the model's boundary may lie."""
        point, parts = self.points[i], [self.points[:0]]
        if i in self.settled:
            return parts[0]
        self.settled.add(i)
        changed = np.flatnonzero(point != self.start)
        differs = self.points != point
        beside = np.flatnonzero((differs.sum(axis=1) == 1) & ~self.valid)
        for j in changed:
            own, values = self.start[j], self.start[[j]]
            if not self.space.categorical[j]:
                shares = (self.points[beside[differs[beside, j]], j] - own) / (point[j] - own)
                failed = shares[shares < 1].max(initial=0)
                if (1 - failed) * abs(point[j] - own) * self.space.precision[j] > len(CUTS) + 1:
                    self.settled.discard(i)
                values = np.append(own, own + (failed + (1 - failed) * CUTS) * (point[j] - own))
            parts.append(np.tile(point, (len(values), 1)))
            parts[-1][:, j] = values
        return np.vstack(parts)

    def _varied(self, parents: Array) -> Array:
        """Valid points with all their changes scaled down, with several undone, and crossed with each other."""
        levels, width = self.space.categorical, len(self.row)
        scaled = np.where(levels, parents, self.start + CUTS[:, None, None] * (parents - self.start))
        kept = self.rng.random((8, *parents.shape)) < self.rng.uniform(0.3, 0.8, (8, len(parents), 1))
        others = parents[self.rng.integers(max(len(parents), 1), size=(4, len(parents)))]
        crossed = np.where(self.rng.random(others.shape) < 0.5, parents, others)
        blended = np.where(levels, parents, parents + self.rng.random((4, len(parents), 1)) * (others - parents))
        return np.concatenate([scaled, np.where(kept, parents, self.start), crossed, blended]).reshape(-1, width)

    def _scattered(self) -> Array:
        """Every combination of the values, if they are few, and otherwise draws from the whole of the bounds."""
        sizes = list(map(len, self.values))
        if (total := math.prod(sizes)) <= DRAWN_PER_RESCUE * MOST_RESCUE_ROUNDS:
            picks = np.arange(total)[:, None] // np.cumprod([1, *sizes[:-1]]) % sizes
        else:
            picks = self.rng.integers(sizes, size=(DRAWN_PER_RESCUE, len(sizes)))
        listed = np.column_stack([values[column] for values, column in zip(self.values, picks.T, strict=True)])
        drawn, numbers = listed[self.rng.integers(len(listed), size=DRAWN_PER_RESCUE // 2)], ~self.space.categorical
        drawn[:, numbers] = self.low[numbers] + self.rng.random((len(drawn), numbers.sum())) * (
            self.high[numbers] - self.low[numbers]
        )
        return np.vstack([listed, drawn])
