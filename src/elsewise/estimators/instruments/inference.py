"""What instrument methods share: the two stages, their strength, and an interval that survives weak instruments."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, fdtri

from elsewise.core import plots
from elsewise.core.arrays import Array
from elsewise.core.errors import DataError, NotIdentifiedError, listing
from elsewise.core.fit import Fit, Origin
from elsewise.core.results import Contrast, Measure
from elsewise.core.sample import Sample
from elsewise.engines.learners.terms import whitening
from elsewise.engines.scores.solver import Solution, as_estimate, measure, solve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAST_STRONG_F = 10.0
MOST_INSTRUMENTS = 200
LARGEST_F = 1e12
LEAST_SHARE_LEFT = 1e-8
Pieces = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Stages:
    """The estimate, and the instruments' ``slopes``: a row for the outcome and a row for the treatment.

    ``influence`` has a column for each slope, in that order.
    """

    effect: Solution
    slopes: Array
    influence: Array


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class InstrumentFit(Fit):
    """An effect among compliers.

    ``first_stage_f`` is the robust F statistic (with several instruments, the effective F). ``anderson_rubin`` holds
    the pieces of a 95% confidence set that is valid however weak they are, and ``wald`` the usual interval.
    ``overidentification`` is the p-value for several instruments telling the same story.
    """

    first_stage_f: float
    anderson_rubin: Pieces
    wald: Measure
    overidentification: float | None

    def summary(self) -> pd.DataFrame:
        return super().summary().assign(first_stage_f=self.first_stage_f)

    def plot(self) -> "Figure":
        """The usual interval beside the Anderson-Rubin set. An unbounded piece runs off the edge."""
        label = f"Effect on {self.schema.outcome} (first-stage F = {self.first_stage_f:,.1f})"
        figure = plots.interval_plot({"Usual": self.wald, "Anderson-Rubin": Measure(self.wald.value)}, label)
        axes, ends = figure.axes[0], np.array(self.anderson_rubin).reshape(-1, 2)
        axes.plot(finite := ends[np.isfinite(ends)], 0 * finite, "|", color=plots.BLUE)
        limits = axes.get_xlim()
        axes.hlines(np.zeros(len(ends)), *ends.clip(*limits).T, color=plots.BLUE)
        axes.set_xlim(limits)
        return figure


def linear_stages(sample: Sample, y: Array, t: Array, z: Array, inflation: float = 1.0) -> Stages:
    """Two-stage least squares on what the covariates leave of the outcome, the treatment and the instruments."""
    w, names = sample.w / len(sample), sample.schema.roles["instruments"]
    z = z / require_variation(sample)
    if explained := [name for name, share in zip(names, w @ z**2, strict=True) if share < LEAST_SHARE_LEFT]:
        raise DataError(f"The covariates determine the instrument {listing(explained)}. Remove those that restate it.")
    if w @ t**2 < LEAST_SHARE_LEFT * sample.t.var():
        raise DataError(f"The covariates determine {sample.schema.treatment.name!r}. Remove those that restate it.")
    z = z @ whitening(z.T * w @ z)
    slopes = np.array([w * y @ z, w * t @ z])
    _require_first_stage(sample, np.abs(slopes[1]).max() / sample.t.std())
    predicted = z @ slopes[1]
    effect = solve(predicted * y, predicted * t, w)
    influence = np.hstack([z * (w * (y - z @ slopes[0]))[:, None], z * (w * (t - predicted))[:, None]])
    return Stages(Solution(effect.value, inflation * effect.influence), slopes, inflation * influence)


def ratio_stages(sample: Sample, outcome: Solution, uptake: Solution) -> Stages:
    """One instrument's effect on the outcome, over its effect on the treatment."""
    _require_first_stage(sample, abs(uptake.value))
    value = outcome.value / uptake.value
    effect = Solution(value, (outcome.influence - value * uptake.influence) / uptake.value)
    return Stages(
        effect, np.array([[outcome.value], [uptake.value]]), np.column_stack([outcome.influence, uptake.influence])
    )


def require_variation(sample: Sample) -> Array:
    """Each instrument's standard deviation. Raises if one never varies, or they are too many."""
    z, names = sample.extras["instruments"], sample.schema.roles["instruments"]
    if len(names) > MOST_INSTRUMENTS:
        raise DataError(
            f"There are {len(names):,} instruments, and the limit is {MOST_INSTRUMENTS}. So many overfit the treatment "
            "and bring the confounding back: keep the strongest, or combine them into a score."
        )
    if constant := [name for name, span in zip(names, np.ptp(z, axis=0), strict=True) if not span]:
        raise DataError(f"Instrument {listing(constant)} never varies in the rows used. Choose one that does.")
    return z.std(axis=0)


