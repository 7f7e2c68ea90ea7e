"""Covariate balance and effective sample size, before and after weighting."""

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column
from elsewise.core.results import Comparability
from elsewise.core.sample import Sample


def effective_size(weights: Array) -> float:
    """Kish's count of the equally weighted rows that would be as precise."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def comparability(sample: Sample, arm: int, weights: Array) -> Comparability:
    """Compare ``arm`` with the control. ``weights`` are the design's own, sampling weights included.

    ``before`` and ``after`` are differences in means over one yardstick, the arms' pooled SD before weighting, so that
    weighting cannot look better by inflating the spread.
    """
    groups = [sample.t == arm, sample.t == 0]
    shares = np.array([rows * given for given in (sample.w, weights) for rows in groups])
    shares /= shares.sum(axis=1, keepdims=True)
    columns = sample.schema.encoder.columns
    moments = [_moments(column, values, shares) for column, values in zip(columns, sample.x.T, strict=True)]
    means, variances = np.concatenate([np.empty((2, 4, 0)), *moments], axis=2)
    yardstick = np.sqrt(variances[:2].mean(axis=0))
    yardstick[yardstick < 1e-9] = 1
    gaps = (means[::2] - means[1::2]) / yardstick
    first_terms = np.searchsorted(sample.schema.encoder.term_sources(), np.arange(len(columns)))
    for term, column in zip(first_terms, columns, strict=True):
        means[:, term] = means[:, term] * column.sd + column.mean
    table = pd.DataFrame(
        {"treated_mean": means[0], "control_mean": means[1], "before": gaps[0], "after": gaps[1]},
        index=pd.Index(sample.schema.encoder.term_names(), name="covariate"),
    )
    used = [weights[rows] for rows in groups]
    return Comparability(
        table,
        (int(np.count_nonzero(used[0])), int(np.count_nonzero(used[1]))),
        (effective_size(used[0]), effective_size(used[1])),
    )


def _moments(column: Column, values: Array, shares: Array) -> Array:
    """Means and variances of the column's terms under each row of ``shares``."""
    if column.levels:
        codes, count = values.astype(int), len(column.levels)
        means = np.array([np.bincount(codes, share, count) for share in shares])[:, count == 2 :]
        squares = means
    else:
        terms = column.terms(values)
        means, squares = shares @ terms, shares @ terms**2
    return np.array([means, np.maximum(squares - means**2, 0)])
