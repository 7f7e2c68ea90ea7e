import json
from pathlib import Path

import pandas as pd
import pytest
from scipy import sparse

import elsewise as ew
from elsewise.datasets import network_spillover, random_graph

SIMULATED = network_spillover(random_graph(1200, 3), threshold=0)
LINE = "analyze nodes.csv --edges edges.csv --treatment treatment --outcome outcome --covariates x0,x1"


@pytest.fixture
def files(run):
    SIMULATED.table.rename_axis("person").sample(frac=1, random_state=0).to_csv("nodes.csv")
    pairs = sparse.triu(SIMULATED.edges).tocoo()
    pd.DataFrame({"Source": pairs.row, "Target": pairs.col}).to_csv("edges.csv", index=False, sep=";")


def test_a_shuffled_file_gives_the_answer_of_the_frame(run, files):
    found = json.loads(run(f"{LINE} --json --report page.html --save study.ew").out)
    study = ew.analyze(SIMULATED.data())
    assert [each["effect"] for each in found["estimates"]] == ["direct", "spillover", "total"]
    for each, truth in zip(found["estimates"], [1, 1, 2], strict=True):
        assert each["value"] == pytest.approx(study.estimate(effect=each["effect"]).value, rel=1e-6)
        assert abs(each["value"] - truth) < 3 * each["se"] < 0.6
    assert found["naive"] > 1.5
    assert "column person" in str(ew.load("study.ew"))
    assert "The spillover effect on outcome" in Path("page.html").read_text()


def test_names_stay_text_in_the_report(tmp_path):
    table = SIMULATED.table.rename(columns={"outcome": "<b>$y$</b>"})
    data = ew.CausalData(table, treatment="treatment", outcome="<b>$y$</b>", covariates=[])
    ew.analyze(ew.NetworkData(data, SIMULATED.edges)).report(tmp_path / "page.html")
    assert "<b>" not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--node x1", "nodes that the table lacks|no column 'x1'"),
        ("--method AIPW", "ExposureMapping"),
        ("--better higher", "does not work with edges"),
        ("--scheduler local", "does not work with --edges"),
        ("--report edges.csv", "would replace"),
        ("--estimand ate", "Leave estimand out"),
    ],
)
def test_mistakes_exit_with_one_message(run, files, options, message):
    result = run(f"{LINE} {options}")
    assert result.code == 2
    assert any(part in " ".join(result.err.split()) for part in message.split("|"))
