"""What sets PerfectMatch and MTAL apart."""

from functools import cache

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from elsewise.datasets import many_arms
from elsewise.estimators import MTAL, PerfectMatch
from elsewise.estimators.treatments.perfect_match import matched_batches
from tests.designs import rmse


def test_matched_batches_resemble_a_trial():
    table = many_arms(4000).table
    x, arms = table[["x1", "x4", "x7", "x10"]].to_numpy(), table.treatment.to_numpy()
    drawn = matched_batches(np.arange(3000), arms, softmax(x, axis=1), 128, 6)(np.random.default_rng(0), 100)

    def imbalance(rows):
        return np.std([x[rows[arms[rows] == arm]].mean(axis=0) for arm in range(4)], axis=0).mean()

    assert drawn.max() < 3000
    assert all((np.bincount(arms[batch]) == 32).all() for batch in drawn)
    assert imbalance(drawn.ravel()) < imbalance(np.arange(3000)) / 2


@given(st.integers(0, 1000), st.integers(1, 8))
def test_a_match_is_among_the_nearest(seed, n_neighbors):
    rng = np.random.default_rng(seed)
    arms, chance = np.arange(14) % 2, rng.random(14)
    pairs = matched_batches(np.arange(14), arms, np.column_stack([1 - chance, chance]), 2, n_neighbors)(rng, 20)

    def rank(match, row):
        return np.sum(np.abs(chance[arms == arms[match]] - chance[row]) < abs(chance[match] - chance[row]))

    assert all(min(rank(a, b), rank(b, a)) < n_neighbors for a, b in pairs)


def test_perfect_match_trains_on_its_matches():
    data = many_arms(confounding=0.7).data()
    # With every row a neighbour, a batch is merely stratified.
    near, anyone = (PerfectMatch(n_networks=2, n_neighbors=count, max_steps=100).fit(data) for count in (6, 2000))
    assert rmse(near.effects(arm=1).effect, anyone.effects(arm=1).effect) > 0.01


@cache
def mtal(**settings):
    simulated = many_arms(1500, n_arms=3, n_covariates=30)
    fit = MTAL(n_networks=2, **settings).fit(simulated.data())
    truth = np.column_stack([simulated.outcome_at(simulated.table, arm) for arm in range(3)])
    return fit, rmse(fit.outcomes(simulated.table), truth)


def test_each_arm_of_mtal_selects_its_own_covariates():
    fit, error = mtal()
    for arm in range(3):
        assert set(fit.selection()[arm].nlargest(3).index) == {f"x{3 * arm + k}" for k in (1, 2, 3)}
    assert error < 0.9 * mtal(lasso=0, ridge=0)[1]


def test_the_adversary_moves_the_networks_and_does_no_harm():
    (fit, error), (alone, error_alone) = mtal(), mtal(adversary=0)
    assert not np.allclose(fit.selection(), alone.selection(), atol=1e-4)
    assert error < 1.1 * error_alone
    # The networks gain just what the adversaries lose.
    np.testing.assert_allclose(fit.history.adversary, -fit.history.detection, atol=0.1)
