"""The matcher against plain searches over all pairs."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import elsewise as ew
from elsewise.engines.neighbors.matcher import Matcher

WIDTHS = np.array([0.0, 1.0])


def problem(seed, n_units, n_donors, dimensions, tied):
    """Points with an exact column and a caliper, and the distances of the pairs that those allow."""
    rng, n = np.random.default_rng(seed), n_units + n_donors
    free = rng.integers(0, 4, (n, dimensions)) if tied else rng.normal(size=(n, dimensions))
    points = np.column_stack([free, rng.integers(0, 2, n), rng.integers(0, 5, n)]).astype(float)
    units, donors = np.split(np.arange(n), [n_units])
    allowed = (np.abs(points[units, None, -2:] - points[donors, -2:]) <= WIDTHS).all(axis=2)
    return Matcher(points, donors, WIDTHS), units, np.where(allowed, cdist(free[units], free[donors]), np.inf)


problems = st.builds(
    problem, st.integers(0, 99), st.integers(1, 80), st.integers(1, 400), st.sampled_from([1, 2, 6]), st.booleans()
)


@given(problems, st.integers(1, 4))
def test_nearest_keeps_every_tie_within_the_limits(case, k):
    matcher, units, distances = case
    last = np.sort(distances, axis=1)[:, min(k, distances.shape[1]) - 1, None]
    chosen = (distances <= last + 1e-12) & np.isfinite(distances)
    shares = chosen / np.maximum(chosen.sum(axis=1, keepdims=True), 1)
    links, found = matcher.nearest(units, k), np.zeros(distances.shape)
    pairs, values = links.pairs(), np.sin(np.arange(len(matcher.points)))
    found[pairs.unit, pairs.match - len(units)] = pairs.weight
    np.testing.assert_allclose(found, shares)
    np.testing.assert_allclose(pairs.distance, distances[pairs.unit, pairs.match - len(units)])
    np.testing.assert_allclose(links.mean(values), shares @ values[matcher.rows], atol=1e-12)
    np.testing.assert_allclose(links.usage(len(values), 2)[matcher.rows], np.sum(shares**2, axis=0))


@given(problems, st.integers(1, 3))
def test_greedy_takes_the_nearest_free_donor_in_turn(case, k):
    matcher, units, distances = case
    taken = iter(matcher.greedy(units, k).pairs().itertuples())
    for unit in np.tile(units, k):
        if np.isfinite(nearest := distances[unit].min()):
            pair = next(taken)
            assert (pair.unit, distances[unit, pair.match - len(units)]) == (unit, pytest.approx(nearest))
            distances[:, pair.match - len(units)] = np.inf
    assert next(taken, None) is None


@given(st.integers(0, 999), st.integers(1, 4), st.integers(4, 6))
def test_optimal_makes_most_pairs_then_least_distance(seed, n_units, n_donors):
    matcher, units, distances = problem(seed, n_units, n_donors, 2, False)
    tried = (distances[units, list(choice)] for choice in itertools.permutations(range(n_donors), n_units))
    unmatched, total = min((np.isinf(each).sum(), each[np.isfinite(each)].sum()) for each in tried)
    pairs = matcher.optimal(units, 1).pairs()
    assert pairs.match.is_unique
    assert (len(pairs), pairs.distance.sum()) == (n_units - unmatched, pytest.approx(total, abs=1e-4))


@given(st.integers(0, 999), st.integers(1, 30), st.integers(1, 2), st.sampled_from([0.051, 0.31, 9.0]), st.booleans())
def test_one_pass_along_a_line_is_as_good_as_the_general_assignment(seed, n_units, k, width, ties):
    line = np.random.default_rng(seed).normal(0.5 * (np.arange(50) < n_units)).round(1 if ties else 12)
    units, donors = np.split(np.arange(50), [n_units])
    # A second coordinate that never varies changes no distance, but takes the problem off the line.
    fast, general = (
        Matcher(np.column_stack([*free, line]), donors, np.array([width])).optimal(units, k).pairs()
        for free in ([line], [line, 0 * line])
    )
    assert fast.match.is_unique and (fast.distance <= width).all()
    assert (len(fast), fast.unit.nunique()) == (len(general), general.unit.nunique())
    assert fast.distance.sum() == pytest.approx(general.distance.sum(), abs=1e-5)


def test_very_many_tied_pairs_are_weighted_but_not_listed():
    units, donors = np.split(np.arange(80_000), 2)
    matcher = Matcher((np.arange(80_000) % 2.0)[:, None], donors)
    links = matcher.nearest(units, 1)
    np.testing.assert_allclose(links.usage(80_000)[donors], 1)
    with pytest.raises(ew.DataError, match="800,000,000 matched pairs"):
        links.pairs()
    with pytest.raises(ew.DataError, match="limit is 25,000,000"):
        matcher.optimal(units, 1)
