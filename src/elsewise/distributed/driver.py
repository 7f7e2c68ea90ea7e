"""What the driver does: fit models on the sample, have the workers tally every row, and put the study together."""

from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.catalogue import find_class
from elsewise.core.data import CausalData
from elsewise.core.errors import SettingError
from elsewise.core.estimator import Estimator
from elsewise.core.fit import BalancedFit, Contrasts, Fit, Origin
from elsewise.core.results import Contrast
from elsewise.core.sample import Schema
from elsewise.core.storage import Deferred
from elsewise.core.threads import progress
from elsewise.distributed.pilot import Pilot
from elsewise.distributed.survey import SurveyedTable
from elsewise.distributed.tally import Folding, Plan, Tally, tally
from elsewise.engines.learners.folds import default_fold_count
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.second_order import Cells
from elsewise.engines.trees.forest import Forest
from elsewise.engines.trees.refill import Skeleton, refilled
from elsewise.estimators.forests.base import with_intervals
from elsewise.estimators.forests.causal_forest import CausalForest, CausalForestFit
from elsewise.estimators.weighting.aipw import AIPW
from elsewise.estimators.weighting.difference import DifferenceInMeans, difference
from elsewise.evaluation.policy import PolicyTree
from elsewise.evaluation.refutation import refute
from elsewise.study import planning
from elsewise.study.analysis import TREES
from elsewise.study.findings import Findings, examine, if_possible, variation
from elsewise.study.result import Study


def check_method(method: str | Estimator | None, shared: dict) -> None:
    estimator = find_class(method or "AIPW")(**shared) if isinstance(method, str | None) else method
    if not isinstance(estimator, AIPW | CausalForest):
        raise SettingError(f"On a cluster, method is AIPW or CausalForest, not {type(estimator).__name__}.")


