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
from elsewise.core.results import Contrast, Overlap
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
    populations, and every kind of target row could have been in either arm of the trial. The target rows are a
    sample.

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
        x = _target(sample, target_rows)
        with thread_limit(self.n_jobs):
            pooled, inside = _pooled(sample, x), Nuisances(sample, self.random_state)
            supported = overlap.support(inside)[1]
            odds, common = self._odds(pooled)
            outcomes = np.vstack([inside.outcomes().values, inside.outcomes().model.predict(x)])
            alike, contrasts = comparability(pooled, 1, odds), {}
            for arm in range(1, sample.n_arms):
                if refusal := _refusal(sample, arm, supported[:, arm - 1], odds[: len(sample)]):
                    contrasts[arm] = Contrast(None, {}, alike, common, refusal)
                    continue
                weights, repairs = design_weights(inside, arm, "ate")
                carried = odds * np.pad(weights / sample.w, (0, len(x)))
                treated, control = (
                    weighted_mean(outcomes[:, code], 1.0 * pooled.t)
                    + weighted_mean(pooled.y - outcomes[:, code], carried * np.pad(sample.t == code, (0, len(x))))
                    for code in (arm, 0)
                )
                found, notes = measure(treated - control, pooled.cluster), repairs.notes(sample, arm, "ate")
                estimate = as_estimate(found, sample, arm, "target", UNCERTAINTY, notes)
                contrasts[arm] = Contrast(estimate, risk_measures(treated, control, pooled), alike, common)
        return BalancedFit(origin=self._origin(sample), contrasts=contrasts)

    def _odds(self, pooled: Sample) -> tuple[Array, Overlap]:
        """The weights that make the trial's rows stand for the target's, and the two sources' overlap."""
        membership = Nuisances(pooled, self.random_state).propensity().values
        overlap.refuse_separation(pooled, membership)
        common, refusal = overlap.assess(pooled, membership, 1, "att")
        if refusal:
            raise OverlapError(
                f"{common.unsupported:.0%} of the target is unlike anyone in the trial, chiefly in "
                f"{overlap.separating_columns(pooled, 1)}. Restrict the target."
            )
        return pooled.w * overlap.inverse_weights(pooled, membership, 1, "att")[0], common


def _target(trial: Sample, rows: Any) -> Array:
    """The target's rows, encoded, in an order that depends only on their content."""
    target = trial.schema.encoder.encode(rows, "flag")
    if len(target.x) < FEWEST_TARGET_ROWS:
        raise DataError(f"The target has {len(target.x)} rows, and at least {FEWEST_TARGET_ROWS} are needed. Add rows.")
    if target.novel.any():
        raise DataError(
            f"{target.novel.sum():,} of the target's {len(target.x):,} rows have a level or a gap that the trial never "
            f"showed (first at index {target.index[target.novel][0]}). Leave those out."
        )
    return target.x[np.argsort(row_ranks(target.x.T, np.zeros(len(target.x), int)), kind="stable")]


def _refusal(trial: Sample, arm: int, supported: Array, odds: Array) -> str | None:
    """Being in the trial is not enough: the rows that stand for the target need a real chance of both arms."""
    if (share := np.average(~supported, weights=odds)) <= overlap.MOST_UNSUPPORTED:
        return None
    arms = trial.schema.treatment.arms
    return (
        f"The effect of {arms[arm]!r} against {arms[0]!r} cannot be estimated for the target: {share:.0%} of it "
        "resembles trial rows that had almost no chance of one of the two arms, and the limit is "
        f"{overlap.MOST_UNSUPPORTED:.0%}. Restrict the target."
    )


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
