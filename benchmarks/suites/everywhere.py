"""Every method in the catalogue and every command, at three sizes and on awkward shapes, with peak memory.

Times are CPU seconds on one thread. ``pause`` is the longest wait that Ctrl-C would have had, and ``one row`` is in
milliseconds. A case is stopped at 5 minutes, and has 8 GB. ``--only`` takes methods, families, shapes and "commands".
This suite needs Linux.
"""

import importlib
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import elsewise as ew
from benchmarks import cases
from elsewise.core.catalogue import cards, find_class
from elsewise.core.threads import thread_limit

SIZES = [600, 5_000, 50_000]
# The rows that a shape needs to make sense.
SHAPE_ROWS = {"5,000 levels": 20_000, "1% treated": 20_000}
MOST_SECONDS = 300
MOST_BYTES = 8 * 10**9
COLUMNS = ["fit", "pause", "predict", "one row", "save", "load", "file MB", "peak GB"]


def run(bench):
    shapes = [shape for shape in cases.SHAPES if shape in bench.only]
    chosen = set(bench.only) - set(shapes)
    print(f"{'':50}" + "".join(f"{name:>9}" for name in COLUMNS), flush=True)
    for card in cards().values():
        if not chosen or {card.name, card.family} & chosen:
            code = f"from {__name__} import one_method; one_method({card.name!r}, {shapes or cases.SHAPES})"
            if subprocess.run([sys.executable, "-c", code]).returncode:
                print(f"{card.name}: crashed", flush=True)
    if bench.wants("commands"):
        for n in SIZES:
            commands(n)


def one_method(name, shapes):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    card, sized = cards()[name], [(n, "plain") for n in SIZES]
    for n, shape in sized + [(SHAPE_ROWS.get(shape, SIZES[1]), shape) for shape in cases.SHAPES[1:]]:
        if shape in shapes and cases.suits(card, shape):
            print(f"{name:26}{n:>7,} {shape:16}", end="")
            # Writing 5 resets the kernel's record of this process's peak.
            Path("/proc/self/clear_refs").write_text("5")
            start = time.process_time()
            try:
                with thread_limit(1):
                    figures = one_case(card, n, shape)
                print("".join(f"{figures[key]:9.2f}" if key in figures else " " * 9 for key in COLUMNS), flush=True)
            except (ew.ElsewiseError, TimeoutError, MemoryError) as error:
                print(f"{time.process_time() - start:9.2f}  {type(error).__name__}: {str(error)[:150]}", flush=True)


def one_case(card, n, shape):
    estimator, (arguments, rows), figures = find_class(card.name)(), cases.arguments(card, n, shape), {}

    def timed(key, work, scale=1):
        start = time.process_time()
        result = work()
        figures[key] = (time.process_time() - start) * scale
        return result

    with watched(figures), tempfile.TemporaryDirectory() as folder:
        fit = timed("fit", lambda: answered(estimator.fit(*arguments)))
        if rows is not None and (predict := predictor(card, fit, shape)):
            timed("predict", lambda: predict(rows))
            predict(row := rows.head(1))
            timed("one row", lambda: [predict(row) for _ in range(5)], 200)
        timed("save", lambda: fit.save(Path(folder) / "fit.ew"))
        timed("load", lambda: ew.load(Path(folder) / "fit.ew"))
        figures["file MB"] = (Path(folder) / "fit.ew").stat().st_size / 1e6
    return figures | {"peak GB": int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6}


def predictor(card, fit, shape):
    """What the fit says of new rows, if anything."""
    if card.name == "SIN":
        return partial(fit.effects, arm=[1, 1, 1])
    if card.name == "SequentialPaths":
        return fit.outcomes
    arm = {"arm": 1} if shape == "25 arms" else {}
    if card.name == "DRNet" and fit.schema.treatment.arms:
        return partial(fit.curves, **arm)
    return partial(fit.effects, **arm) if "effects" in card.gives else None


def answered(fit):
    """Some fits put off their average until it is asked for."""
    fit.all_contrasts()
    return fit


@contextmanager
def watched(figures):
    """Signal the main thread ten times a second. Python handles that just when it would handle Ctrl-C.

    A CPU timer would signal whichever thread is running. One of XLA's matrix kernels keeps its stack pointer on the
    heap, so a signal there corrupts memory.
    """
    times, ended = [time.process_time()], threading.Event()

    def tick(*_):
        times.append(time.process_time())
        figures["pause"] = max(figures.get("pause", 0), times[-1] - times[-2])
        if times[-1] - times[0] > MOST_SECONDS and not ended.is_set():
            ended.set()
            raise TimeoutError("stopped")

    def send():
        while not ended.wait(0.1):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, tick)
    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        ended.set()
        sender.join()


def commands(n):
    frame, roles = cases.table(cards()["AIPW"], n, "plain")
    study = ["rows.csv", "--treatment", "t", "--outcome", "y", "--covariates", ",".join(roles["covariates"])]
    lines = [
        ["methods"],
        ["demo"],
        ["identify", "z -> t; z -> y; t -> y", "--treatment", "t", "--outcome", "y"],
        ["analyze", *study, "--better", "higher", "--report", "report.html", "--save", "study.ew"],
        ["predict", "study.ew", "rows.csv", "-o", "scored.csv"],
        ["compare", *study],
        ["discover", "rows.csv", "--columns", ",".join([*roles["covariates"][:18], "y"])],
        ["impact", "rows.csv", "--time", "day", "--outcome", "y", "--start", str(n // 2), "--controls", "x000,x001"],
        ["audit", "rows.csv", "--sensitive", "xflag", "--decision", "t", "--report", "audit.html"],
        ["explain", "rows.csv", "--outcome", "t", "--features", "x000,x001,xregion", "--rows", "0,1,2"],
    ]
    known = {command.callback.__name__ for command in importlib.import_module("elsewise.cli").app.registered_commands}
    assert known == {line[0] for line in lines}, "A command has no line here."
    with tempfile.TemporaryDirectory() as folder:
        frame.assign(day=range(n)).to_csv(Path(folder) / "rows.csv", index=False)
        for line in lines[3 * (n != SIZES[0]) :]:
            process = subprocess.Popen([sys.executable, "-m", "elsewise", *line], cwd=folder, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            shown = "failed" if status else f"{used.ru_utime + used.ru_stime:9.2f}{used.ru_maxrss / 1e6:63.2f}"
            print(f"{'elsewise ' + line[0]:26}{n:>7,} {'':16}{shown}", flush=True)