class Driver:
    """``estimators`` is one method, set for each population to try in turn."""

    def __init__(self, table: SurveyedTable, pilot: Pilot, estimators: list[Any], shared: dict) -> None:
        self.table, self.pilot, self.shared = table, pilot, shared
        method, sample = estimators[0], pilot.sample
        self.data = CausalData.from_sample(sample)
        method.check(self.data)
        self.folding = Folding.learn(pilot.units, method.folds or default_fold_count(len(sample)))
        self.nuisances = method.nuisances(sample).use_folds(self.folding.folds(pilot.units))
        self.support, self.arms = overlap.support(self.nuisances)[0], sample.schema.treatment.compared
        # Each population costs the workers time, so those past the first that is clearly supported are not tried.
        enough = (place for place, each in enumerate(estimators, 1) if self._clearly_supported(each.estimand))
        self.estimators = estimators[: next(enough, None)]
        self.grower = method if isinstance(method, CausalForest) else CausalForest(n_trees=TREES, **shared)

    def study(self, search: PolicyTree | None) -> Study:
        found = {arm: variation(self.data, arm, self.shared) for arm in progress(self.arms, "Looking for variation")}
        varies = any(each.varies for each in found.values())
        forest = self._grow() if varies or self.grower in self.estimators else None
        plan = self._plan(planning.searches_to_try(search, varies) if search else [], forest)
        sums = reduce(add, self.table.map(tally, plan, "Scoring every row"))
        schema = self._whole_schema(sums)
        estimator, fit, narrowed = planning.widest_supported(
            (each, self._fit(each, schema, sums)) for each in self.estimators
        )
        naive, trial = self._naive(schema, sums), CausalData.from_sample(self.pilot.trial)
        row_model = self._row_model(
            fit, forest and refilled(forest, sums.leaves, trial.sample.modifiers(), self.pilot.trial_units)
        )
        findings = {arm: self._examine(found[arm], arm, trial, fit, naive, row_model) for arm in self.arms}
        policies = [each.conclude(schema, rule, sums.rules[place]) for place, (each, rule) in enumerate(plan.rules)]
        if forest and (grown := row_model.get()):
            # The sample's rows are not the caller's, so no result for them is kept.
            bare = replace(grown, origin=replace(grown.origin, sample=None), training=None)
            fit, row_model = replace(bare, origin=fit.origin) if isinstance(estimator, CausalForest) else fit, bare
        return Study(
            fit=fit,
            naive=naive,
            narrowed=narrowed,
            row_model=row_model,
            findings=findings,
            checks=if_possible(refute, estimator, trial),
            n_checked=len(trial) if len(trial) < self.table.survey.n_rows else None,
            better=search.better if search else None,
            policy=planning.first_sound(policies) if policies else None,
        )

    def _clearly_supported(self, estimand: str) -> bool:
        chances = self.nuisances.propensity().values
        shares = (overlap.assess(self.pilot.sample, chances, arm, estimand)[0].unsupported for arm in self.arms)
        return max(shares) < overlap.MOST_UNSUPPORTED / 2

    def _grow(self) -> Forest:
        return self.grower.grow(self.nuisances, self.pilot.units)

    def _plan(self, searches: list[PolicyTree], forest: Forest | None) -> Plan:
        nuisances, pilot = self.nuisances, self.pilot
        return Plan(
            schema=pilot.sample.schema,
            arm_shares=pilot.sample.arm_shares,
            seed=self.shared["random_state"],
            folding=self.folding,
            propensity=nuisances.propensity().model,
            outcomes=nuisances.outcomes().model,
            retention=nuisances.retention_fit().model,
            estimands=[each.estimand for each in self.estimators],
            cells={arm: None if pilot.is_whole else Cells.learn(nuisances, arm, pilot.arm_sizes) for arm in self.arms},
            rules=[(each, each.choose(nuisances, self.folding.choosing(pilot.units))) for each in searches],
            forest=Skeleton.of(forest, self.grower.random_state) if forest else None,
        )

    def _whole_schema(self, sums: Tally) -> Schema:
        """The sample's schema, with the whole table's counts."""
        schema, counts = self.pilot.sample.schema, np.asarray(sums.n_missing).tolist()
        columns = (replace(column, n_missing=n) for column, n in zip(schema.encoder.columns, counts, strict=True))
        counted = replace(schema.encoder, columns=tuple(columns))
        notes = self.pilot.preparation.all_notes(dict(sorted(sums.left_out.items())), counted)
        if not self.pilot.is_whole:
            notes += (
                f"The models, the search for variation and the choice of a rule used a sample of {len(self.data):,} "
                "rows. The effect, balance, overlap and the rule's value come from the whole table.",
            )
        return replace(schema, n_given=sums.n_given, notes=notes)

    def _fit(self, estimator: Any, schema: Schema, sums: Tally) -> Fit:
        sample, estimand = self.pilot.sample, estimator.estimand
        contrasts = {arm: sums.contrasts[estimand, arm].contrast(sample, arm, estimand) for arm in self.arms}
        return BalancedFit(origin=_origin(estimator, schema), contrasts=_relabelled(contrasts, schema))

    def _naive(self, schema: Schema, sums: Tally) -> Fit:
        totals = np.asarray(sums.arms)
        contrasts = {arm: difference(totals[arm], totals[0], self.pilot.sample, arm) for arm in self.arms}
        return Fit(origin=_origin(DifferenceInMeans(), schema), contrasts=_relabelled(contrasts, schema))

    def _row_model(self, fit: Fit, forest: Forest | None) -> Any:
        """Where nothing called for a forest, one is grown on first use, from the sample alone."""
        if not fit.schema.modifiers:
            return Deferred(type(None))
        fields = {
            "origin": _origin(self.grower, fit.schema),
            "contrasts": fit.contrasts,
            "support": self.support,
            "centring": (self.nuisances.outcomes().model, self.nuisances.propensity().model),
        }
        if forest is None:
            return Deferred(partial(_sample_forest, self.grower, self.nuisances, self.pilot.units, fields))
        rows, units = self.pilot.trial, self.pilot.trial_units
        fields |= {
            "origin": replace(fields["origin"], sample=rows),
            "training": with_intervals(*forest.predict(rows.modifiers(), units), fit.schema),
            "training_supported": self.support.supported(rows.x),
        }
        return Deferred(partial(CausalForestFit, forest=forest, **fields))

    def _examine(self, found: Findings, arm: int, trial: CausalData, fit: Fit, naive: Fit, row_model: Any) -> Findings:
        with_rows = replace(fit, origin=replace(fit.origin, sample=self.pilot.sample))
        found = examine(found, self.data, trial, arm, with_rows, naive, row_model, self.shared)
        if not (hidden := found.sensitivity):
            return found
        # The bounds' shape comes from the sample, and their precision from the table.
        se = fit.estimate(fit.schema.treatment.arms[arm]).se or 0.0
        return replace(
            found, sensitivity=replace(hidden, covariance=hidden.covariance * se**2 / hidden.covariance[0, 0])
        )


def _origin(estimator: Estimator, schema: Schema) -> Any:
    return Origin(estimator.card.name, estimator.get_params(), schema)


def _relabelled(contrasts: Contrasts, schema: Schema) -> Contrasts:
    """Without the sample's count of clusters, which is not the table's."""

    def relabel(contrast: Contrast) -> Contrast:
        if contrast.estimate is None or "cluster" not in schema.roles:
            return contrast
        how = f"{contrast.estimate.uncertainty.split(', ')[0]}, clustered by {schema.roles['cluster'][0]}"
        return replace(contrast, estimate=replace(contrast.estimate, uncertainty=how))

    return {arm: relabel(contrast) for arm, contrast in contrasts.items()}


def _sample_forest(grower: CausalForest, nuisances: Nuisances, units: Array, fields: dict) -> CausalForestFit:
    return CausalForestFit(forest=grower.grow(nuisances, units), **fields)
