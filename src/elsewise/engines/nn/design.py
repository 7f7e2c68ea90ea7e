"""From encoded covariates to the numbers that a network reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column, Encoder
from elsewise.core.sample import Sample
from elsewise.core.storage import Stored
from elsewise.engines.learners.features import shrunken_means

# Inputs are held within this many standard deviations, so that one wild value cannot throw a network.
INPUT_RANGE = 6.0
# Indicators lose nothing of a category, and so serve for as long as they are affordable.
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

    ``scores`` maps such a category's position to shrunken means and slopes, by fold, level and score. Those of a fold
    come from the other folds, and the last come from all rows. Training rows must be given with their ``folds``, or
    they would read their own outcomes.
    """

    covariates: Encoder
    scores: dict[int, Array]

    @classmethod
    def learn(cls, sample: Sample, folds: Array, described: Array | None = None) -> "Design":
        """A treatment that has only keys is ``described`` by some numbers for each row."""
        covariates = sample.schema.encoder
        wide = [j for j, column in enumerate(covariates.columns) if len(column.levels) > MOST_LEVELS_AS_INPUTS]
        if not wide:
            return cls(covariates, {})
        doses, masses = _doses(sample, described), [sample.w * (folds != fold) for fold in range(folds.max() + 2)]
        return cls(covariates, {j: np.array([_scores(sample, j, doses, w) for w in masses]) for j in wide})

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


def _doses(sample: Sample, described: Array | None) -> list[tuple[Array, Array]]:
    """The treatment as columns of numbers, each with a mask of the rows that show its effect."""
    if sample.n_arms:
        return [(1.0 * (sample.t == code), np.isin(sample.t, (0, code))) for code in range(1, sample.n_arms)]
    doses = (sample.t if described is None else described).reshape(len(sample), -1)
    doses = doses - doses.mean(axis=0)
    if doses.shape[1] > MOST_COLUMNS_SCORED:
        doses = doses @ np.linalg.eigh(doses.T @ doses)[1][:, -MOST_COLUMNS_SCORED:]
    return [(dose, np.ones(len(sample), bool)) for dose in doses.T]


def _scores(sample: Sample, position: int, doses: list[tuple[Array, Array]], w: Array) -> Array:
    """By level, from the rows that have a weight: the outcome, each dose and its slope, and any further role."""
    codes, n_levels = sample.x[:, position].astype(int), len(sample.schema.encoder.columns[position].levels)

    def slope(dose: Array, mass: Array) -> tuple[Array, Array]:
        """Values and weights whose mean in a level is the outcome's slope there."""
        sizes = np.maximum(np.bincount(codes, mass), 1e-300)
        run, rise = (each - (np.bincount(codes, mass * each) / sizes)[codes] for each in (dose, sample.y))
        varies = (mass > 0) & (np.abs(run) > 1e-6 * dose.std())
        squares = varies * mass * run**2
        return rise / np.where(varies, run, 1), squares * (varies @ mass) / (squares.sum() or 1)

    further = [column for values in sample.extras.values() for column in values.T]
    targets = [(column, w) for column in (sample.y, *further)]
    # With a mean outcome for each arm instead of slopes, the heads' errors differ, and so pass into the effects.
    for dose, rows in doses:
        targets += [(dose, w), slope(dose, w * rows)]
    return np.column_stack([shrunken_means(codes, n_levels, *target) for target in targets]).astype(np.float32)
