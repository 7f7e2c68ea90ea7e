"""One thread budget for a whole fit, and progress for the work spread over it."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Event
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# OpenMP ends the process if it cannot start the threads that it is asked for.
MOST_THREADS = 512
_budget: ContextVar[int | None] = ContextVar("thread_budget", default=None)
_outer_maps: ContextVar[tuple[Event, ...]] = ContextVar("outer_maps", default=())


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
    token = _budget.set(min(n_jobs, MOST_THREADS) if n_jobs and n_jobs > 0 else _budget.get())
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
    ended = Event()
    settings = thread_count() // workers, (*_outer_maps.get(), ended)
    pool = ThreadPoolExecutor(workers, initializer=_start_worker, initargs=settings)
    try:
        return list(progress(pool.map(work, items), label, len(items)))
    finally:
        # After Ctrl-C or an error, the queue is dropped, and running tasks give up at their next step of `progress`.
        ended.set()
        pool.shutdown(cancel_futures=True)


def _start_worker(budget: int, outer_maps: tuple[Event, ...]) -> None:
    _budget.set(budget)
    _outer_maps.set(outer_maps)


def _while_wanted(items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        if any(ended.is_set() for ended in _outer_maps.get()):
            raise CancelledError
        yield item


def progress(items: Iterable[Item], label: str | None, total: int | None = None) -> Iterable[Item]:
    """Show a bar on standard error while ``items`` is consumed, on a terminal only.

    Within a task of `parallel_map` there is no bar, and the loop ends early if nobody waits for its result.
    """
    if _outer_maps.get():
        return _while_wanted(items)
    if label is None or not (sys.stderr and sys.stderr.isatty()):
        return items
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(label), total=total, console=_console(), transient=True)


@cache
def _console() -> Any:
    from rich.console import Console

    return Console(stderr=True)
