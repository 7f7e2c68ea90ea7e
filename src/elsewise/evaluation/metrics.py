"""The scores that benchmarks of effect estimators report. Series are matched by their index."""

from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError
from elsewise.core.estimator import sample_of
from elsewise.engines.neighbors.matcher import Matcher


def pehe(effects: Any, truth: Any) -> float:
    """The root mean squared error of per-row effects.

    >>> pehe([1, 2], [4, 5])
    3.0
    """
    estimated, true = _paired(effects, truth)
    return float(np.sqrt(np.mean((estimated - true) ** 2)))


def ate_error(effects: Any, truth: Any) -> float:
    """The absolute error of the mean effect."""
    estimated, true = _paired(effects, truth)
    return float(abs(np.mean(estimated - true)))


def att_error(effects: Any, truth: Any, treated: Any) -> float:
    """The absolute error of the mean effect among the treated rows."""
    estimated, true, arm = _paired(effects, truth, treated)
    return ate_error(estimated[_treated(arm)], true[_treated(arm)])


def policy_risk(effects: Any, treated: Any, outcome: Any) -> float:
    """One minus the mean 0/1 outcome of treating the rows with a positive effect. Give randomised rows only."""
    estimated, arm, y = _paired(effects, treated, outcome)
    value, followed = 0.0, _treated(arm) == (estimated > 0)
    for chosen in filter(np.any, (estimated > 0, estimated <= 0)):
        if not (chosen & followed).any():
            raise DataError(
                "No row got the arm that the policy chose for it, on one side of the policy. Give more rows."
            )
        value += chosen.mean() * y[chosen & followed].mean()
    return float(1 - value)


def nearest_neighbor_pehe(data: CausalData, effects: Any, arm: Label | None = None) -> float:
    """`pehe` with each row's missing outcome taken from its nearest row of the other arm, so it needs no truth.

    Rows that are equally near are averaged.
    """
    sample = sample_of(data).complete()
    if not (sample.n_arms and sample.x.shape[1]):
        raise DataError("Nearest neighbours need arms and covariates. For a dose, use compare().")
    estimated, design = sample.align(_effect_column(effects), "effects"), sample.design()
    treated, control = (np.flatnonzero(sample.t == code) for code in (sample.schema.treatment.code(arm), 0))
    proxy = np.full(len(sample), np.nan)
    for own, others, sign in [(treated, control, 1), (control, treated, -1)]:
        proxy[own] = sign * (sample.y[own] - Matcher(design, others).nearest(own, 1).mean(sample.y))
    if not (scored := ~np.isnan(estimated - proxy)).any():
        raise DataError("effects has no number for any row of these two arms. Check its index.")
    return float(np.sqrt(np.average((estimated - proxy)[scored] ** 2, weights=sample.w[scored])))


def _effect_column(values: Any) -> Any:
    return values["effect"] if isinstance(values, pd.DataFrame) and "effect" in values else values


def _treated(arm: Array) -> Array:
    if not (np.isin(arm, (0, 1)).all() and arm.any()):
        raise DataError("treated must be 0 or 1 in each row, and 1 in some. Recode it.")
    return arm == 1


def _paired(*columns: Any) -> list[Array]:
    given = [_effect_column(column) for column in columns]
    indexes = [column.index for column in given if isinstance(column, pd.Series)]
    if any(not index.equals(indexes[0]) for index in indexes):
        if not all(index.is_unique for index in indexes):
            raise DataError("The indexes differ and repeat labels, so rows cannot be matched. Give all the same index.")
        given = [column.reindex(indexes[0]) if isinstance(column, pd.Series) else column for column in given]
    arrays = [np.asarray(column, dtype=float) for column in given]
    if len({array.shape for array in arrays}) > 1 or not all(
        array.size and np.isfinite(array).all() for array in arrays
    ):
        raise DataError(
            "Each column needs one finite number for each of the same rows. Check their lengths and indexes."
        )
    return arrays
