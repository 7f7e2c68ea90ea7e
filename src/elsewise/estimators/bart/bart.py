"""Bayesian additive regression trees, with the treatment as one more column."""

from dataclasses import dataclass

import numpy as np

from elsewise.engines.learners.nuisances import Nuisances
from elsewise.estimators.bart.chain import Term, TreeModel
from elsewise.estimators.bart.draws import Splits
from elsewise.estimators.bart.sampled import SampledTrees


@dataclass(frozen=True, kw_only=True)
class BART(SampledTrees):
    """Posterior effects from one sum of small trees in the covariates and the treatment.

    A binary outcome gets a probit. For a dose, a row's effect is its slope across the doses that like rows received,
    and ``response`` gives the curve. ``diagnostics()`` shows whether the chains agree.

    Parameters
    ----------
    n_trees : int, default 200
    n_burn, n_draws, n_chains, thin : int, default 1000, 250, 4 and 4
        Each chain discards ``n_burn`` sweeps, and then keeps ``n_draws`` draws, ``thin`` sweeps apart.
    sparse : bool, default False
        Learn which columns matter, through a Dirichlet prior. Use it where most of many columns are noise.
    estimand : {"ate", "att", "atc", "ato"}, default "ate"
    propensity_model : scikit-learn learner, optional
        Used only to judge overlap.
    random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`, and independent rows with normal noise of one variance. The prior shrinks confounders and effects
    alike, so strong confounding biases the effect: `BCF` resists that. The training rows' effects are their posterior,
    not held out.

    References
    ----------
    Chipman, George and McCulloch (2010), Annals of Applied Statistics 4(1). Hill (2011), JCGS 20(1).
    Linero (2018), JASA 113(522).

    Examples
    --------
    The drug adds 2 for the old and nothing for the young.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import BART
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 600))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug * (age > 0) + age + noise / 4})
    >>> fit = BART(n_trees=50).fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [0, 2]
    """

    def _model(self, nuisances: Nuisances) -> TreeModel:
        sample = nuisances.sample
        splits, codes = Splits.learn(sample, None)
        # Two prior standard deviations span the outcome's range, or probits from -3 to 3.
        scale = 1.5 if sample.schema.binary else np.ptp(sample.y) / sample.y.std() / 4
        term = Term(self.n_trees, np.ones(codes.shape[1], bool), scale, sparse=self.sparse)
        return TreeModel(sample, splits, codes, [term])
