"""The models that `AutoEffect` weighs. Each comes with its predictions for the training rows, made out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample, Schema
from elsewise.core.storage import Stored
from elsewise.core.threads import parallel_map
from elsewise.engines.learners.nuisances import Nuisances, OutcomeModel
from elsewise.engines.scores.posterior import in_blocks
from elsewise.engines.scores.solver import spread, weighted_mean
from elsewise.engines.trees.forest import Forest, grow_forest
from elsewise.estimators.bart import rounds
from elsewise.estimators.bart.bcf import causal_terms
from elsewise.estimators.bart.chain import Chain, Term, TreeModel
from elsewise.estimators.bart.draws import Splits, TreeDraws
from elsewise.estimators.ensemble.regression import fit_regression
from elsewise.estimators.metalearners.base import EffectModel, regress_effects
from elsewise.estimators.metalearners.plug_in import gaps

DRAWS_PER_CHAIN = 30
MOST_COLUMNS_CURVED = 10
FOREST_TREES = 500
LARGEST_KURTOSIS = 6
# Past this many rows, the sampled trees and the regressions cost far more than they add.
MOST_ROWS_SAMPLED = 100_000
# Each arm has trees of its own, so past this many arms that limit falls in proportion.
MOST_ARMS_AT_FULL_SIZE = 5
# The default learner calibrates itself on its held-out predictions, which in a small table flatters their loss.
FEWEST_ROWS_BOOSTED = 10_000


class Predictor(Protocol):
    def predict(self, x: Array, levels: bool = True) -> tuple[Array, Array]:
        """Outcomes in a column per arm, and each effect's variance (NaN if unknown).

        Without ``levels``, and from a model of the effects alone, only the outcomes' differences are right.
        """


class Candidate(NamedTuple):
    model: Predictor
    outcomes: Array
    variances: Array

    @property
    def effects(self) -> Array:
        return gaps(self.outcomes)


@dataclass(frozen=True)
class TreeMeans(Stored):
    """The posterior means and variances of sums of trees."""

    draws: TreeDraws

    def predict(self, x: Array, levels: bool = True) -> tuple[Array, Array]:
        n_arms = self.draws.loadings.shape[2]

        def summarise(block: slice) -> tuple[Array, Array]:
            drawn = self.draws.draw(x[block], range(n_arms), levels)
            return drawn.mean(axis=1).T, (drawn[1:] - drawn[:1]).var(axis=1).T

        outcomes, variances = zip(*in_blocks(summarise, len(x), None, n_arms), strict=True)
        return np.vstack(outcomes), np.vstack(variances)


@dataclass(frozen=True)
class BoostedOutcomes(Stored):
    outcomes: OutcomeModel

    def predict(self, x: Array, levels: bool = True) -> tuple[Array, Array]:
        outcomes = self.outcomes.predict(x)
        return outcomes, np.nan * outcomes[:, 1:]


@dataclass(frozen=True)
class RegressedEffects(Stored):
    effects: EffectModel

    def predict(self, x: Array, levels: bool = True) -> tuple[Array, Array]:
        return _from_effects(self.effects.predict(x), np.nan)


@dataclass(frozen=True)
class ForestEffects(Stored):
    forest: Forest
    schema: Schema

    def predict(self, x: Array, levels: bool = True) -> tuple[Array, Array]:
        return _from_effects(*self.forest.predict(self.schema.modifier_columns(x)))


@dataclass(frozen=True)
class ConstantEffects(Stored):
    effects: Array
    variances: Array

    def predict(self, x: Array, levels: bool = True) -> tuple[Array, Array]:
        return _from_effects(np.tile(self.effects, (len(x), 1)), self.variances)


def outcome_candidates(nuisances: Nuisances, n_trees: int, n_burn: int | None) -> dict[str, Candidate]:
    """Models of the outcome under each arm, on every covariate."""
    sample, folds, boosted = nuisances.sample, nuisances.folds, nuisances.outcomes()
    name = "boosting" if nuisances.outcome_model is None else "outcome_model"
    found = {name: Candidate(BoostedOutcomes(boosted.model), boosted.values, np.nan * boosted.values[:, 1:])}
    if len(sample) > MOST_ROWS_SAMPLED * min(MOST_ARMS_AT_FULL_SIZE / sample.n_arms, 1):
        return found
    if nuisances.outcome_model is None and len(sample) < FEWEST_ROWS_BOOSTED:
        found = {}
    residuals = sample.y - boosted.values[np.arange(len(sample)), sample.t]
    w = _evidence_weights(sample, residuals)
    # More rows make a sharper posterior, which takes longer to find, until time matters more.
    n_burn = int(max(min(len(sample) / 2.5, 1e7 / len(sample)), 400)) if n_burn is None else n_burn
    splits, codes = Splits.learn(sample, nuisances.propensity())
    columns = (splits.sources < sample.x.shape[1]) | splits.of_treatment
    models = {
        "BART": [Term(n_trees, columns, 1.0, adaptive=True, sparse=True)],
        "BCF": causal_terms(splits, sample, n_trees, max(n_trees // 3, 1), sparse=True),
    }
    if not sample.schema.binary and np.mean(residuals**4) > LARGEST_KURTOSIS * np.mean(residuals**2) ** 2:
        # It fits the bulk and not the mean, so where the tails are one-sided the held-out error will reject it.
        models["robust BCF"] = models["BCF"]
    usage = np.zeros((folds.max() + 1, sample.x.shape[1]))
    for k, (name, terms) in enumerate(models.items()):
        model = TreeModel(sample, splits, codes, terms, robust=name == "robust BCF")
        found[name], counts = _tree_candidate(model, w, folds, n_burn, [nuisances.random_state, k])
        usage += counts
    return found | {
        "baseline risk": _regression_candidate(sample, w, folds, None, departures=0.0),
        "linear": _regression_candidate(sample, w, folds, None, departures=1.0),
        "smooth baseline": _regression_candidate(sample, w, folds, usage, departures=0.0),
        # Among so many terms, some would earn a departure by chance under the usual prior.
        "smooth": _regression_candidate(sample, w, folds, usage, departures=0.25),
    }


def effect_candidates(nuisances: Nuisances, outcomes: Array, scores: Array, focus: Array) -> dict[str, Candidate]:
    """Models of the effects alone, on the modifiers. ``focus`` is how much each doubly robust score counts."""
    sample, folds, propensity = nuisances.sample, nuisances.folds, nuisances.propensity().values
    x, encoder, seed = sample.modifiers(), sample.schema.modifier_encoder, nuisances.random_state
    t = (sample.t[:, None] == np.arange(1, sample.n_arms)) - propensity[:, 1:]
    y = sample.y - np.sum(outcomes * propensity, axis=1)
    forest = grow_forest(x, encoder, t, y, sample.w, sample.cluster, n_trees=FOREST_TREES, random_state=seed)
    w = sample.w[:, None] * focus
    means = [weighted_mean(column, weights) for column, weights in zip(scores.T, w.T, strict=True)]
    variances = np.array([spread(mean.influence, sample.cluster)[0] ** 2 for mean in means])
    others = np.array([np.average(scores[folds != k], 0, w[folds != k]) for k in range(folds.max() + 1)])
    constant = ConstantEffects(np.array([mean.value for mean in means]), variances)
    found = {
        "forest": Candidate(ForestEffects(forest, sample.schema), *_from_effects(*forest.predict(x, sample.cluster))),
        "constant": Candidate(constant, *_from_effects(others[folds], variances)),
        "no effect": Candidate(ConstantEffects(0 * variances, variances), *_from_effects(0 * scores, variances)),
    }
    if len(sample) >= FEWEST_ROWS_BOOSTED or x.shape[1] < sample.x.shape[1]:
        regressed = regress_effects(nuisances, scores, focus)
        found["DR-learner"] = Candidate(RegressedEffects(regressed.model), *_from_effects(regressed.values, np.nan))
    return found


def _from_effects(effects: Array, variances: Array | float) -> tuple[Array, Array]:
    return np.column_stack([np.zeros(len(effects)), effects]), np.broadcast_to(variances, effects.shape)


def _evidence_weights(sample: Sample, residuals: Array) -> Array:
    """The weights, scaled to sum to what the rows are worth as independent ones, given unequal weights and clusters."""
    worth = sample.w @ residuals**2 / (np.sum(np.bincount(sample.cluster, sample.w * residuals) ** 2) or 1)
    return sample.w * np.clip(worth, (sample.cluster.max() + 1) / np.sum(sample.w**2), 1)


def _tree_candidate(model: TreeModel, w: Array, folds: Array, n_burn: int, seed: list[int]) -> tuple[Candidate, Array]:
    """One chain per fold: it samples without the fold, predicts it, and then takes it in and samples for new rows.

    Also returns how often each fold's chain, before it saw the fold, split on each covariate.
    """
    x, spacing = model.sample.x, max(n_burn // (2 * DRAWS_PER_CHAIN), 1)
    chains = [Chain(model, w * (folds != fold), [*seed, fold]) for fold in range(folds.max() + 1)]
    rounds.burn_in(chains, n_burn)
    held_out = [model.draws(snapshots) for snapshots in rounds.collect(chains, DRAWS_PER_CHAIN, spacing)]
    for chain in chains:
        chain.reweight(w)
    rounds.advance(chains, n_burn // 5)
    final = model.draws([snapshot for own in rounds.collect(chains, DRAWS_PER_CHAIN, spacing) for snapshot in own])
    predicted = [TreeMeans(draws).predict(x[folds == fold]) for fold, draws in enumerate(held_out)]
    usage = np.array([draws.usage()[: x.shape[1]] for draws in held_out])
    return Candidate(TreeMeans(final), *_in_row_order(predicted, folds)), usage


def _regression_candidate(sample: Sample, w: Array, folds: Array, usage: Array | None, departures: float) -> Candidate:
    """Linear terms of every covariate or, given the trees' ``usage`` by fold, curves in those that they used most."""
    n_folds = folds.max() + 1

    def fit(fold: int) -> Predictor:
        columns = np.arange(sample.x.shape[1])
        if usage is not None:
            counts = usage[fold] if fold < n_folds else np.sum(usage, axis=0)
            columns = np.sort(np.argsort(-counts, kind="stable")[:MOST_COLUMNS_CURVED])
        return fit_regression(sample, w * (folds != fold), folds, columns, usage is not None, departures)

    *by_fold, whole = parallel_map(fit, range(n_folds + 1))
    return Candidate(whole, *_in_row_order([m.predict(sample.x[folds == k]) for k, m in enumerate(by_fold)], folds))


def _in_row_order(by_fold: Sequence[tuple[Array, Array]], folds: Array) -> list[Array]:
    places = np.argsort(np.argsort(folds, kind="stable"))
    return [np.vstack(part)[places] for part in zip(*by_fold, strict=True)]
