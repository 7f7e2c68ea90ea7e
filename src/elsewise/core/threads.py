"""One thread budget for a whole fit, and progress for the work spread over it."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_budget: ContextVar[int | None] = ContextVar("thread_budget", default=None)


def thread_count() -> int:
    """How many threads the current work may use."""
    return _budget.get() or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@cache
def _native_pools() -> Any:
    import scipy.linalg  # noqa: F401  The controller sees only libraries that are already loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def thread_limit(n_jobs: int | None) -> Iterator[None]:
    """Give the enclosed work ``n_jobs`` threads, to be spent through `parallel_map`.

    BLAS is held to one thread: its sums depend on the thread count, and it would compete with our own threads.
    """
    token = _budget.set(n_jobs if n_jobs and n_jobs > 0 else _budget.get())
    try:
        with _native_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _budget.reset(token)


def parallel_map(
    work: Callable[[Item], Result], items: Sequence[Item], label: str | None = None, *, parallel: bool = True
) -> list[Result]:
    """Apply ``work``, which should release the GIL, to each item. A ``label`` turns progress on."""
    workers = min(thread_count(), len(items)) if parallel else 1
    if workers <= 1:
        return list(progress(map(work, items), label, len(items)))
    pool = ThreadPoolExecutor(workers, initializer=_budget.set, initargs=(thread_count() // workers,))
    try:
        return list(progress(pool.map(work, items), label, len(items)))
    finally:
        # Dropping the queue is what lets Ctrl-C end a long fit promptly.
        pool.shutdown(cancel_futures=True)


def progress(items: Iterable[Item], label: str | None, total: int | None = None) -> Iterable[Item]:
    """Show a bar on standard error while ``items`` is consumed, on a terminal only."""
    if label is None or not (sys.stderr and sys.stderr.isatty()):
        return items
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(label), total=total, console=_console(), transient=True)


@cache
def _console() -> Any:
    from rich.console import Console

    return Console(stderr=True)
