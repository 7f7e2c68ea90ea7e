"""Doubly robust averages, from any out-of-fold predictions of the potential outcomes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.balance import BalanceSums
from elsewise.core.errors import SettingError
from elsewise.core.fit import Contrasts
from elsewise.core.results import Contrast, RowEffects
from elsewise.core.sample import Sample
from elsewise.core.sums import Sums
from elsewise.engines.learners.blend import MOST_ROWS_BOOSTED
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.solver import Solution, as_estimate, measure, ratio, risks, solve, weighted_mean

if TYPE_CHECKING:
    from elsewise.engines.scores.second_order import Cells

UNCERTAINTY = "influence function of doubly robust scores"
LEAST_RETENTION = 0.02
FEWEST_ROWS_PER_CELL = 30


@dataclass(frozen=True)
class Repairs(Sums):
    """Counts of the rows whose propensity was bounded, whose outcome is missing (by arm), and whose chance of an
    outcome was bounded.
    """

    n_bounded: int
    dropouts: Array
    n_rare: int

    def notes(self, sample: Sample, arm: int, estimand: str) -> tuple[str, ...]:
        notes = list(overlap.bounding_notes(self.n_bounded, sample, arm, estimand))
        if self.dropouts.any():
            notes.append(
                f"{sample.schema.dropout_words(self.dropouts)}. Like rows were weighted to stand in for them, which "
                "assumes that the covariates and the arm explain who is missing."
            )
        if self.n_rare:
            notes.append(
                f"{self.n_rare:,} rows had a chance of an outcome below {LEAST_RETENTION}, and were raised to it."
            )
        return tuple(notes)


def design_weights(nuisances: Nuisances, arm: int, estimand: str) -> tuple[Array, Repairs]:
    """Sampling, inverse-propensity and dropout weights multiplied together."""
    sample, retention = nuisances.sample, nuisances.retention()
    weights, n_bounded = overlap.inverse_weights(sample, nuisances.propensity().values, arm, estimand)
    repairs = Repairs(n_bounded, sample.dropouts(), int(np.sum(retention[sample.observed] < LEAST_RETENTION)))
    return sample.w * weights * sample.observed / np.maximum(retention, LEAST_RETENTION), repairs


def arm_means(nuisances: Nuisances, outcomes: Array, arm: int, estimand: str) -> tuple[Solution, Solution]:
    """The population's mean outcome under ``arm`` and under the control."""
    weights = design_weights(nuisances, arm, estimand)[0]
    treated, control = np.split(_mean_terms(nuisances, outcomes, weights, arm, estimand), 2)
    return _mean(treated, nuisances.sample.cluster), _mean(control, nuisances.sample.cluster)


def _mean_terms(nuisances: Nuisances, outcomes: Array, weights: Array, arm: int, estimand: str) -> Array:
    """For ``arm`` and then the control, the four lines that `_mean` takes."""
    sample, lines = nuisances.sample, []
    members = sample.w * overlap.membership(sample.t, nuisances.propensity().values, arm, estimand)
    for code in (arm, 0):
        own = weights * (sample.t == code)
        lines += [members * outcomes[:, code], members, np.where(own, own * (sample.y - outcomes[:, code]), 0), own]
    return np.array(lines)


def _mean(terms: Array, cluster: Array) -> Solution:
    """The weights on the residuals are normalised, so that one extreme weight cannot carry a mean beyond the data."""
    predicted, members, residuals, weights = terms
    correction = ratio(residuals, weights)
    # A heavy cluster pulls the mean towards itself and hides its own error. This is the jackknife's repair.
    leverage = (np.bincount(cluster, weights) / weights.sum()).clip(max=0.5)[cluster]
    return ratio(predicted, members) + Solution(correction.value, correction.influence / (1 - leverage))


def _second_order(totals: Array) -> float:
    """From `Cells.totals`: each cell's mean residual, times the share that the weights fail to give it."""
    members, residuals, weights, sizes = totals
    measured = sizes >= FEWEST_ROWS_PER_CELL
    shortfall = (members / members.sum() - weights / weights.sum())[measured]
    return float(shortfall @ (residuals[measured] / weights[measured] - residuals.sum() / weights.sum()))


