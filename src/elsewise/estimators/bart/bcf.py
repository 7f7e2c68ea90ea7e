"""The Bayesian causal forest: separate sums of trees for the outcome and for each effect."""

from dataclasses import dataclass

from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, require_count
from elsewise.core.sample import Sample
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.estimators.bart.chain import Term, TreeModel
from elsewise.estimators.bart.draws import Splits
from elsewise.estimators.bart.sampled import SampledTrees

# Each arm has trees of its own, and each tree holds a byte for every row.
MOST_ROWS_TIMES_ARMS = 1_500_000


@dataclass(frozen=True, kw_only=True)
class BCF(SampledTrees):
    """Posterior effects from trees that are shrunk towards one constant effect.

    One sum of trees models the outcome from the covariates and the estimated propensity, which keeps the prior from
    crediting confounding to the treatment. Each arm's effect has a constant and a sum of much smaller trees. The
    scales of both sums are learned, and so is the coding of the arms. A binary outcome gets a probit.

    Parameters
    ----------
    n_trees, n_effect_trees : int, default 200 and 50
        For the outcome, and for each effect.
    n_burn, n_draws, n_chains, thin, sparse, estimand
        As for `BART`.
    propensity_model, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`, and independent rows with normal noise of one variance. The training rows' effects are their
    posterior, not held out.

    References
    ----------
    Hahn, Murray and Carvalho (2020), Bayesian Analysis 15(3).

    Examples
    --------
    Age confounds an effect of 2 that is the same for all.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import BCF
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 600))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": 2 * drug + 2 * age + noise})
    >>> fit = BCF(n_trees=50).fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> sorted(set(fit.effects().effect.round()))
    [2.0]
    """

    n_effect_trees: int = 50

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_effect_trees", self.n_effect_trees)

    def _checked(self, data: CausalData) -> Sample:
        sample = super()._checked(data)
        if len(sample) * sample.n_arms > MOST_ROWS_TIMES_ARMS:
            raise DataError(
                f"With {sample.n_arms} arms, BCF takes at most {MOST_ROWS_TIMES_ARMS // sample.n_arms:,} rows, and the "
                f"table has {len(sample):,}. Use AIPW or CausalForest, which have no such limit."
            )
        return sample

    def _model(self, nuisances: Nuisances) -> TreeModel:
        sample = nuisances.sample
        splits, codes = Splits.learn(sample, nuisances.propensity())
        terms = causal_terms(splits, sample, self.n_trees, self.n_effect_trees, self.sparse)
        return TreeModel(sample, splits, codes, terms)


def causal_terms(splits: Splits, sample: Sample, n_trees: int, n_effect_trees: int, sparse: bool) -> list[Term]:
    covariates = splits.sources < sample.x.shape[1]
    terms = [Term(n_trees, ~splits.of_treatment, 2.0, adaptive=True, sparse=sparse)]
    for arm in range(1, sample.n_arms):
        # With the constant in a stump of its own, the effect's trees can vanish without taking the effect with them.
        terms.append(Term(1, covariates, 3.0, base=0.0, arm=arm))
        terms.append(
            Term(n_effect_trees, covariates, 1.0, 0.25, 3.0, adaptive=True, sparse=sparse, arm=arm, recoded=True)
        )
    return terms
