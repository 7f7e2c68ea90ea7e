"""Covariate balance and effective sample size, before and after weighting."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.results import Comparability
from elsewise.core.sample import Sample
from elsewise.core.sums import Sums


def effective_size(weights: Array) -> float:
    """Kish's count of the equally weighted rows that would be as precise."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def comparability(sample: Sample, arm: int, weights: Array) -> Comparability:
    """Compare ``arm`` with the control. ``weights`` are the design's own, sampling weights included."""
    return BalanceSums.of(sample, arm, weights).comparability(sample.schema.encoder)


@dataclass(frozen=True)
class BalanceSums(Sums):
    """``mass`` and ``moments`` are for the treated and the controls before weighting, and then for both after it."""

    mass: Array
    moments: Array
    sizes: Array
    squared_weights: Array

    @classmethod
    def of(cls, sample: Sample, arm: int, weights: Array) -> "BalanceSums":
        groups = [sample.t == arm, sample.t == 0]
        masses = np.array([rows * given for given in (sample.w, weights) for rows in groups])
        columns = sample.schema.encoder.columns
        moments = [_moments(column, values, masses) for column, values in zip(columns, sample.x.T, strict=True)]
        return cls(
            masses.sum(axis=1),
            np.concatenate([np.empty((2, 4, 0)), *moments], axis=2),
            np.count_nonzero(masses[2:], axis=1),
            np.sum(masses[2:] ** 2, axis=1),
        )

    def comparability(self, encoder: Encoder) -> Comparability:
        """``before`` and ``after`` are differences in means over one yardstick, the arms' pooled SD before weighting,
        so that weighting cannot look better by inflating the spread.
        """
        means, squares = self.moments / self.mass[:, None]
        yardstick = np.sqrt(np.maximum(squares - means**2, 0)[:2].mean(axis=0))
        yardstick[yardstick < 1e-6] = 1
        gaps = (means[::2] - means[1::2]) / yardstick
        first_terms = np.searchsorted(encoder.term_sources(), np.arange(len(encoder.columns)))
        for term, column in zip(first_terms, encoder.columns, strict=True):
            means[:, term] = means[:, term] * column.sd + column.mean
        table = pd.DataFrame(
            {"treated_mean": means[0], "control_mean": means[1], "before": gaps[0], "after": gaps[1]},
            index=pd.Index(encoder.term_names(), name="covariate"),
        )
        effective = self.mass[2:] ** 2 / self.squared_weights
        return Comparability(table, tuple(self.sizes.tolist()), tuple(effective.tolist()))


def _moments(column: Column, values: Array, masses: Array) -> Array:
    """Totals of the column's terms and of their squares, under each row of ``masses``."""
    if column.levels:
        codes, count = values.astype(int), len(column.levels)
        return np.array([[np.bincount(codes, mass, count)[count == 2 :] for mass in masses]] * 2)
    terms = column.terms(values)
    return np.array([masses @ terms, masses @ terms**2])
