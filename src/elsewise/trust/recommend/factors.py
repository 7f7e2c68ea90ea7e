"""Low-rank fits by alternating least squares. A sweep costs time in proportion to the ratings, users and items."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from elsewise.core.arrays import Array
from elsewise.core.storage import Stored
from elsewise.core.threads import parallel_map, thread_count
from elsewise.engines.compiled import kernel
from elsewise.trust.recommend.exposure import directions
from elsewise.trust.recommend.ratings import Ratings

FEWEST_RATINGS_THREADED = 100_000
RATINGS_PER_BLOCK = 512
MOST_FEATURES = 48


@dataclass(frozen=True)
class Factors(Stored):
    """A rating is ``level``, plus the offsets in column 0 of ``users`` and ``items``, plus the product of the rest."""

    level: float
    users: Array
    items: Array

    def __post_init__(self) -> None:
        if self.users.ndim != 2 or self.users.shape[1:] != self.items.shape[1:] or not self.users.shape[1]:
            raise ValueError("the factors of users and items do not match")

    @classmethod
    def zeros(cls, shape: tuple[int, int]) -> "Factors":
        return cls(0.0, np.zeros((shape[0], 1), np.float32), np.zeros((shape[1], 1), np.float32))

    def predict(self, user: Array, item: Array) -> Array:
        """A position of -1 stands for a user or an item of which nothing is known."""
        return self.level + _pair_scores(self.users, self.items, user.astype(np.int32), item.astype(np.int32))

    def predict_all(self, user: Array) -> Array:
        """A row of every item for each of a few users."""
        tastes = self.users[user] * (user >= 0)[:, None]
        return tastes @ _regressors(self.items).T + (self.items[:, 0] + np.float32(self.level))

    def stirred(self, rank: int, rng: np.random.Generator) -> "Factors":
        """With ``rank`` factors, and noise in the items'. A factor that has shrunk to 0 could never grow again."""
        users, items = (np.pad(side, ((0, 0), (0, rank + 1 - side.shape[1]))) for side in (self.users, self.items))
        items[:, 1:] += 0.1 * rng.standard_normal((len(items), rank), np.float32)
        return Factors(self.level, users, items)


class WeightedProblem:
    """Ratings in standard units and their weights, laid out once by user and once by item.

    Each user's and item's penalty is multiplied by the sum of its squared weights over the sum of its weights. It is
    then shrunk as much as its effective number of ratings calls for, whatever the scale of those weights.
    """

    def __init__(self, ratings: Ratings, weights: Array) -> None:
        self.ratings, self.weights = ratings, (weights / weights.mean()).astype(np.float32)
        starts = np.searchsorted(ratings.user, np.arange(ratings.shape[0] + 1))
        numbers = np.arange(len(ratings), dtype=np.int32)
        self.positions = sparse.csr_array((numbers, ratings.item, starts.astype(np.int32)), ratings.shape)
        values = ratings.value.astype(np.float32)
        self.sides = [
            (side.indptr.astype(np.int64), side.indices.astype(np.int32), values[side.data], self.weights[side.data])
            for side in (self.positions, self.positions.tocsc())
        ]

    @cached_property
    def noise(self) -> list[Array]:
        """The multipliers of the penalties. Where there are no ratings, nothing should move."""
        multipliers = []
        for codes, size in zip((self.ratings.user, self.ratings.item), self.ratings.shape, strict=True):
            totals, squares = (np.bincount(codes, self.weights**power, size) for power in (1, 2))
            multipliers.append(np.divide(squares, totals, out=np.full(size, 1e9), where=totals > 0))
        return multipliers

    def noise_edge(self) -> float:
        """About the penalty below which factors start to fit pure noise of variance 1."""
        count = self.weights.sum(dtype=float) ** 2 / np.square(self.weights).sum(dtype=float)
        return float(sum(np.sqrt(count / np.count_nonzero(np.diff(side[0]))) for side in self.sides))

    def improve(self, start: Factors, penalties: Array, n_sweeps: int) -> Factors:
        """Lower the weighted squared error of the rated pairs. ``penalties`` has one number per column of factors."""
        level, tables = start.level, [start.users, start.items]
        priors = [self._prior(side, tables[side]) for side in (0, 1)]
        for side in [0, 1] * n_sweeps:
            solved = self._solve(side, tables[1 - side], level, penalties, priors[side][1])
            # The level takes over what the offsets have in common, which changes no prediction and lowers the penalty.
            common, _ = priors[side] = self._prior(side, solved)
            solved[:, 0] -= common
            tables[side], level = solved, level + common
        return Factors(level, *tables)

    def correct(self, imputer: Factors, penalties: Array, n_sweeps: int) -> Factors:
        """Lower the doubly robust squared error over all pairs, with a penalty on moving away from the imputer.

        That error is the distance to the imputed ratings plus the weighted residuals. The first are of low rank and
        the second sparse, so the sum over all pairs is exact and cheap.
        """
        ratings, anchors = self.ratings, [imputer.users, imputer.items]
        # These add up to the number of pairs, as inverse chances do on average.
        scale = ratings.shape[0] * ratings.shape[1] / len(ratings)
        misses = scale * self.weights * (ratings.value - imputer.predict(ratings.user, ratings.item))
        pulls = sparse.csr_array((misses.astype(np.float32), ratings.item, self.positions.indptr), ratings.shape)
        tables, units = list(anchors), np.sqrt(scale * penalties)
        for side in [0, 1] * n_sweeps:
            other, imputed = _regressors(tables[1 - side]), _regressors(anchors[1 - side])
            slopes = anchors[side] @ ((imputed - other).T @ other) + (pulls.T if side else pulls) @ other
            slopes += (anchors[1 - side][:, 0] - tables[1 - side][:, 0]) @ other
            # All rows share one Gram matrix, so its eigenvectors solve them all, each at its own penalty.
            sizes, axes = np.linalg.eigh(other.T.astype(float) @ other / np.outer(units, units))
            axes /= units[:, None]
            steps = slopes @ axes / (sizes + self.noise[side][:, None]) @ axes.T
            tables[side] = anchors[side] + steps.astype(np.float32)
        return Factors(imputer.level, *tables)

    @cached_property
    def _regressions(self) -> list[tuple[Array, Array]]:
        """For each side, a design, and the map from factors to their ridge coefficients on it."""
        found = []
        for side, noise, features in zip(self.sides, self.noise, self.ratings.features, strict=True):
            counts = np.diff(side[0])
            design = directions(features, MOST_FEATURES)
            trust = np.where(counts > 0, noise / noise[counts > 0].mean(), 0) * design.T
            # Before the data speak, the features together are taken to explain as much as they leave.
            ridge = np.diag(np.append(0, np.full(len(trust) - 1, len(trust) - 1)))
            found.append((design.astype(np.float32), np.linalg.solve(trust @ design + ridge, trust).astype(np.float32)))
        return found

    def _prior(self, side: int, table: Array) -> tuple[float, Array]:
        """The mean offset, and what the features say of each row besides."""
        design, projection = self._regressions[side]
        coefficients = projection @ table
        return float(coefficients[0, 0]), design[:, 1:] @ coefficients[1:]

    def _solve(self, side: int, other: Array, level: float, penalties: Array, prior: Array) -> Array:
        starts, noise = self.sides[side][0], self.noise[side]
        solved = prior.copy()
        n_parts = thread_count() if len(self.ratings) > FEWEST_RATINGS_THREADED else 1
        cuts = np.searchsorted(starts, np.linspace(0, starts[-1], n_parts + 1))
        parallel_map(
            lambda span: _solve_rows(*self.sides[side], other, level, penalties, noise, solved, *span),
            list(pairwise(cuts)),
        )
        return solved


