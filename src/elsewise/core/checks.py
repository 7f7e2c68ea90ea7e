"""Find the inputs that would give a confident wrong answer: identifiers, leaks, copied rows and tiny arms."""

import math
import re
from collections import Counter

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.encoding import Column
from elsewise.core.errors import DataError, OverlapError, listing
from elsewise.core.sample import Sample

FEWEST_EVENTS = 5
FEWEST_CLUSTERS = 5
ROWS_SEARCHED_FOR_LEAKS = 10_000
_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|key|no|nr|number|seqn|index|idx|row|unit|uuid)|unnamed.*)|.*[a-z]I[dD]"
)


def is_identifier(column: Column, values: Array, share: float = 1.0) -> bool:
    """Whether the column names rows instead of measuring them. The ``values`` are that ``share`` of the table's."""
    seen = values[~np.isnan(values)] if column.n_missing else values
    if len(seen) < 20:
        return False
    if column.levels:
        return len(column.levels) > 0.9 * len(seen)
    if seen[0] % 1 or (seen != np.round(seen)).any() or len(pd.unique(seen)) < 0.99 * len(seen):
        return False
    # Whole incomes can all differ too, but they do not fill a run of integers.
    return bool(np.ptp(seen) < 3 * len(seen) / share or _IDENTIFIER_NAME.fullmatch(column.name))


