"""The generalised random forest for treatment effects."""

from dataclasses import dataclass

from elsewise.core.arrays import Array
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.centred_fit import CentredFit
from elsewise.engines.scores.losses import centred
from elsewise.engines.scores.overlap import support
from elsewise.engines.trees.forest import Forest, grow_forest
from elsewise.estimators.forests.base import ForestEstimator, ForestFit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CausalForestFit(ForestFit, CentredFit):
    """A forest's effects, with outcomes placed around the cross-fitted mean."""


@dataclass(frozen=True, kw_only=True)
class CausalForest(ForestEstimator[CausalForestFit]):
    """An effect and a 95% interval for each row, from an honest generalised random forest.

    Treatment and outcome are first centred on their cross-fitted expectations. Each tree chooses its splits on one
    quarter of the rows and estimates on another. Several arms share one forest; for a dose, effects are slopes.

    Parameters
    ----------
    n_trees : int, default 2000
        Rounded up to an even number. Effects need a few hundred; intervals get tighter with more.
    min_leaf : int, optional
        Each leaf keeps this many splitting rows on each side of the mean treatment. Default: 5, growing with the root
        of the rows from 20,000 to 400,000.
    estimand : {"ate", "att", "atc", "ato"}, default "ate"
        The population of ``estimate()``, which comes from doubly robust scores on the out-of-bag effects.
    outcome_model, propensity_model, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`. A row's interval allows for sampling error but not for smoothing, so it covers less often where
    the effect changes sharply or there are many modifiers. Rows without an outcome are left out of the fit.

    References
    ----------
    Athey, Tibshirani and Wager (2019), Annals of Statistics 47(2).

    Examples
    --------
    The drug adds 2 for the old and nothing for the young.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import CausalForest
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 3000))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug * (age > 0) + age + noise / 4})
    >>> fit = CausalForest(n_trees=200).fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [0, 2]
    """

    def _fit(self, sample: Sample) -> CausalForestFit:
        nuisances = self.nuisances(sample)
        support(nuisances)  # Separated arms should fail before the costly part.
        centring = (nuisances.outcomes().model, nuisances.propensity().model) if sample.n_arms else None
        return CausalForestFit(centring=centring, **self._fields(nuisances, self.grow(nuisances, sample.cluster)))

    def grow(self, nuisances: Nuisances, units: Array) -> Forest:
        """The trees alone, from the rows that have an outcome. Rows that share one of ``units`` are drawn together."""
        sample, (treatments, y) = nuisances.sample, centred(nuisances)
        rows = slice(None) if sample.observed.all() else sample.observed
        return grow_forest(
            sample.modifiers()[rows],
            sample.schema.modifier_encoder,
            treatments[rows],
            y[rows],
            sample.w[rows],
            units[rows],
            n_trees=self.n_trees,
            min_leaf=self.min_leaf,
            random_state=self.random_state,
        )