def _regressors(table: Array) -> Array:
    """What the other side's columns multiply."""
    return np.hstack([np.ones((len(table), 1), np.float32), table[:, 1:]])


@kernel(fastmath=True)
def _pair_scores(users: Array, items: Array, user: Array, item: Array) -> Array:
    scores = np.empty(len(user))
    for pair in range(len(user)):
        u, i = user[pair], item[pair]
        score = (users[u, 0] if u >= 0 else 0.0) + (items[i, 0] if i >= 0 else 0.0)
        if u >= 0 and i >= 0:
            for k in range(1, users.shape[1]):
                score += users[u, k] * items[i, k]
        scores[pair] = score
    return scores


@kernel(fastmath=True)
def _solve_rows(
    starts: Array,
    partners: Array,
    values: Array,
    weights: Array,
    other: Array,
    level: float,
    penalties: Array,
    noise: Array,
    solved: Array,
    first: int,
    last: int,
) -> None:
    """A ridge regression per row, towards what ``solved`` holds at first.

    The target rides along as a last column, so one product gives both moments.
    """
    width = other.shape[1]
    block, moments = np.empty((RATINGS_PER_BLOCK, width + 1), np.float32), np.empty((width + 1, width + 1))
    product = np.empty((width + 1, width + 1), np.float32)
    for row in range(first, last):
        moments.fill(0)
        for start in range(starts[row], starts[row + 1], RATINGS_PER_BLOCK):
            count = min(RATINGS_PER_BLOCK, starts[row + 1] - start)
            for j in range(count):
                root, partner, line = np.sqrt(weights[start + j]), other[partners[start + j]], block[j]
                for k in range(width):
                    line[k] = root * partner[k]
                line[0], line[width] = root, root * (values[start + j] - level - partner[0])
            np.dot(block[:count].T, block[:count], product)
            for j in range(width):
                for k in range(width + 1):
                    moments[j, k] += product[j, k]
        for j in range(width):
            moments[j, j] += penalties[j] * noise[row]
            moments[j, width] += penalties[j] * noise[row] * solved[row, j]
        # The matrix is symmetric and positive definite, so elimination needs no pivots and only its upper half.
        for j in range(width):
            for below in range(j + 1, width):
                ratio = moments[j, below] / moments[j, j]
                for k in range(below, width + 1):
                    moments[below, k] -= ratio * moments[j, k]
        for j in range(width - 1, -1, -1):
            rest = moments[j, width]
            for k in range(j + 1, width):
                rest -= moments[j, k] * solved[row, k]
            solved[row, j] = rest / moments[j, j]
