"""Import and ``--help`` beside EconML's import, and the one-off cost of compiling."""

import subprocess
import sys
import tempfile

FIRST_FIT = "from benchmarks.suites.forest import *; with_nuisances_given(speed_design(500))"


def run(bench):
    try:
        econml = bench.time_command(bench.python, "-c", "from econml.dml import CausalForestDML")
    except subprocess.CalledProcessError:
        econml = print("  skipped: EconML is not installed")
    bench.report("import elsewise: seconds", bench.time_command(sys.executable, "-c", "import elsewise"), econml)
    bench.report("elsewise --help: seconds", bench.time_command(sys.executable, "-m", "elsewise", "--help"), econml)
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (
            bench.time_command(sys.executable, "-c", FIRST_FIT, repeats=1, NUMBA_CACHE_DIR=cache) for _ in "12"
        )
    bench.report("compiling the forest, once per install: seconds", cold - warm)
