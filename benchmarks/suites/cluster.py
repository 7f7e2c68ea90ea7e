"""A whole study on a local cluster of two workers with 2 GB each: 50 million rows, and a size that fits both ways."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import expit

import elsewise as ew
from benchmarks.designs import rmse, speed_design

COVARIATES = [f"x{j:02}" for j in range(20)]
ROLES = {"treatment": "t", "outcome": "y", "covariates": COVARIATES}
RULE = {"better": "higher", "cost": 2.5}
ROWS_PER_FILE = 1_000_000


def run(bench):
    if bench.wants("large"):
        with tempfile.TemporaryDirectory() as folder:
            write_files(folder, 50)
            report(bench, "50 million rows", found := bench.in_new_process(on_cluster, folder))
            bench.report("  microseconds of worker time per row", 1e6 * found["worker_cpu_s"] / 50e6)
    if bench.wants("both"):
        with tempfile.TemporaryDirectory() as folder:
            write_files(folder, 2)
            report(bench, "2 million rows, cluster", cluster := bench.in_new_process(on_cluster, folder))
            report(bench, "2 million rows, one machine", alone := bench.in_new_process(on_one_machine, folder))
        bench.report("gap between them, in standard errors", abs(cluster["value"] - alone["value"]) / alone["se"])
        bench.report("seconds, against one machine", cluster["seconds"], alone["seconds"])


def write_files(folder, count):
    for number in range(count):
        rows = speed_design(ROWS_PER_FILE, seed=100 + number)[[*COVARIATES, "t", "y"]]
        rows = rows.astype(dict.fromkeys([*COVARIATES, "y"], "float32"))
        rows.to_parquet(Path(folder) / f"{number:03}.parquet", row_group_size=250_000, use_dictionary=False)


def on_cluster(folder):
    start = time.perf_counter()
    with ew.distributed.connect(workers=2, memory_limit="2GB") as client:
        study = ew.distributed.analyze(folder, **ROLES, **RULE, client=client)
        used = list(client.run(resource.getrusage, resource.RUSAGE_SELF).values())
    return findings(study, start) | {
        "driver_cpu_s": time.process_time(),
        "worker_peak_gb": max(each.ru_maxrss for each in used) * 1024 / 1e9,
        "worker_cpu_s": sum(each.ru_utime + each.ru_stime for each in used),
    }


def on_one_machine(folder):
    start = time.perf_counter()
    return findings(ew.analyze(ew.CausalData(folder, **ROLES), **RULE), start)


def findings(study, start):
    seconds, estimate, new = time.perf_counter() - start, study.estimate(), speed_design(20_000)
    truth = np.mean(1 + expit(20 * ((np.arange(10**6) + 0.5) / 10**6 - 1 / 3))) ** 2
    effects = study.effects(new)
    return {
        "seconds": seconds,
        "value": estimate.value,
        "se": estimate.se,
        "error_in_se": (estimate.value - truth) / estimate.se,
        "row_rmse": rmse(effects.effect, new.effect),
        "row_coverage": float(new.effect.between(effects.low, effects.high).mean()),
    }


def report(bench, title, found):
    print(f"  {title}")
    for name, value in found.items():
        bench.report(f"  {name}", value)
