"""Why some pairs were rated and others not: the chances, and the weights that undo them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.balance import effective_size
from elsewise.core.cells import require_numbers
from elsewise.core.errors import DataError, OverlapError, listing
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.linear import adaptive_fit

MOST_DIRECTIONS = 16
MOST_RATINGS_LEARNED = 20_000
MOST_LEVELS = 11
N_ROUNDS = 4
BLIND = "The chances ignore the rating itself. If people rate what they like, give random_ratings."
# How many random ratings the table's own spread of ratings counts for. It keeps a level that the sample missed.
PRIOR_RATINGS = 2.0


@dataclass(frozen=True)
class Exposure:
    """``weights`` are the inverse chances. If ``calibrated``, they were made to add up to the number of pairs.

    With random ratings, ``levels`` groups the ratings by value, ``random_levels`` does the same for the random ones,
    and ``tilts`` is the factor that each level's weights took on.
    """

    weights: Array
    calibrated: bool
    notes: tuple[str, ...]
    levels: Array | None = None
    random_levels: Array | None = None
    tilts: Array | None = None

    @classmethod
    def known(cls, values: Array, chances: Array, n_pairs: int, random: Array | None) -> "Exposure":
        found = cls(1 / chances, False, ())
        return found if random is None else found._tilted(*_levels(values, random), n_pairs)

    @classmethod
    def estimated(
        cls, pairs: tuple[Array, Array], values: Array, features: tuple[Array, Array], random: Array | None
    ) -> "Exposure":
        """The chance is a product of the user's activity, the item's popularity, their fit, and the rating's pull.

        Those who like more also rate more. So that this is not counted twice, each factor is fitted in turn to what the
        others leave unexplained.
        """
        n_pairs, weights = len(features[0]) * len(features[1]), np.ones(len(values))
        if features[0].shape[1] and features[1].shape[1]:
            weights = np.exp(-_affinities(*pairs, *(directions(x, MOST_DIRECTIONS) for x in features)))
        levels, factors = None if random is None else _levels(values, random), [np.ones(len(x)) for x in features]
        found = cls(weights, True, (BLIND,) if random is None else ())
        for _ in range(N_ROUNDS):
            found = found if levels is None else found._tilted(*levels, n_pairs)
            for side, codes in enumerate(pairs):
                others = found.weights * factors[side][codes]
                factors[side] = _activity(codes, others, len(factors[side]))
                found = replace(found, weights=others / factors[side][codes])
        # Ionides (2008): a cap that grows as the root of n bounds the variance, and its bias vanishes.
        weights, cap = found.weights / found.weights.mean(), np.sqrt(len(values))
        capped = [f"{n:,} weights are capped at {cap:,.0f} times the mean." for n in [np.sum(weights > cap)] if n]
        weights = np.minimum(weights, cap)
        found = replace(found, weights=weights * (n_pairs / weights.sum()), notes=(*found.notes, *capped))
        return found if levels is None else found._tilted(*levels, n_pairs)

    def take(self, rows: Array) -> "Exposure":
        """For a random part of the ratings, picked by a mask."""
        weights = self.weights[rows] / rows.mean()
        if self.levels is not None and self.random_levels is not None:
            part = replace(self, weights=weights)
            return part._tilted(self.levels[rows], self.random_levels, float(self.weights.sum()))
        return replace(self, weights=weights * (self.weights.sum() / weights.sum() if self.calibrated else 1))

    def _tilted(self, levels: Array, random_levels: Array, n_pairs: float) -> "Exposure":
        """Bayes' rule: the weighted ratings take on the spread of the random ones."""
        totals = np.bincount(levels, self.weights, 0 if self.tilts is None else len(self.tilts))
        counts = np.bincount(random_levels, minlength=len(totals)) * (totals > 0)
        counts = counts + PRIOR_RATINGS * totals / totals.sum()
        steps = np.divide(counts / counts.sum() * n_pairs, totals, out=np.ones(len(totals)), where=totals > 0)
        tilts = steps if self.tilts is None else self.tilts * steps
        return Exposure(self.weights * steps[levels], True, self.notes, levels, random_levels, tilts / tilts.max())

    def by_rating_alone(self) -> Array:
        """The part of the weights that a model of each pair's rating cannot do without."""
        return np.ones(len(self.weights)) if self.tilts is None else self.tilts[self.levels]


def require_effective_size(weights: Array, fewest: int, what: str, remedy: str) -> float:
    if (size := effective_size(weights)) < fewest:
        raise OverlapError(
            f"A few weights outweigh the rest, so the {len(weights):,} {what} count as {size:.1f}, and at least "
            f"{fewest} are needed. {remedy}"
        )
    return size


def read_chances(column: pd.Series) -> Array:
    """The logged probabilities of things that did happen."""
    chances = require_numbers(column, "the propensity")
    if (bad := ~((chances > 0) & (chances <= 1))).any():
        raise DataError(
            f"Column {column.name!r} must hold chances above 0 and at most 1, but is missing or out of range in "
            f"{bad.sum():,} rows ({chances[bad][0]:g} at index {listing(column.index[bad][:1].tolist())}). Give "
            "probabilities, not percentages or weights."
        )
    return chances


def _activity(codes: Array, weights: Array, size: int) -> Array:
    """Each user's or item's total weight over the mean, shrunk towards 1 by as much as chance explains its spread."""
    totals = np.bincount(codes, weights, size)
    spread, noise = totals[totals > 0].var(), weights @ weights / np.count_nonzero(totals)
    return 1 + (1 - noise / max(spread, noise)) * (totals / totals[totals > 0].mean() - 1)


def _affinities(user: Array, item: Array, tastes: Array, traits: Array) -> Array:
    """The log odds that a pair is a rated one, against the same users and items paired at random."""
    rows = thin(np.arange(len(user)), MOST_RATINGS_LEARNED)
    users, items = np.tile(user[rows], 2), np.append(item[rows], np.random.default_rng(0).permutation(item[rows]))
    design = (tastes[users, :, None] * traits[items, None, :]).reshape(len(users), -1)
    rated, groups = np.repeat([1.0, 0.0], len(rows)), np.zeros(design.shape[1] - 1, int)
    coefficients = adaptive_fit(design, rated, np.ones(len(users)), True, groups)
    pulls = tastes @ coefficients.reshape(tastes.shape[1], -1)
    log_odds = np.zeros(len(user))
    for pull, trait in zip(pulls.T, traits.T, strict=True):
        log_odds += pull[user] * trait[item]
    return log_odds


def directions(features: Array, most: int) -> Array:
    """A constant, and the leading principal components at unit variance, with their long tails cut."""
    centred = features - features.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = np.flatnonzero(variances > 1e-9)[-most:]
    return np.column_stack([np.ones(len(centred)), np.clip(centred @ axes[:, kept] / np.sqrt(variances[kept]), -4, 4)])


def _levels(values: Array, random: Array) -> tuple[Array, Array]:
    """A level per value where there are few, or else per stretch of values. Each level holds some of ``values``."""
    edges = np.unique(values)
    if len(edges) > MOST_LEVELS:
        cuts = np.quantile(random, np.linspace(0, 1, MOST_LEVELS)[1:-1])
        edges = np.union1d(edges[0], edges[np.searchsorted(edges, cuts).clip(max=len(edges) - 1)])
    return np.searchsorted(edges[1:], values, "right").astype(np.int8), np.searchsorted(edges[1:], random, "right")
