import json

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from tests.designs import as_data, confounded

FRAME = confounded(1200)


def words(study):
    return " ".join(str(study).split())


def page(study, tmp_path):
    study.report(tmp_path / "report.html")
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_sound_studies_pass_the_checks_but_for_a_rare_false_alarm(tmp_path):
    passing = [
        s for seed in range(4) if "found nothing wrong" in words(s := ew.analyze(as_data(confounded(500, seed))))
    ]
    assert len(passing) >= 3 and "Placebo treatment: passed" in page(passing[0], tmp_path)


def test_a_varying_effect_gets_subgroups_and_a_rule(tmp_path):
    study = ew.analyze(as_data(FRAME), better="higher", cost=2.0)
    assert all(part in words(study) for part in ["a benefit", "Highest where age >", "Targeting pays"])
    assert np.mean(study.assign(FRAME) == (FRAME.age > 0)) > 0.9
    assert all(part in page(study, tmp_path) for part in ["Subgroup", "Whom to treat", "E-value"])
    study.save(tmp_path / "study.ew")
    assert json.dumps(ew.load(tmp_path / "study.ew").to_dict(), allow_nan=False) == json.dumps(study.to_dict())
    assert study._repr_html_().startswith("<iframe") and "<table" in study.fit._repr_html_()


def test_a_constant_effect_gets_neither(tmp_path):
    study = ew.analyze(as_data(FRAME.assign(y=FRAME.y - FRAME.t * FRAME.age)), better="lower")
    assert all(part in words(study) for part in ["No variation", "a harm", "best choice for all is t = 0"])
    assert "Subgroup" not in page(study, tmp_path) and not study.assign(FRAME).any()


def test_without_a_direction_nothing_is_called_a_benefit(tmp_path):
    study = ew.analyze(as_data(FRAME), method="DifferenceInMeans")
    assert not any(word in page(study, tmp_path) for word in ["benefit", "Whom to treat"])
    assert "caution" in words(study) and "placebo treatment check failed" in words(study)
    with pytest.raises(ew.SettingError, match="better"):
        study.assign(FRAME)
    with pytest.raises(ew.SettingError, match="better"):
        ew.analyze(as_data(FRAME), cost=1.0)


def test_simpsons_paradox_is_named_with_its_cause():
    study = ew.analyze(
        as_data(FRAME.assign(y=FRAME.t - 4 * FRAME.age + FRAME.noise), covariates=["age", "income", "region"])
    )
    assert "(Simpson's paradox), because the arms differ in age." in words(study)
    bias = pd.DataFrame(study.to_dict()["estimates"][0]["reversal"]).bias.sum()
    assert bias == pytest.approx(study.summary().naive.item() - study.estimate().value, abs=0.25)
