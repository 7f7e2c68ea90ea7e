"""Many Parquet files as one table, to be read a part at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elsewise.core.errors import DataError

# Without these, a column's type would depend on whether the part at hand has a gap.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}


@dataclass(frozen=True)
class ParquetFile:
    """``keys`` are the columns that its folders' names spell out, as in ``day=3/``."""

    path: str
    name: str
    schema: pa.Schema
    keys: dict[str, pa.Scalar]
    group_sizes: tuple[int, ...]


@dataclass(frozen=True)
class Part:
    """Rows ``start`` to ``stop`` of a file. Those of a part that is less than a row group are its ``piece``."""

    file: ParquetFile
    groups: tuple[int, ...]
    start: int
    stop: int
    piece: tuple[int, int] | None = None

    def table(self, columns: Sequence[Any] | None = None) -> pa.Table:
        import pyarrow.parquet

        wanted = list(self.file.schema.names if columns is None else columns)
        stored = [name for name in wanted if name not in self.file.keys]
        with _reading(self.file.name), pyarrow.parquet.ParquetFile(self.file.path, buffer_size=2**20) as file:
            if self.piece is None:
                table = file.read_row_groups(self.groups, stored, use_threads=False)
            else:
                size, number = self.piece
                batches = file.iter_batches(size, self.groups, stored, use_threads=False)
                table = pa.Table.from_batches(islice(batches, number, number + 1))
        for name, value in self.file.keys.items():
            table = table.append_column(name, pa.repeat(value, self.stop - self.start))
        return table.select(wanted).replace_schema_metadata()

    def frame(self, columns: Sequence[Any] | None = None) -> pd.DataFrame:
        """On the rows' numbers in their file."""
        return as_frame(self.table(columns)).set_axis(range(self.start, self.stop))


@dataclass(frozen=True)
class ParquetFolder:
    files: tuple[ParquetFile, ...]

    @classmethod
    def open(cls, path: Path) -> "ParquetFolder":
        """Every file below ``path`` whose name does not start with "." or "_". Only their footers are read."""
        import pyarrow.dataset

        if not path.exists():
            raise DataError(f"There is no file or folder at {str(path)!r}. Check the path.")
        path = path.resolve()
        with _reading(str(path)):
            found = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        files = [_describe(fragment, path, found.schema) for fragment in found.get_fragments()]
        if not files:
            raise DataError(f"The folder {str(path)!r} holds no Parquet files. Check the path.")
        # A writer with no rows may not know its columns.
        files = [file for file in files if file.group_sizes and sum(file.group_sizes)] or files[:1]
        _refuse_odd_schemas(files)
        return cls(tuple(files))

    @property
    def n_rows(self) -> int:
        return sum(sum(file.group_sizes) for file in self.files)

    def header(self) -> pd.DataFrame:
        return as_frame(self.files[0].schema.empty_table())

    def parts(self, most_rows: int) -> list[Part]:
        return [part for file in self.files for part in _cut(file, max(most_rows, 1))]


def as_frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_NULLABLE.get, split_blocks=True, use_threads=False)


def stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """The rows of all the frames. A category stays one, though each frame may know different levels."""
    categories = {name for frame in frames for name in frame.select_dtypes("category")}
    filled = [frame for frame in frames if len(frame)] or frames[:1]
    return pd.concat(filled, ignore_index=True).infer_objects().astype(dict.fromkeys(categories, "category"))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"Could not read {name!r} as Parquet: {' '.join(str(error).split())[:400]} "
            "Write the file again, or move it out of the folder."
        ) from error


def _describe(fragment: Any, root: Path, whole: pa.Schema) -> ParquetFile:
    import pyarrow.dataset

    name = Path(fragment.path).name if root.is_file() else Path(fragment.path).relative_to(root).as_posix()
    with _reading(name):
        fields = [field for field in fragment.physical_schema if not field.name.startswith("__index_level_")]
        sizes = tuple(group.num_rows for group in fragment.row_groups)
    keys = {
        key: pa.scalar(value, whole.field(key).type)
        for key, value in pyarrow.dataset.get_partition_keys(fragment.partition_expression).items()
        if key not in fragment.physical_schema.names
    }
    schema = pa.schema([*fields, *(pa.field(key, value.type) for key, value in keys.items())])
    return ParquetFile(fragment.path, name, schema, keys, sizes)


def _cut(file: ParquetFile, most_rows: int) -> Iterator[Part]:
    edges, first = np.cumsum([0, *file.group_sizes]).tolist(), 0
    if not edges[-1]:
        yield Part(file, (), 0, 0)
    while edges[first] < edges[-1]:
        last = int(np.searchsorted(edges, edges[first] + most_rows, side="right")) - 1
        if last > first:
            yield Part(file, tuple(range(first, last)), edges[first], edges[last])
        else:
            last, length = first + 1, file.group_sizes[first]
            size = -(-length // -(-length // most_rows))
            for number, start in enumerate(range(edges[first], edges[last], size)):
                yield Part(file, (first,), start, min(start + size, edges[last]), (size, number))
        first = last


def _kind(stored: pa.DataType) -> str:
    """What the cells are, however many bytes each takes."""
    stored = stored.value_type if pa.types.is_dictionary(stored) else stored
    if pa.types.is_integer(stored) or pa.types.is_floating(stored):
        return "numbers"
    if pa.types.is_string(stored) or pa.types.is_large_string(stored) or pa.types.is_string_view(stored):
        return "text"
    return "times" if pa.types.is_timestamp(stored) else str(stored)


def _refuse_odd_schemas(files: list[ParquetFile]) -> None:
    kinds = [{field.name: _kind(field.type) for field in file.schema} for file in files]
    for column in dict.fromkeys(name for each in kinds for name in each):
        # A column that is empty throughout a file may have no type there.
        typed = [
            (file, each.get(column)) for file, each in zip(files, kinds, strict=True) if each.get(column) != "null"
        ]
        counts = Counter(kind for _, kind in typed).most_common()
        if len(counts) > 1:
            usual, odd = (next(file.name for file, kind in typed if kind == counts[at][0]) for at in (0, -1))
            holds = [f"holds {counts[at][0]}" if counts[at][0] else "is absent" for at in (0, -1)]
            raise DataError(
                f"File {odd!r} has a different schema: column {column!r} {holds[1]} there, but {holds[0]} in "
                f"{usual!r}. Write every file with the same columns and types, or move that file out of the folder."
            )