def arm_scores(nuisances: Nuisances, outcomes: Array | None = None) -> Array:
    """For each row and arm, a noisy but doubly robust stand-in for the potential outcome."""
    sample, rows = nuisances.sample, np.arange(len(nuisances.sample))
    scores = (nuisances.outcomes().values if outcomes is None else outcomes).copy()
    chance = np.maximum(nuisances.propensity().values, overlap.propensity_floors(sample))[rows, sample.t]
    chance *= np.maximum(nuisances.retention(), LEAST_RETENTION)
    scores[rows, sample.t] += np.nan_to_num(sample.y - scores[rows, sample.t]) / chance
    return scores


def effect_terms(nuisances: Nuisances, arm: int, estimand: str) -> tuple[Array, Array]:
    """A numerator and denominator per row, whose totals over any group of rows give its doubly robust effect."""
    sample, outcomes = nuisances.sample, nuisances.outcomes().values
    members = overlap.membership(sample.t, nuisances.propensity().values, arm, estimand)
    signed = design_weights(nuisances, arm, estimand)[0] / sample.w * np.where(sample.t == 0, -1, 1)
    residual = np.nan_to_num(sample.y - outcomes[np.arange(len(sample)), sample.t])
    return members * (outcomes[:, arm] - outcomes[:, 0]) + signed * residual, members


def doubly_robust_contrasts(
    nuisances: Nuisances, outcomes: Array, estimand: str, arms: Iterable[int] | None = None
) -> Contrasts:
    """The average effect of each of ``arms`` (default: all), or its refusal, with balance and overlap."""
    sample = nuisances.sample
    overlap.refuse_separation(sample, nuisances.propensity().values)
    contrasts, cells = {}, None
    for arm in arms or range(1, sample.n_arms):
        if len(sample) > 2 * MOST_ROWS_BOOSTED:
            from elsewise.engines.scores.second_order import Cells

            cells = Cells.learn(nuisances, arm, np.bincount(sample.t))
        contrasts[arm] = ContrastSums.of(nuisances, outcomes, arm, estimand, cells).contrast(sample, arm, estimand)
    return contrasts


@dataclass(frozen=True)
class ContrastSums(Sums):
    """All that one arm's contrast needs of the rows.

    ``totals`` has a column per cluster: its size, then the terms of both means. ``unrecorded`` has, for both arms, the
    mass of the rows that almost never have an outcome and the mass of all.
    """

    totals: Array
    cell_totals: Array | None
    unrecorded: Array
    repairs: Repairs
    balance: BalanceSums
    common: overlap.OverlapSums

    @classmethod
    def of(
        cls, nuisances: Nuisances, outcomes: Array, arm: int, estimand: str, cells: "Cells | None"
    ) -> "ContrastSums":
        sample, rare = nuisances.sample, nuisances.retention() < LEAST_RETENTION
        weights, repairs = design_weights(nuisances, arm, estimand)
        terms = _mean_terms(nuisances, outcomes, weights, arm, estimand)
        return cls(
            sample.cluster_totals(np.vstack([np.ones(len(sample)), terms])),
            cells.totals(nuisances, terms.reshape(2, 4, -1)[:, 1:]) if cells else None,
            np.array([[sample.w @ (rows & rare), sample.w @ rows] for rows in (sample.t == arm, sample.t == 0)]),
            repairs,
            BalanceSums.of(sample, arm, weights),
            overlap.OverlapSums.of(sample, nuisances.propensity().values, arm, estimand),
        )

    def contrast(self, sample: Sample, arm: int, estimand: str) -> Contrast:
        """``sample`` supplies only labels, and the columns that a refusal names."""
        common, refusal = self.common.assess(sample, arm, estimand)
        alike = self.balance.comparability(sample.schema.encoder)
        if refusal := refusal or self._dropout_refusal(sample, arm):
            return Contrast(None, {}, alike, common, refusal)
        n, totals = int(self.totals[0].sum()), self.totals[1:, self.totals[0] > 0]
        treated, control = (_mean(terms, np.arange(totals.shape[1])) for terms in np.split(totals, 2))
        if self.cell_totals is not None:
            treated, control = (
                Solution(mean.value + _second_order(cells), mean.influence)
                for mean, cells in zip((treated, control), self.cell_totals, strict=True)
            )
        notes = self.repairs.notes(sample, arm, estimand)
        estimate = as_estimate(measure(treated - control), sample, arm, estimand, UNCERTAINTY, notes, n)
        return Contrast(estimate, risks(treated, control, n) if sample.schema.binary else {}, alike, common)

    def _dropout_refusal(self, sample: Sample, arm: int) -> str | None:
        for code, (rare, mass) in zip((arm, 0), self.unrecorded, strict=True):
            if rare / mass > overlap.MOST_UNSUPPORTED:
                return (
                    f"{rare / mass:.0%} of arm {sample.schema.treatment.arms[code]!r} are of a kind that almost never "
                    f"has a value of {sample.schema.outcome!r}, so no rows can stand in for them. Restrict the table "
                    "to the kinds of row whose outcome was recorded."
                )
        return None


