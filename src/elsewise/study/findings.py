"""What a study asks of each arm once it has the estimate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError, FitError
from elsewise.core.fit import EffectFit, Fit
from elsewise.core.sample import Sample
from elsewise.core.storage import Deferred, Stored
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.evaluation.heterogeneity import Heterogeneity, heterogeneity_test
from elsewise.evaluation.omitted import Sensitivity, sensitivity
from elsewise.evaluation.projection import Projection
from elsewise.evaluation.refutation import agreement
from elsewise.evaluation.subgroup_effects import subgroups

# The checks refit everything several times. On more rows than this, they would cost more than the study.
MOST_ROWS_CHECKED = 20_000
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Findings(Stored):
    """Each part is None where it does not apply.

    ``percentiles`` are the 1st to 99th of the supported rows' held-out effects. They and the ``subgroups``, sorted by
    effect, exist only if the test found variation. ``reversal`` names the covariates that turn the naive sign.
    """

    percentiles: Array | None = None
    heterogeneity: Heterogeneity | None = None
    subgroups: pd.DataFrame | None = None
    sensitivity: Sensitivity | None = None
    agreement: pd.DataFrame | None = None
    reversal: pd.DataFrame | None = None

    @property
    def varies(self) -> bool:
        return bool(self.heterogeneity and self.heterogeneity.detected)


def if_possible(step: Callable[..., Result], *arguments: Any, **settings: Any) -> Result | None:
    """A side question that these data cannot answer must not cost the user the main answer."""
    try:
        return step(*arguments, **settings)
    except (DataError, FitError):
        return None


def checking_rows(sample: Sample, random_state: int) -> CausalData:
    if len(sample) > MOST_ROWS_CHECKED:
        drawn = np.random.default_rng(random_state).random(sample.cluster.max() + 1) < MOST_ROWS_CHECKED / len(sample)
        kept = drawn[sample.cluster]
        if kept.any():
            sample = sample.take(kept)
    return CausalData.from_sample(sample)


def variation(data: CausalData, code: int, shared: dict) -> Findings:
    """Whether the effect varies, and in which subgroups. ``shared`` holds the seed and the thread count."""
    arms = data.sample.schema.treatment.arms
    arm = arms[code] if arms else None
    test = if_possible(heterogeneity_test, data, arm, **shared)
    groups = if_possible(subgroups, data, arm, **shared) if test and test.detected else None
    if groups is not None:
        groups = groups[groups.estimable].sort_values("effect", ascending=False, ignore_index=True)
    return Findings(heterogeneity=test, subgroups=groups if groups is not None and len(groups) > 1 else None)


def examine(
    found: Findings,
    data: CausalData,
    trial: CausalData,
    code: int,
    fit: Fit,
    naive: Fit | None,
    row_model: Deferred[EffectFit | None],
    shared: dict,
) -> Findings:
    """Complete what `variation` found. ``trial`` holds the rows for the costly checks."""
    sample, estimate = data.sample, fit.all_contrasts()[code].estimate
    assert estimate is not None
    arm, adjusted = estimate.treated, bool(sample.x.shape[1])
    # The model of each row's effect is the costliest part, and without variation it would describe only noise.
    effect_fit = row_model.get() if found.varies else None
    others = if_possible(agreement, trial, arm, estimand=estimate.estimand, **shared) if adjusted else None
    plain = naive and naive.all_contrasts()[code].estimate
    is_reversed = (
        plain and plain.value * estimate.value < 0 and abs(plain.value - estimate.value) > 2 * (estimate.se or 0)
    )
    return replace(
        found,
        percentiles=_percentiles(effect_fit, code) if effect_fit else None,
        sensitivity=if_possible(sensitivity, fit, arm),
        agreement=others if others is not None and len(others) > 1 else None,
        reversal=_reversal(sample, code, estimate.value, shared["random_state"]) if is_reversed and adjusted else None,
    )


def _percentiles(fit: EffectFit, code: int) -> Array | None:
    assert fit.training is not None and fit.training_supported is not None
    rows, w = fit.training_supported[:, code - 1], fit.training_sample("The spread of effects").w
    if not rows.any():
        return None
    return np.percentile(fit.training.effect[rows, code - 1], np.arange(1, 100), weights=w[rows], method="inverted_cdf")


def _reversal(sample: Sample, code: int, effect: float, random_state: int) -> pd.DataFrame | None:
    parts = Projection.of(Nuisances(sample, random_state), code).confounding()
    against = parts[parts * effect < 0]
    chief = against[against.abs() >= against.abs().max() / 4].head(3)
    return pd.DataFrame({"covariate": chief.index, "bias": chief.to_numpy()}) if len(chief) else None
