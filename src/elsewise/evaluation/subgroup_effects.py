"""The effect in subgroups, found by a search or named by a covariate."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from elsewise.core.arrays import Label
from elsewise.core.data import CausalData
from elsewise.core.errors import DataError
from elsewise.core.estimator import sample_of
from elsewise.core.sample import Sample
from elsewise.core.threads import thread_limit
from elsewise.engines.learners.folds import random_halves
from elsewise.engines.trees.rules import Path, Split, describe_path, rows_on
from elsewise.estimators.forests.tree_search import choose_tree
from elsewise.evaluation.terms import EffectTerms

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
    paths = [] if by is None else _paths_by(sample_of(data), by)
    with thread_limit(n_jobs):
        terms = EffectTerms.of(data, arm, random_state, "The search for subgroups")
        sample, measuring = terms.sample, np.ones(len(terms.sample), dtype=bool)
        if by is not None:
            x, encoder = sample.x, sample.schema.encoder
        elif sample.n_arms and sample.schema.modifiers:
            x, encoder = sample.modifiers(), sample.schema.modifier_encoder
            measuring = ~random_halves(sample, random_state)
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


def _paths_by(sample: Sample, by: str) -> list[Path]:
    j = sample.schema.encoder.find(by)
    column, values = sample.schema.encoder.columns[j], sample.x[:, j]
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