def slope_contrasts(nuisances: Nuisances, slopes: Array, estimand: str) -> Contrasts:
    """The average slope in a dose, from out-of-fold slopes. "ato" weights rows by how much their dose varies."""
    sample = nuisances.sample
    if estimand not in ("ate", "ato"):
        raise SettingError(f"{sample.schema.treatment.name!r} is a dose, so no group is treated. Use 'ate' or 'ato'.")
    dose, outcome = sample.t - nuisances.mean_dose().values, sample.y - nuisances.mean_outcome().values
    if estimand == "ato":
        solution = solve(dose * outcome, dose**2, sample.w)
    else:
        unsupported = 1 - np.average(overlap.support(nuisances)[1][:, 0], weights=sample.w)
        if unsupported > overlap.MOST_UNSUPPORTED:
            refusal = (
                f"The dose hardly varies among like rows for {unsupported:.0%} of the rows. Set estimand to 'ato'."
            )
            return {1: Contrast(refusal=refusal)}
        leverage = dose / np.maximum(nuisances.dose_variance().values, 0.05 * dose.var())
        solution = weighted_mean(slopes, sample.w) + solve(
            leverage * (outcome - slopes * dose), leverage * dose, sample.w
        )
    return {1: Contrast(as_estimate(measure(solution, sample.cluster), sample, 1, estimand, UNCERTAINTY))}


def outcomes_around(mean: Array, propensity: Array, effects: Array, binary: bool) -> Array:
    """The potential outcomes that have these effects and average to ``mean`` over the arms' chances."""
    control = mean - np.sum(propensity[:, 1:] * effects, axis=1)
    outcomes = np.column_stack([control, control[:, None] + effects])
    if binary:
        # Shifting all arms together keeps the effects, where clipping each would not.
        outcomes += np.maximum(-outcomes.min(axis=1), 0)[:, None] - np.maximum(outcomes.max(axis=1) - 1, 0)[:, None]
        return outcomes.clip(0, 1)
    return outcomes


def effect_fit_fields(
    nuisances: Nuisances, training: RowEffects, estimand: str, outcomes: Array | None = None
) -> dict[str, Any]:
    """The fields of an `EffectFit`, from a method's out-of-fold effects and, if it has them, potential outcomes."""
    sample: Sample = nuisances.sample
    rule, supported = overlap.support(nuisances)
    if not sample.n_arms:
        contrasts = slope_contrasts(nuisances, training.effect[:, 0], estimand)
    else:
        # Only the shared models are unbiased for the levels of a wide category.
        if outcomes is None or sample.schema.encoder.wide_categories:
            propensity = nuisances.propensity().values
            mean = np.sum(propensity * nuisances.outcomes().values, axis=1)
            outcomes = outcomes_around(mean, propensity, training.effect, sample.schema.binary)
        contrasts = doubly_robust_contrasts(nuisances, outcomes, estimand)
    return {"contrasts": contrasts, "support": rule, "training": training, "training_supported": supported}
