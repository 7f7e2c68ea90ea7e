"""How the library behaves as a process: caches, threads, interrupts and memory."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import lightgbm
import pytest
import threadpoolctl

import elsewise as ew
from elsewise.core.threads import parallel_map, thread_count, thread_limit
from elsewise.engines.trees import growth
from tests.designs import as_data, confounded

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")
KERNEL = "from elsewise.engines.trees.primitives import uniform; print(uniform(1, 2), len(uniform.stats.cache_hits))"


def launch(code, **environment):
    settings = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | environment
    return subprocess.Popen([sys.executable, "-c", code], env=settings, stdout=subprocess.PIPE, text=True)


def output(process):
    text = process.communicate()[0]
    assert process.returncode == 0
    return text.split()


@posix
def test_kernels_compile_in_a_read_only_install_and_in_two_processes_at_once(tmp_path):
    package = shutil.copytree(
        Path(ew.__file__).parent, tmp_path / "elsewise", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file where a folder is needed stops root too, which permissions do not.
    (wall := package / "engines/trees/__pycache__").touch()
    locked = {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(wall), "HOME": str(wall)}
    with_home = locked | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    together = [launch(KERNEL, **each) for each in (with_home, with_home, locked)]
    values = {output(process)[0] for process in together}
    assert len(values) == 1 and output(launch(KERNEL, **with_home)) == [*values, "1"]


@pytest.mark.parametrize("n_jobs", [1, 2, 4])
def test_boosting_blas_and_kernels_share_one_budget(n_jobs, monkeypatch):
    running, lock, spent = {}, threading.Lock(), {"boosting": [], "kernels": []}

    def counted(kind, work, threads_of):
        def call(*arguments):
            with lock:
                running[threading.get_ident()] = threads_of(*arguments)
                spent[kind].append((sum(running.values()), threading.current_thread() is not threading.main_thread()))
            try:
                return work(*arguments)
            finally:
                del running[threading.get_ident()]

        return call

    def blas_threads(*_):
        return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")

    update = counted("boosting", lightgbm.Booster.update, lambda booster: booster.params["num_threads"])
    monkeypatch.setattr(lightgbm.Booster, "update", update)
    monkeypatch.setattr(growth, "grow_tree", counted("kernels", growth.grow_tree, blas_threads))
    with threadpoolctl.threadpool_limits(4):
        ew.estimators.CausalForest(n_trees=8, folds=2, n_jobs=n_jobs).fit(as_data(confounded(62_000)))
    for calls in spent.values():
        counts, in_pool = zip(*calls, strict=True)
        # Whether two calls overlap is the scheduler's whim, so only their being handed out is asked for.
        assert max(counts) <= n_jobs and set(in_pool) == {n_jobs > 1}


@posix
def test_an_interrupt_ends_the_tasks_that_are_running_and_drops_the_rest():
    # A shell starts background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    started, interrupted = [], threading.Event()

    def work(item):
        started.append(item)
        if item == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait(0.02)

    with thread_limit(2), pytest.raises(KeyboardInterrupt):
        parallel_map(lambda first: parallel_map(work, range(first, first + 2000)), range(0, 8000, 2000))
    assert len(started) < 1000 and thread_count() == 1
