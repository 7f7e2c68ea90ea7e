import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from elsewise.structure import CausalGraph


@pytest.fixture
def table(run):
    a, b, c = np.random.default_rng(0).normal(size=(3, 500))
    pd.DataFrame({"id": range(500), "a": a, "b": b, "c": a + b + c}).to_csv(
        "rows.csv", sep=";", decimal=",", index=False
    )


def test_identify_answers_in_words_json_and_a_picture(run):
    Path("graph.dot").write_text("digraph { Z -> X -> Y; Z -> Y; P -> Y }")
    said = run("identify graph.dot --treatment X --outcome Y --plot graph.svg")
    assert "Adjust for: P, Z (the optimal set)\nAlso enough: Z" in said.out and Path("graph.svg").exists()
    found = json.loads(run("identify graph.dot --treatment X --outcome Y --latent Z --json").out)
    assert (found["identified"], found["witness"]) == (False, {"outer": ["X", "Y"], "inner": ["Y"]})


def test_a_discovered_graph_can_be_identified(run, table):
    found = json.loads(run("discover rows.csv --method ges --n-bootstrap 5 --output found.txt --plot a.png --json").out)
    assert [(edge["source"], edge["target"], edge["link"]) for edge in found["edges"]] == [("a", "c", 1), ("b", "c", 1)]
    assert CausalGraph("found.txt") == CausalGraph("a -> c <- b")
    assert "Identified" in run("identify found.txt --treatment a --outcome c").out
    assert "c -> a" in run("discover rows.csv --tiers c;a,b").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("identify X->Y->X --treatment X --outcome Y", "cycle"),
        ("identify X->Y --treatment X --outcome Y --plot a.txt", ".png"),
        ("discover rows.csv --method pcc", "Did you mean 'PC'"),
        ("discover rows.csv --method boss --alpha 0.1", "does not take --alpha"),
        ("discover rows.csv --output rows.csv", "would replace"),
    ],
)
def test_mistakes_exit_with_one_message(run, table, line, message):
    said = run(line)
    assert said.code == 2 and message in said.err and not said.out
