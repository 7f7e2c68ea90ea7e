"""Convex weights for candidates, from their held-out errors."""

import numpy as np

from elsewise.core.arrays import Array
from elsewise.engines.learners.simplex import simplex_weights


def revise(prior: Array, errors: Array, w: Array, folds: Array, cluster: Array, doubt: float) -> Array:
    """Move from the ``prior`` weights towards least squares, as far as the gain stands out from the noise.

    ``errors`` has a column per candidate. The weights have a line for each fold, chosen without that fold's rows, and
    then a line from all rows. They move halfway when the gain is what ``doubt`` useless parameters would gain.
    """
    chance_gain = np.sum(np.bincount(cluster, w * (errors @ prior[-1])) ** 2) / w.sum()
    revised = []
    for before, gram in zip(prior, _grams(errors, w, folds), strict=True):
        best = simplex_weights(gram)
        gain = max(before @ gram @ before - best @ gram @ best, 0)
        revised.append(before + (best - before) * (gain and gain / (gain + doubt * chance_gain)))
    return np.array(revised)


def _grams(errors: Array, w: Array, folds: Array) -> list[Array]:
    parts = [(errors[folds == k].T * w[folds == k]) @ errors[folds == k] for k in range(folds.max() + 1)]
    return [np.sum([part for k, part in enumerate(parts) if k != fold], axis=0) for fold in range(len(parts) + 1)]
