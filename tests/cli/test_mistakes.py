"""What the commands have in common: their options, their care for inputs, and how they fail."""

import json
import os
from pathlib import Path

import pytest
import typer

from elsewise.cli import app
from tests.designs import confounded

ANALYZE = "analyze table.csv --treatment t --outcome y --covariates age"
AUDIT = "audit table.csv --sensitive region --decision t"
EXPLAIN = "explain table.csv --outcome t --features age"


@pytest.fixture(autouse=True)
def files(run, monkeypatch):
    confounded(100).to_csv("table.csv", index=False)
    Path("graph.svg").write_text("age -> t -> y; age -> y")
    Path("edges.csv").write_text("source,target\n0,1\n")
    os.link("table.csv", "TWIN.csv")
    monkeypatch.setenv("HOME", str(Path.cwd()))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{ANALYZE} --graph graph.svg --report graph.svg", "would replace"),
        (f"{ANALYZE} --graph ~/graph.svg --save graph.svg", "would replace"),
        (f"{ANALYZE} --edges edges.csv --save edges.csv", "would replace"),
        (f"{ANALYZE} --report TWIN.csv", "would replace"),
        (f"{ANALYZE.replace('table', '~/table')} --report table.csv", "would replace"),
        (f"{AUDIT} --graph graph.svg --report graph.svg", "would replace"),
        (f"{EXPLAIN} --graph graph.svg --plot graph.svg", "would replace"),
        (f"{EXPLAIN} --rows edges.csv -o edges.csv", "would replace"),
        ("identify graph.svg --treatment t --outcome y --plot graph.svg", "would replace"),
        (f"{ANALYZE} --graph graph.md", "no file at 'graph.md'"),
        (f"{ANALYZE} --report {'a' * 300}", "too long"),
        (ANALYZE.replace("table", "~nobody-here"), "no file"),
        (f"{ANALYZE} --scheduler local", "only Parquet"),
        (f"{AUDIT} --n-jobs 0", "n_jobs"),
        (f"{EXPLAIN} --random-state -1", "--random-state"),
        (f"{EXPLAIN} --features none", "--features is empty"),
        (f"{EXPLAIN} --rows 1-3", "--rows takes"),
        (f"{ANALYZE.replace('analyze', 'compare')} --methods=", "--methods is empty"),
        ("predict . table.csv", "Could not open"),
    ],
    ids=lambda text: text[-40:],
)
def test_a_mistake_exits_2_and_changes_no_file(run, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = run(line)
    assert (done.code, done.out, done.err.count("Error:")) == (2, "", 1) and message in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_commands_that_fit_share_their_options(run):
    for name, command in typer.main.get_command(app).commands.items():
        spellings = {each.opts[0] for each in command.params}
        assert "--random-state" not in spellings or {"--n-jobs", "--json"} <= spellings, name
        assert not {"--causal", "--discrete"} & spellings, name
    assert json.loads(run(f"{ANALYZE} --estimand ATT --json").out)["estimates"][0]["estimand"] == "att"
    assert run("--version").out.startswith("elsewise ")


def test_letters_that_the_font_lacks_get_one_line(run):
    line = "identify 年齢->y --treatment 年齢 --outcome y --plot"
    assert run(f"{line} picture.png").err.splitlines()[0].endswith("An .svg picture shows them.")
    assert run(f"{line} picture.svg").err == "Wrote picture.svg\n"
    assert "年齢" in Path("picture.svg").read_text(encoding="utf-8")
