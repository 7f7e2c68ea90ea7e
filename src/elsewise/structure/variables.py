"""A table as the variables of a graph: complete columns, each either numbers or the codes of levels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import read_labels, read_numbers
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError, listing
from elsewise.core.ordering import row_ranks
from elsewise.core.reading import find_column, read_table

MOST_WHOLE_NUMBERS_AS_LEVELS = 10
MOST_LEVELS = 100


@dataclass(frozen=True)
class Variables:
    """``x`` has a column per variable, and its rows are in an order that depends only on their content."""

    encoder: Encoder
    x: Array

    @property
    def names(self) -> list[str]:
        return self.encoder.names

    @property
    def sizes(self) -> list[int]:
        """How many levels each variable has: 0 for numbers."""
        return [len(column.levels) for column in self.encoder.columns]

    def select(self, positions: Sequence[int]) -> "Variables":
        return Variables(self.encoder.select(positions), self.x[:, positions])


def read_variables(table: Any, names: Sequence[str], discrete: Iterable[str] = ()) -> Variables:
    """Words, and up to ten different whole numbers, are levels; so is whatever ``discrete`` names."""
    frame = without_empty_rows(read_table(table, names))
    declared = {find_column(frame, name).name for name in discrete}
    cells = [find_column(frame, name) for name in names]
    learned = [learn_column(each.rename(n), each.name in declared) for each, n in zip(cells, names, strict=True)]
    x = np.column_stack([values for _, values in learned])
    order = np.argsort(row_ranks(x.T, np.zeros(len(x), int)), kind="stable")
    return Variables(Encoder(tuple(column for column, _ in learned)), np.asfortranarray(x[order]))


def without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    if (frame := frame.dropna(how="all")).empty:
        raise DataError("The table is empty. Give one with named columns and rows.")
    return frame


def learn_column(cells: pd.Series, discrete: bool) -> tuple[Column, Array]:
    values = None if discrete else read_numbers(cells)
    few = min(MOST_WHOLE_NUMBERS_AS_LEVELS, len(cells) // 2)
    if values is None or ((values == values.round()).all() and len(pd.unique(values)) <= few):
        codes, levels = read_labels(cells)
        column, values = Column(str(cells.name), tuple(levels), int((codes < 0).sum())), codes.astype(float)
    else:
        column = Column.of_numbers(str(cells.name), values)
    if column.n_missing:
        raise DataError(
            f"Column {cells.name!r} is missing in {column.n_missing:,} of {len(cells):,} rows, and leaving them out "
            "could bias the answer. Fill them in or drop them yourself."
        )
    if len(column.levels) > MOST_LEVELS:
        raise DataError(
            f"Column {cells.name!r} has {len(column.levels):,} different values ({listing(column.levels, 3)}), and "
            f"here it must be discrete, with at most {MOST_LEVELS}. Group its values, or leave it out."
        )
    return column, values


def decode(column: Column, values: Array) -> Any:
    """Encoded values as the numbers or labels that they stand for."""
    return pd.Index(column.levels).take(values.astype(int)).array if column.levels else values


def encode(column: Column, cells: pd.Series) -> Array:
    """Cells as numbers or codes, with NaN for those that are missing."""
    values, novel = column.encode(cells, "flag")
    if column.levels and (unknown := read_labels(cells[novel])[1]):
        raise DataError(f"{column.name!r} has no level {listing(unknown, 5)}. Choose from {listing(column.levels)}.")
    return np.where(novel, np.nan, values)
