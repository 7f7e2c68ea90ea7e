import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import elsewise as ew
from tests.designs import COVARIATES, as_data, confounded

ANALYZE = f"analyze table.csv --treatment t --outcome y --covariates {','.join(COVARIATES)}"


@pytest.fixture
def table(run):
    confounded(400).to_csv("table.csv", index=False)


def test_the_demo_finds_the_textbook_answer(run):
    done = run("demo")
    assert done.code == 0 and "raises wt82_71 by 3." in done.out and "2.54" in done.out
    assert Path("elsewise-demo/report.html").exists()
    printed = next(line for line in done.out.splitlines() if "elsewise analyze" in line)
    estimate = json.loads(run(printed.replace("elsewise ", "", 1) + " --json").out)["estimates"][0]
    assert [estimate[key] for key in ("low", "value", "high")] == pytest.approx([2.4, 3.4, 4.5], abs=0.35)
    assert estimate["n"] == 1629


def test_json_is_the_librarys_answer(run, table):
    estimate = json.loads(run(f"{ANALYZE} --json --report report.html").out)["estimates"][0]
    expected = ew.analyze(as_data(confounded(400))).estimate().to_dict()
    assert {key: estimate[key] for key in expected} == expected


def test_predict_keeps_the_rows_and_disarms_formulas(run, table):
    run(f"{ANALYZE} --save study.ew")
    new = confounded(5, seed=1).assign(name=["=1+1", "@x", "-3", "007", "\x1b[2J"])
    new.to_csv("new.csv", index=False)
    assert run("predict study.ew new.csv --output scored.csv").code == 0
    scored = pd.read_csv("scored.csv")
    assert list(scored.name[:4]) == ["'=1+1", "'@x", "-3", "007"]
    assert list(scored.effect) == pytest.approx(list(new.effect))
    assert list(scored.predicted_effect) == pytest.approx(list(ew.load("study.ew").effects(new).effect))
    assert "\x1b" not in run("predict study.ew new.csv").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (ANALYZE.replace("income", "incom"), "Did you mean 'income'"),
        (ANALYZE.replace("table", "absent"), "no file"),
        (f"{ANALYZE} --method AIWP", "Did you mean 'AIPW'"),
        (f"{ANALYZE} --estimand all", "estimand must be one of"),
        (f"{ANALYZE} --report table.csv", "would replace"),
        (f"{ANALYZE} --report absent/report.html", "folder that exists"),
        (f"{ANALYZE} --n-jobs 0", "n_jobs"),
        ("analyze table.csv --treatment t --outcome y", "--covariates"),
        ("predict table.csv table.csv", "not saved by elsewise"),
    ],
)
def test_a_mistake_exits_2_with_one_message(run, table, line, message):
    done = run(line)
    assert (done.code, done.out) == (2, "")
    assert message in done.err and "Traceback" not in done.err


def test_methods_lists_the_catalogue(run):
    assert [row["name"] for row in json.loads(run("methods --json").out)] == list(ew.methods().name)
    assert "Doubly robust" in run("methods aipw").out and "CausalForest" in run("methods").out


def test_import_and_help_load_no_heavy_library():
    code = "import sys, elsewise.estimators, elsewise.cli; print({'numpy', 'pandas', 'numba'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("output", ["scored.csv", "scored.parquet"])
def test_predict_streams_and_recommends(run, table, output, monkeypatch):
    assert run(f"{ANALYZE} --better higher --cost 1=2 --budget 0.4 --save study.ew").code == 0
    monkeypatch.setattr("elsewise.study.scoring.BATCH_ROWS", 2048)
    new = confounded(5000, seed=1)[COVARIATES]
    new.to_csv("new.csv", index=False)
    assert run(f"predict study.ew new.csv -o {output}").code == 0
    scored, study = getattr(pd, f"read_{output[7:]}")(output), ew.load("study.ew")
    assert list(scored.effect) == pytest.approx(list(study.effects(new).effect), abs=1e-5)
    assert list(scored.recommended) == list(study.assign(new))
    new.assign(region=new.region.mask(new.index == 4999, "mars")).to_csv("new.csv", index=False)
    assert run("predict study.ew new.csv -o half.csv").code == 2 and not Path("half.csv").exists()


def test_weights_and_matches_can_be_written_out(run, table):
    assert run(f"{ANALYZE} --method NearestNeighborMatching --weighted-table w.csv --matches m.csv").code == 0
    weighted, matches = pd.read_csv("w.csv"), pd.read_csv("m.csv")
    assert set(weighted.index[weighted.weight > 0]) == {*matches.unit, *matches.match}
    assert "has no matches" in run(f"{ANALYZE} --matches m.csv").err


def test_compare_ranks_methods(run, table):
    done = run(f"{ANALYZE.replace('analyze', 'compare')} --methods aipw,causal-tree --plot plot.png --json")
    assert [line["method"] for line in json.loads(done.out)["ranking"]] == ["CausalTree", "AIPW"]
    assert Path("plot.png").exists()
