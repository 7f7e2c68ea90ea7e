"""Write a table for people to open."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from elsewise.core.errors import SettingError
from elsewise.core.storage import FilePath, atomic_path

_FORMULA = r"\s*[=+\-@\t\r]"
_NUMBER = r"\s*[+-]?[\d.,]+([eE][+-]?\d+)?\s*"


def check_table_path(path: FilePath) -> None:
    if Path(path).suffix.lower() not in {".csv", ".tsv", ".parquet"}:
        raise SettingError(f"Cannot write a table to {str(path)!r}. End the name in .csv, .tsv or .parquet.")


def write_table(frame: pd.DataFrame, path: FilePath) -> None:
    """Write CSV, TSV or Parquet, by the file's extension, whole or not at all."""
    write_batches([frame], path)


def write_batches(frames: Iterable[pd.DataFrame], path: FilePath) -> int:
    """`write_table` for frames with the same columns, holding one at a time. Returns the number of rows."""
    check_table_path(path)
    suffix, count = Path(path).suffix.lower(), 0
    with atomic_path(path) as scratch, ExitStack() as files:
        writer = None
        for number, frame in enumerate(frames):
            count += len(frame)
            if suffix != ".parquet":
                inert(frame).to_csv(
                    scratch, mode="a", header=not number, index=False, sep="\t" if suffix == ".tsv" else ","
                )
                continue
            mixed = [name for name in frame if frame[name].dtype == object and _needs_text(frame[name])]
            table = pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, "string")), preserve_index=False)
            writer = writer or files.enter_context(pq.ParquetWriter(scratch, table.schema))
            writer.write_table(table.cast(writer.schema))
    return count


def inert(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with an apostrophe before any text that a spreadsheet would run as a formula."""
    cells = pd.concat([_quoted(frame.iloc[:, j]) for j in range(frame.shape[1])], axis=1)
    return cells.set_axis(_quoted(pd.Series(frame.columns.astype(str))), axis=1)


def _quoted(column: pd.Series) -> Any:
    if column.dtype.kind in "biufMm":
        return column
    text = column.astype("string")
    return text.mask((text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER)).fillna(False), "'" + text)


def _needs_text(column: pd.Series) -> bool:
    """Dates, decimals and lists keep their types. Parquet has none for a mixture of words and numbers."""
    return any(isinstance(cell, str) for cell in column) or bool(column.isna().all())
