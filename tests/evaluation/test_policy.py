import io
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise as ew
from elsewise.evaluation import PolicyTree
from elsewise.evaluation.policy_search import BUDGET_STEPS, PolicySearch
from tests.designs import as_data, confounded, expect_rate


def planted(n=4000, seed=0):
    """Treatment helps the old of the north and west by 2, and harms everyone else by 1."""
    frame = confounded(n, seed)
    effect = np.where((frame.age > 0) & (frame.region != "east"), 2.0, -1.0)
    return frame.assign(y=frame.y + frame.t * (effect - frame.effect), effect=effect)


FRAME = planted()
DATA = as_data(FRAME)


def arms_under(plan, bins):
    if isinstance(plan, int):
        return np.full(bins.shape[1], plan)
    return np.where(bins[plan[0]] <= plan[1], arms_under(plan[2], bins), arms_under(plan[3], bins))


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from([None, 0.25, 0.5]), st.integers(1, 2))
def test_the_search_matches_brute_force(seed, budget, depth):
    rng = np.random.default_rng(seed)
    # With these shares, each row costs a whole number of the budget's steps.
    bins, gains = rng.integers(3, size=(2, BUDGET_STEPS), dtype=np.uint8), rng.normal(size=(2, BUDGET_STEPS))
    plans = [0, 1, 2]
    for _ in range(depth):
        plans = [0, 1, 2, *itertools.product(range(2), range(2), plans, plans)]

    def worth(plan):
        arms = arms_under(plan, bins)
        return (gains * (arms == [[1], [2]])).sum() if np.mean(arms > 0) <= (budget or 1) else -np.inf

    search = PolicySearch(bins, np.vstack([np.full(BUDGET_STEPS, 0.01), gains]), budget, 0.0, 0.0)
    assert worth(search.best(depth)) == pytest.approx(max(map(worth, plans)))


def test_a_planted_subgroup_is_found(tmp_path):
    policy, new = PolicyTree(better="higher").fit(DATA), planted(2000, 1).set_axis(range(4000, 0, -2))
    assigned = policy.assign(new)
    assert assigned.index.equals(new.index) and np.mean(assigned == (new.effect > 0)) > 0.97
    assert policy.beats_simple_policies and "region is north or west" in repr(policy)
    policy.save(tmp_path / "rule.ew")
    assert ew.load(tmp_path / "rule.ew").assign(new).equals(assigned)
    policy.plot().savefig(io.BytesIO())


def test_value_intervals_cover_the_rules_true_worth_and_noise_claims_no_gain():
    new, covered, claims = planted(20_000, 99), 0, 0
    for seed in range(40):
        frame = planted(600, seed)
        policy = PolicyTree(better="higher").fit(as_data(frame))
        gain = policy.gains["treating no one"]
        covered += gain.low < np.mean(policy.assign(new) * new.effect) < gain.high
        claims += (
            PolicyTree(better="higher")
            .fit(as_data(frame.assign(y=frame.y - frame.t * frame.effect)))
            .beats_simple_policies
        )
    expect_rate(covered, 40)
    assert claims <= 2


def test_the_best_of_many_useless_arms_claims_no_gain():
    claims = 0
    for rng in map(np.random.default_rng, range(60)):
        frame = pd.DataFrame({"t": np.arange(600) % 12, "y": rng.normal(size=600)})
        data = as_data(frame, covariates=[], control=0, treatment_type="arms")
        claims += PolicyTree(better="higher", depth=0).fit(data).gains["treating no one"].low > 0
    expect_rate(claims, 60, 0.02)


def test_lower_is_the_mirror_of_higher():
    higher, lower = (
        PolicyTree(better="higher", cost=0.5).fit(DATA),
        PolicyTree(better="lower", cost=0.5).fit(as_data(FRAME.assign(y=-FRAME.y))),
    )
    assert np.mean(higher.assign(FRAME) == lower.assign(FRAME)) > 0.97
    assert lower.value.value == pytest.approx(-higher.value.value, abs=0.05)


@pytest.mark.parametrize(("budget", "depth"), [(0, 2), (0.1, 1), (0.3, 2), (0.3, 3)])
def test_the_budget_holds_and_goes_to_those_who_gain_most(budget, depth):
    frame = confounded(3000)
    treated = PolicyTree(better="higher", budget=budget, depth=depth).fit(as_data(frame)).assign(frame) == 1
    assert budget - 0.04 <= treated.mean() <= budget
    assert not budget or frame.effect[treated].mean() > 3


def test_depth_three_finds_what_depth_two_cannot():
    frame = confounded(6000, randomised=True)
    good = (frame.age > -0.5) & (frame.income > -0.5) & (frame.noise > -0.5)
    data = as_data(frame.assign(y=frame.y + frame.t * (np.where(good, 2, -2) - frame.effect)))
    two, three = (np.mean(PolicyTree(better="higher", depth=depth).fit(data).assign(frame) == good) for depth in (2, 3))
    assert two < 0.9 and three > 0.96


def test_costs_per_arm_and_per_row():
    frame = confounded(4000, treatment="arms").assign(t=lambda rows: rows.t.map({0: "none", 1: "mail", 2: "call"}))
    policy = PolicyTree(better="higher", cost={"mail": 1, "call": 4}).fit(as_data(frame))
    assert list(policy.assign(frame.head(3).assign(age=[-2, 0, 2]))) == ["none", "mail", "call"]
    frame = confounded(3000).assign(noise=lambda rows: 20.0 * (rows.noise > 0))
    for cost in ("noise", frame.noise[::-1]):
        treated = PolicyTree(better="higher", cost=cost).fit(as_data(frame)).assign(frame)
        assert treated[frame.noise > 0].sum() == 0 and treated[frame.noise == 0].mean() > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 1.5}, "budget"),
        ({"cost": -1}, "cost"),
        ({"cost": {"fax": 1}}, "not 'fax'"),
        ({"cost": pd.Series([1.0])}, "every row"),
        ({"depth": 4}, "depth"),
        ({"better": "more"}, "better"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ew.SettingError, match=message):
        PolicyTree(**{"better": "higher"} | settings).fit(DATA)
