"""Split rows into folds, keeping clusters whole and arms evenly spread."""

from dataclasses import replace

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample


def default_fold_count(n_rows: int) -> int:
    """Fewer folds as data grow: half of a large table teaches nearly as much as four fifths, for far less."""
    return 5 if n_rows < 20_000 else 3 if n_rows < 100_000 else 2


def assign_folds(sample: Sample, n_folds: int | None, random_state: int) -> Array:
    """Each row's fold, counting from 0."""
    sizes = np.bincount(sample.cluster)
    n_folds = min(n_folds or default_fold_count(len(sample)), len(sizes))
    stratum = np.zeros(len(sample))
    if sample.n_arms:
        # Splitting each arm at its highest outcome spreads rare events over the folds.
        stratum = 2.0 * sample.t + (sample.y == np.nanmax(sample.y))
    strata = np.round(np.bincount(sample.cluster, stratum) / sizes)
    shuffled = np.random.default_rng(random_state).permutation(len(sizes))
    fold_of_cluster = np.empty(len(sizes), dtype=np.int16)
    fold_of_cluster[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(sizes)) % n_folds
    return fold_of_cluster[sample.cluster]


def random_halves(sample: Sample, random_state: int) -> Array:
    """A mask for half of each arm's clusters, drawn without a look at the outcome."""
    return assign_folds(replace(sample, y=np.zeros(len(sample))), 2, random_state + 1) == 0


def thin(rows: Array, most: int) -> Array:
    """At most ``most`` of the given positions, by a fixed draw."""
    return rows if len(rows) <= most else rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])]
