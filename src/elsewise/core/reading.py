"""Turn a path or any supported table into a pandas frame, and find columns in it by name."""

import glob
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elsewise.core.cells import fold, read_numbers
from elsewise.core.errors import DataError, listing, suggestion
from elsewise.core.folders import ParquetFolder, stack
from elsewise.core.storage import as_path

ROWS_SEARCHED_FOR_HEADER = 50
ROWS_SEARCHED_FOR_FOOTNOTES = 20
_FOOTNOTE = re.compile(r"(sources?|notes?|quelle|anmerkung|fuente|fonte|notas?|bron) ?[:.] ?\S|[*†]+ ?[^\W\d]+ \S")
_TOTAL = re.compile(r"(grand )?total|sum|gesamt|som|toplam|итого|合計|合计|总计")


def read_table(table: Any, expected: Iterable[Hashable] = ()) -> pd.DataFrame:
    """Read ``table`` without altering it. The ``expected`` column names tell the header from titles above it.

    Cells of text files stay text: `elsewise.core.cells` decides what they mean.
    """
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, str | os.PathLike):
        return next(read_batches(table, expected, None))
    if isinstance(table, pd.Series):
        return table.to_frame().T.infer_objects()
    if isinstance(table, Mapping):
        return _from_columns(table)
    if hasattr(table, "__arrow_c_stream__"):
        return pa.table(table).to_pandas()
    raise DataError(
        f"Cannot read a table from a {type(table).__name__}: columns need names. "
        "Give a file's path, or a pandas, Polars or Arrow table."
    )


def read_batches(
    path: str | os.PathLike[str], expected: Iterable[Hashable], rows: int | None
) -> Iterator[pd.DataFrame]:
    """A text or Parquet file, about so many ``rows`` at a time. Other formats come whole."""
    return _read_file(as_path(path), {fold(name) for name in expected}, rows)


def find_column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """The column called ``name``, forgiving letter case and stray spaces."""
    if frame.columns.is_unique and frame.columns.nlevels == 1 and isinstance(name, str) and name in frame.columns:
        return frame[name]
    labels = list(frame.columns)
    found = [i for i, label in enumerate(labels) if label == name]
    found = found or [i for i, label in enumerate(labels) if fold(label) == fold(name)]
    if not found:
        raise DataError(f"The table has no column {name!r}. {suggestion(name, labels)}")
    if len(found) > 1:
        raise DataError(f"The table has {len(found)} columns called {name!r}. Rename them so that each name is unique.")
    return frame.iloc[:, found[0]]


