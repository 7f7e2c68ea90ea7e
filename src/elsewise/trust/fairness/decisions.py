"""Read an audit's groups, decisions and outcomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import label_key, read_labels, require_numbers
from elsewise.core.errors import DataError, SettingError, listing
from elsewise.core.reading import find_column
from elsewise.core.treatment import read_outcome
from elsewise.trust.explain.blackbox import BlackBox
from elsewise.trust.inputs import pick

MOST_GROUPS = 30


def read_groups(columns: list[pd.Series]) -> tuple[Array, pd.Index]:
    """A code for each combination that occurs, or -1 where a value is missing; and their labels."""
    read = [read_labels(column) for column in columns]
    known = np.all([codes >= 0 for codes, _ in read], axis=0)
    by_part = pd.DataFrame({j: codes[known] for j, (codes, _) in enumerate(read)}).groupby(list(range(len(read))))
    if not 2 <= by_part.ngroups <= MOST_GROUPS:
        raise DataError(
            f"{listing(column.name for column in columns)} makes {by_part.ngroups:,} groups, and an audit needs from 2 "
            f"to {MOST_GROUPS}. Cut a number such as age into bands, merge small groups, or name another column."
        )
    group = np.full(len(known), -1)
    group[known] = by_part.ngroup()
    parts = [[labels[code] for code, (_, labels) in zip(key, read, strict=True)] for key, _ in by_part]
    names = [each[0] if len(read) == 1 else ", ".join(map(str, each)) for each in parts]
    return group, pd.Index(names, dtype=object, name="group")


def read_yes(column: pd.Series, positive: list[Any]) -> Array:
    """1 for the ``positive`` labels and 0 for others, if it has any of them; otherwise its numbers or its yes or no."""
    if positive:
        codes, labels = read_labels(column)
        if any(found := [label_key(label) in map(label_key, positive) for label in labels]):
            return np.append(found, np.nan)[codes]
    try:
        return read_outcome(column)[0]
    except DataError as error:
        if len(labels := read_labels(column)[1]) > 10 or np.inf in labels:
            raise
        raise DataError(
            f"Column {column.name!r} holds {listing(labels)}, and it is unclear which means yes. Set positive."
        ) from error


def is_binary(values: Array) -> bool:
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


@dataclass(frozen=True)
class Decider:
    """Decisions from the column ``name``, or from a model. A score counts as yes from ``threshold`` up."""

    name: str | None
    box: BlackBox | None
    positive: list[Any]
    threshold: float | None

    def recorded(self, rows: pd.DataFrame) -> Array:
        if self.name is None:
            score, verdict = self.modelled(rows)
            return score if verdict is None else verdict
        column = find_column(rows, self.name)
        if self.threshold is None:
            return read_yes(column, self.positive)
        scores = require_numbers(column, "a score with a threshold")
        return np.where(np.isnan(scores), np.nan, scores >= self.threshold)

    def modelled(self, rows: pd.DataFrame) -> tuple[Array, Array | None]:
        """Each row's score (its chance of a yes, if the model has one), and its yes or no, if there is one."""
        if self.box is None:
            return (values := self.recorded(rows)), values if is_binary(values) else None
        box, rows = self.box, pick(rows, self.box.names)
        has_chances = box.method == "predict_proba" and box.classes is not None
        found = box.output(rows, "predict" if hasattr(box.model, "predict") else box.method)
        if found.ndim > 1:
            if found.shape[1] > 2:
                raise SettingError("The model gives more than two probabilities. Give a function that picks one.")
            found = found[:, 1]
        if box.classes is not None and hasattr(box.model, "predict"):
            yes = read_yes(pd.Series(box.classes, name="the model's classes"), self.positive)
            score = verdict = yes[pd.Index(box.classes).get_indexer(found)]
            score = box.output(rows, "predict_proba") @ yes if has_chances else score
        else:
            score = verdict = read_yes(pd.Series(found, name="the model's predictions"), self.positive)
        if self.threshold is not None:
            return score, (score >= self.threshold) * 1.0
        return score, verdict if is_binary(verdict) else None
