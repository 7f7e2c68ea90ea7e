"""Simulated feedback that was selected: ratings that users chose to give, and clicks on the ads that were shown."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri, softmax

from elsewise.core.arrays import Array
from elsewise.core.errors import require_between, require_choice, require_count
from elsewise.datasets.simulators import generator

STAR_SHARES = np.array([0.53, 0.24, 0.14, 0.06, 0.03])
STAR_CHANCES = np.array([1 / 64, 1 / 16, 1 / 4, 1, 1])
RANK = 3
NOISE = 0.4
PAIRS_PER_BLOCK = 4_000_000


@dataclass(frozen=True, eq=False, repr=False)
class RatingWorld:
    """``table`` has the columns user, item, rating and propensity. ``tastes`` and ``traits`` are the truth."""

    table: pd.DataFrame
    tastes: Array
    traits: Array

    def random_ratings(self, n: int, *, random_state: int = 1) -> pd.DataFrame:
        """Fresh ratings of ``n`` pairs drawn at random."""
        rng = generator(n, random_state)
        user, item = rng.integers(len(self.tastes), size=n), rng.integers(len(self.traits), size=n)
        liking = np.einsum("ij,ij->i", self.tastes[user], self.traits[item])
        return pd.DataFrame({"user": user, "item": item, "rating": _stars(liking, rng)})


def selected_ratings(
    n_users: int = 1000, n_items: int = 500, *, density: float = 0.05, by: str = "rating", random_state: int = 0
) -> RatingWorld:
    """Stars of low rank, of which about a share ``density`` are given, after Schnabel et al. (2016).

    ``by="rating"`` makes each star below four cut the chance of a rating to a quarter. ``by="popularity"`` makes it
    rise with how much the user likes things in general and how well liked the item is, whatever the rating itself.
    """
    require_count("n_items", n_items, 2)
    require_between("density", density, 1e-6, 0.14)
    require_choice("by", by, ["rating", "popularity"])
    rng = generator(n_users, random_state)
    tastes, traits = (rng.normal(size=(n, RANK + 2)) for n in (n_users, n_items))
    tastes[:, 1], traits[:, 0] = 1, 1
    tastes *= np.sqrt((1 - NOISE**2) / (RANK + 2))
    keenness, fame = 2 * expit(4 * tastes[:, 0]), 2 * expit(2 * traits[:, 1])
    most = density / (STAR_SHARES @ STAR_CHANCES) if by == "rating" else 4 * density
    parts, step = [], max(int(PAIRS_PER_BLOCK / most / n_items), 1)
    for first in range(0, n_users, step):
        # Pairs are first drawn at the highest chance, by their gaps, and then thinned: the rest are never made.
        n_pairs = min(step, n_users - first) * n_items
        pairs = rng.geometric(most, int(n_pairs * most + 6 * np.sqrt(n_pairs * most) + 10)).cumsum() - 1
        user, item = np.divmod(pairs[pairs < n_pairs] + first * n_items, n_items)
        stars = _stars(np.einsum("ij,ij->i", tastes[user], traits[item]), rng)
        share = STAR_CHANCES[stars - 1] if by == "rating" else keenness[user] * fame[item] / 4
        part = pd.DataFrame({"user": user, "item": item, "rating": stars, "propensity": most * share})
        parts.append(part[rng.random(len(user)) < share])
    return RatingWorld(pd.concat(parts, ignore_index=True), tastes, traits)


def ad_log(n: int = 20_000, n_ads: int = 5, *, random_state: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A log (interest, age, ad, propensity, click), and the true click rate of every ad for each of its rows.

    The old system showed the later ads to the interested, who click more on anything. So those ads look the best.
    """
    require_count("n_ads", n_ads, 2)
    rng, slant = generator(n, random_state), np.linspace(-1, 1, n_ads)
    interest, age = rng.normal(size=(2, n, 1))
    chances = 0.9 * softmax(1.5 * interest * slant, axis=1) + 0.1 / n_ads
    rates = expit(-2 + interest - 0.3 * slant + 0.8 * age * slant)
    ad, rows = (chances.cumsum(axis=1)[:, :-1] < rng.random((n, 1))).sum(axis=1), np.arange(n)
    names = np.array([f"ad {k + 1}" for k in range(n_ads)])
    log: dict[str, Any] = {"interest": interest[:, 0], "age": age[:, 0], "ad": names[ad]}
    log |= {"propensity": chances[rows, ad], "click": (rng.random(n) < rates[rows, ad]).astype(int)}
    return pd.DataFrame(log), pd.DataFrame(rates, columns=names)


def _stars(liking: Array, rng: np.random.Generator) -> Array:
    return 1 + np.searchsorted(ndtri(STAR_SHARES.cumsum()[:-1]), liking + NOISE * rng.normal(size=len(liking)))
