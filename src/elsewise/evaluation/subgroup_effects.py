"""Where the effect is larger: subgroups, and a linear summary."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import random_halves
from elsewise.engines.scores.solver import Solution, measure
from elsewise.engines.trees.rules import Path, Split, describe_path, rows_on
from elsewise.estimators.forests.tree_search import choose_tree
from elsewise.evaluation.terms import EffectTerms

MOST_PROJECTED_TERMS = 200
MOST_GROUPS = 200


def subgroups(
    data: CausalData,
    arm: Label | None = None,
    *,
    by: str | None = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """The effect in subgroups: each ``rule``, its ``share`` of rows, and its ``effect`` with an interval.

    Without ``by``, half of the rows choose up to four subgroups and the other half measure them, so the intervals allow
    for the search; if none stands out, the one line is "all rows". With ``by``, the groups are that covariate's levels
    or quartiles, measured on all rows. A group with too little of an arm is not ``estimable``.

    Examples
    --------
    >>> from elsewise.datasets import wager_athey
    >>> table = subgroups(wager_athey("both").data(), by="x1")
    >>> bool(table.effect.iloc[0] < table.low.iloc[-1])
    True
    """
    with thread_limit(n_jobs):
        terms = EffectTerms.of(data, arm, random_state, "The search for subgroups")
        sample, measuring = terms.sample, np.ones(len(terms.sample), dtype=bool)
        if by is not None:
            x, encoder, paths = sample.x, sample.schema.encoder, _paths_by(terms, by)
        elif sample.n_arms and sample.schema.modifiers:
            x, encoder, measuring = (
                sample.modifiers(),
                sample.schema.modifier_encoder,
                ~random_halves(sample, random_state),
            )
            rows = ~measuring & np.isin(sample.t, [0, terms.arm]) & sample.observed
            treatment = replace(sample.schema.treatment, kind="binary", arms=("control", "treated"))
            half = sample.take(rows)
            half = replace(half, t=np.sign(half.t), schema=replace(half.schema, treatment=treatment))
            paths = list(choose_tree(replace(terms.nuisances, sample=half), 2, 25, terms.estimand).paths())
        else:
            raise DataError("The search for subgroups needs arms and covariates. For a dose, name a covariate with by.")
        masks = [rows_on(path, x) for path in paths]
        return pd.DataFrame(
            {"rule": describe_path(path, encoder)}
            | terms.row(rows & measuring)
            | {"share": np.average(rows, weights=sample.w)}
            for path, rows in zip(paths, masks, strict=True)
            if rows.any()
        )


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
    with thread_limit(n_jobs):
        terms = EffectTerms.of(data, arm, random_state, "The best linear projection")
        sample = terms.sample
        named = [columns] if isinstance(columns, str) else columns
        chosen = sample.schema.modifiers if named is None else [sample.schema.encoder.find(name) for name in named]
        names, scales, design = _projection_design(terms, list(chosen))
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


def _projection_design(terms: EffectTerms, chosen: list[int]) -> tuple[list[str], list[float], Array]:
    sample = terms.sample
    width = len(sample.schema.encoder.select(chosen).term_names())
    if width > min(MOST_PROJECTED_TERMS, len(sample) / 10):
        raise DataError(
            f"A projection on {width:,} terms is past the limit of {MOST_PROJECTED_TERMS}, or of one per 10 rows. "
            "Name fewer columns."
        )
    names, scales, blocks = ["(typical row)"], [1.0], [np.ones((len(sample), 1))]
    for j in chosen:
        column, values = sample.schema.encoder.columns[j], sample.x[:, j]
        others = [code for code in range(len(column.levels)) if code != column.typical]
        added = [f"{column.name} = {column.levels[code]}" for code in others] or column.term_names()
        names += added
        scales += [column.sd] + [1.0] * (len(added) - 1)
        blocks.append(values[:, None] == others if others else column.terms(values))
    return names, scales, np.hstack(blocks, dtype=float)


def _paths_by(terms: EffectTerms, by: str) -> list[Path]:
    j = terms.sample.schema.encoder.find(by)
    column, values = terms.sample.schema.encoder.columns[j], terms.sample.x[:, j]
    if len(column.levels) > MOST_GROUPS:
        raise DataError(f"{by!r} has {len(column.levels):,} levels, and the limit is {MOST_GROUPS}. Merge some.")
    if column.levels:
        return [((Split(j, levels=(code,)), True),) for code in range(len(column.levels))]
    known = values[~np.isnan(values)]
    cuts = (
        np.unique(known)
        if len(np.unique(known)) <= 10
        else np.unique(np.quantile(known, [0.25, 0.5, 0.75, 1], method="lower"))
    )
    edges = [-np.inf, *cuts[:-1].tolist(), np.inf]
    bands = [((Split(j, low), False), (Split(j, high), True)) for low, high in pairwise(edges)]
    return [*bands, ((Split(j, -np.inf, missing_left=True), True),)]
