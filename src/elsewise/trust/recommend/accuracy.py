"""A recommender's error over all pairs of users and items, from the pairs that happened to be rated."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, SettingError, require_choice, require_count
from elsewise.core.threads import progress, thread_limit
from elsewise.engines.scores.solver import Solution, measure, solve
from elsewise.trust.recommend.exposure import MOST_LEVELS, require_effective_size
from elsewise.trust.recommend.factorization import FEWEST_EFFECTIVE_RATINGS, Recommender
from elsewise.trust.recommend.ratings import RatingData, rating_data
from elsewise.trust.recommend.search import N_FOLDS, Search, pair_folds, standardised
from elsewise.trust.recommend.valuation import Valuation, weights_are_off, without_ips

LOSSES: dict[str, Callable[[Array], Array]] = {"squared": np.square, "absolute": np.abs}
PAIRS_PER_CALL = 250_000
FEWEST_PAIRS_IMPUTED = 500_000
IMPUTER_RANK = 8
FEWEST_USERS = 10


def evaluate_recommender(model: Any, data: RatingData, *, loss: str = "squared", random_state: int = 0) -> Valuation:
    """The mean error that ``model`` would make if every user rated every item.

    The estimates are ``naive`` (the mean over the rated pairs), ``ips`` (each divided by its chance of being rated),
    ``snips`` (the same, normalised) and ``doubly_robust`` (an imputed error for every pair, corrected by weighting).

    Parameters
    ----------
    model : object or function
        Its ``predict``, or the function itself, takes a frame of users and items and returns a rating for each row.
    data : RatingData
        Ratings that the model did not learn from. See `RatingData.split`.
    loss : {"squared", "absolute"}, default "squared"

    Assumptions
    -----------
    Every pair had some chance of being rated. The weighted estimates need those chances to be right, and the doubly
    robust one needs either that or the imputed errors. Intervals treat users as independent draws.

    References
    ----------
    Schnabel, Swaminathan, Singh, Chandak and Joachims (2016), ICML. Wang, Zhang, Sun and Qi (2019), ICML.

    Examples
    --------
    Most pairs deserve one or two stars, so "always 4" is far worse than the given ratings suggest.

    >>> from elsewise.datasets import selected_ratings
    >>> table = selected_ratings(400, 300).table
    >>> data = RatingData(table, user="user", item="item", rating="rating", propensity="propensity")
    >>> found = evaluate_recommender(lambda pairs: [4] * len(pairs), data)
    >>> round(found.estimates["naive"].value), round(found.estimate().value)
    (2, 6)
    """
    require_choice("loss", loss, LOSSES)
    require_count("random_state", random_state, 0)
    ratings, predict = rating_data(data).ratings, _predictor(model, data)
    with thread_limit(None):
        weights, means = data.exposure.weights, _Means(data)
        size = require_effective_size(weights, FEWEST_EFFECTIVE_RATINGS, "ratings", "Check the smallest chances.")
        predictions = predict(ratings.user, ratings.item)
        errors = LOSSES[loss](predictions - ratings.value)
        imputed, overall = _impute(data, predict, predictions, errors, LOSSES[loss], random_state)
    snips, mean_weight = means.weighted(errors), measure(means.inflated(np.ones(len(errors))))
    estimates = {
        "naive": measure(means.of_users(means.totals(errors), means.totals(np.ones(len(errors))))),
        "ips": measure(snips if data.exposure.calibrated else means.inflated(errors)),
        "snips": measure(snips),
        "doubly_robust": measure(means.of_users(overall, 1.0) + means.weighted(errors - imputed)),
    }
    notes = [*data.notes, *data.exposure.notes]
    if weights_are_off(mean_weight):
        without_ips(estimates, notes)
    return Valuation(
        quantity=f"Mean {loss} error over all pairs",
        estimates=estimates,
        n=len(ratings),
        effective_sample_size=size,
        mean_weight=mean_weight.value,
        largest_weight=float(weights.max() / weights.mean() * mean_weight.value),
        notes=tuple(notes),
    )


class _Means:
    """Means whose errors are shared out among the users, and then among the random ratings."""

    def __init__(self, data: RatingData) -> None:
        self.user, self.shape, self.exposure = data.ratings.user, data.ratings.shape, data.exposure
        self.n_random = 0 if self.exposure.random_levels is None else len(self.exposure.random_levels)
        if (n_users := np.count_nonzero(np.bincount(self.user))) < FEWEST_USERS:
            raise DataError(f"Column {data.users.name!r} holds {n_users} users, and an interval needs {FEWEST_USERS}.")

    def totals(self, terms: Array) -> Array:
        return np.bincount(self.user, terms, self.shape[0])

    def of_users(self, numerator: Array, denominator: Array | float) -> Solution:
        found = solve(numerator, denominator, np.ones(len(numerator)))
        return Solution(found.value, np.pad(found.influence, (0, self.n_random)))

    def inflated(self, terms: Array) -> Solution:
        return self.of_users(self.totals(self.exposure.weights * terms), float(self.shape[1]))

    def weighted(self, terms: Array) -> Solution:
        weights, levels = self.exposure.weights, self.exposure.levels
        if levels is None:
            return self.of_users(self.totals(weights * terms), self.totals(weights))
        # The random ratings say how common each level is, and the table only what happens within it.
        sums, sizes = (np.bincount(levels, values, MOST_LEVELS) for values in (weights * terms, weights))
        typical = sums / np.maximum(sizes, 1e-300)
        value, within = np.average(terms, weights=weights), self.totals(weights * (terms - typical[levels]))
        between = typical[self.exposure.random_levels] - value
        return Solution(float(value), np.append(within / weights.sum(), between / self.n_random))


def _impute(
    data: RatingData,
    predict: Callable[[Array, Array], Array],
    predictions: Array,
    errors: Array,
    loss: Callable[[Array], Array],
    random_state: int,
) -> tuple[Array, Array]:
    """The imputed error of each rated pair, and each user's mean over all items. No pair's own rating is used."""
    ratings, centre, spread = standardised(data.ratings)
    n_users, n_items = ratings.shape
    n_folds, weights = N_FOLDS if len(ratings) < 200_000 else 2, data.exposure.weights
    imputers = Search(ratings, weights, random_state, n_folds).weighted(weights, IMPUTER_RANK).models

    def gaps(user: Array, item: Array, predictions: Array) -> Array:
        folds, imputed = pair_folds(user, item, n_folds, random_state), np.empty(len(user))
        for k, imputer in enumerate(imputers):
            imputed[folds == k] = imputer.predict(user[folds == k], item[folds == k])
        return loss(predictions - centre - spread * imputed)

    # The error is the gap to the imputed rating, plus the ratings' noise. A straight line learns the two together.
    rated = gaps(ratings.user, ratings.item, predictions)
    (variance, covariance), _ = np.cov(rated, errors, aweights=weights)
    slope = np.clip(covariance / variance, 0, 1.5) if variance > 0 else 0.0
    noise = np.average(errors - slope * rated, weights=weights)
    per_user = min(-(-max(FEWEST_PAIRS_IMPUTED, len(ratings)) // n_users), n_items)
    user = np.repeat(np.arange(n_users), per_user)
    # Each user's items are evenly spaced from a random start, so their mean is unbiased, and its error is the user's.
    starts = np.random.default_rng(random_state).random((n_users, 1))
    item = ((starts + np.arange(per_user)) * (n_items / per_user)).astype(int).clip(max=n_items - 1).ravel()
    overall = gaps(user, item, predict(user, item)).reshape(n_users, per_user).mean(axis=1)
    return noise + slope * rated, noise + slope * overall


def _predictor(model: Any, data: RatingData) -> Callable[[Array, Array], Array]:
    if not callable(call := getattr(model, "predict", model)):
        raise SettingError(
            f"model must be a fitted model with predict, or a function of a frame of pairs, not {type(model).__name__}."
        )
    if isinstance(model, Recommender) and model.checksum == data.ratings.checksum():
        raise DataError(
            "The model was fitted to these very ratings, so its error on them would flatter it. Use "
            "training, held_out = data.split(), fit to the first and evaluate on the second."
        )

    def block(pairs: pd.DataFrame) -> Array:
        found = call(pairs)
        if isinstance(found, pd.Series) and found.index.sort_values().equals(pairs.index):
            found = found.sort_index()
        values = np.ravel(np.asarray(found, dtype=float))
        if len(values) != len(pairs) or not np.isfinite(values).all():
            raise DataError(
                f"Asked for {len(pairs):,} pairs, the model gave {np.isfinite(values).sum():,} finite ratings. It must "
                "give one for every pair of a user and an item, rated or not."
            )
        return values

    def predict(user: Array, item: Array) -> Array:
        spans = [slice(start, start + PAIRS_PER_CALL) for start in range(0, len(user), PAIRS_PER_CALL)]
        return np.concatenate([block(data.pairs(user[at], item[at])) for at in progress(spans, "Predicting")])

    return predict
