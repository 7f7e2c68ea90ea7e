"""One honest tree, pruned by cross-validation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.errors import require_count
from elsewise.core.fit import BalancedFit, EffectFit
from elsewise.core.results import Measure, RowEffects
from elsewise.core.sample import Sample, Schema
from elsewise.engines.learners.folds import random_halves
from elsewise.engines.learners.nuisances import CrossFittedEstimator
from elsewise.engines.scores.doubly_robust import effect_fit_fields, effect_terms
from elsewise.engines.scores.overlap import widest_estimand
from elsewise.engines.scores.solver import measure, solve
from elsewise.engines.trees.rules import RuleTree, rows_on
from elsewise.estimators.forests.tree_search import choose_tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_ESTIMATING_ROWS = 5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CausalTreeFit(EffectFit, BalancedFit):
    """``leaf_effects`` are for the ``leaf_estimand`` population within each leaf."""

    tree: RuleTree
    leaf_effects: tuple[Measure, ...]
    leaf_shares: Array
    leaf_estimand: str

    def rules(self) -> pd.DataFrame:
        """One row per leaf: its rule, its share of the rows, and its effect on rows that had no say in the rules."""
        effects = pd.DataFrame(effect.as_row() for effect in self.leaf_effects)
        leaves = pd.DataFrame({"rule": self.tree.describe(self.schema.modifier_encoder), "share": self.leaf_shares})
        return leaves.join(effects).assign(estimand=self.leaf_estimand)

    def predict_encoded(self, x: Array) -> RowEffects:
        return _row_effects(self.leaf_effects, self.tree.leaves(self.schema.modifier_columns(x)), self.schema)

    def plot(self, arm: Label | None = None) -> "Figure":
        """The tree, with each leaf's effect."""
        labels = [
            f"{m.in_words()}\n{share:.0%} of rows" for m, share in zip(self.leaf_effects, self.leaf_shares, strict=True)
        ]
        return self.tree.draw(self.schema.modifier_encoder, labels)

    def __repr__(self) -> str:
        rules = zip(self.rules().rule, self.leaf_effects, strict=True)
        return "\n".join([super().__repr__(), *(f"{rule}: {effect.in_words()}" for rule, effect in rules)])


@dataclass(frozen=True, kw_only=True)
class CausalTree(CrossFittedEstimator[CausalTreeFit]):
    """Subgroups with different effects, as rules. Half of the rows choose the rules; the other half estimate them.

    Splits maximise the variance of the leaves' effects, less the variance of estimating them. Leaves are weighted by
    inverse propensities and adjusted by the outcome model, so the tree also serves observational data.

    Parameters
    ----------
    max_depth : int, default 4
    min_leaf : int, default 25
        Rows of each arm in every leaf, among the half that chooses the rules.
    estimand, outcome_model, propensity_model, folds, random_state, n_jobs
        As for `AIPW`. The leaves' effects are for the widest population that overlap supports.

    Assumptions
    -----------
    Those of `AIPW`. Each interval is for its leaf's average, and is valid although the leaf was searched for. Another
    sample may give other rules.

    References
    ----------
    Athey and Imbens (2016), PNAS 113(27).

    Examples
    --------
    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import CausalTree
    >>> rng = np.random.default_rng(0)
    >>> age, drug = rng.integers(20, 80, 2000), rng.random(2000) < 0.5
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 3 * drug * (age > 50) + rng.normal(size=2000)})
    >>> fit = CausalTree(max_depth=1).fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> {leaf.rule: round(leaf.effect) for leaf in fit.rules().itertuples()}
    {'age <= 50': 0, 'age > 50': 3}
    """

    max_depth: int = 4
    min_leaf: int = 25
    estimand: str = "ate"

    def _check_settings(self) -> None:
        require_count("max_depth", self.max_depth)
        require_count("min_leaf", self.min_leaf, 2)

    def _fit(self, sample: Sample) -> CausalTreeFit:
        nuisances, choosing, x = self.nuisances(sample), random_halves(sample, self.random_state), sample.modifiers()
        estimand = widest_estimand(nuisances, 1)
        # The choosing half gets models of its own, so that the other half's outcomes cannot reach the splits.
        tree = choose_tree(self.nuisances(sample.take(choosing)), self.max_depth, self.min_leaf, estimand)
        terms, effects = effect_terms(nuisances, 1, estimand), []
        for path in tree.paths():
            # A leaf that lacks an arm among the estimating rows takes its nearest ancestor's estimate.
            for depth in range(len(path), -1, -1):
                rows = ~choosing & rows_on(path[:depth], x)
                sizes = [len(np.unique(sample.cluster[rows & (sample.t == arm)])) for arm in (0, 1)]
                if min(sizes) >= FEWEST_ESTIMATING_ROWS:
                    break
            effects.append(measure(solve(*terms, sample.w * rows), sample.cluster))
        leaves = tree.leaves(x)
        return CausalTreeFit(
            origin=self._origin(sample),
            tree=tree,
            leaf_effects=tuple(effects),
            leaf_shares=np.bincount(leaves, sample.w, len(effects)) / sample.w.sum(),
            leaf_estimand=estimand,
            **effect_fit_fields(nuisances, _row_effects(tuple(effects), leaves, sample.schema), self.estimand),
        )


def _row_effects(effects: tuple[Measure, ...], leaves: Array, schema: Schema) -> RowEffects:
    table, limit = np.array([[m.value, m.low, m.high] for m in effects]), schema.largest_effect
    return RowEffects(*table.clip(-limit, limit).T[:, leaves, None])
