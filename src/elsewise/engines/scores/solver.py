"""The one score solver: from per-row scores to a value, its influence values and an interval."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit, stdtr, stdtrit

from elsewise.core.arrays import Array
from elsewise.core.results import Estimate, Measure
from elsewise.core.sample import Sample

FEWEST_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class Solution:
    """An estimate, and each row's share of its error: the error is about the sum of ``influence``."""

    value: float
    influence: Array

    def __add__(self, other: "Solution") -> "Solution":
        return Solution(self.value + other.value, self.influence + other.influence)

    def __sub__(self, other: "Solution") -> "Solution":
        return Solution(self.value - other.value, self.influence - other.influence)

    def log(self) -> "Solution":
        return Solution(float(np.log(self.value)), self.influence / self.value)

    def logit(self) -> "Solution":
        return Solution(float(logit(self.value)), self.influence / (self.value * (1 - self.value)))


def solve(numerator: Array, denominator: Array | float, w: Array) -> Solution:
    """The root of ``sum(w * (numerator - value * denominator)) = 0``."""
    slope = np.sum(w * denominator)
    value = w @ numerator / slope
    return Solution(float(value), w * (numerator - value * denominator) / slope)


def ratio(numerator: Array, denominator: Array) -> Solution:
    """`solve`, for terms that hold their weights already, such as totals over clusters."""
    return solve(numerator, denominator, np.ones(len(numerator)))


def weighted_mean(values: Array, w: Array) -> Solution:
    """Rows of weight 0 may hold NaN."""
    return solve(np.where(w != 0, values, 0.0), 1.0, w)


def spread(influence: Array, cluster: Array | None = None) -> tuple[float, float]:
    """The cluster-robust standard error, and the degrees of freedom that it is worth.

    The degrees of freedom are Satterthwaite's. They fall when a few rows carry the variance (a small arm, rare events,
    large weights), which is when a normal interval would be too short. Without ``cluster``, each influence value is a
    cluster's total.
    """
    totals = influence if cluster is None else np.bincount(cluster, influence)
    count, size = len(totals), np.abs(totals).max()
    if not size:
        return 0.0, count - 1
    squares = (totals / size) ** 2
    freedom = 2 * squares.sum() ** 2 / max(count * squares.var(), 1e-300)
    se = size * np.sqrt(squares.sum() * count / (count - 1))
    return float(se), float(min(max(freedom, FEWEST_DEGREES_OF_FREEDOM), count - 1))


def student_measure(value: float, se: float, freedom: float = np.inf) -> Measure:
    """A value with its 95% interval and two-sided p-value."""
    reach = float(stdtrit(min(freedom, 1e9), 0.975)) * se
    p_value = 2 * stdtr(min(freedom, 1e9), -abs(value) / se) if se else float(value == 0)
    return Measure(float(value), float(se), (float(value - reach), float(value + reach)), float(p_value))


def measure(solution: Solution, cluster: Array | None = None) -> Measure:
    return student_measure(solution.value, *spread(solution.influence, cluster))


def as_estimate(
    found: Measure, sample: Sample, arm: int, estimand: str, uncertainty: str, notes: tuple[str, ...] = (), n: int = 0
) -> Estimate:
    """Label a measure as the effect of ``arm`` (1 for a dose). ``n`` defaults to the sample's size."""
    arms = sample.schema.treatment.arms
    if sample.clustered and found.interval:
        uncertainty += f", {sample.cluster.max() + 1:,} clusters"
    return Estimate(
        found.value,
        found.se,
        found.interval,
        found.p_value,
        estimand=estimand,
        treated=arms[arm] if arms else None,
        control=arms[0] if arms else None,
        n=n or len(sample),
        uncertainty=uncertainty,
        notes=notes,
    )


def risk_measures(treated: Solution, control: Solution, sample: Sample) -> dict[str, Measure]:
    """`risks`, if the outcome is binary."""
    return risks(treated, control, len(sample), sample.cluster) if sample.schema.binary else {}


def risks(treated: Solution, control: Solution, n_rows: int, cluster: Array | None = None) -> dict[str, Measure]:
    """Each arm's risk, their ratio and the odds ratio.

    Intervals are made on the logit or log scale, so that they stay within what is possible.
    """
    edge = 0.5 / n_rows
    treated, control = (
        Solution(float(np.clip(arm.value, edge, 1 - edge)), arm.influence) for arm in (treated, control)
    )

    def back(solution: Solution, inverse: Callable[[Any], Any]) -> Measure:
        found = measure(solution, cluster)
        value, (low, high) = float(inverse(found.value)), inverse(np.clip(np.array(found.interval), -700, 700))
        is_risk = inverse is expit
        se = spread(solution.influence, cluster)[0] * value * (1 - value * is_risk)
        return Measure(value, se, (float(low), float(high)), None if is_risk else found.p_value)

    return {
        "risk_treated": back(treated.logit(), expit),
        "risk_control": back(control.logit(), expit),
        "risk_ratio": back(treated.log() - control.log(), np.exp),
        "odds_ratio": back(treated.logit() - control.logit(), np.exp),
    }
