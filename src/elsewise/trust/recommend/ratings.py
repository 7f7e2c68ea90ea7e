"""Ratings as three aligned arrays. Nothing here, or built on it, has a cell for every user and item."""

import copy
import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import fold, read_labels, require_numbers
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, SettingError, listing, require_between, require_count
from elsewise.core.reading import find_column, read_table
from elsewise.core.storage import Stored
from elsewise.core.terminal import Printable
from elsewise.trust.recommend.exposure import Exposure, read_chances

FEWEST_RATINGS = 50
FEWEST_RANDOM_RATINGS = 30


@dataclass(frozen=True)
class Catalogue(Stored):
    """The users, or the items: the name of their column, and their labels in order."""

    name: str
    labels: pd.Index

    def __len__(self) -> int:
        return len(self.labels)

    def find(self, column: pd.Series, remedy: str | None) -> Array:
        """Each cell's position. An unknown label is an error that ends in ``remedy``, or -1 without one."""
        codes, labels = _identifiers(column)
        positions = self.labels.get_indexer(labels)
        if remedy and (positions < 0).any():
            raise DataError(f"Column {self.name!r} holds {listing(labels[positions < 0].tolist(), 5)}, {remedy}")
        return positions.astype(np.int32)[codes]


@dataclass(frozen=True)
class Ratings:
    """Coded ratings, sorted by user and then item. ``features`` has a table of the users and one of the items."""

    user: Array
    item: Array
    value: Array
    features: tuple[Array, Array]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.features[0]), len(self.features[1])

    def __len__(self) -> int:
        return len(self.value)

    def take(self, rows: Array) -> "Ratings":
        return Ratings(self.user[rows], self.item[rows], self.value[rows], self.features)

    def checksum(self) -> int:
        return zlib.crc32(self.value.data, zlib.crc32(self.item.data, zlib.crc32(self.user.data)))


class RatingData(Printable):
    """Ratings that users chose to give, and what is known of why those pairs were rated.

    Parameters
    ----------
    table : frame or path
        A row per rating. Rows without a rating are left out and counted.
    user, item, rating : str
        Its columns.
    propensity : str, optional
        The column with each pair's chance of being in this table. Without it, the chances are estimated.
    users, items : frame or path, optional
        A row for every user, or item, with a column of the same name as in ``table``. Other columns are features, which
        inform both the chances and the ratings. Default: those in ``table``, without features.
    random_ratings : frame or path, optional
        Ratings of pairs that were drawn at random. A few hundred reveal how much likelier people are to rate what they
        like, which ``table`` alone can never show. Only the column ``rating`` is read.

    Examples
    --------
    >>> from elsewise.datasets import selected_ratings
    >>> data = RatingData(selected_ratings(200, 100).table, user="user", item="item", rating="rating")
    >>> training, held_out = data.split(0.2)
    >>> len(training) + len(held_out) == len(data)
    True
    """

    def __init__(
        self,
        table: Any,
        *,
        user: str,
        item: str,
        rating: str,
        propensity: str | None = None,
        users: Any = None,
        items: Any = None,
        random_ratings: Any = None,
    ) -> None:
        names = [user, item, rating, *([] if propensity is None else [propensity])]
        if len({fold(name) for name in names}) < len(names):
            raise DataError(f"One column has two roles among {listing(names)}. Give each role a column of its own.")
        frame = read_table(table, names)
        values = require_numbers(find_column(frame, rating), "the rating")
        rated = np.flatnonzero(~np.isnan(values))
        if len(rated) < FEWEST_RATINGS:
            raise DataError(f"Column {rating!r} holds {len(rated)} ratings, and at least {FEWEST_RATINGS} are needed.")
        self.index, self.rating = frame.index, rating
        self.notes: tuple[str, ...] = ()
        if n_unrated := len(frame) - len(rated):
            self.notes, frame = (f"{n_unrated:,} rows without a rating are left out.",), frame.iloc[rated]
        self.users, user_codes, user_features = _side(find_column(frame, user).rename(user), users, "users")
        self.items, item_codes, item_features = _side(find_column(frame, item).rename(item), items, "items")
        order = self._pair_order(user_codes, item_codes)
        self.ratings = Ratings(user_codes, item_codes, values[rated], (user_features, item_features)).take(order)
        self.rows = rated[order]
        self._given = None if propensity is None else read_chances(find_column(frame, propensity))[order]
        self._random = None if random_ratings is None else self._random_values(random_ratings)

    def __len__(self) -> int:
        return len(self.ratings)

    @cached_property
    def exposure(self) -> Exposure:
        ratings = self.ratings
        if self._given is not None:
            return Exposure.known(ratings.value, self._given, len(self.users) * len(self.items), self._random)
        return Exposure.estimated((ratings.user, ratings.item), ratings.value, ratings.features, self._random)

    def split(self, share: float = 0.2, *, random_state: int = 0) -> tuple["RatingData", "RatingData"]:
        """Ratings to train on, and a random ``share`` to evaluate on, each with the chances of being in that part."""
        require_between("share", share, 0, 1)
        require_count("random_state", random_state, 0)
        n_held = round(share * len(self))
        if min(n_held, len(self) - n_held) < FEWEST_RATINGS:
            raise SettingError(
                f"A share of {share} splits {len(self):,} ratings into {len(self) - n_held:,} and {n_held:,}, and each "
                f"part needs {FEWEST_RATINGS}. Choose a share nearer to a half, or gather more ratings."
            )
        held = np.random.default_rng(random_state).permutation(len(self)) < n_held

        def part(rows: Array) -> "RatingData":
            data = copy.copy(self)
            data.ratings, data.exposure = self.ratings.take(rows), self.exposure.take(rows)
            kept = np.sort(self.rows[rows])
            data.index, data.rows = self.index[kept], np.searchsorted(kept, self.rows[rows])
            return data

        return part(~held), part(held)

    def pairs(self, user: Array, item: Array) -> pd.DataFrame:
        """Coded pairs under their own names and labels."""
        return pd.DataFrame({self.users.name: self.users.labels[user], self.items.name: self.items.labels[item]})

    def __repr__(self) -> str:
        return f"RatingData({len(self):,} ratings by {len(self.users):,} users of {len(self.items):,} items)"

    def _pair_order(self, user: Array, item: Array) -> Array:
        keys = user.astype(np.int64) * len(self.items) + item
        order = np.argsort(keys)
        if len(repeats := order[1:][np.diff(keys[order]) == 0]):
            first = self.pairs(user[repeats[:1]], item[repeats[:1]]).to_dict("records")[0]
            raise DataError(
                f"Columns {self.users.name!r} and {self.items.name!r} repeat a pair in {len(repeats):,} rows (such as "
                f"{first}). Keep one rating per pair: the latest, or the mean."
            )
        return order

    def _random_values(self, table: Any) -> Array:
        values = require_numbers(find_column(read_table(table, [self.rating]), self.rating), "the rating")
        values, seen = np.sort(values[~np.isnan(values)]), self.ratings.value
        if len(values) < FEWEST_RANDOM_RATINGS:
            raise DataError(
                f"Column {self.rating!r} of random_ratings holds {len(values)} ratings, and at least "
                f"{FEWEST_RANDOM_RATINGS} are needed. Gather more, or leave random_ratings out."
            )
        if np.mean((values < seen.min()) | (values > seen.max())) > 0.1:
            raise DataError(
                f"Column {self.rating!r} runs from {values[0]:g} to {values[-1]:g} in random_ratings, but from "
                f"{seen.min():g} to {seen.max():g} in the table. No weighting can stand in for ratings that nobody "
                "chose to give: check that both are on one scale."
            )
        return values


