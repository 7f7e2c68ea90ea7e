"""Wager and Athey's two forests, which average each tree's difference in means."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample
from elsewise.engines.scores.overlap import support
from elsewise.engines.trees import growth, traversal
from elsewise.engines.trees.forest import Grower, TreeRows, plant
from elsewise.estimators.forests.base import ForestEstimator, ForestFit

ARM_ROWS_PER_LEAF_ROW = 2_500


@dataclass(frozen=True, kw_only=True)
class _ArmForest(ForestEstimator[ForestFit]):
    centred: bool = True
    splits_see_outcomes: ClassVar[bool]

    @abstractmethod
    def _tree(self, splitting: TreeRows, filling: TreeRows, grow: Grower, min_leaf: int) -> tuple[Array, TreeRows]:
        """The tree, and the rows that estimate its leaves."""

    def _fit(self, sample: Sample) -> ForestFit:
        nuisances, schema = self.nuisances(sample), sample.schema
        support(nuisances)
        y = sample.y - nuisances.outcomes().values.mean(axis=1) if self.centred else sample.y
        min_leaf = self.min_leaf or -(-int(np.bincount(sample.t).min()) // ARM_ROWS_PER_LEAF_ROW)

        def recipe(splitting: TreeRows, filling: TreeRows, grow: Grower) -> tuple[Array, Array]:
            nodes, estimating = self._tree(splitting, filling, grow, min_leaf)
            return nodes, _leaf_differences(traversal.fill_leaves(nodes, *estimating))

        forest = plant(
            sample.modifiers(),
            schema.modifier_encoder,
            np.column_stack([sample.t, (y - y.mean()) / sample.y.std()]),
            sample.w,
            sample.cluster,
            recipe,
            np.array([sample.y.std()]),
            n_trees=self.n_trees,
            random_state=self.random_state,
            n_ordering=None if self.splits_see_outcomes else 1,
        )
        return ForestFit(**self._fields(nuisances, forest))


@dataclass(frozen=True, kw_only=True)
class DoubleSampleForest(_ArmForest):
    """Trees that choose splits on one quarter of the rows, to spread the effects most, and estimate on another.

    Parameters
    ----------
    n_trees, estimand, outcome_model, propensity_model, folds, random_state, n_jobs
        As for `CausalForest`.
    min_leaf : int, optional
        Estimating rows of each arm in every leaf. Default: 1 for every 2,500 rows of the smaller arm.
    centred : bool, default True
        Subtract the cross-fitted mean of the two potential outcomes first. False is the published method, whose
        per-row effects keep whatever confounding the leaves do not remove.

    Assumptions
    -----------
    Those of `AIPW`. Per-row intervals come from little bags, in place of the paper's infinitesimal jackknife, which
    needs about as many trees as rows.

    References
    ----------
    Wager and Athey (2018), JASA 113(523), procedure 1.

    Examples
    --------
    >>> from elsewise.datasets import wager_athey
    >>> from elsewise.estimators import DoubleSampleForest
    >>> simulated = wager_athey("heterogeneous", n=2000, n_covariates=2)
    >>> effects = DoubleSampleForest(n_trees=200).fit(simulated.data()).effects()
    >>> bool(effects.effect.corr(simulated.truth.effect) > 0.9)
    True
    """

    splits_see_outcomes = True

    def _tree(self, splitting: TreeRows, filling: TreeRows, grow: Grower, min_leaf: int) -> tuple[Array, TreeRows]:
        # The filling rows set the leaves' minimum sizes, and have no weight, so their outcomes have no say.
        both = _joined(splitting, filling)
        both.z[: len(splitting.w), 0] = both.w[len(splitting.w) :] = 0
        return grow(both, growth.EFFECTS, min_leaf), filling


@dataclass(frozen=True, kw_only=True)
class PropensityForest(_ArmForest):
    """Trees that classify the treatment, so that rows in a leaf had alike chances of it. Outcomes only fill the leaves.

    Parameters
    ----------
    n_trees, min_leaf, centred, estimand, outcome_model, propensity_model, folds, random_state, n_jobs
        As for `DoubleSampleForest`.

    Assumptions
    -----------
    Those of `AIPW`. It finds variation in the effect only along covariates that also drive treatment.

    References
    ----------
    Wager and Athey (2018), JASA 113(523), procedure 2.

    Examples
    --------
    The design has confounding and no effect.

    >>> from elsewise.datasets import wager_athey
    >>> from elsewise.estimators import PropensityForest
    >>> effects = PropensityForest(n_trees=200).fit(wager_athey("confounded", n=2000, n_covariates=2).data()).effects()
    >>> bool(abs(effects.effect.mean()) < 0.15)
    True
    """

    splits_see_outcomes = False

    def _tree(self, splitting: TreeRows, filling: TreeRows, grow: Grower, min_leaf: int) -> tuple[Array, TreeRows]:
        both = _joined(splitting, filling)
        return grow(both, growth.PURITY, min_leaf), both


def _joined(first: TreeRows, second: TreeRows) -> TreeRows:
    return TreeRows(*map(np.concatenate, zip(first, second, strict=True)))


def _leaf_differences(moments: Array) -> Array:
    """Each leaf as a regression leaf (1, difference in means), or as nothing if it lacks an arm."""
    weight, treated, total, _, treated_total = moments.T.astype(float)
    usable = np.minimum(treated, weight - treated) > 1e-6 * weight
    with np.errstate(divide="ignore", invalid="ignore"):
        difference = treated_total / treated - (total - treated_total) / (weight - treated)
    return np.column_stack([usable, np.where(usable, difference, 0)]).astype(np.float32)
