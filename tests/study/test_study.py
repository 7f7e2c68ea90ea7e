import base64
import json
import re

import numpy as np
import pytest
from scipy.special import expit

import elsewise as ew
from elsewise.estimators import AIPW
from tests.designs import as_data, confounded


@pytest.fixture(scope="module")
def study():
    return ew.analyze(as_data(confounded(800)))


def test_the_headline_agrees_with_every_other_route(study):
    estimate = study.estimate()
    assert estimate == AIPW().fit(as_data(confounded(800))).estimate()
    assert estimate.value == study.summary().value.item() == study.to_dict()["estimates"][0]["value"]
    assert study.summary().naive.item() > 3.3
    text = " ".join(str(study).split())
    assert f"raises y by {estimate.in_words()}, on average over all rows" in text
    assert all(part in text for part in ["Without adjustment", "800 of 800 rows", "largest gap", "equally weighted"])


def test_a_fall_and_no_effect_are_worded_as_such():
    frame = confounded(400)
    assert re.search(r"lowers y by \d", str(ew.analyze(as_data(frame.assign(y=-frame.y)))))
    assert "no clear effect" in str(ew.analyze(as_data(frame.assign(y=frame.noise), covariates=[])))


def test_the_population_narrows_only_when_none_was_named():
    frame = confounded(2000)
    data = as_data(frame.assign(t=np.random.default_rng(1).random(2000) < expit(np.minimum(3 * frame.age - 2, 1))))
    narrowed = ew.analyze(data)
    assert narrowed.estimate().estimand == "att"
    assert "over the treated rows" in narrowed.to_dict()["headline"][0] and "'age'" in narrowed.narrowed
    with pytest.raises(ew.OverlapError):
        ew.analyze(data, estimand="ate")
    with pytest.raises(ew.SettingError, match="estimand"):
        ew.analyze(data, estimand="att", method="DifferenceInMeans")


def test_a_saved_study_says_the_same(study, tmp_path):
    study.save(tmp_path / "study.ew")
    loaded, new = ew.load(tmp_path / "study.ew"), confounded(20, seed=1)
    assert str(loaded) == str(study) and json.dumps(loaded.to_dict()) == json.dumps(study.to_dict())
    assert loaded.effects(new).equals(study.effects(new))
    for each, name in [(study, "a.html"), (loaded, "b.html")]:
        each.report(tmp_path / name)
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    hostile = "<script>$\\frac$ 年齢"
    frame = confounded(900, treatment="arms").rename(columns={"age": hostile})
    frame = frame.assign(t=frame.t.map({0: "none", 1: "<b>$a_$", 2: "_b"}), y=frame.y + 3 * frame.noise > 1)
    ew.analyze(as_data(frame, covariates=[hostile, "income"])).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert page.index("percentage points") < page.index("What this assumes") < page.index("Love plot")
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    pictures = [base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")).decode() for source in sources]
    assert len(pictures) >= 4 and any("&lt;script&gt;$\\frac$ 年齢" in picture for picture in pictures)


def test_a_dose_is_analysed_per_unit(tmp_path):
    study = ew.analyze(as_data(confounded(800, treatment="dose")))
    study.report(tmp_path / "report.html")
    assert str(study).startswith("Each unit of t raises y")
    assert study.estimate().value == pytest.approx(2, abs=0.2)
