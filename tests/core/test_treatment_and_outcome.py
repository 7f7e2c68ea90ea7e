import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.estimators import AIPW, DifferenceInMeans
from tests.designs import as_data, confounded

FRAME = confounded(400)


def naive(frame, **roles):
    return DifferenceInMeans().fit(as_data(frame, **roles)).estimate()


@pytest.mark.parametrize(
    ("control", "treated"),
    [(False, True), ("no", "yes"), ("control", "email"), ("untreated", "treated"), ("placebo", "aspirin"),
     ("None", "coupon"), ("No E-Mail", "E-Mail"), ("N", "Y"), ("FALSE", "TRUE"), (0, 5)],
)  # fmt: skip
def test_usual_control_words_are_recognised(control, treated):
    estimate = naive(FRAME.assign(t=FRAME.t.map({0: control, 1: treated})))
    assert estimate.value == naive(FRAME).value
    assert f"{treated} vs {control}" in repr(estimate)


@pytest.mark.parametrize("labels", [(1, 2), ("A", "B"), ("F", "M"), ("placebo", "none")])
def test_unclear_labels_ask_for_the_control(labels):
    frame = FRAME.assign(t=FRAME.t.map(dict(enumerate(labels))))
    with pytest.raises(ew.DataError, match=f"{labels[0]!r}.*which is the control"):
        as_data(frame)
    assert naive(frame, control=labels[1]).value == pytest.approx(-naive(FRAME).value)
    with pytest.raises(ew.DataError, match="no level 'Z'"):
        as_data(frame, control="Z")


def test_case_and_spaces_do_not_make_new_arms():
    spellings = np.where(FRAME.t, np.resize(["Email", " email", "EMAIL "], 400), np.resize(["control", "Control"], 400))
    assert naive(FRAME.assign(t=spellings)).value == naive(FRAME).value


def test_a_few_numbers_could_be_arms_or_a_dose():
    frame = confounded(400, treatment="arms")
    with pytest.raises(ew.DataError, match="treatment_type"):
        as_data(frame)
    assert as_data(frame, control=2).arms == [2, 0, 1]
    assert as_data(frame, treatment_type="dose").treatment_type == "dose"
    assert as_data(confounded(400, treatment="dose")).treatment_type == "dose"


def test_relabelling_arms_changes_nothing():
    frame = confounded(600, treatment="arms")
    fits = [AIPW().fit(as_data(frame.assign(t=frame.t.map(dict(enumerate(["none", *arms])))))) for arms in ("ab", "ba")]
    assert fits[0].estimate("a").value == fits[1].estimate("b").value


@pytest.mark.parametrize("gap", [None, "", "NA", " n/a "])
def test_missing_treatment_is_counted_and_empty_rows_are_skipped(gap):
    frame = FRAME.assign(t=FRAME.t.map({0: "no", 1: "yes"}).astype(object))
    frame.loc[:9, "t"] = gap
    fit = DifferenceInMeans().fit(as_data(frame.reindex(range(405))))
    assert fit.estimate().value == naive(FRAME[10:]).value
    assert fit.summary().n_left_out.item() == 10
    assert "10 rows have no t and were left out." in fit.estimate().notes


def test_one_arm_and_tiny_arms_are_refused_with_counts():
    with pytest.raises(ew.DataError, match=r"only the arm 1 \(400 rows\)"):
        as_data(FRAME.assign(t=1))
    with pytest.raises(ew.DataError, match=r"has 5 rows .* at least 10"):
        naive(FRAME.assign(t=FRAME.index < 5))
    events = FRAME.index.isin([*FRAME.index[FRAME.t == 1][:2], *FRAME.index[FRAME.t == 0][:30]])
    with pytest.raises(ew.DataError, match=r"has 2 rows where 'y' is 1.* at least 5"):
        naive(FRAME.assign(y=events))
    with pytest.raises(ew.DataError, match=r"has 2 clusters"):
        naive(FRAME.assign(site=2 * FRAME.t + FRAME.index % 2), cluster="site")


def test_arms_of_equal_size_work():
    frame = FRAME.groupby("t").head(100)
    assert AIPW().fit(as_data(frame)).estimate().value == pytest.approx(frame.effect.mean(), abs=0.3)


def test_a_yes_or_no_outcome_is_binary():
    event = FRAME.y + 2 * np.random.default_rng(0).normal(size=400) > 1
    summary = DifferenceInMeans().fit(as_data(FRAME.assign(y=event.map({True: "Yes", False: "no"})))).summary().iloc[0]
    treated, control = event[FRAME.t == 1].mean(), event[FRAME.t == 0].mean()
    assert summary.value == pytest.approx(treated - control)
    assert summary.risk_ratio == pytest.approx(treated / control)
    assert summary.odds_ratio == pytest.approx(treated / (1 - treated) / (control / (1 - control)))
    assert 0 < summary.risk_control_low < control < summary.risk_control_high < 1
    with pytest.raises(ew.DataError, match="'y' is the outcome"):
        as_data(FRAME.assign(y=event.map({True: "red", False: "blue"})))


def test_scaling_the_outcome_scales_the_answer_exactly():
    plain = AIPW().fit(as_data(FRAME)).estimate()
    scaled = AIPW().fit(as_data(FRAME.assign(y=1e9 * (FRAME.y + 100)))).estimate()
    np.testing.assert_allclose(
        [scaled.value, *scaled.interval], 1e9 * np.array([plain.value, *plain.interval]), rtol=1e-6
    )


@pytest.mark.parametrize("column", ["y", "age", "t"])
def test_infinity_is_refused_with_its_rows(column):
    frame = FRAME.astype({column: float})
    frame.loc[[7, 9], column] = np.inf
    with pytest.raises(ew.DataError, match=f"'{column}' is infinite in 2 of 400 rows .first at index 7, 9"):
        as_data(frame)


@pytest.mark.parametrize("values", [1.0, np.nan])
def test_an_outcome_that_never_varies_is_refused(values):
    with pytest.raises(ew.DataError, match="Outcome 'y'"):
        as_data(FRAME.assign(y=values))


def test_bad_weights_and_clusters_are_refused():
    with pytest.raises(ew.DataError, match="'w' is missing or negative in 1 rows"):
        as_data(FRAME.assign(w=FRAME.index - 1.0), weights="w")
    with pytest.raises(ew.DataError, match="'site' is missing"):
        as_data(FRAME.assign(site=pd.Series([1, 2])), cluster="site")
    assert naive(FRAME.assign(w=FRAME.index >= 50), weights="w").value == naive(FRAME[50:]).value