def estimate_propensity(data: RatingData) -> pd.Series:
    """Each rating's chance of having been given, on the table's index.

    The chance rises in proportion to the user's activity and the item's popularity. With features of both users and
    items, a logistic model adds how well the two suit each other. With ``random_ratings``, the chance also depends on
    the rating itself, by Bayes' rule. A ``propensity`` column takes the place of the first two steps.

    References
    ----------
    Schnabel, Swaminathan, Singh, Chandak and Joachims (2016), ICML.

    Examples
    --------
    >>> from elsewise.datasets import selected_ratings
    >>> world = selected_ratings(300, 200)
    >>> survey = world.random_ratings(500)
    >>> data = RatingData(world.table, user="user", item="item", rating="rating", random_ratings=survey)
    >>> by_stars = estimate_propensity(data).groupby(world.table.rating).median()
    >>> bool(by_stars[5] > 10 * by_stars[1])
    True
    """
    chances = np.full(len(rating_data(data).index), np.nan)
    chances[data.rows] = np.minimum(1 / data.exposure.weights, 1)
    return pd.Series(chances, data.index, name="propensity")


def rating_data(data: RatingData) -> RatingData:
    if not isinstance(data, RatingData):
        raise DataError(
            f"Expected RatingData, not a {type(data).__name__}. Give the columns their roles first: "
            "RatingData(table, user=..., item=..., rating=...)."
        )
    return data


def _identifiers(column: pd.Series) -> tuple[Array, pd.Index]:
    if column.dtype.kind in "iu":
        codes, labels = pd.factorize(column, sort=True)
    else:
        codes, labels = read_labels(column, exact=True)
    if (codes < 0).any():
        raise DataError(
            f"Column {column.name!r} is empty in {(codes < 0).sum():,} rows (first at index "
            f"{listing(column.index[codes < 0][:1].tolist())}). Fill those in, or remove the rows."
        )
    return codes.astype(np.int32), pd.Index(labels if isinstance(labels, list) else labels.to_numpy())


def _side(column: pd.Series, table: Any, role: str) -> tuple[Catalogue, Array, Array]:
    """The catalogue, each rating's position in it, and the features of its members."""
    name: Hashable = column.name
    if table is None:
        codes, labels = _identifiers(column)
        catalogue, features = Catalogue(str(name), labels), np.empty((len(labels), 0))
    else:
        frame = read_table(table, [name])
        keys = find_column(frame, name)
        positions, labels = _identifiers(keys)
        if len(labels) < len(frame):
            repeated = labels[np.bincount(positions) > 1].tolist()
            raise DataError(f"Column {name!r} of {role} repeats {listing(repeated, 5)}. Keep one row for each.")
        catalogue = Catalogue(str(name), labels)
        codes = catalogue.find(column, f"which {role} does not list. Add the missing rows to it.")
        features = _design(frame.drop(columns=keys.name).iloc[np.argsort(positions)])
    if len(catalogue) < 2:
        raise DataError(f"Column {name!r} holds a single label. Ratings by several users of several items are needed.")
    return catalogue, codes, features


def _design(features: pd.DataFrame) -> Array:
    learned = [Column.learn(find_column(features, name)) for name in sorted(features.columns, key=fold)]
    # Names and titles say nothing of who rates what, and would each take a column.
    kept = [(column, values) for column, values in learned if len(column.levels) <= min(len(features) / 2, 200)]
    x = np.array([values for _, values in kept]).reshape(len(kept), len(features)).T
    return Encoder(tuple(column for column, _ in kept)).design(x)
