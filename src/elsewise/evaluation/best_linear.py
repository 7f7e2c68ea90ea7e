"""The straight line that best fits the effect."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError
from elsewise.core.estimator import sample_of
from elsewise.core.sample import Sample
from elsewise.core.threads import thread_limit
from elsewise.engines.scores.solver import Solution, measure
from elsewise.evaluation.terms import EffectTerms

MOST_PROJECTED_TERMS = 200


def best_linear_projection(
    data: CausalData,
    arm: Label | None = None,
    *,
    columns: Sequence[str] | None = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """The straight line that best fits the effect, whatever its real shape (Semenova and Chernozhukov 2021).

    A number's ``slope`` is per unit, and a level's is against the covariate's commonest level. The first line is the
    effect at the numbers' means and the commonest levels. ``columns`` defaults to the modifiers.

    Examples
    --------
    >>> from elsewise.datasets import nie_wager
    >>> round(float(best_linear_projection(nie_wager("B", 4000).data()).slope["x1"]))
    1
    """
    chosen = _chosen(sample_of(data), [columns] if isinstance(columns, str) else columns)
    with thread_limit(n_jobs):
        terms = EffectTerms.of(data, arm, random_state, "The best linear projection")
        sample = terms.sample
        names, scales, design = _design(sample, chosen)
        weighted = design * (sample.w * terms.denominator)[:, None]
        gram = weighted.T @ design
        if np.linalg.matrix_rank(gram, rtol=1e-10, hermitian=True) < len(gram):
            raise DataError(
                "Some of these covariates are sums of others, so their slopes cannot be told apart. Name fewer columns."
            )
        inverse = np.linalg.inv(gram)
        slopes = inverse @ ((sample.w * terms.numerator) @ design)
        residual = sample.w * (terms.numerator - terms.denominator * (design @ slopes))
        found = [
            measure(Solution(slope / scale, residual * (design @ lever) / scale), sample.cluster)
            for slope, lever, scale in zip(slopes, inverse, scales, strict=True)
        ]
    lines = [each.as_row("slope") | {"p_value": each.p_value, "estimand": terms.estimand} for each in found]
    return pd.DataFrame(lines, index=pd.Index(names, name="term"))


def _chosen(sample: Sample, names: Sequence[str] | None) -> list[int]:
    chosen = list(sample.schema.modifiers) if names is None else [sample.schema.encoder.find(name) for name in names]
    width = len(sample.schema.encoder.select(chosen).term_names())
    if width > min(MOST_PROJECTED_TERMS, len(sample) / 10):
        raise DataError(
            f"A projection on {width:,} terms is past the limit of {MOST_PROJECTED_TERMS}, or of one per 10 rows. "
            "Name fewer columns."
        )
    return chosen


def _design(sample: Sample, chosen: list[int]) -> tuple[list[str], list[float], Array]:
    names, scales, blocks = ["(typical row)"], [1.0], [np.ones((len(sample), 1))]
    for j in chosen:
        column, values = sample.schema.encoder.columns[j], sample.x[:, j]
        others = [code for code in range(len(column.levels)) if code != column.typical]
        added = [f"{column.name} = {column.levels[code]}" for code in others] or column.term_names()
        names += added
        scales += [column.sd] + [1.0] * (len(added) - 1)
        blocks.append(values[:, None] == others if others else column.terms(values))
    return names, scales, np.hstack(blocks, dtype=float)
