"""The one encoder that turns named columns into numbers, alike when fitting and predicting."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array, Label
from elsewise.core.cells import fold, label_key, read_labels, read_numbers, require_numbers
from elsewise.core.errors import DataError, listing, require_choice, suggestion
from elsewise.core.reading import find_column, read_table
from elsewise.core.storage import Stored
from elsewise.core.text import TextModel

MISSING_LEVEL = "(missing)"
MOST_DESIGN_CELLS = 1_000_000_000
MOST_LEVELS_AS_INDICATORS = 32
FEW_ROWS = 1_000
_PLAIN_TYPES = {np.dtype(name) for name in ("bool", "int32", "int64", "float32", "float64")}


@dataclass(frozen=True)
class Column(Stored):
    """One encoded column: numbers in their own units with NaN for missing, or the codes of ``levels``.

    In a category, missing is the last level. ``typical`` is the mean, or the commonest code.
    """

    name: str
    levels: tuple[Label, ...] = ()
    n_missing: int = 0
    typical: float = 0.0
    mean: float = 0.0
    sd: float = 1.0

    @classmethod
    def of_numbers(cls, name: str, values: Array) -> "Column":
        missing = np.isnan(values)
        seen = values[~missing] if missing.any() else values
        if not len(seen):
            return cls(name, n_missing=len(values))
        mean = float(seen.mean())
        return cls(name, (), len(values) - len(seen), mean, mean, float(seen.std()) or 1)

    @classmethod
    def learn(cls, column: pd.Series, categorical: bool = False) -> tuple["Column", Array]:
        name = str(column.name)
        if not categorical and (values := read_numbers(column)) is not None:
            return cls.of_numbers(name, values), values
        # Whoever declares a category means its levels, even "Aa" beside "aa".
        codes, levels = read_labels(column, exact=categorical or isinstance(column.dtype, pd.CategoricalDtype))
        n_missing = int((codes < 0).sum())
        codes = np.where(codes < 0, len(levels), codes)
        levels += [MISSING_LEVEL] * bool(n_missing)
        return cls(name, tuple(levels), n_missing, float(np.bincount(codes).argmax())), codes.astype(float)

    def encode(self, column: pd.Series, unseen: str) -> tuple[Array, Array]:
        """The values, and which of them stand in for something that the training rows never showed."""
        if self.levels:
            values = self._level_codes(column, unseen)
        else:
            values = require_numbers(column, "a number in the rows analysed")
        novel = np.isnan(values) & bool(self.levels or not self.n_missing)
        return np.where(novel, self.typical, values), novel

    def term_names(self) -> list[str]:
        if self.levels:
            return [f"{self.name} = {level}" for level in self.levels[len(self.levels) == 2 :]]
        return [self.name] + [f"{self.name} = {MISSING_LEVEL}"] * bool(self.n_missing)

    def terms(self, values: Array) -> Array:
        """A z-score with a missing indicator, or an indicator per level (one only for two levels)."""
        if self.levels:
            return values[:, None] == np.arange(len(self.levels) == 2, len(self.levels))
        score = (values - self.mean) / self.sd
        return np.column_stack([np.nan_to_num(score), np.isnan(score)]) if self.n_missing else score[:, None]

    @cached_property
    def _known(self) -> dict[str, int]:
        loosely = {label_key(level): code for code, level in enumerate(self.levels)}
        return loosely | {f"={level}": code for code, level in enumerate(self.levels)}

    def _level_codes(self, column: pd.Series, unseen: str) -> Array:
        known = self._known
        codes, labels = read_labels(column, exact=True)
        found = [known.get(f"={label}", known.get(label_key(label), np.nan)) for label in labels]
        if unseen == "error" and (new := [label for label, code in zip(labels, found, strict=True) if np.isnan(code)]):
            raise DataError(
                f"Column {self.name!r} holds {listing(new, 5)}, which the model never saw; it knows "
                f"{listing(self.levels, 8)}. Recode those rows, or set unseen to 'flag' to score them as the "
                "commonest level and mark them unsupported."
            )
        return np.array([*found, len(self.levels) - 1 if self.n_missing else np.nan], dtype=float)[codes]


@dataclass(frozen=True)
class Rows:
    """New rows, encoded. ``novel`` marks those with a level or a gap that training never showed."""

    x: Array
    novel: Array
    index: pd.Index


@dataclass(frozen=True)
class Encoder(Stored):
    """Describes the columns of an encoded matrix ``x``, one per covariate or per topic of one of the ``texts``."""

    columns: tuple[Column, ...]
    texts: tuple[TextModel, ...] = ()

    @classmethod
    def of_numbers(cls, x: Array) -> "Encoder":
        """For a plain matrix, such as a learned representation."""
        return cls(tuple(Column.of_numbers(f"x{j}", values) for j, values in enumerate(x.T)))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def input_names(self) -> list[str]:
        """The columns that a table of new rows must have."""
        sources = {topic: text.name for text in self.texts for topic in text.topic_names}
        return list(dict.fromkeys(sources.get(name, name) for name in self.names))

    @property
    def wide_categories(self) -> dict[int, int]:
        """The number of levels of each category that has too many for indicators, by position."""
        sizes = {j: len(column.levels) for j, column in enumerate(self.columns)}
        return {j: size for j, size in sizes.items() if size > MOST_LEVELS_AS_INDICATORS}

    def find(self, name: str) -> int:
        """The position of a covariate."""
        positions = {fold(known): j for j, known in enumerate(self.names)} | {
            known: j for j, known in enumerate(self.names)
        }
        if (found := positions.get(name, positions.get(fold(name)))) is None:
            raise DataError(f"{name!r} is not among the covariates. {suggestion(name, self.names)}")
        return found

    def select(self, positions: Iterable[int]) -> "Encoder":
        columns = tuple(self.columns[j] for j in positions)
        names = {column.name for column in columns}
        return Encoder(columns, tuple(text for text in self.texts if names.intersection(text.topic_names)))

    def encode(self, table: Any, unseen: str = "error") -> Rows:
        require_choice("unseen", unseen, ["error", "flag"])
        frame = read_table(table, self.input_names)
        topics = {
            name: cells for text in self.texts for name, cells in text.topics(find_column(frame, text.name)).items()
        }
        x, novel = np.empty((len(frame), len(self.columns))), np.zeros(len(frame), dtype=bool)
        plain = self._plain_numbers(frame) if len(frame) <= FEW_ROWS else {}
        for j, column in enumerate(self.columns):
            if j in plain:
                x[:, j] = plain[j]
                continue
            cells = topics[column.name] if column.name in topics else find_column(frame, column.name)
            x[:, j], is_novel = column.encode(cells, unseen)
            novel |= is_novel
        return Rows(x, novel, frame.index)

    def _plain_numbers(self, frame: pd.DataFrame) -> dict[int, Array]:
        """The columns that hold finite numbers under their exact names, by position. These need no more reading, and
        for a few rows it is pandas' cost per column that counts.
        """
        if self.texts or not frame.columns.is_unique:
            return {}
        places = {label: place for place, (label, kind) in enumerate(frame.dtypes.items()) if kind in _PLAIN_TYPES}
        wanted = [j for j, column in enumerate(self.columns) if not column.levels and column.name in places]
        block = frame.take([places[self.columns[j].name] for j in wanted], axis=1).to_numpy(float).T
        return {
            j: values for j, values, fine in zip(wanted, block, np.isfinite(block).all(axis=1), strict=True) if fine
        }

    def decode(self, x: Array) -> pd.DataFrame:
        """The encoded rows under their own names and labels."""
        return pd.DataFrame(
            {
                column.name: pd.Categorical.from_codes(values.astype(int), column.levels) if column.levels else values
                for column, values in zip(self.columns, x.T, strict=True)
            },
            index=range(len(x)),
        )

    def count_missing(self, x: Array) -> Array:
        """How many rows lack each covariate."""
        last_levels = [len(column.levels) - 1 if column.levels and column.n_missing else -1 for column in self.columns]
        is_category = np.array([bool(column.levels) for column in self.columns], bool)
        return np.sum(np.isnan(x) | (is_category & (x == last_levels)), axis=0)

    def term_names(self) -> list[str]:
        return [name for column in self.columns for name in column.term_names()]

    def term_sources(self) -> Array:
        """For each column of `design`, the position of the covariate that it comes from."""
        return np.repeat(np.arange(len(self.columns)), [len(column.term_names()) for column in self.columns])

    def design(self, x: Array) -> Array:
        """A dense, scale-free matrix without gaps and without an intercept, for linear models and distances."""
        width = len(self.term_sources())
        if len(x) * width > MOST_DESIGN_CELLS:
            widest = max(self.columns, key=lambda column: len(column.levels))
            raise DataError(
                f"This method would expand the covariates to {len(x):,} x {width:,} numbers, and its limit is "
                f"{MOST_DESIGN_CELLS:,}. Merge levels of {widest.name!r}, or use AIPW or CausalForest."
            )
        if not any(column.levels or column.n_missing for column in self.columns):
            # One pass along the rows is several times faster than one down each column.
            scores = np.subtract(x, [column.mean for column in self.columns], dtype=float)
            return np.divide(scores, [column.sd for column in self.columns], out=scores)
        blocks = (column.terms(values) for column, values in zip(self.columns, x.T, strict=True))
        return np.hstack([np.empty((len(x), 0)), *blocks], dtype=float)
