"""A recommender that learns what users would think of every item, and not only of those they chose to rate."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, require_between, require_choice, require_count
from elsewise.core.reading import find_column, read_table
from elsewise.core.storage import FilePath, Stored, per_row, require_rows, save
from elsewise.core.threads import parallel_map, thread_limit
from elsewise.trust.recommend.exposure import require_effective_size
from elsewise.trust.recommend.factors import Factors, WeightedProblem
from elsewise.trust.recommend.ratings import Catalogue, RatingData, rating_data
from elsewise.trust.recommend.search import Candidate, Search, standardised

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCORES_PER_BLOCK = 2_000_000
FEWEST_EFFECTIVE_RATINGS = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Recommender(Stored):
    """A fitted factorization. ``scale`` is the ratings' (centre, spread), and ``limits`` their range.

    ``held_out_error`` is the weighted mean squared error by which the penalties were chosen. ``shares`` holds the
    spread of the ratings as given and as weighted, and ``rated`` the items of each user, as (starts, items).
    """

    method: str
    users: Catalogue
    items: Catalogue
    factors: Factors
    scale: tuple[float, float]
    limits: tuple[float, float]
    held_out_error: float
    effective_sample_size: float
    shares: pd.DataFrame
    checksum: int
    notes: tuple[str, ...]
    rated: tuple[Array, Array] | None = per_row()

    def __post_init__(self) -> None:
        if (len(self.users), len(self.items)) != (len(self.factors.users), len(self.factors.items)):
            raise ValueError("the factors do not match the users and items")

    def catalogue_name(self) -> str:
        return "DebiasedFactorization"

    def predict(self, pairs: Any, *, unseen: str = "error") -> pd.Series:
        """The rating of each row's user for its item. ``unseen="average"`` takes a new user or item as typical."""
        frame = read_table(pairs, [self.users.name, self.items.name])
        user, item = (_positions(side, find_column(frame, side.name), unseen) for side in (self.users, self.items))
        return pd.Series(self._restore(self.factors.predict(user, item)), frame.index, name="prediction")

    def recommend(self, users: Any, n: int = 10, *, skip_rated: bool = True, unseen: str = "error") -> pd.DataFrame:
        """The ``n`` best items for one user, or for each of a list: a row per user and rank."""
        require_count("n", n)
        asked = pd.Series(list(users) if pd.api.types.is_list_like(users) else [users], name=self.users.name)
        user, n = _positions(self.users, asked, unseen), min(n, len(self.items))
        rated = require_rows(self.rated, "Skipping rated items (skip_rated=True)") if skip_rated else None

        def best(block: Array) -> tuple[Array, Array]:
            scores = self.factors.predict_all(block)
            if rated is not None:
                for line in np.flatnonzero(block >= 0):
                    scores[line, rated[1][rated[0][block[line]] : rated[0][block[line] + 1]]] = -np.inf
            items = np.argpartition(scores, -n, axis=1)[:, -n:]
            items = np.take_along_axis(items, np.lexsort([items, -np.take_along_axis(scores, items, 1)]), 1)
            return items, np.take_along_axis(scores, items, 1)

        with thread_limit(None):
            blocks = np.array_split(user, len(user) * len(self.items) // SCORES_PER_BLOCK + 1)
            items, scores = map(np.concatenate, zip(*parallel_map(best, blocks, "Ranking items"), strict=True))
        line, place = np.nonzero(np.isfinite(scores))
        columns = [asked.to_numpy()[line], place + 1, self.items.labels[items[line, place]]]
        frame = pd.DataFrame(dict(enumerate([*columns, self._restore(scores[line, place].astype(float))])))
        return frame.set_axis([self.users.name, "rank", self.items.name, "prediction"], axis=1)

    def plot(self) -> "Figure":
        """The ratings that users chose to give, beside the estimate for all pairs."""
        figure, axes = plots.new_axes()
        places = np.arange(len(self.shares))
        axes.bar(places - 0.2, self.shares.given, 0.4, color=plots.ORANGE, label="Ratings given")
        axes.bar(places + 0.2, self.shares.weighted, 0.4, color=plots.BLUE, label="All pairs, by weighting")
        axes.set_xticks(places, [f"{value:.3g}" for value in self.shares.index])
        axes.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
        axes.set(xlabel="Rating", ylabel="Share")
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        return figure

    def save(self, path: FilePath, *, rows: bool = False) -> None:
        """The file holds every user's label and factors. With ``rows=True`` it also holds who rated what."""
        save(self, path, rows=rows)

    def __repr__(self) -> str:
        headline = (
            f"Recommender ({self.method}) of {len(self.items):,} items to {len(self.users):,} users. Held-out squared "
            f"error {self.held_out_error:.4g}, effective sample size {self.effective_sample_size:,.0f}."
        )
        return "\n  ".join([headline, *self.notes])

    def _restore(self, scores: Array) -> Array:
        return np.clip(self.scale[0] + self.scale[1] * scores, *self.limits)


@dataclass(frozen=True, kw_only=True)
class DebiasedFactorization:
    """Matrix factorization that aims at the error over all pairs of users and items.

    Parameters
    ----------
    method : {"doubly_robust", "weighted", "unweighted"}, default "doubly_robust"
        "weighted" divides each rating's error by its chance of being given. "doubly_robust" imputes every pair's
        rating, and corrects the imputations by their weighted errors. "unweighted" ignores selection, for comparison.
    rank : int, default 16
        Factors per user and item, beside an offset for each. The penalty switches off those that are not needed.
    penalty : float, optional
        On the squared factors, for ratings in standard units. Default: the best on held-out ratings.

    Assumptions
    -----------
    Every pair had some chance of being rated. "weighted" needs those chances to be right. "doubly_robust" needs either
    that, or ratings of low rank whose chances depend on the pair but not on the rating's own noise.

    References
    ----------
    Schnabel, Swaminathan, Singh, Chandak and Joachims (2016), ICML. Wang, Zhang, Sun and Qi (2019), ICML.

    Examples
    --------
    Users mostly rate what they like. Over all pairs, the mean rating is 1.8.

    >>> from elsewise.datasets import selected_ratings
    >>> world = selected_ratings(300, 200)
    >>> round(float(world.table.rating.mean()), 1)
    3.6
    >>> data = RatingData(world.table, user="user", item="item", rating="rating", propensity="propensity")
    >>> fit = DebiasedFactorization().fit(data)
    >>> round(fit.predict(world.random_ratings(2000), unseen="average").mean())
    2
    >>> list(fit.recommend(0, n=3).columns)
    ['user', 'rank', 'item', 'prediction']
    """

    method: str = "doubly_robust"
    rank: int = 16
    penalty: float | None = None
    random_state: int = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        require_choice("method", self.method, ["doubly_robust", "weighted", "unweighted"])
        require_count("rank", self.rank, 0)
        require_between("rank", self.rank, 0, 512)
        require_count("random_state", self.random_state, 0)
        if self.penalty is not None:
            require_between("penalty", self.penalty, 0.001, 1e9)
        if self.n_jobs not in (None, -1):
            require_count("n_jobs", self.n_jobs)

    def fit(self, data: RatingData) -> Recommender:
        given, naive = rating_data(data).ratings, self.method == "unweighted"
        if not np.ptp(given.value):
            raise DataError(
                f"Column {data.rating!r} is always {given.value[0]:g}, so there is nothing to learn. For clicks or "
                "purchases, add the pairs that were shown and passed over, with a rating of 0."
            )
        ratings, centre, spread = standardised(given)
        with thread_limit(self.n_jobs):
            weights = np.ones(len(ratings)) if naive else data.exposure.weights
            size = require_effective_size(weights, FEWEST_EFFECTIVE_RATINGS, "ratings", "Check the smallest chances.")
            search = Search(ratings, weights, self.random_state)
            found = search.weighted(weights, self.rank, self.penalty)
            if self.method == "doubly_robust":
                factors, found = self._doubly_robust(search, found, data.exposure.by_rating_alone())
            else:
                factors = search.refit(found, weights)
        return Recommender(
            method=self.method,
            users=data.users,
            items=data.items,
            factors=factors,
            scale=(centre, spread),
            limits=(float(given.value.min()), float(given.value.max())),
            held_out_error=found.error * spread**2,
            effective_sample_size=size,
            shares=_shares(given.value, weights),
            checksum=given.checksum(),
            notes=data.notes + (() if naive else data.exposure.notes),
            rated=(np.searchsorted(given.user, np.arange(given.shape[0] + 1)), given.item),
        )

    def _doubly_robust(self, search: Search, weighted: Candidate, gentle: Array) -> tuple[Factors, Candidate]:
        # Where the imputer's form is right, weights that depend only on the pair add nothing but noise to it.
        rivals = [(search.weighted(gentle, self.rank, self.penalty), gentle), (weighted, search.weights)]
        imputer, weights = min(rivals, key=lambda rival: rival[0].error)
        found, imputed = search.corrected(imputer), search.refit(imputer, weights)
        factors = WeightedProblem(search.ratings, search.weights).correct(imputed, found.penalties, 2)
        # A model's errors on its own ratings hide how far shrinkage left it from the mean over all pairs.
        return replace(factors, level=factors.level + search.mean(search.misses(found.models))), found


def _positions(catalogue: Catalogue, column: pd.Series, unseen: str) -> Array:
    require_choice("unseen", unseen, ["error", "average"])
    remedy = "which the model never saw. Correct those labels, or set unseen to 'average' to take them as typical."
    return catalogue.find(column, remedy if unseen == "error" else None)


def _shares(values: Array, weights: Array) -> pd.DataFrame:
    marks = np.unique(values)
    if len(marks) > 11:
        marks = np.linspace(marks[0], marks[-1], 11)
    nearest = np.searchsorted((marks[1:] + marks[:-1]) / 2, values)
    counts = {name: np.bincount(nearest, w, len(marks)) for name, w in {"given": None, "weighted": weights}.items()}
    return pd.DataFrame({name: count / count.sum() for name, count in counts.items()}, pd.Index(marks, name="rating"))
