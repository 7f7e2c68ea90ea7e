"""Meta-learners whose targets are insensitive to small errors in the outcome and treatment models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from elsewise.engines.learners.nuisances import Fitted, Nuisances
from elsewise.engines.scores.losses import centred, effect_scores
from elsewise.estimators.metalearners.base import EffectModel, MetaLearner, regress_effects


@dataclass(frozen=True, kw_only=True)
class RLearner(MetaLearner):
    """Effects that best explain the outcome's residual from the treatment's residual.

    Each arm is compared with the control on the rows of those two. For a dose, effects are slopes.

    Parameters
    ----------
    effect_model : scikit-learn regressor, optional
        Regresses the effects on the modifiers. It must take ``sample_weight``.
        Default: the blend that `AIPW` uses.
    outcome_model, propensity_model, estimand, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`, with a good model of the treatment. Rows count by their overlap, so with a subset of modifiers the
    effect is an overlap-weighted average over the other covariates. Rows have no intervals.

    References
    ----------
    Nie and Wager (2021), Biometrika 108(2).

    Examples
    --------
    The drug adds 2 on average, and more for the old.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import RLearner
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 800))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": drug * (2 + age) + age + noise / 2})
    >>> fit = RLearner().fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [1, 3]
    """

    effect_model: Any = None

    def _effects(self, nuisances: Nuisances, outcomes: Any) -> Fitted[EffectModel]:
        sample = nuisances.sample
        if sample.n_arms:
            arms, chances, means = sample.t[:, None], nuisances.propensity().values, outcomes.values
            treated, share = arms == np.arange(1, sample.n_arms), chances[:, 1:] / (chances[:, 1:] + chances[:, :1])
            t = (treated - share) * (treated | (arms == 0))
            y = sample.y[:, None] - share * means[:, 1:] - (1 - share) * means[:, :1]
        else:
            t, y = centred(nuisances)
            y, t = y[:, None] / t.std(), t / t.std()
        # Weighted least squares on the ratio is the R-loss. A row whose ratio would explode has no weight to lose.
        usable = np.abs(t) > 1e-3
        return regress_effects(nuisances, y / np.where(usable, t, 1), usable * t**2, self.effect_model)


@dataclass(frozen=True, kw_only=True)
class DRLearner(MetaLearner):
    """Effects from a regression of doubly robust scores on the modifiers.

    Parameters
    ----------
    effect_model : scikit-learn regressor, optional
        Regresses the effects on the modifiers. Default: the blend that `AIPW` uses.
    outcome_model, propensity_model, estimand, folds, random_state, n_jobs
        As for `AIPW`.

    Assumptions
    -----------
    Those of `AIPW`: one good model, of the outcome or of the treatment, is enough. The scores are noisy where overlap
    is poor. Rows have no intervals.

    References
    ----------
    Kennedy (2023), Electronic Journal of Statistics 17(2).

    Examples
    --------
    The drug adds 2 on average, and more for the old.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import DRLearner
    >>> age, urge, noise = np.random.default_rng(0).normal(size=(3, 800))
    >>> drug = age + 2 * urge > 0
    >>> frame = pd.DataFrame({"age": age, "drug": drug, "score": drug * (2 + age) + age + noise / 2})
    >>> fit = DRLearner().fit(ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"]))
    >>> [round(effect) for effect in fit.effects(pd.DataFrame({"age": [-1, 1]})).effect]
    [1, 3]
    """

    effect_model: Any = None

    def _effects(self, nuisances: Nuisances, outcomes: Any) -> Fitted[EffectModel]:
        return regress_effects(nuisances, effect_scores(nuisances), learner=self.effect_model)
