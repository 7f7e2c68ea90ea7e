"""Reach a cluster, and run one function over every part of a table."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import dask
import pandas as pd
import pyarrow as pa
from dask.utils import parse_bytes
from distributed import Client, KilledWorker, LocalCluster, default_client

from elsewise.core.errors import DataError, FitError, SettingError, require_count
from elsewise.core.folders import ParquetFolder, Part
from elsewise.core.storage import as_path
from elsewise.core.threads import progress, thread_count, thread_limit

# A task then peaks at about half a gigabyte.
CELLS_PER_PART = 10_000_000
MOST_ROWS_PER_PART = 500_000
FEWEST_ROWS_PER_PART = 50_000
LEAST_WORKER_BYTES = 500_000_000
LOOPBACK = "127.0.0.1"


@contextmanager
def connect(scheduler: str = "local", workers: int | None = None, memory_limit: str | None = None) -> Iterator[Client]:
    """A Dask client for the length of a ``with`` block.

    Parameters
    ----------
    scheduler : str, default "local"
        A running scheduler's address, or "local" to start worker processes here. Those listen on loopback only, and a
        script that starts them needs an ``if __name__ == "__main__":`` guard.
    workers : int, optional
        How many local workers. Default: one per core.
    memory_limit : str, optional
        For each local worker, such as "2GB". Default: an equal share of the machine's memory.
    """
    with ExitStack() as stack:
        if scheduler == "local":
            address = stack.enter_context(_local_cluster(workers, memory_limit))
        elif workers is not None or memory_limit is not None:
            raise SettingError("workers and memory_limit size a local cluster. Leave them out with an address.")
        else:
            address = scheduler
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise SettingError(
                f"Could not reach a Dask scheduler at {scheduler!r} ({error}). Check the address, or say 'local'."
            ) from error
        yield client


@contextmanager
def using(client: Client | None) -> Iterator[Client]:
    """The given client, else Dask's current one, else a local cluster."""
    with ExitStack() as stack:
        # Models are in the task graph, not scattered, so that the scheduler can hand them to a worker's replacement.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}))
        try:
            client = client or default_client()
        except ValueError:
            client = stack.enter_context(connect())
        try:
            yield client
        except KilledWorker as error:
            raise FitError(
                "One part of the table killed every worker that took it, most likely for want of memory. "
                "Raise the memory limit, or cut a Dask frame into smaller partitions."
            ) from error


def _local_cluster(workers: int | None, memory_limit: str | None) -> LocalCluster:
    if workers is not None:
        require_count("workers", workers)
    try:
        too_little = memory_limit is not None and parse_bytes(memory_limit) < LEAST_WORKER_BYTES
    except ValueError:
        too_little = True
    if too_little:
        raise SettingError(f"memory_limit must be a size of at least '500MB', such as '2GB', not {memory_limit!r}.")
    return LocalCluster(
        n_workers=workers or thread_count(),
        threads_per_worker=1,
        memory_limit=memory_limit or "auto",
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


@dataclass(frozen=True)
class Partition:
    """One partition of a Dask frame, read as a `Part` of a file is."""

    rows: pd.DataFrame

    def frame(self, columns: list[Any] | None = None) -> pd.DataFrame:
        return self.rows if columns is None else self.rows[columns]

    def table(self) -> pa.Table:
        named_index = any(name is not None for name in self.rows.index.names)
        return pa.Table.from_pandas(self.rows, preserve_index=named_index).replace_schema_metadata()


Piece = Part | Partition


class Table:
    """A folder of Parquet files or a Dask frame, whose rows only the workers read."""

    def __init__(self, table: Any, client: Client) -> None:
        self.client = client
        if isinstance(table, str | os.PathLike):
            self.source = ParquetFolder.open(as_path(table))
            self.header = self.source.header()
        elif dask.is_dask_collection(table) and hasattr(table, "columns"):
            self.source, self.header = table, pd.DataFrame(columns=table.columns)
        else:
            raise DataError(
                f"Expected a folder of Parquet files or a Dask frame, not a {type(table).__name__}. "
                "A table that fits in memory needs no cluster: use elsewise.analyze."
            )

    def pieces(self, columns: list[Any] | None = None) -> list[tuple[str, Any]]:
        """Each piece, or the task that makes it, with its name for messages."""
        if isinstance(self.source, ParquetFolder):
            size = min(CELLS_PER_PART // len(columns or self.header.columns), MOST_ROWS_PER_PART)
            size = min(size, max(self.source.n_rows // (2 * self._n_threads()), FEWEST_ROWS_PER_PART))
            return [(f"file {part.file.name!r}", part) for part in self.source.parts(size)]
        partitions = (self.source if columns is None else self.source[columns]).to_delayed()
        return [(f"partition {number}", dask.delayed(Partition)(rows)) for number, rows in enumerate(partitions)]

    def share(self, value: Any) -> Any:
        """Send a large argument to the cluster once."""
        return self.client.submit(_unwrap, _Opaque(value), pure=False)

    def submit(self, work: Callable[..., Any], piece: tuple[str, Any], *arguments: Any) -> Any:
        """The future of ``work(piece, *arguments)``."""
        name, rows = piece
        rows = self.client.compute(rows) if dask.is_dask_collection(rows) else _Opaque(rows)
        return self.client.submit(_run, work, name, rows, *arguments, pure=False)

    def map(self, work: Callable[..., Any], calls: list[tuple[Any, ...]], label: str) -> Iterable[Any]:
        """The results of `submit` for each of ``calls``, in order, so that their sum is the same in every run."""

        def results() -> Iterator[Any]:
            waiting: deque[Any] = deque()
            # A short queue keeps finished results from piling up on the workers.
            longest = 2 * self._n_threads()
            for call in calls:
                waiting.append(self.submit(work, *call))
                if len(waiting) > longest:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

        return progress(results(), label, len(calls))

    def _n_threads(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)


class _Opaque:
    """Dask searches containers and dataclasses for tasks, and rebuilds them. This hides a value from that."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unwrap(hidden: _Opaque) -> Any:
    return hidden.value


def _run(work: Callable[..., Any], name: str, piece: Any, *arguments: Any) -> Any:
    try:
        with thread_limit(1):
            return work(piece.value if isinstance(piece, _Opaque) else piece, *arguments)
    except DataError as error:
        raise type(error)(f"In {name}: {error}") from None