def instrument_fit(origin: Origin, sample: Sample, stages: Stages, uncertainty: str, notes: list[str]) -> InstrumentFit:
    test, wald = _AndersonRubin(stages, sample.cluster), measure(stages.effect, sample.cluster)
    pieces, disagreement = test.confidence_set(wald.value, wald.se or abs(wald.value) * 1e-9 or 1.0)
    names, found = ", ".join(sample.schema.roles["instruments"]), wald
    notes = [f"The effect among those whose treatment {names} moved. First-stage F = {test.strength:,.1f}.", *notes]
    if test.strength < LEAST_STRONG_F and not pieces:
        raise NotIdentifiedError(f"The instruments {names} are weak, and no one effect fits them all. Use each alone.")
    if test.strength < LEAST_STRONG_F:
        found = replace(wald, interval=(pieces[0][0], pieces[-1][1]), p_value=test.p_value(0.0))
        uncertainty = "Anderson-Rubin"
        bounded = "The value may be biased." if np.isfinite(pieces).all() else "These data cannot bound the effect."
        notes.append(
            f"The instrument is weak (F under {LEAST_STRONG_F:g}), so the interval is Anderson-Rubin's. {bounded}"
        )
    if disagreement is not None and disagreement < 0.05:
        notes.append(f"The instruments disagree (p = {disagreement:.2g}): one is invalid, or their compliers differ.")
    return InstrumentFit(
        origin=origin,
        contrasts={1: Contrast(as_estimate(found, sample, 1, "late", uncertainty, tuple(notes)))},
        first_stage_f=test.strength,
        anderson_rubin=pieces,
        wald=wald,
        overidentification=disagreement,
    )


class _AndersonRubin:
    """At the true effect, the instruments have no slope on the outcome less the effect times the treatment."""

    def __init__(self, stages: Stages, cluster: Array) -> None:
        totals = np.array([np.bincount(cluster, column) for column in stages.influence.T])
        self.slopes, self.k, count = stages.slopes, stages.slopes.shape[1], totals.shape[1]
        if count <= self.k + 1:
            raise DataError(f"{self.k} instruments need more than {count} independent rows or clusters. Use fewer.")
        self.freedom = count - self.k
        self.covariance = (totals @ totals.T * count / self.freedom).reshape(2, self.k, 2, self.k)
        signal = self.slopes[1] @ self.slopes[1]
        self.strength = float(signal / max(np.trace(self.covariance[1, :, 1]), signal / LARGEST_F))

    def statistic(self, effects: Array) -> Array:
        mix = np.column_stack([np.ones(len(effects)), -effects])
        gaps, variances = mix @ self.slopes, np.einsum("ea,aibj,eb->eij", mix, self.covariance, mix)
        return np.einsum("ei,eij,ej->e", gaps, np.linalg.pinv(variances, hermitian=True), gaps) / self.k

    def p_value(self, effect: float) -> float:
        return float(fdtrc(self.k, self.freedom, self.statistic(np.array([effect]))[0]))

    def confidence_set(self, centre: float, scale: float) -> tuple[Pieces, float | None]:
        """The effects that are not rejected, and the p-value of the best one. Angles bring infinity onto the grid."""
        angles, critical = np.linspace(-np.pi / 2, np.pi / 2, 1001), fdtri(self.k, self.freedom, 0.95)
        statistics = self.statistic(centre + scale * np.tan(angles))
        inside = statistics <= critical
        crossings = np.flatnonzero(np.diff(inside))
        low, high = angles[crossings], angles[crossings + 1]
        for _ in range(30):
            middle = (low + high) / 2
            same = (self.statistic(centre + scale * np.tan(middle)) <= critical) == inside[crossings]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        ends = [*[-np.inf] * int(inside[0]), *(centre + scale * np.tan(low)).tolist(), *[np.inf] * int(inside[-1])]
        disagreement = float(chdtrc(self.k - 1, self.k * statistics.min())) if self.k > 1 else None
        return tuple(zip(ends[::2], ends[1::2], strict=True)), disagreement


def _require_first_stage(sample: Sample, size: float) -> None:
    if size < 1e-12:
        raise NotIdentifiedError(
            f"{listing(sample.schema.roles['instruments'])} does not move {sample.schema.treatment.name!r} at all, so "
            "it says nothing of its effect. Choose another instrument."
        )
