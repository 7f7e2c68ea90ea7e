"""The whole of `analyze` beside EconML, the policy search beside its cross-fitting, and the evidence on the tests."""

import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.designs import as_data, speed_design
from benchmarks.suites.coverage import draw
from elsewise.cli.demo import COVARIATES
from elsewise.engines.learners.nuisances import Nuisances
from elsewise.engines.scores.doubly_robust import arm_scores
from elsewise.estimators import AIPW
from elsewise.evaluation import PolicyTree, heterogeneity_test, sensitivity

ECONML = """
import sys, pandas as pd
from econml.dml import CausalForestDML
rows = pd.read_csv(sys.argv[1]).dropna(subset="wt82_71")
CausalForestDML(discrete_treatment=True).fit(rows.wt82_71, rows.qsmk, X=rows[sys.argv[2].split(",")])
"""


def whole_study(bench):
    with tempfile.TemporaryDirectory() as folder:
        bench.time_command(sys.executable, "-m", "elsewise", "demo", folder, repeats=1)
        table = f"{folder}/nhefs.csv"
        roles = ["--treatment", "qsmk", "--outcome", "wt82_71", "--covariates", COVARIATES]
        extras = ["--report", f"{folder}/report.html", "--n-jobs", str(bench.threads)]
        ours = bench.time_command(sys.executable, "-m", "elsewise", "analyze", table, *roles, *extras, repeats=2)
        try:
            econml = bench.time_command(bench.python, "-c", ECONML, table, COVARIATES, repeats=2)
        except subprocess.CalledProcessError:
            econml = print("  skipped: EconML is not installed")
    bench.report("analyze NHEFS with a report: seconds (EconML)", ours, econml)


def policy(bench):
    data = as_data(speed_design(1_000_000))
    fitting = bench.time(lambda: arm_scores(Nuisances(data.sample)), repeats=1)[0]
    searching = bench.time(lambda: PolicyTree(better="higher", cost=2.5).fit(data), repeats=1)[0]
    bench.report("PolicyTree, a million rows: seconds (cross-fitting)", searching, fitting)


def null(bench):
    rejected, claimed = [], []
    for seed in range(bench.draws or 1000):
        frame, effect, _ = draw("nonlinear" if seed % 2 else "linear", 600, np.random.default_rng(seed))
        data = as_data(frame.assign(y=frame.y - frame.t * (effect - 1)))
        rejected.append(heterogeneity_test(data, n_jobs=1).detected)
        claimed.append(PolicyTree(better="higher", cost=1.0, n_jobs=1).fit(data).beats_simple_policies)
    bench.report("constant effect: the test rejects", np.mean(rejected))
    bench.report("constant effect equal to the cost: a rule claims a gain", np.mean(claimed))


def hidden(bench):
    if (table := bench.table("pension_401k")) is None:
        return
    covariates = ["age", "inc", "fsize", "educ", "db", "marr", "twoearn", "pira", "hown"]
    frame = table[covariates].add_prefix("x").assign(t=table.e401, y=table.net_tfa)
    found, peer = sensitivity(AIPW().fit(as_data(frame))), bench.peer("doubleml_sensitivity.py", frame) or {}
    ours = {"effect": found.value, "robustness value": found.robustness_value}
    ours |= {"for the interval": found.robustness_value_interval, **found.bounds(0.04, 0.03)}
    for name in ("effect", "robustness value", "for the interval", "lowest", "highest"):
        bench.report(f"401(k) sensitivity: {name} (DoubleML)", ours[name], peer.get(name))


def run(bench):
    for case in (whole_study, policy, null, hidden):
        if bench.wants(case.__name__):
            case(bench)
