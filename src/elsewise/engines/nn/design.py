"""From encoded covariates to the numbers that a network reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.engines.learners.features import Features

# Inputs are held within this many standard deviations, so that one wild value cannot throw a network.
INPUT_RANGE = 6.0
# Indicators adjust a little better than scores, and so serve for as long as they are affordable.
MOST_LEVELS_AS_INPUTS = 250
MOST_COLUMNS_SCORED = 32


def inputs(encoder: Encoder, x: Array) -> Array:
    """The design, followed by columns of zeros up to a multiple of 8, so that like tables share a compilation."""
    n_terms = len(encoder.term_sources())
    design = np.zeros((len(x), n_terms + -n_terms % 8), np.float32)
    for start in range(0, len(x), 16_384):
        rows = slice(start, start + 16_384)
        design[rows, :n_terms] = encoder.design(x[rows]).clip(-INPUT_RANGE, INPUT_RANGE)
    return design


@dataclass(frozen=True)
class Design(Stored):
    """The covariates, with each wide category replaced by what its levels say of the treatment and the outcome.

    ``scores`` maps such a category's position to its levels' shrunken means, by fold, level and target. Those of a fold
    come from the other folds, and the last come from all rows. Training rows must be given with their ``folds``, or
    they would read their own outcomes.
    """

    covariates: Encoder
    scores: dict[int, Array]

    @classmethod
    def learn(cls, sample: Sample, folds: Array, treatment: Array | None = None) -> "Design":
        """``treatment`` describes each row's treatment in numbers, for a sample that has only keys for it."""
        covariates = sample.schema.encoder
        wide = [j for j, column in enumerate(covariates.columns) if len(column.levels) > MOST_LEVELS_AS_INPUTS]
        if not wide:
            return cls(covariates, {})
        x, encoder = sample.x[:, wide], covariates.select(wide)
        found = [Features.learn(x, encoder, y, w, folds, False)[0] for y, w in _targets(sample, treatment)]
        scores = {j: np.dstack([each.level_scores[k] for each in found]).astype(np.float32) for k, j in enumerate(wide)}
        return cls(covariates, scores)

    @cached_property
    def encoder(self) -> Encoder:
        """Of the columns that `_narrowed` gives."""
        return Encoder(
            tuple(Column("score") if j in self.scores else self.covariates.columns[j] for j in self._sources)
        )

    def inputs(self, x: Array, folds: Array | None = None) -> Array:
        return inputs(self.encoder, self._narrowed(x, folds))

    def terms(self, x: Array, folds: Array | None = None) -> Array:
        """As `inputs`, but neither bounded nor padded."""
        return self.encoder.design(self._narrowed(x, folds)).astype(np.float32)

    def by_covariate(self, values: Array) -> pd.DataFrame:
        """Numbers with a line per column of `inputs`, summed into a line per covariate."""
        sources = self._sources[self.encoder.term_sources()]
        return pd.DataFrame(values[: len(sources)]).groupby(sources).sum().set_axis(self.covariates.names)

    def _narrowed(self, x: Array, folds: Array | None) -> Array:
        if not self.scores:
            return x
        narrowed = x[:, self._sources]
        for j, scores in self.scores.items():
            narrowed[:, self._sources == j] = scores[-1 if folds is None else folds, x[:, j].astype(int)]
        return narrowed

    @cached_property
    def _sources(self) -> Array:
        counts = [self.scores[j].shape[2] if j in self.scores else 1 for j in range(len(self.covariates.columns))]
        return np.repeat(np.arange(len(counts)), counts)


def _targets(sample: Sample, treatment: Array | None) -> list[tuple[Array, Array]]:
    """Values and weights whose means by level show how a level confounds, and how it changes the effect."""
    n, y, w = len(sample), sample.y, sample.w
    further = [(column, w) for values in sample.extras.values() for column in values.reshape(n, -1).T]
    if sample.n_arms:
        given = [1.0 * (sample.t == code) for code in range(sample.n_arms)]
        return [*((y, w * arm) for arm in given), *((arm, w) for arm in given[1:]), *further]
    doses = (sample.t if treatment is None else treatment).reshape(n, -1)
    doses = doses - doses.mean(axis=0)
    if doses.shape[1] > MOST_COLUMNS_SCORED:
        doses = doses @ np.linalg.eigh(doses.T @ doses)[1][:, -MOST_COLUMNS_SCORED:]
    return [(y, w), *((each, w) for dose in doses.T for each in (dose, dose * (y - y.mean()))), *further]