def without_blank_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that hold nothing, or only spaces."""
    blank = np.arange(len(frame))
    for j in range(frame.shape[1]):
        if not len(blank):
            return frame
        cells = frame.iloc[:, j].take(blank)
        spaces = cells.dtype.kind not in "biufMm" and cells.astype(str).str.strip() == ""
        blank = blank[(cells.isna() | spaces).to_numpy(bool)]
    return frame[~np.isin(np.arange(len(frame)), blank)] if len(blank) else frame


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame([columns] if all(map(pd.api.types.is_scalar, columns.values())) else columns)
    except ValueError as error:
        raise DataError(
            f"The columns {listing(columns)} do not line up ({error}). Give them one length and one index."
        ) from error


def _read_file(path: Path, expected: set[str], batch_rows: int | None) -> Iterator[pd.DataFrame]:
    if path.is_dir():
        folder = ParquetFolder.open(path)
        frames = (part.frame() for part in folder.parts(batch_rows or folder.n_rows))
        yield from frames if batch_rows else [stack(list(frames))]
        return
    if not path.is_file():
        raise DataError(f"There is no file at {str(path)!r}. Check the path.")
    suffix = path.suffix.lower()
    try:
        if suffix in {".parquet", ".pq"}:
            yield from _read_parquet(path, batch_rows)
        elif suffix in {".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"}:
            yield _read_labelled(path, suffix)
        elif suffix in {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}:
            yield _cut_table(*_find_header(_read_sheets(path), expected, path.name), path.name)
        else:
            grids = _read_text(path, batch_rows)
            body, names = _find_header({"": next(grids, pd.DataFrame())}, expected, path.name)
            yield from (_cut_table(grid, names, path.name) for grid in chain([body], grids))
    except DataError:
        raise
    except Exception as error:  # Each reader has exception types of its own.
        cause = " ".join(str(error).split("Possible")[0].split())[:400]
        raise DataError(
            f"Could not read {path.name!r}: {cause} "
            "Check that the file is whole and that its extension fits its format. A text file needs the UTF-8 "
            "encoding ('CSV UTF-8' in Excel), one kind of line end and the same number of cells in each row."
        ) from error


def _read_parquet(path: Path, batch_rows: int | None) -> Iterator[pd.DataFrame]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        in_parts = batch_rows and file.metadata.num_rows > batch_rows
        yield from (part.to_pandas() for part in (file.iter_batches(batch_rows) if in_parts else [file.read()]))


def _read_text(path: Path, batch_rows: int | None) -> Iterator[pd.DataFrame]:
    import duckdb

    # Without null padding DuckDB skips the rows that do not fit the shape it guessed, and says nothing.
    query = """select * from read_csv(?, all_varchar=true, header=false, null_padding=true,
               comment='', quote='"', escape='"', parallel=false)"""
    with duckdb.connect() as connection:
        connection.execute("set enable_progress_bar=false")
        cells = connection.sql(query, params=[glob.escape(str(path.resolve()))])
        for part in cells.to_arrow_reader(batch_rows) if batch_rows else [cells.to_arrow_table()]:
            yield part.to_pandas(types_mapper=pd.ArrowDtype)


def _read_sheets(path: Path) -> dict[str, pd.DataFrame]:
    return pd.read_excel(
        path, engine="calamine", sheet_name=None, header=None, dtype=object, keep_default_na=False, na_values=[""]
    )


def _read_labelled(path: Path, suffix: str) -> pd.DataFrame:
    import pyreadstat

    reader = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}[suffix]
    frame, metadata = getattr(pyreadstat, f"read_{reader}")(str(path))
    frame.attrs["zero_labels"] = {}
    for name, labels in metadata.variable_value_labels.items():
        wholly_labelled = frame[name].dropna().isin(list(labels)).all()
        named = frame[name].map(lambda code, labels=labels: labels.get(code, code))
        # A label on only some values (99 = "refused") marks a number column with words in it, not a category.
        frame[name] = named.astype("category") if wholly_labelled else named
        if set(labels) == {0, 1}:
            frame.attrs["zero_labels"][name] = labels[0]
    return frame


def _find_header(grids: Mapping[str, pd.DataFrame], expected: set[str], file: str) -> tuple[pd.DataFrame, list[str]]:
    """The cells below the header, and its names, from the one grid of cells that holds the table."""
    headers = {sheet: _header_row(grid, expected) for sheet, grid in grids.items() if len(grid)}
    if not headers:
        raise DataError(f"{file!r} is empty. Give a file with a header and rows.")
    most_names = max(names for names, _ in headers.values())
    sheets = [sheet for sheet, (names, _) in headers.items() if names == most_names]
    if len(sheets) > 1 and (most_names or not expected):
        raise DataError(f"The sheets {listing(sheets)} of {file!r} could each be the table. Save the right one alone.")
    grid, row = grids[sheets[0]], headers[sheets[0]][1]
    return grid.iloc[row + 1 :], _filled(grid.iloc[row])


def _cut_table(cells: pd.DataFrame, names: list[str], file: str) -> pd.DataFrame:
    body = _without_footnotes(without_blank_rows(cells).reset_index(drop=True))
    body = body.iloc[:-1] if _ends_in_totals(body) else body
    width = max((i + 1 for i, name in enumerate(names) if name), default=0)
    for column in range(width, len(names)):
        if stray := [cell for cell in _filled(body.iloc[:, column].dropna()) if cell]:
            raise DataError(
                f"{file!r} has a row with more cells than the header has names (the extra cell is {stray[0]!r}). "
                "Usually a value holds the delimiter: put it in quotes, or name the last column."
            )
    return body.iloc[:, :width].set_axis([name or f"Unnamed: {i}" for i, name in enumerate(names[:width])], axis=1)


def _without_footnotes(body: pd.DataFrame) -> pd.DataFrame:
    """Footnotes are last rows that fill only their first cell, from one that starts as "Source:" or "* " does."""
    end = len(body)
    for row in reversed(range(len(body))[-ROWS_SEARCHED_FOR_FOOTNOTES:]):
        first, *others = _filled(body.iloc[row])
        if not others or any(others):
            break
        end = row if _FOOTNOTE.match(fold(first)) else end
    return body.iloc[:end]


def _ends_in_totals(body: pd.DataFrame) -> bool:
    """Whether the last row is called a total, and most of its numbers are the sums of their columns."""
    if len(body) < 4 or not any(_TOTAL.match(fold(cell)) for cell in _filled(body.iloc[-1])):
        return False
    sums = []
    for j in range(body.shape[1]):
        with suppress(DataError):
            values = read_numbers(body.iloc[:, j])
            if values is not None and abs(values[-1]) > 0:
                sums.append(np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3))
    return 2 * sum(sums) >= max(len(sums), 1)


def _header_row(grid: pd.DataFrame, expected: set[str]) -> tuple[int, int]:
    """How many expected names the header holds, and its row."""
    rows = [[cell for cell in _filled(row) if cell] for row in grid.head(ROWS_SEARCHED_FOR_HEADER).to_numpy(object)]
    widest = max(map(len, rows))
    # A header may leave its first cell blank, above row labels.
    full = widest - (widest > 2)
    merits = [(len(expected & set(map(fold, row))), len(row) >= full) for row in rows]
    return max(merits)[0], merits.index(max(merits))


def _filled(cells: Sequence[Any]) -> list[str]:
    return ["" if pd.isna(cell) else str(cell).strip() for cell in cells]