def refuse_leaks(sample: Sample) -> None:
    """Raise if a covariate gives the treatment or the outcome away."""
    rows = np.flatnonzero(sample.observed)
    if len(rows) < 20:
        return
    rows = rows[:: -(-len(rows) // ROWS_SEARCHED_FOR_LEAKS)]
    schema, x, t, y = sample.schema, sample.x[rows], sample.t[rows], sample.y[rows]
    t = t.sum(axis=1) if t.ndim > 1 else t
    y_ranks = _ranks(y)
    for column, values in zip(schema.encoder.columns, x.T, strict=True):
        seen = ~np.isnan(values)
        if seen.sum() < 20:
            continue
        if _same_grouping(values[seen], t[seen]) or (not column.levels and _unexplained(values[seen], t[seen]) < 0.02):
            raise _leak([column.name], "is a copy or near copy of the treatment", schema.treatment.name)
        if _same_grouping(values[seen], y[seen]) or (
            not column.levels and _tracks_outcome(values[seen], t[seen], y[seen], y_ranks[seen])
        ):
            raise _leak([column.name], "is a copy or near copy of the outcome", schema.outcome)
    complete = [
        j for j, column in enumerate(schema.encoder.columns) if not column.levels and not np.isnan(x[:, j]).any()
    ]
    if 1 < len(complete) < min(len(rows) / 5, 200) and np.ptp(y):
        design = (x[:, complete] - x[:, complete].mean(axis=0)) / [schema.encoder.columns[j].sd for j in complete]
        target = (y - y.mean()) / y.std()
        slopes = np.linalg.lstsq(design.T @ design, design.T @ target, rcond=1e-12)[0]
        if np.mean((target - design @ slopes) ** 2) < 1e-8:
            parts = [schema.encoder.names[j] for j in np.array(complete)[np.abs(slopes) > 1e-3]]
            raise _leak(parts, "add up exactly to the outcome", schema.outcome)


def copy_counts(copies: Array) -> Counter[int]:
    """From how often each different row occurs: how many different rows occur once, twice, and so on."""
    return Counter(dict(zip(*(part.tolist() for part in np.unique(copies, return_counts=True)), strict=True)))


def refuse_copied_rows(sample: Sample, counts: Counter[int]) -> None:
    """Raise if most rows are copies that chance cannot explain. ``counts`` are the whole table's `copy_counts`."""
    n_distinct, n_rows = counts.total(), sum(times * count for times, count in counts.items())
    # Zeros and top-codes pile many rows on a few values; a bad join repeats many different rows.
    if n_distinct < 30 or counts[1] >= n_rows / 2 or counts[1] > 0.7 * n_distinct:
        return
    distinct = pd.DataFrame(np.column_stack([sample.x, sample.y, sample.t, sample.w])).drop_duplicates()
    finest = distinct.iloc[:, : sample.x.shape[1] + 1].nunique(dropna=False).max()
    finely_measured = sample.x.shape[1] and finest > 0.9 * len(distinct)
    if finely_measured or math.gcd(*counts) > 1:
        raise DataError(
            f"The {n_rows:,} rows are copies of only {n_distinct:,} different ones, in every column used. "
            "Counting copies as new evidence would make intervals too narrow. Remove the duplicates, or name the "
            "column that identifies a unit with cluster (a column that differs in every row says they are separate)."
        )


def require_enough(sample: Sample, fewest_rows: int) -> None:
    """Raise unless each arm has the rows, clusters and events that an honest interval needs."""
    schema, seen = sample.schema, sample.observed
    lowest, highest = np.nanmin(sample.y), np.nanmax(sample.y)
    two_valued = ((sample.y == lowest) | (sample.y == highest))[seen].all()
    groups = {
        f"Arm {arm!r} of {schema.treatment.name!r}": seen & (sample.t == code)
        for code, arm in enumerate(schema.treatment.arms)
    }
    for name, rows in (groups or {"The table": seen}).items():
        needs = [(rows.sum(), fewest_rows, f"rows with a value of {schema.outcome!r}")]
        if sample.clustered and fewest_rows:
            needs.append((len(np.unique(sample.cluster[rows])), FEWEST_CLUSTERS, "clusters"))
        if two_valued and fewest_rows >= FEWEST_EVENTS:
            needs += [
                ((sample.y[rows] == value).sum(), FEWEST_EVENTS, f"rows where {schema.outcome!r} is {value:g}")
                for value in (highest, lowest)
            ]
        for count, minimum, what in needs:
            if count < minimum:
                _refuse_disjoint_ranges(sample)
                raise DataError(
                    f"{name} has {count} {what}, and a trustworthy interval needs at least {minimum}. "
                    "Check the spelling of the arms, merge small arms, or collect more data."
                )


def _refuse_disjoint_ranges(sample: Sample) -> None:
    """In a table too small for a model of overlap, this is the deeper fault: more such rows would not help."""
    for code, arm in enumerate(sample.schema.treatment.arms[1:], 1):
        treated, control = sample.x[sample.t == code], sample.x[sample.t == 0]
        if min(len(treated), len(control)) < 4:
            continue
        apart = (treated.min(axis=0) > control.max(axis=0)) | (treated.max(axis=0) < control.min(axis=0))
        if apart.any():
            raise OverlapError(
                f"Arm {arm!r} does not overlap with the control: they share no range of "
                f"{listing(np.array(sample.schema.encoder.names)[apart].tolist())}, so no like rows can be compared. "
                "Collect rows of both arms with the same values."
            )


def _leak(names: list[str], fault: str, target: str) -> DataError:
    return DataError(
        f"Covariate{'s' * (len(names) > 1)} {listing(names)} {fault} {target!r}. That leaks it into the adjustment and "
        "would hide the effect. Remove from the covariates whatever was not known before treatment."
    )


def _ranks(values: Array) -> Array:
    return pd.Series(values).rank().to_numpy()


def _unexplained(first: Array, second: Array) -> float:
    return float(1 - np.corrcoef(first, second)[0, 1] ** 2) if np.ptp(first) and np.ptp(second) else 1.0


def _same_grouping(values: Array, target: Array) -> bool:
    """Whether two columns with few levels sort nearly all rows alike, rare levels included."""
    (codes, levels), (target_codes, target_levels) = pd.factorize(values), pd.factorize(target)
    if not 2 <= len(target_levels) <= len(levels) <= min(len(target_levels) + 1, len(values) // 10):
        return False
    table = np.zeros((len(target_levels), len(levels)))
    np.add.at(table, (target_codes, codes), 1)
    matched = table.argmax(axis=1)
    return len(set(matched)) == len(matched) and bool(np.mean(table.max(axis=1) / table.sum(axis=1)) >= 0.97)


def _tracks_outcome(values: Array, t: Array, y: Array, y_ranks: Array) -> bool:
    if not np.ptp(values) or not np.ptp(y):
        return False
    event = y == y.max()
    if (event | (y == y.min())).all():
        with_event, without = values[event], values[~event]
        separated = with_event.min() > without.max() or with_event.max() < without.min()
        return bool(separated and min(len(with_event), len(without)) >= 10)
    linear = _unexplained(values, y)
    if linear >= 0.005:
        return linear < 0.9 and _unexplained(_ranks(values), y_ranks) < 1e-6
    # A baseline can be as close as a copy. Unlike a copy, it lacks the effect, which then shows in what is left over.
    centred = values - values.mean()
    left_over = y - y.mean() - centred * (centred @ y) / (centred @ centred)
    return linear < 1e-12 or 1 - _unexplained(left_over, t) < max(0.01, 16 / len(y))
