"""Choose a factorization's penalties by the weighted error of held-out ratings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.threads import progress
from elsewise.trust.recommend.factors import Factors, WeightedProblem
from elsewise.trust.recommend.ratings import Ratings

OFFSET_PENALTIES = (64, 32, 16, 8, 4, 2, 1, 0.5)
# As shares of the penalty at which factors start to fit noise as large as what the offsets leave.
FACTOR_PENALTIES = (1.4, 1.0, 0.7, 0.5, 0.35, 0.2, 0.1, 0.05, 0.02)
# As multiples of the imputer's penalties.
CORRECTION_PENALTIES = (256, 64, 16, 4, 1, 0.25)
# Above this, one part in ten is enough to judge by.
MOST_RATINGS_CROSS_VALIDATED = 100_000
N_FOLDS = 5


@dataclass(frozen=True)
class Candidate:
    """A model per held-out fold, the penalties that made them, and their weighted squared error."""

    models: Sequence[Factors]
    penalties: Array
    error: float


def pair_folds(user: Array, item: Array, n_folds: int, random_state: int) -> Array:
    """A fold for any pair, rated or not, by a hash."""
    first, second = np.random.default_rng(random_state).integers(2**64, size=2, dtype=np.uint64) | np.uint64(1)
    mixed = ((user.astype(np.uint64) << np.uint64(32)) + item.astype(np.uint64) + np.uint64(1)) * first
    mixed = (mixed ^ (mixed >> np.uint64(32))) * second
    return ((mixed >> np.uint64(32)) % np.uint64(n_folds)).astype(np.int8)


class Search:
    """Ratings in standard units, their held-out folds, and the ``weights`` by which errors there count."""

    def __init__(self, ratings: Ratings, weights: Array, random_state: int, n_folds: int | None = None) -> None:
        self.ratings, self.weights, self.random_state = ratings, weights, random_state
        once = n_folds is None and len(ratings) > MOST_RATINGS_CROSS_VALIDATED
        self.folds = pair_folds(ratings.user, ratings.item, 10 if once else n_folds or N_FOLDS, random_state)
        self.held = [np.flatnonzero(self.folds == k) for k in range(1 if once else n_folds or N_FOLDS)]
        self.n_sweeps = 3 if len(ratings) > MOST_RATINGS_CROSS_VALIDATED else 6

    def problems(self, weights: Array) -> list[WeightedProblem]:
        kept = (self.folds != k for k in range(len(self.held)))
        return [WeightedProblem(self.ratings.take(rows), weights[rows]) for rows in kept]

    def weighted(self, weights: Array, rank: int, penalty: float | None = None) -> Candidate:
        """The best fit with these training ``weights``: offsets first, then ever freer factors, each from the last."""
        problems, rng = self.problems(weights), np.random.default_rng(self.random_state)

        def path(models: Sequence[Factors], rank: int, steps: Iterable[Array], n_sweeps: int) -> Iterable[Candidate]:
            for penalties in steps:
                pairs = zip(problems, models, strict=True)
                models = [problem.improve(model.stirred(rank, rng), penalties, n_sweeps) for problem, model in pairs]
                yield self._judge(models, penalties)

        empty = [Factors.zeros(self.ratings.shape)] * len(problems)
        offsets = _best(path(empty, 0, np.array(OFFSET_PENALTIES)[:, None], 2))
        if not rank:
            return offsets
        edge = problems[0].noise_edge() * np.sqrt(offsets.error + 1e-6)
        sizes = edge * np.array(FACTOR_PENALTIES) if penalty is None else [penalty] * 3
        steps = [np.append(offsets.penalties, np.full(rank, size)) for size in sizes]
        return _best(path(offsets.models, rank, progress(steps, "Choosing penalties", len(steps)), self.n_sweeps))

    def corrected(self, imputer: Candidate) -> Candidate:
        """The best doubly robust fit, given each fold's imputer."""
        pairs = list(zip(self.problems(self.weights), imputer.models, strict=True))
        return _best(
            self._judge([problem.correct(model, penalties, 2) for problem, model in pairs], penalties)
            for penalties in np.outer(CORRECTION_PENALTIES, imputer.penalties)
        )

    def refit(self, candidate: Candidate, weights: Array) -> Factors:
        """The same fit to all the ratings."""
        problem = WeightedProblem(self.ratings, weights)
        return problem.improve(candidate.models[0], candidate.penalties, 2 * self.n_sweeps)

    def misses(self, models: Sequence[Factors]) -> list[Array]:
        """Each held-out rating less its prediction, by fold."""
        parts = (self.ratings.take(rows) for rows in self.held)
        return [part.value - model.predict(part.user, part.item) for part, model in zip(parts, models, strict=True)]

    def mean(self, terms: Sequence[Array]) -> float:
        """Of numbers for each fold's ratings, over all pairs."""
        return float(np.average(np.concatenate(terms), weights=self.weights[np.concatenate(self.held)]))

    def _judge(self, models: Sequence[Factors], penalties: Array) -> Candidate:
        return Candidate(models, penalties, self.mean([miss**2 for miss in self.misses(models)]))


def standardised(ratings: Ratings) -> tuple[Ratings, float, float]:
    """The ratings in standard units, with their centre and spread."""
    centre, spread = float(ratings.value.mean()), float(ratings.value.std()) or 1.0
    return replace(ratings, value=((ratings.value - centre) / spread).astype(np.float32)), centre, spread


def _best(candidates: Iterable[Candidate]) -> Candidate:
    """The error falls and then rises as penalties ease, so the rest are not tried once it has clearly risen."""
    best = next(candidates := iter(candidates))
    for candidate in candidates:
        if candidate.error > best.error * 1.002:
            break
        best = min(best, candidate, key=lambda each: each.error)
    return best
