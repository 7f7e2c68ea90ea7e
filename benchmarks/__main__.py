"""Run benchmark suites and print our figure, the peer's and the ratio."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

from benchmarks import suites
from benchmarks.harness import Bench

names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="+", choices=names)
parser.add_argument("--data", type=Path, help="folder of real data sets, as NAME/NAME.parquet")
parser.add_argument("--python", default=sys.executable, help="the interpreter that has the Python peers")
parser.add_argument("--rscript", default="Rscript", help="the Rscript that has the R peers")
parser.add_argument("--threads", type=int, default=1, help="for us and for each peer")
parser.add_argument("--draws", type=int, help="replications, in suites that simulate")
parser.add_argument("--only", nargs="*", default=[], help="cases to run, in suites that have several")
options = vars(parser.parse_args())
for name in options.pop("suites"):
    print(f"\n{name}\n{'':54}{'ours':>10}{'peer':>10}{'peer/ours':>11}")
    importlib.import_module(f"benchmarks.suites.{name}").run(Bench(**options))
