"""A trial's effect, carried over to another population."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.balance import comparability
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, OverlapError
from elsewise.core.estimator import Method
from elsewise.core.fit import BalancedFit
from elsewise.core.ordering import row_ranks
from elsewise.core.results import Contrast
from elsewise.core.sample import Sample
from elsewise.core.threads import thread_limit
from elsewise.core.treatment import Treatment
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores import overlap
from elsewise.engines.scores.doubly_robust import UNCERTAINTY, design_weights
from elsewise.engines.scores.solver import as_estimate, measure, risk_measures, weighted_mean

FEWEST_TARGET_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class TransportedEffect(Method):
    """The effect in a target population of which only covariates are known, by doubly robust transport.

    ``balance()`` compares the target (as "treated") with the trial (as "control"), before and after weighting.

    Assumptions
    -----------
    The trial is unconfounded, the covariates include everything that changes the effect and differs between the two
    populations, and every kind of target row could have been in the trial. The target rows are a sample.

    References
    ----------
    Dahabreh et al. (2020), Statistics in Medicine 39(14).

    Examples
    --------
    The effect is 1 + age, and the target is older by 1.

    >>> import numpy as np, pandas as pd, elsewise as ew
    >>> from elsewise.estimators import TransportedEffect
    >>> age, coin, noise, others = np.random.default_rng(0).normal(size=(4, 2000))
    >>> frame = pd.DataFrame({"age": age, "drug": coin > 0, "score": (coin > 0) * (1 + age) + noise})
    >>> trial = ew.CausalData(frame, treatment="drug", outcome="score", covariates=["age"])
    >>> round(TransportedEffect().fit(trial, pd.DataFrame({"age": others + 1})).estimate().value)
    2
    """

    def fit(self, trial: CausalData, target_rows: Any) -> BalancedFit:
        sample = self._checked(trial)
        target = sample.schema.encoder.encode(target_rows, "flag")
        if len(target.x) < FEWEST_TARGET_ROWS or target.novel.any():
            raise DataError(
                f"The target needs {FEWEST_TARGET_ROWS} rows and has {len(target.x):,}; {target.novel.sum():,} "
                "have a level or a gap that the trial never showed. Leave those out, or add rows."
            )
        x = target.x[np.argsort(row_ranks(target.x.T, np.zeros(len(target.x), int)), kind="stable")]
        with thread_limit(self.n_jobs):
            pooled, inside = _pooled(sample, x), Nuisances(sample, self.random_state)
            overlap.refuse_separation(sample, inside.propensity().values)
            membership = Nuisances(pooled, self.random_state).propensity().values
            overlap.refuse_separation(pooled, membership)
            common, refusal = overlap.assess(pooled, membership, 1, "att")
            if refusal:
                cause = refusal.partition("The arms differ most in ")[2].partition(" Set estimand")[0]
                raise OverlapError(
                    f"{common.unsupported:.0%} of the target is unlike anyone in the trial, chiefly in {cause} "
                    "Restrict the target."
                )
            odds = pooled.w * overlap.inverse_weights(pooled, membership, 1, "att")[0]
            outcomes = np.vstack([inside.outcomes().values, inside.outcomes().model.predict(x)])
            alike, contrasts = comparability(pooled, 1, odds), {}
            for arm in range(1, sample.n_arms):
                weights, repairs = design_weights(inside, arm, "ate")
                notes = repairs.notes(sample, arm, "ate")
                treated, control = (
                    weighted_mean(outcomes[:, code], 1.0 * pooled.t)
                    + weighted_mean(
                        pooled.y - outcomes[:, code],
                        odds * np.pad(weights / sample.w * (sample.t == code), (0, len(x))),
                    )
                    for code in (arm, 0)
                )
                estimate = as_estimate(
                    measure(treated - control, pooled.cluster), sample, arm, "target", UNCERTAINTY, notes
                )
                contrasts[arm] = Contrast(estimate, risk_measures(treated, control, pooled), alike, common)
        return BalancedFit(origin=self._origin(sample), contrasts=contrasts)


def _pooled(trial: Sample, x: Array) -> Sample:
    """The trial's rows and then the target's, with the source as the treatment."""
    added = len(x)
    return replace(
        trial,
        schema=replace(trial.schema, treatment=Treatment("source", "binary", ("trial", "target"))),
        x=np.vstack([trial.x, x]),
        t=np.repeat([0, 1], [len(trial), added]),
        y=np.append(trial.y, np.full(added, np.nan)),
        w=np.append(trial.w, np.ones(added)),
        cluster=np.append(trial.cluster, trial.cluster.max() + 1 + np.arange(added)),
        position=np.arange(len(trial) + added),
    )
