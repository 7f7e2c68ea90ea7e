"""Score a table on the cluster, and write it back as Parquet."""

import os
from typing import Any

import pyarrow as pa
import pyarrow.parquet
from distributed import Client

from elsewise.core.arrays import Label
from elsewise.core.errors import SettingError, StorageError
from elsewise.core.folders import as_frame
from elsewise.core.reading import find_column
from elsewise.core.storage import FilePath, as_path, atomic_path, load
from elsewise.distributed.cluster import Piece, Table, using
from elsewise.study.scoring import Scorer


def predict(
    model: Any,
    table: Any,
    output: FilePath,
    *,
    arm: Label | None = None,
    unseen: str = "error",
    client: Client | None = None,
) -> int:
    """Write the table to a new folder of Parquet files, with each row's effect and recommended arm. Returns the rows.

    The folder gets its name only once it is whole. Until then it is a hidden sibling, which a failed run removes.

    Parameters
    ----------
    model : a fit, rule or study, or the path of a saved one
    table : path or Dask frame
    output : path
        Every worker must be able to write there.
    arm, unseen
        As for ``effects`` of a fit. Default: every arm.
    client : distributed.Client, optional
        Default: Dask's current client, or else a local cluster (see `connect`).
    """
    scorer = Scorer.of(load(model) if isinstance(model, str | os.PathLike) else model, arm, unseen)
    target = as_path(output).resolve()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise SettingError(f"{str(output)!r} exists already. Name a new folder, or remove that one.")
    if isinstance(table, str | os.PathLike) and target.is_relative_to(as_path(table).resolve()):
        raise SettingError(f"{str(output)!r} is inside the table's folder, and would become part of it. Name another.")
    with using(client) as cluster, atomic_path(target) as scratch:
        rows = Table(table, cluster)
        columns = [find_column(rows.header, name).name for name in scorer.schema.encoder.input_names]
        scratch.mkdir()
        shared, pieces = rows.share(scorer), rows.pieces()
        names = [str(scratch / f"part-{number:06}.parquet") for number in range(len(pieces))]
        calls = [(piece, shared, columns, name) for piece, name in zip(pieces, names, strict=True)]
        count = sum(rows.map(_write, calls, "Scoring"))
        # A worker that was killed leaves its hidden scratch file behind.
        for stray in scratch.glob(".*"):
            stray.unlink()
        if not all(map(os.path.exists, names)):
            raise StorageError(f"The workers do not share {str(output)!r} with this machine. Choose a shared folder.")
    return count


def _write(piece: Piece, scorer: Scorer, columns: list[str], path: str) -> int:
    # The table's own columns never pass through pandas, so they keep their types.
    table = piece.table()
    for name, values in scorer.columns(as_frame(table.select(columns)), table.column_names).items():
        table = table.append_column(name, pa.array(values.astype("string") if values.dtype == object else values))
    with atomic_path(path) as scratch:
        pyarrow.parquet.write_table(table, scratch)
    return len(table)
