import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import elsewise as ew
from elsewise.core.ordering import row_ranks
from elsewise.estimators import AIPW, CausalForest
from tests.designs import COVARIATES, as_data, confounded

FRAME = confounded(600)[[*COVARIATES, "t", "y"]]
RNG = np.random.default_rng(5)
JITTER = RNG.normal(size=600)


def value(frame, **roles):
    return AIPW().fit(as_data(frame, **roles)).estimate().value


def test_unused_columns_never_matter_and_the_table_is_never_altered():
    frame = FRAME.assign(junk=np.inf, lists=[[1]] * 600, gaps=np.nan)
    before = frame.copy()
    assert value(frame) == value(FRAME)
    pd.testing.assert_frame_equal(frame, before)


def test_later_changes_to_the_table_do_not_reach_the_data():
    frame = FRAME.copy()
    data = as_data(frame)
    frame.loc[:, "y"] = 0.0
    assert AIPW().fit(data).estimate().value == value(FRAME)
    with pytest.raises(AttributeError):
        data.outcome = "age"


def test_declared_codes_are_unordered_levels():
    coded = FRAME.assign(region=FRAME.region.map({"east": 1, "north": 5, "west": 30}))
    assert value(coded, categorical=["region"]) == value(FRAME) == value(coded.astype({"region": "category"}))
    assert "region = north" in AIPW().fit(as_data(FRAME)).balance().index


def test_declared_levels_may_differ_only_in_case():
    frame = FRAME.assign(region=FRAME.region.map({"east": "AA", "north": "Aa", "west": "aa"}))
    assert value(frame, categorical=["region"]) == value(FRAME)


def test_missingness_that_confounds_is_adjusted_for():
    hidden = np.random.default_rng(1).random(3000) < 0.4
    frame = confounded(3000, randomised=True)
    t = np.random.default_rng(2).random(3000) < np.where(hidden, 0.7, 0.3)
    frame = frame.assign(t=t, y=frame.income + 3 * hidden + t + frame.noise, age=frame.age.mask(hidden))
    assert value(frame, covariates=["income"]) > 1.8
    assert value(frame, covariates=["age", "income"]) == pytest.approx(1, abs=0.12)


def test_constant_and_repeated_columns_are_set_aside():
    data = as_data(FRAME.assign(one=1, years=FRAME.age, empty=np.nan), covariates="all")
    assert data.covariates == COVARIATES
    assert len(data.notes) == 3 and "years was set aside: it repeats age" in data.notes[2]
    assert AIPW().fit(data).estimate().value == value(FRAME)


@pytest.mark.parametrize(
    "identifier",
    [{"line": np.arange(600)}, {"who": [f"p{i}" for i in range(600)]}, {"patient_id": np.arange(600) * 97 + 5}],
)
def test_identifiers_are_left_out_or_refused(identifier):
    frame = FRAME.sort_values("t").assign(**identifier)
    assert "is an identifier" in as_data(frame, covariates="all").notes[0]
    assert value(frame, covariates="all") == value(FRAME)
    with pytest.raises(ew.DataError, match=f"'{next(iter(identifier))}' looks like an identifier"):
        as_data(frame, covariates=[*COVARIATES, *identifier])


def test_whole_numbers_that_all_differ_are_not_an_identifier():
    assert "income" in as_data(FRAME.assign(income=(1e6 * FRAME.income).round()).sort_values("income")).covariates


@pytest.mark.parametrize(
    ("leak", "of"),
    [
        (FRAME.y, "outcome"),
        (2.2 * FRAME.y + 0.05 * JITTER, "outcome"),
        (np.exp(FRAME.y / 3), "outcome"),
        (FRAME.y - FRAME.age, "outcome"),
        (1 - FRAME.t, "treatment"),
        (FRAME.t + 0.02 * JITTER, "treatment"),
        (np.where(FRAME.t != (FRAME.index % 100 == 0), "in", "out"), "treatment"),
    ],
)
def test_leaks_are_refused(leak, of):
    with pytest.raises(ew.DataError, match=f"'later'.* {of}.*leaks.*Remove"):
        as_data(FRAME.assign(later=leak), covariates="all")


@pytest.mark.parametrize(("spread", "effect"), [(7, 0), (7, 1), (50, 1)])
def test_a_close_baseline_stays(spread, effect):
    frame = FRAME.assign(before=spread * FRAME.age, y=spread * FRAME.age + effect * FRAME.t + JITTER)
    assert value(frame, covariates=["before", "income"]) == pytest.approx(effect, abs=0.3)


def test_names_are_checked():
    with pytest.raises(ew.DataError, match=r"no column 'incme'\. Did you mean 'income'"):
        as_data(FRAME, covariates=["incme"])
    with pytest.raises(ew.DataError, match="'y' is given both as outcome and as covariates"):
        as_data(FRAME, covariates=["y"])
    with pytest.raises(ew.DataError, match="2 columns called 'age'"):
        as_data(FRAME.rename(columns={"noise": "age"}), covariates=["age"])
    with pytest.raises(ew.DataError, match="Add 'noise' to the covariates"):
        as_data(FRAME, covariates=["age"], modifiers=["noise"])


def test_an_odd_index_and_sorted_rows_change_nothing():
    odd = FRAME.sort_values(["t", "y"])
    labels = pd.Index(np.resize(["b", "a", "c"], 600))
    effects = CausalForest(n_trees=20).fit(as_data(odd.set_axis(labels))).effects()
    assert effects.index.equals(labels)
    np.testing.assert_array_equal(
        effects.effect, CausalForest(n_trees=20).fit(as_data(FRAME)).effects().effect[odd.index]
    )


def test_separate_series_are_aligned_by_label():
    assert value(dict(FRAME) | {"y": FRAME.y[::-1]}) == value(FRAME)
    with pytest.raises(ew.DataError, match="name of a column, not a Series"):
        as_data(FRAME, outcome=FRAME.y)


def test_copied_rows_need_a_cluster():
    for copies in (pd.concat([FRAME] * 3), FRAME.sample(2000, replace=True, random_state=0)):
        with pytest.raises(ew.DataError, match=r"copies .* cluster"):
            as_data(copies)
        assert len(as_data(copies.assign(row=range(len(copies))), cluster="row")) == len(copies)


def test_natural_repeats_pass():
    coarse = confounded(20_000).assign(
        age=lambda f: f.age.round(), income=lambda f: f.income > 0, y=lambda f: f.y.round()
    )
    assert len(as_data(coarse.assign(square=coarse.age**2), covariates=["age", "square", "income", "region"])) == 20_000
    zeros = FRAME.copy()
    zeros.loc[:450, ["age", "income", "noise", "y"]] = 0.0
    assert len(as_data(zeros)) == 600


@given(arrays(float, st.tuples(st.integers(1, 30), st.integers(1, 4)), elements=st.sampled_from([-1.0, 0.0, 2.5])))
def test_row_ranks_match_a_plain_sort(matrix):
    expected = np.unique(matrix, axis=0, return_inverse=True)[1].ravel()
    np.testing.assert_array_equal(row_ranks(matrix.T, np.zeros(len(matrix), int)), expected)
