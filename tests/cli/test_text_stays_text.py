"""Names and labels full of markup are shown as they are, in every page, picture, printout and table."""

import base64
import csv
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import elsewise as ew


def marked(name):
    return f"={name}$\\q$<i>[/b]\x1b"


T, Y, X, GROUP, DAY = map(marked, "tyxgd")
ROLES = f"table.csv --treatment {T} --control {marked(0)} --outcome {Y} --covariates {X},{GROUP}"
COMMANDS = [
    f"analyze {ROLES} --better higher --report out.html --weighted-table out.csv --method IPW",
    f"analyze {ROLES} --edges edges.csv --node {DAY} --report out.html",
    f"audit table.csv --sensitive {GROUP} --decision {T} --positive {marked(1)} --mediators {X} --report out.html",
    f"impact table.csv --time {DAY} --outcome {Y} --controls {X} --start 250 --report out.html",
    f"discover table.csv --columns {T},{Y},{X} --plot out.svg",
    f"explain table.csv --outcome {T} --features {X},{GROUP} -n 1 --plot out.svg --output out.csv",
]


@pytest.fixture(autouse=True)
def table(run):
    x, urge, noise, group = np.random.default_rng(0).normal(size=(4, 300))
    t, day = (x + 2 * urge > 0).astype(int), np.arange(300)
    cells = {T: map(marked, t), Y: x + 2 * t * (x > 0) + noise, X: x, GROUP: map(marked, group > 0), DAY: day}
    pd.DataFrame({name: list(column) for name, column in cells.items()}).to_csv("table.csv", index=False)
    pd.DataFrame({"source": day[::2], "target": day[1::2]}).to_csv("edges.csv", index=False)


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line.split()[0])
def test_commands(run, line):
    done = run(line)
    assert done.code == 0 and "$\\q$<i>[/b]\\x1b" in done.out and "\x1b" not in done.out + done.err
    if "out.html" in line:
        page = Path("out.html").read_text(encoding="utf-8")
        assert "<i>" not in page and "$\\q$&lt;i&gt;" in page
        pictures = list(map(base64.b64decode, re.findall(r'base64,([^"]+)', page)))
    else:
        pictures = [Path("out.svg").read_bytes()]
    # As mathematics, \q would have raised. A control character would make the picture unreadable.
    assert "$\\q$" in "".join(text for svg in pictures for text in ElementTree.fromstring(svg).itertext())
    if "out.csv" in line:
        cells = [cell for row in csv.reader(Path("out.csv").read_text().split("\n")) for cell in row]
        assert f"'{X}" in cells and not any(cell.startswith("=") for cell in cells)


def test_python():
    data = ew.CausalData("table.csv", treatment=T, control=marked(0), outcome=Y, covariates=[X])
    study = ew.analyze(data, method="RegressionAdjustment")
    assert "<i>" not in study._repr_html_() + study.fit._repr_html_()
    for result in (data, study, study.fit, study.estimate()):
        assert "\\x1b" in str(result) and "\x1b" not in str(result)


def test_a_legend_keeps_a_label_that_starts_with_an_underscore():
    from elsewise.core.plots import new_axes, plain

    axes = new_axes()[1]
    axes.plot([0], label=plain("_id"))
    assert axes.get_legend_handles_labels()[1][0].endswith("_id")
