import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from elsewise.datasets import berkeley_admissions


@pytest.fixture
def loans(run, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(20, 60, 400), "income": rng.integers(10, 90, 400)})
    table["job"] = rng.choice(["clerk", "=pilot"], 400)
    table.loc[0] = [30, 20, "clerk"]
    table["granted"] = np.where(table.income + 30 * (table.job == "=pilot") >= 60, "yes", "no")
    table.to_csv("loans.csv", index=False)
    Path("lending.py").write_text("def rule(rows):\n    return rows.income + 30 * (rows.job == '=pilot') >= 60\n")


def test_audit_prints_json_and_writes_its_report(run):
    berkeley_admissions().to_csv("berkeley.csv", index=False)
    line = "audit berkeley.csv --sensitive gender --decision admitted --mediators department"
    parts = json.loads(run(f"{line} --json --report audit.html").out)["decomposition"]
    assert [part["value"] for part in parts] == pytest.approx([-0.141645, 0.070969, -0.212615, 0], abs=1e-6)
    assert "7.1 points" in Path("audit.html").read_text(encoding="utf-8") and "7.1 points" in run(line).out


def test_explain_runs_a_named_model(run, loans):
    line = "explain loans.csv --model lending:rule --outcome granted --immutable age -n 2"
    done = run(f"{line} --output found.csv --plot found.png")
    assert "income from 20 to 60" in done.out and "income from 20 to 30; job from clerk to =pilot" in done.out
    assert set(pd.read_csv("found.csv").job) == {"clerk", "'=pilot"} and Path("found.png").exists()
    stuck = f"{line} --ranges income=:25"
    assert json.loads(run(f"{stuck} --json").out)["not_found"] == [0]
    assert "No counterfactual was found" in run(f"{stuck} --plot none.png").out


def test_padding_and_blank_lines_change_no_explanation(run, loans):
    header, body = Path("loans.csv").read_text().replace(",", ", ").split("\n", 1)
    Path("padded.csv").write_text(f"{header}\n   \n{body}")
    clean, padded = (run(f"explain {name}.csv --model lending:rule --outcome granted") for name in ("loans", "padded"))
    assert padded.out == clean.out and "=pilot" in clean.out


def test_explain_fits_a_model_from_the_table(run, loans):
    Path("new.csv").write_text("income,job,age\n20,clerk,30\n")
    done = run("explain loans.csv --outcome granted --rows new.csv --target yes --ranges job=clerk --json")
    (row,) = json.loads(done.out)["rows"]
    assert row["prediction"] == "no" and 57 <= row["counterfactuals"][0]["income"] <= 63 and "held-out" in done.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain loans.csv", "Give --model"),
        ("explain loans.csv --model lending:absent", "Could not load"),
        ("explain loans.csv --model lending:rule --rows 400", "no row 400"),
        ("explain loans.csv --model lending:rule --ranges income", "feature=values"),
        ("explain loans.csv --outcome income", "2 to 10 classes"),
        ("audit loans.csv --sensitive job --decision granted --report loans.csv", "would replace"),
    ],
)
def test_a_mistake_exits_with_one_message(run, loans, line, message):
    done = run(line)
    assert done.code == 2 and message in done.err
