import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

import elsewise as ew
from elsewise.datasets import ad_log
from elsewise.trust import evaluate_policy

RATES = np.array([[0.10, 0.05], [0.30, 0.25]])


def segments(n=40_000, seed=0, shown=(0.1, 0.9)):
    """Ad 0 is better for all, but ad 1 mostly goes to the segment that clicks more."""
    rng = np.random.default_rng(seed)
    segment = rng.integers(2, size=n)
    chance = np.array(shown)[segment]
    ad = (rng.random(n) < chance).astype(int)
    log = {"segment": segment, "ad": ad, "p0": 1 - chance, "p1": chance, "p": np.where(ad, chance, 1 - chance)}
    return pd.DataFrame(log | {"click": rng.random(n) < RATES[segment, ad]})


def value(log, policy, **options):
    defaults = {"action": "ad", "reward": "click", "propensity": "p", "context": ["segment"]}
    return evaluate_policy(log, policy, **defaults | options)


@pytest.mark.parametrize("propensity", ["p", None])
def test_every_estimate_recovers_the_truth_that_raw_rates_reverse(propensity):
    log = segments()
    assert log.groupby("ad").click.mean().tolist() == pytest.approx([0.12, 0.23], abs=0.01)
    for ad, truth in enumerate([0.20, 0.15]):
        found = value(log, {ad: 1}, propensity=propensity)
        assert found.summary().value.tolist() == pytest.approx([truth] * 5, abs=0.015)
        assert found.gain.value == pytest.approx(truth - 0.175, abs=0.015)
        assert found.effective_sample_size == pytest.approx(len(log) / (0.5 / 0.1 + 0.5 / 0.9), rel=0.05)
    assert found.plot().axes


def test_doubly_robust_survives_either_mistake():
    constant = value(segments(), {1: 1}, reward_model=DummyClassifier())
    assert constant.estimates["direct"].value == pytest.approx(0.175, abs=0.005)
    assert constant.estimate().value == pytest.approx(0.15, abs=0.01)
    assert constant.estimates["direct"].low < 0.15
    wrong = value(segments().assign(p=0.5), {1: 1}).summary().value
    assert wrong.snips > 0.22
    assert wrong.doubly_robust == pytest.approx(0.15, abs=0.012)


def test_switch_runs_from_the_direct_to_the_doubly_robust_estimate():
    log = segments(4000)
    none, some, every = (
        value(log, {1: 1}, reward_model=DummyClassifier(), switch_above=limit).summary().value for limit in (0, 2, 11)
    )
    assert none.switch == pytest.approx(none.direct)
    assert every.switch == pytest.approx(every.doubly_robust)
    # Only the segment that clicks more keeps its correction.
    assert some.switch == pytest.approx((0.175 + 0.25) / 2, abs=0.015)


def test_intervals_have_the_right_width_when_users_return():
    scores = []
    for seed in range(40):
        log = segments(800, seed).rename_axis("user").reset_index()
        found = value(pd.concat([log] * 4), {0: 0.5, 1: 0.5}, cluster="user", reward_model=DummyClassifier())
        scores.append(
            [(each.value - 0.175) / each.se for each in map(found.estimates.get, ["ips", "snips", "doubly_robust"])]
        )
    # Ignoring the users would double these.
    assert np.sqrt(np.mean(np.square(scores), axis=0)) == pytest.approx(1, abs=0.35)


def test_a_targeted_policy_is_valued_alike_however_it_is_given(tmp_path):
    log, rates = ad_log(4000)
    log["best"] = rates.idxmax(axis=1)
    log.sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
    options = {"propensity": "propensity", "context": ["interest", "age"]}
    found = value(log, "best", **options).estimate()
    assert log.click.mean() < found.low < rates.max(axis=1).mean() < found.high
    for table, policy in [
        (log, pd.get_dummies(log.best)[::-1]),
        (log, lambda rows: rows.best.str.upper().to_numpy()),
        (tmp_path / "log.csv", "best"),
    ]:
        assert value(table, policy, **options).estimate().value == pytest.approx(found.value, abs=1e-9)


@pytest.mark.parametrize("propensity", ["p", {0: "p0", 1: "p1"}, None])
def test_actions_that_a_segment_never_got_are_refused(propensity):
    log = segments(4000, shown=(0, 0.9))
    with pytest.raises(ew.OverlapError, match=r"In (49|50)\.?\d*% of its decisions.*1 in column 'ad'"):
        value(log, {1: 1}, propensity=propensity)
    assert value(log, log.segment, propensity=propensity).estimate().value == pytest.approx(0.175, abs=0.02)


def test_the_mean_weight_exposes_gaps_that_no_single_row_shows():
    log = segments(4000, shown=(0.5, 0.5))
    log["ad"] *= 1 + log.segment
    with pytest.raises(ew.OverlapError, match=r"mean weight is 0\.[45]"):
        value(log, {2: 1})


@pytest.mark.parametrize(
    ("change", "policy", "message"),
    [
        ({}, {0: 0.9, "new": 0.1}, "takes 'new' 10% of the time"),
        ({}, {0: 0.5, 1: 0.6}, "add up to 1"),
        ({}, pd.Series([0, 1]), "index of policy"),
        ({"p": 0}, {0: 1}, "'p' must hold chances"),
        ({"click": np.nan}, {0: 1}, "'click' is empty"),
        ({"click": 0}, {0: 1}, "'click' differs from 0 in 0 rows"),
    ],
)
def test_refusals(change, policy, message):
    with pytest.raises(ew.DataError, match=message):
        value(segments(1000).assign(**change), policy)
