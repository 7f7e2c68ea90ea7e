"""The third pass: workers score every row with models that never saw it, and send back sums."""

from dataclasses import dataclass, field

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key, read_labels, require_numbers
from elsewise.core.roles import Roles
from elsewise.core.sample import LeftOut, Sample, Schema
from elsewise.core.sums import Sums
from elsewise.distributed import keys
from elsewise.distributed.cluster import Piece
from elsewise.distributed.pilot import Lots
from elsewise.distributed.survey import Rows
from elsewise.engines.learners.crossfit import Model
from elsewise.engines.learners.nuisances import Fitted, Nuisances, OutcomeModel, PropensityModel
from elsewise.engines.scores.doubly_robust import ContrastSums
from elsewise.engines.scores.losses import centred
from elsewise.engines.scores.second_order import Cells
from elsewise.engines.trees.refill import Skeleton
from elsewise.estimators.weighting.difference import arm_totals
from elsewise.evaluation.policy import PolicyTree, Rule, RuleSums

# Whole clusters are pooled at random in so many groups, whose totals give a standard error good to about 0.6%.
N_GROUPS = 2**14


@dataclass(frozen=True)
class Folding:
    """Cuts the range of the units' keys into folds, and each fold into a half that chooses and one that measures."""

    cuts: Array

    @classmethod
    def learn(cls, units: Array, n_folds: int) -> "Folding":
        distinct = np.unique(units)
        n_bands = 2 * min(n_folds, len(distinct))
        return cls(distinct[np.arange(1, n_bands) * len(distinct) // n_bands])

    def folds(self, units: Array) -> Array:
        return (np.searchsorted(self.cuts, units, side="right") // 2).astype(np.int16)

    def choosing(self, units: Array) -> Array:
        return np.searchsorted(self.cuts, units, side="right") % 2 == 0


@dataclass(frozen=True)
class Plan:
    """All that a worker needs: the models, and what to add up."""

    schema: Schema
    arm_shares: Array
    seed: int
    folding: Folding
    propensity: PropensityModel
    outcomes: OutcomeModel
    retention: Model
    estimands: list[str]
    cells: dict[int, Cells | None]
    rules: list[tuple[PolicyTree, Rule]]
    forest: Skeleton | None


@dataclass(frozen=True)
class Tally(Sums):
    """``contrasts`` are by estimand and arm, and ``rules`` by their place in the plan."""

    n_given: int
    left_out: dict[str, int]
    n_missing: Array | None = None
    contrasts: dict[tuple[str, int], ContrastSums] = field(default_factory=dict)
    arms: Array | None = None
    rules: dict[int, RuleSums] = field(default_factory=dict)
    leaves: Array | None = None


@dataclass(frozen=True, eq=False)
class Batch(Sample):
    """A piece of the table. Its weights are not rescaled, and its clusters are the table's groups of them."""

    table_shares: Array

    @property
    def arm_shares(self) -> Array:
        return self.table_shares

    def cluster_totals(self, values: Array) -> Array:
        return np.array([np.bincount(self.cluster, line, N_GROUPS) for line in values])


@dataclass(frozen=True, kw_only=True)
class Predicted(Nuisances):
    """The plan's models, out of fold, in place of models fitted here."""

    plan: Plan

    def retention_fit(self) -> Fitted[Model]:
        model, sample = self.plan.retention, self.sample
        return self._once(
            "retention", None, lambda: Fitted(model, model.predict(np.column_stack([sample.x, sample.t]), self.folds))
        )

    def _fit_propensity(self) -> Fitted[PropensityModel]:
        return Fitted(self.plan.propensity, self.plan.propensity.predict(self.sample.x, self.folds))

    def _fit_outcomes(self) -> Fitted[OutcomeModel]:
        return Fitted(self.plan.outcomes, self.plan.outcomes.predict(self.sample.x, self.folds))


def tally(piece: Piece, earlier: keys.Hashed | None, roles: Roles, plan: Plan) -> Tally:
    found = Rows(piece, roles)
    n_given, left_out = int(found.preparation.given.sum()), found.preparation.left_out
    if not len(found.rows):
        return Tally(n_given, left_out)
    units = Lots.of(found, earlier, plan.seed).units
    batch = _encode(found, units, plan)
    del found
    nuisances = Predicted(batch, plan=plan).use_folds(plan.folding.folds(units))
    outcomes, choosing = nuisances.outcomes().values, plan.folding.choosing(units)
    return Tally(
        n_given,
        left_out,
        plan.schema.encoder.count_missing(batch.x),
        {
            (estimand, arm): ContrastSums.of(nuisances, outcomes, arm, estimand, cells)
            for estimand in plan.estimands
            for arm, cells in plan.cells.items()
        },
        np.array([arm_totals(batch, arm) for arm in range(batch.n_arms)]),
        {place: search.tally(nuisances, rule, choosing) for place, (search, rule) in enumerate(plan.rules)},
        _leaf_sums(plan.forest, nuisances, units) if plan.forest and batch.observed.any() else None,
    )


def _encode(found: Rows, units: Array, plan: Plan) -> Batch:
    schema, rows = plan.schema, found.rows
    frame = found.frame if len(rows) == len(found.frame) else found.frame.iloc[rows]
    code_of = {label_key(arm): code for code, arm in enumerate(schema.treatment.arms)}
    outcome = frame[found.roles.columns["outcome"][0]]
    if schema.event is None:
        y = require_numbers(outcome, "the outcome")
    else:
        codes, labels = read_labels(outcome)
        y = np.array([*(label_key(label) == label_key(schema.event) for label in labels), np.nan], float)[codes]
    x = schema.encoder.encode(frame).x
    return Batch(
        schema=schema,
        x=x,
        t=np.array([code_of.get(arm, -1) for arm in found.arms])[found.codes],
        y=y,
        w=found.w,
        cluster=(keys.mixed(units.view(np.uint64), 1) % np.uint64(N_GROUPS)).astype(int),
        extras={},
        position=rows,
        index=found.frame.index,
        left_out=LeftOut(rows[:0], x[:0], np.zeros(0, bool)),
        table_shares=plan.arm_shares,
    )


def _leaf_sums(forest: Skeleton, nuisances: Nuisances, units: Array) -> Array:
    sample = nuisances.sample
    rows = slice(None) if sample.observed.all() else sample.observed
    return forest.leaf_sums(
        sample.modifiers()[rows], np.column_stack(centred(nuisances))[rows], sample.w[rows], units[rows]
    )
