"""What users hand to this package: tables for their own models, scikit-learn's X and y, and causal models."""

import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from elsewise.core.arrays import Array
from elsewise.core.cells import MISSING, fold, read_numbers
from elsewise.core.encoding import Column, Encoder
from elsewise.core.errors import DataError
from elsewise.core.ordering import row_ranks
from elsewise.core.reading import find_column, read_table, without_blank_rows

if TYPE_CHECKING:
    from elsewise.structure.scm.model import StructuralModel


def has_types(table: Any) -> bool:
    """Whether the table's columns have types of their own, which those of a text file or a sheet lack."""
    return not isinstance(table, str | os.PathLike) or Path(table).suffix.lower() in {".parquet", ".pq"}


def read_rows(table: Any, expected: Iterable[Hashable]) -> pd.DataFrame:
    """The table without rows that hold nothing, or only spaces."""
    return without_blank_rows(read_table(table, expected))


def with_types(frame: pd.DataFrame, names: Iterable[Hashable], categorical: Iterable[Hashable] = ()) -> pd.DataFrame:
    """A file's named columns as a model would have met them: whole numbers, decimals, or text without its padding."""
    frame, codes = frame.copy(deep=False), {find_column(frame, name).name for name in categorical}
    for column in [find_column(frame, name) for name in names]:
        frame[column.name] = _typed(column, column.name in codes)
    return frame


def _typed(column: pd.Series, categorical: bool) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "biufMm":
        return column
    try:
        values = read_numbers(column)
    except DataError:
        if not categorical:
            raise
        values = None
    if values is None:
        codes, cells = pd.factorize(column)
        texts = [np.nan if fold(cell) in MISSING else str(cell).strip() for cell in cells]
        return pd.Series(np.array([*texts, np.nan], object)[codes], column.index, name=column.name)
    return pd.Series(values.astype(int) if (values == values.round()).all() else values, column.index, name=column.name)


def pick(frame: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
    """The named columns, under those very names."""
    return pd.DataFrame({name: find_column(frame, name).array for name in names}, frame.index)


def read_features(x: Any, fitted: Any = None) -> pd.DataFrame:
    """scikit-learn's X. The columns of an array are named by their positions, or as they were when ``fitted``."""
    bare = isinstance(x, np.ndarray | list) and np.ndim(x) == 2
    frame = pd.DataFrame(x).infer_objects() if bare else read_table(x)
    if bare and fitted is not None:
        if frame.shape[1] != len(fitted):
            raise DataError(f"X has {frame.shape[1]} columns. Give the {len(fitted)} that the model was fitted on.")
        frame.columns = fitted
    if frame.empty:
        raise DataError("X is empty. Give a table with columns and rows.")
    return frame.rename(columns=str)


def read_target(y: Any, x: Any, n: int) -> Array:
    if isinstance(x, pd.DataFrame) and isinstance(y, pd.Series) and not y.index.equals(x.index):
        raise DataError("y has another index than X, so their rows cannot be paired. Give it the index of X.")
    if (values := np.asarray(y)).shape != (n,):
        raise DataError(f"y must hold one value for each of the {n:,} rows of X.")
    if missing := pd.isna(values).sum():
        raise DataError(f"y is missing in {missing:,} of {len(values):,} rows. Drop them from X and y.")
    return values


def learn_encoder(
    frame: pd.DataFrame, names: Iterable[Hashable], categorical: Iterable[Hashable] = ()
) -> tuple[Encoder, Array]:
    """An encoder for the named columns, in the order of their names, and the encoded rows."""
    declared = {find_column(frame, name).name for name in categorical}
    cells = sorted((find_column(frame, name) for name in names), key=lambda column: fold(column.name))
    learned = [Column.learn(column, column.name in declared) for column in cells]
    x = np.array([values for _, values in learned]).reshape(len(learned), len(frame)).T
    return Encoder(tuple(column for column, _ in learned)), x


def content_order(*columns: Array) -> Array:
    """Positions that sort rows by what they hold, so that shuffling a table changes no random draw."""
    return np.argsort(row_ranks(columns, np.zeros(len(columns[0]), int)), kind="stable")


def even_folds(strata: Array, n_folds: int, random_state: int) -> Array:
    """A fold for each row, with each stratum spread evenly."""
    shuffled, folds = np.random.default_rng(random_state).permutation(len(strata)), np.empty(len(strata), int)
    folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % n_folds
    return folds


def graph_of(source: Any) -> Any:
    from elsewise.structure.graph.causal_graph import as_graph

    return as_graph(source.graph if hasattr(source, "counterfactual") else source)


def structural_model(source: Any, frame: pd.DataFrame, hidden: Sequence[str] = (), **options: Any) -> "StructuralModel":
    """A model that is ready to use. A graph, or a model not yet fitted, is fitted to ``frame``."""
    from elsewise.structure.graph.causal_graph import CausalGraph
    from elsewise.structure.scm.model import StructuralModel

    if not isinstance(source, StructuralModel):
        source = StructuralModel(CausalGraph(source, latent=hidden), **options)
    return source if source.fitted else source.fit(frame)
