import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.core.catalogue import find_class
from elsewise.study.routing import follow_graph

BASE = "offer -> t; age -> {t y}; t -> m -> y; {t y} -> bill"


def table(confounding=0.0, n=3000):
    rng = np.random.default_rng(0)
    age, hidden, urge, first, second, third = rng.normal(size=(6, n))
    offer = rng.choice(["mail", "none"], n)
    t = 1 * (0.5 * age + 2 * (offer == "mail") + confounding * hidden + urge > 1)
    y = 2 * (t + first) + age + 2 * hidden + second
    return pd.DataFrame({"offer": offer, "Age": age, "t": t, "m": t + first, "y": y, "bill": t + y + 3 * third})


def data_of(frame, **roles):
    return ew.CausalData(frame, **{"treatment": "t", "outcome": "y", "covariates": "all"} | roles)


def test_adjustment_leaves_out_mediators_colliders_and_instruments():
    frame = table()
    data, method, note = follow_graph(data_of(frame), BASE)
    assert (data.covariates, method) == (["Age"], None)
    assert "as the treatment affects them: bill, m" in note
    direct = ew.estimators.AIPW().fit(data_of(frame, covariates=["Age"])).estimate()
    assert ew.estimators.AIPW().fit(data).estimate() == direct


@pytest.mark.parametrize(
    ("extra", "expected"),
    [("", "FrontDoor"), ("t -> y", "TwoStageLeastSquares"), ("t -> y; age -> offer", "DoubleMLIV")],
)
def test_hidden_confounding_takes_the_route_that_is_left(extra, expected):
    frame = table(confounding=1.0)
    data, method, _ = follow_graph(data_of(frame), f"{BASE}; t <-> y; {extra}")
    estimate = find_class(method)().fit(data).estimate()
    assert method == expected
    assert abs(estimate.value - 2) < 3 * estimate.se < 0.8


def test_a_study_that_cannot_give_a_rule_says_so():
    study = ew.analyze(data_of(table(confounding=1.0)), graph=f"{BASE}; t <-> y; t -> y", better="higher")
    assert study.policy is None and "There is no rule" in str(study)


def test_a_node_outside_the_pool_is_hidden_but_a_constant_or_a_copy_is_not():
    frame, graph = table().assign(site=1, years=lambda rows: rows.Age), "{site years} -> {t y}; t -> y"
    assert follow_graph(data_of(frame), graph)[0].covariates == ["Age"]
    with pytest.raises(ew.NotIdentifiedError, match="taken as hidden: 'site'"):
        follow_graph(data_of(frame, covariates=["years"]), graph)
    with pytest.raises(ew.DataError, match="no node 't'"):
        follow_graph(data_of(frame), "x -> y")


def test_chosen_modifiers_stay_where_that_is_safe():
    data = follow_graph(data_of(table(), modifiers=["offer", "m"]), BASE)[0]
    assert (data.covariates, data.sample.schema.modifier_encoder.names) == (["Age", "offer"], ["offer"])
