"""What each covariate contributes to the fitted models, from an additive summary of them instead of a refit apiece."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

from elsewise.core.arrays import Array
from elsewise.engines.learners.folds import thin
from elsewise.engines.learners.nuisances import Nuisances

MOST_ROWS = 20_000
MOST_COLUMNS_CURVED = 50
MOST_LEVELS = 50


@dataclass(frozen=True)
class Projection:
    """A design for some rows of the two arms. ``sources`` gives each column's covariate; -1 is the intercept."""

    nuisances: Nuisances
    arm: int
    rows: Array
    design: Array
    sources: Array

    @classmethod
    def of(cls, nuisances: Nuisances, arm: int) -> "Projection":
        sample = nuisances.sample
        rows = thin(np.flatnonzero(np.isin(sample.t, [0, arm]) | (not sample.n_arms)), MOST_ROWS)
        columns, blocks = sample.schema.encoder.columns, [np.ones((len(rows), 1))]
        for column, values in zip(columns, sample.x[rows].T, strict=True):
            if column.levels:
                blocks.append(
                    values[:, None] == np.argsort(-np.bincount(values.astype(int)), kind="stable")[:MOST_LEVELS]
                )
                continue
            terms = column.terms(values)
            powers = [2, 3] if len(columns) <= MOST_COLUMNS_CURVED else []
            blocks.append(np.hstack([terms, terms[:, :1].clip(-3, 3) ** np.array(powers)]))
        sources = np.repeat(np.arange(-1, len(columns)), [block.shape[1] for block in blocks])
        return cls(nuisances, arm, rows, np.hstack(blocks, dtype=float), sources)

    def strengths(self) -> pd.DataFrame:
        """Per covariate, the share of the unexplained outcome and of the weights' variance that it alone explains."""
        nuisances, sample, rows = self.nuisances, self.nuisances.sample, self.rows
        w, seen = sample.w[rows], sample.observed[rows]
        if sample.n_arms:
            fitted = nuisances.outcomes().values[rows, sample.t[rows]]
            chances = nuisances.propensity().values[rows]
            score = logit((chances[:, self.arm] / (chances[:, self.arm] + chances[:, 0])).clip(0.01, 0.99))
            # The mean of 1 / e + 1 / (1 - e) is the weights' variance.
            variance = [np.average(1 + np.cosh(score - lost), weights=w) for lost in (0, *self._own_parts(score))]
            treatment = variance[0] / np.array(variance[1:]) - 1
        else:
            fitted, mean = nuisances.mean_outcome().values[rows], nuisances.mean_dose().values[rows]
            treatment = np.average(self._own_parts(mean) ** 2, axis=1, weights=w) / np.var(sample.t[rows] - mean)
        noise = np.average((sample.y[rows] - fitted)[seen] ** 2, weights=w[seen])
        outcome = np.average(self._own_parts(fitted, with_treatment=True) ** 2, axis=1, weights=w) / noise
        index = pd.Index(sample.schema.encoder.names, name="covariate")
        return pd.DataFrame({"outcome": outcome, "treatment": treatment}, index).clip(0, 0.999)

    def confounding(self) -> pd.Series:
        """How much of the naive difference comes from each covariate's imbalance, largest first."""
        sample, rows = self.nuisances.sample, self.rows
        slopes = self._solve(self.design, self.nuisances.outcomes().values[rows][:, [0, self.arm]].mean(axis=1))[1]
        means = [
            np.average(self.design, axis=0, weights=sample.w[rows] * (sample.t[rows] == arm)) for arm in (self.arm, 0)
        ]
        parts = np.bincount(self.sources + 1, slopes * (means[0] - means[1]))[1:]
        return pd.Series(parts, sample.schema.encoder.names).sort_values(key=abs, ascending=False)

    def _own_parts(self, target: Array, *, with_treatment: bool = False) -> Array:
        """For each covariate, the part of ``target`` that a fit without that covariate would lose."""
        t = self.nuisances.sample.t[self.rows]
        design = np.column_stack([self.design, (t - t.mean()) / t.std()]) if with_treatment else self.design
        inverse, slopes = self._solve(design, target)
        groups = [np.flatnonzero(self.sources == j) for j in range(self.sources.max() + 1)]
        shifts = [inverse[:, group] @ np.linalg.solve(inverse[np.ix_(group, group)], slopes[group]) for group in groups]
        return np.reshape(shifts, (len(groups), len(slopes))) @ design.T

    def _solve(self, design: Array, target: Array) -> tuple[Array, Array]:
        weighted = design.T * self.nuisances.sample.w[self.rows]
        inverse = np.linalg.inv(weighted @ design + 1e-6 * len(design) * np.eye(design.shape[1]))
        return inverse, inverse @ (weighted @ (target - target.mean()))
