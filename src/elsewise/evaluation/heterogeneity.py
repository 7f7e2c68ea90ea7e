"""Whether the effect varies at all, judged on rows that the predictions never saw."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewise.core import plots
from elsewise.core.arrays import Array, Label
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, require_count
from elsewise.core.results import Measure
from elsewise.core.storage import Stored
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import assign_folds, thin
from elsewise.engines.scores.losses import centred
from elsewise.engines.scores.solver import measure, solve
from elsewise.engines.trees.forest import grow_forest
from elsewise.evaluation.terms import EffectTerms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

N_FOLDS = 5
N_TREES = 100
MOST_ROWS_LEARNED = 100_000
LEVEL = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class Heterogeneity(Stored):
    """``p_value`` is one-sided, for the hypothesis that the effect is the same in every row.

    ``slope`` regresses the real variation on the predicted: 1 is calibrated, and 0 is noise. ``groups`` has the
    held-out rows in equal groups by predicted effect, with each one's ``predicted`` and measured ``effect``.
    """

    p_value: float
    slope: Measure
    groups: pd.DataFrame

    @property
    def detected(self) -> bool:
        return self.p_value < LEVEL

    def plot(self) -> "Figure":
        """The calibration plot."""
        figure, axes = plots.new_axes()
        shown = self.groups[self.groups.estimable]
        axes.vlines(shown.predicted, shown.low, shown.high, color=plots.BLUE)
        axes.plot(shown.predicted, shown.effect, "o", color=plots.BLUE, label="Group, with 95% interval")
        ends = [self.groups.predicted.min(), self.groups.predicted.max()]
        axes.plot(ends, ends, color=plots.GREY, linestyle="--", label="Perfect prediction")
        axes.set(xlabel="Predicted effect", ylabel="Effect measured on held-out rows")
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        return figure

    def __repr__(self) -> str:
        verdict = "The effect varies" if self.detected else "No variation in the effect is detectable"
        return f"{verdict} (p = {self.p_value:.2g}).\n{self.groups.to_string(float_format='{:.3g}'.format)}"


def heterogeneity_test(
    data: CausalData, arm: Label | None = None, *, n_groups: int = 4, random_state: int = 0, n_jobs: int | None = None
) -> Heterogeneity:
    """Test whether the effect varies with the modifiers, and measure it in groups sorted by predicted effect.

    The rows are cut into five folds. A causal forest learns from the folds before each one and predicts that one.
    Ordinary cross-fitting would let folds vouch for each other, and reject too often.

    Assumptions
    -----------
    Those of `AIPW`. A large p-value means that no variation could be predicted, not that there is none.

    References
    ----------
    Chernozhukov, Demirer, Duflo and Fernandez-Val (2018), on generic inference for heterogeneous effects.

    Examples
    --------
    >>> from elsewise.datasets import wager_athey
    >>> heterogeneity_test(wager_athey("both").data()).detected
    True
    """
    require_count("n_groups", n_groups, 2)
    with thread_limit(n_jobs):
        terms = EffectTerms.of(data, arm, random_state, "The test of heterogeneity")
        sample = terms.sample
        if not sample.schema.modifiers:
            raise DataError("The test of heterogeneity needs covariates for the effect to vary with. Name some.")
        t, y, w = _pair_residuals(terms)
        folds = assign_folds(sample, N_FOLDS, random_state + 1)
        predicted = _predict_forward(terms, t, y, w, folds, random_state)
    departure, group = np.zeros(len(sample)), np.full(len(sample), -1)
    for fold in range(1, folds.max() + 1):
        rows = folds == fold
        departure[rows] = predicted[rows] - np.average(predicted[rows], weights=(w * t**2)[rows] + 1e-300)
        group[rows] = np.minimum(pd.Series(predicted[rows]).rank(pct=True) * n_groups - 1e-9, n_groups - 1).astype(int)
    groups = pd.DataFrame(
        {"group": k + 1, "predicted": np.average(predicted[group == k], weights=sample.w[group == k])}
        | terms.row(group == k)
        for k in np.unique(group[group >= 0])
    ).set_index("group")
    groups["share"] /= groups.share.sum()
    if np.sum(w * (t * departure) ** 2) < 1e-12 * (w @ y**2):
        return Heterogeneity(1.0, Measure(0.0), groups)
    left_over = y - t * solve(t * y, t**2, w).value
    # Later folds had more to learn from, and their predictions count for more.
    slope = measure(solve(t * departure * left_over, (t * departure) ** 2, w * folds), sample.cluster)
    assert slope.p_value is not None
    return Heterogeneity(slope.p_value / 2 if slope.value > 0 else 1 - slope.p_value / 2, slope, groups)


def _pair_residuals(terms: EffectTerms) -> tuple[Array, Array, Array]:
    """The centred treatment and outcome among the rows of the two arms compared, and weights that are 0 elsewhere."""
    nuisances, sample, pair = terms.nuisances, terms.sample, [0, terms.arm]
    if not sample.n_arms:
        dose, y = centred(nuisances)
        return dose[:, 0], y, sample.w
    chances = nuisances.propensity().values[:, pair]
    chances = chances / chances.sum(axis=1, keepdims=True)
    y = np.nan_to_num(sample.y - np.sum(chances * nuisances.outcomes().values[:, pair], axis=1))
    w = sample.w * np.isin(sample.t, pair) * sample.observed / np.maximum(nuisances.retention(), 0.1)
    return (sample.t == terms.arm) - chances[:, 1], y, w


def _predict_forward(terms: EffectTerms, t: Array, y: Array, w: Array, folds: Array, random_state: int) -> Array:
    sample, predicted = terms.sample, np.zeros(len(t))
    x, encoder = sample.modifiers(), sample.schema.modifier_encoder
    for fold in range(1, folds.max() + 1):
        rows = thin(np.flatnonzero((folds < fold) & (w > 0)), MOST_ROWS_LEARNED)
        # Leaves larger than a forest's usual ones trade detail for the power to see broad variation.
        size = {
            "n_trees": N_TREES,
            "min_leaf": max(5, round(len(rows) ** 0.5 / 3)),
            "random_state": random_state + fold,
        }
        if len(rows):
            forest = grow_forest(x[rows], encoder, t[rows, None], y[rows], w[rows], sample.cluster[rows], **size)
            predicted[folds == fold] = forest.predict(x[folds == fold])[0][:, 0]
    return predicted
