"""DeepIV, on data where a hidden cause makes plain regression wrong."""

import io
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.datasets import airline_demand, schooling
from elsewise.estimators import DeepIV, DRNet, TwoStageLeastSquares
from tests.designs import rmse

QUICK = DeepIV(n_networks=2, max_steps=600, patience=200)


def linear(n=2000, strength=1.0):
    """The slope is 2. Most of the dose's variance is hidden, so a loss on one set of draws would give about 0.7."""
    age, z, hidden, noise = np.random.default_rng(0).normal(size=(4, n))
    t = strength * z + age / 2 + hidden + noise
    return pd.DataFrame({"age": age, "z": z, "t": t, "y": 2 * t + age + 2 * hidden})


def as_data(frame, **roles):
    return ew.CausalData(frame, treatment="t", outcome="y", covariates=["age"], **{"instruments": ["z"]} | roles)


@cache
def linear_fit():
    return QUICK.fit(as_data(linear()))


def test_on_a_linear_model_it_agrees_with_two_stage_least_squares():
    estimate = linear_fit().estimate()
    assert np.polyfit(linear().t, linear().y, 1)[0] > 2.6
    assert estimate.value == pytest.approx(TwoStageLeastSquares().fit(as_data(linear())).estimate().value, abs=0.2)
    assert estimate.estimand == "late" and estimate.interval is None


def test_airline_demand_beats_a_network_that_ignores_the_instrument():
    simulated, prices = airline_demand(4000), np.linspace(-2, 1.8, 10)
    rows = simulated.table.head(500)
    truth = np.column_stack([simulated.outcome_at(rows, price) for price in prices])
    deep = DeepIV(n_networks=2, max_steps=2500).fit(simulated.data())
    plain = DRNet(n_networks=2).fit(simulated.data(instruments=None))
    assert rmse(deep.curves(rows, prices), truth) ** 2 < rmse(plain.curves(rows, prices), truth) ** 2 / 2


def test_arms_are_summed_over_exactly():
    frame = linear()
    hidden, taken = (frame.y - 2 * frame.t - frame.age) / 2, frame.t + frame.z > 0
    frame = frame.assign(t=np.where(taken, "pill", "none"), y=taken * (2 + frame.age) + 2 * hidden)
    fit = QUICK.fit(as_data(frame))
    assert frame.y[taken].mean() - frame.y[~taken].mean() > 3.2
    assert fit.estimate("pill").value == pytest.approx(2, abs=0.3)
    assert rmse(fit.effects().effect, 2 + frame.age) < 0.6
    outcomes = fit.outcomes(frame)
    np.testing.assert_allclose(outcomes.pill - outcomes.none, fit.effects(frame).effect, atol=1e-5)


def test_years_of_schooling_with_a_nearby_college():
    simulated = schooling(4000, strength=2)
    estimate = QUICK.fit(simulated.data()).estimate()
    assert np.polyfit(simulated.table.treatment, simulated.table.outcome, 1)[0] > 0.19
    assert estimate.value == pytest.approx(0.1, abs=0.04) and "one slope" in estimate.notes[1]
    assert TwoStageLeastSquares().fit(simulated.data()).estimate().value == pytest.approx(0.1, abs=0.03)


def test_order_units_and_saving_change_nothing(tmp_path):
    fit, frame = linear_fit(), linear()
    again = QUICK.fit(as_data(frame.assign(y=1024 * frame.y, z=frame.z / 1024).sample(frac=1, random_state=0)))
    assert again.estimate().value / 1024 == pytest.approx(fit.estimate().value, abs=1e-6)
    fit.save(tmp_path / "fit.ew")
    for other in (pickle.loads(pickle.dumps(fit)), loaded := ew.load(tmp_path / "fit.ew")):
        pd.testing.assert_frame_equal(other.curves(frame.drop(columns="z")), fit.curves(frame))
    loaded.plot().savefig(io.BytesIO(), format="svg")


def test_instruments_that_cannot_give_the_effect_are_refused():
    frame = linear()
    with pytest.raises(ew.NotIdentifiedError, match="'z' moves 't' too little"):
        QUICK.fit(as_data(linear(strength=0)))
    with pytest.raises(ew.NotIdentifiedError, match="too few to tell 3 arms apart"):
        QUICK.fit(as_data(frame.assign(z=frame.z > 0, t=frame.t.round().clip(-1, 1)), control=0))
    with pytest.raises(ew.DataError, match="needs instruments"):
        QUICK.fit(as_data(frame, instruments=None))
