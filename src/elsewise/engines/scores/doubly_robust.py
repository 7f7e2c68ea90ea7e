"""Doubly robust averages, from any out-of-fold predictions of the potential outcomes."""

from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.balance import comparability
from elsewise.core.errors import SettingError
from elsewise.core.fit import Contrasts
from elsewise.core.results import Contrast, RowEffects
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.solver import Solution, as_estimate, measure, risk_measures, solve, weighted_mean

UNCERTAINTY = "influence function of doubly robust scores"
LEAST_RETENTION = 0.02


def design_weights(nuisances: Nuisances, arm: int, estimand: str) -> tuple[Array, tuple[str, ...]]:
    """Sampling, inverse-propensity and dropout weights multiplied together, and notes on any that were bounded."""
    sample, retention = nuisances.sample, nuisances.retention()
    weights, bounded = overlap.inverse_weights(sample, nuisances.propensity().values, arm, estimand)
    notes = list(bounded)
    if not sample.observed.all():
        notes.append(
            f"{sample.dropout_counts()}. Like rows were weighted to stand in for them, which assumes that the "
            "covariates and the arm explain who is missing."
        )
    if n_rare := np.sum(retention[sample.observed] < LEAST_RETENTION):
        notes.append(f"{n_rare:,} rows had a chance of an outcome below {LEAST_RETENTION}, and were raised to it.")
    return sample.w * weights * sample.observed / np.maximum(retention, LEAST_RETENTION), tuple(notes)


def arm_means(nuisances: Nuisances, outcomes: Array, arm: int, estimand: str) -> tuple[Solution, Solution]:
    """The population's mean outcome under ``arm`` and under the control.

    The weights on the residuals are normalised, so that one extreme weight cannot carry a mean beyond the data.
    """
    sample = nuisances.sample
    members = sample.w * overlap.membership(sample.t, nuisances.propensity().values, arm, estimand)
    weights = design_weights(nuisances, arm, estimand)[0]

    def mean(code: int) -> Solution:
        own = weights * (sample.t == code)
        correction = weighted_mean(sample.y - outcomes[:, code], own)
        # A heavy cluster pulls the mean towards itself and hides its own error. This is the jackknife's repair.
        leverage = (np.bincount(sample.cluster, own) / own.sum()).clip(max=0.5)[sample.cluster]
        return weighted_mean(outcomes[:, code], members) + Solution(
            correction.value, correction.influence / (1 - leverage)
        )

    return mean(arm), mean(0)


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


def doubly_robust_contrasts(nuisances: Nuisances, outcomes: Array, estimand: str) -> Contrasts:
    """Each arm's average effect, or its refusal, with balance and overlap."""
    sample, propensity = nuisances.sample, nuisances.propensity().values
    overlap.refuse_separation(sample, propensity)
    contrasts = {}
    for arm in range(1, sample.n_arms):
        weights, notes = design_weights(nuisances, arm, estimand)
        common, refusal = overlap.assess(sample, propensity, arm, estimand)
        refusal = refusal or _dropout_refusal(nuisances, arm)
        alike = comparability(sample, arm, weights)
        if refusal:
            contrasts[arm] = Contrast(None, {}, alike, common, refusal)
            continue
        treated, control = arm_means(nuisances, outcomes, arm, estimand)
        estimate = as_estimate(measure(treated - control, sample.cluster), sample, arm, estimand, UNCERTAINTY, notes)
        contrasts[arm] = Contrast(estimate, risk_measures(treated, control, sample), alike, common)
    return contrasts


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
        if outcomes is None:
            propensity = nuisances.propensity().values
            mean = np.sum(propensity * nuisances.outcomes().values, axis=1)
            outcomes = outcomes_around(mean, propensity, training.effect, sample.schema.binary)
        contrasts = doubly_robust_contrasts(nuisances, outcomes, estimand)
    return {"contrasts": contrasts, "support": rule, "training": training, "training_supported": supported}


def _dropout_refusal(nuisances: Nuisances, arm: int) -> str | None:
    sample = nuisances.sample
    for code in (arm, 0):
        rows = sample.t == code
        share = np.average(nuisances.retention()[rows] < LEAST_RETENTION, weights=sample.w[rows])
        if share > overlap.MOST_UNSUPPORTED:
            return (
                f"{share:.0%} of arm {sample.schema.treatment.arms[code]!r} are of a kind that almost never has a "
                f"value of {sample.schema.outcome!r}, so no rows can stand in for them. Restrict the table to the "
                "kinds of row whose outcome was recorded."
            )
    return None
