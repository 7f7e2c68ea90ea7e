"""Matching: constraints, ties, the correction, the variance, and each subspace method's distinguishing part."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge

import elsewise as ew
from benchmarks.designs import as_data as with_x
from benchmarks.suites import classical
from elsewise.estimators import RNNM, BNRMatching, HSICMatching, KernelMatching, OptimalMatching
from elsewise.estimators import NearestNeighborMatching as Nearest
from elsewise.estimators.matching.bnr import projections
from elsewise.estimators.matching.hsic import hsic
from tests.designs import as_data, confounded, rmse, true_average

FRAME = confounded(600).rename(lambda row: f"p{row}")
DATA = as_data(FRAME)
DISTANCES = ["propensity", "logit", "euclidean", "mahalanobis", "prognostic"]
PLAIN = {"bias_correction": False}


def paired(fit, column, frame=FRAME):
    return (frame[column][fit.matches[side]].to_numpy() for side in ("unit", "match"))


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("method", [Nearest(), Nearest(replace=False), OptimalMatching()])
def test_every_constraint_holds_at_once(method, distance):
    limits = {"caliper": {"Income": 0.3, None: 0.4}, "exact": "region", "n_neighbors": 2}
    fit = method.clone(distance=distance, **limits, **PLAIN).fit(DATA)
    matches, estimate = fit.matches, fit.estimate()
    assert np.equal(*paired(fit, "region")).all()
    assert np.abs(np.subtract(*paired(fit, "income"))).max() <= 0.3
    assert (np.subtract(*paired(fit, "t")) == 1).all()
    assert matches.match.is_unique == (method != Nearest())
    assert matches.groupby("unit").size().max() == 2
    np.testing.assert_allclose(matches.groupby("unit").weight.sum(), 1)
    count = matches.unit.nunique()
    assert estimate.value == pytest.approx(matches.weight @ np.subtract(*paired(fit, "y")) / count)
    assert f"{FRAME.t.sum() - count} of the {FRAME.t.sum()} treated rows found no match" in estimate.notes[0]
    assert estimate.n == count + matches.match.nunique() == (fit.weights > 0).sum()


def test_a_caliper_is_in_standard_deviations_of_the_score():
    score = LogisticRegression(C=np.inf, tol=1e-10).fit(x := pd.get_dummies(FRAME.iloc[:, :4]), FRAME.t)
    logit = score.decision_function(x)
    free, held = (Nearest(distance="logit", caliper=width).fit(DATA).matches for width in (None, 0.01))
    assert set(held.unit) == set(free.unit[free.distance <= 0.01 * logit.std(ddof=1)]) != set(free.unit)
    with pytest.raises(ew.OverlapError, match="Widen the caliper"):
        Nearest(caliper=0).fit(DATA)


def test_mahalanobis_matches_and_variance_follow_the_formulas():
    x, t, y = FRAME[["age", "income"]].to_numpy(), FRAME.t.to_numpy() == 1, FRAME.y.to_numpy()
    within = sum((rows.sum() - 1) * np.cov(x[rows].T) for rows in (t, ~t)) / 598
    distances = cdist(x, x[~t], "mahalanobis", VI=np.linalg.inv(within))
    nearest, own = distances[t].argmin(axis=1), np.argsort(distances[~t], axis=1)[:, 1:3]
    differences, uses = y[t] - y[~t][nearest], np.bincount(nearest, minlength=np.sum(~t))
    noise = 2 / 3 * (y[~t] - y[~t][own].mean(axis=1)) ** 2
    fit = Nearest(distance="mahalanobis", **PLAIN).fit(as_data(FRAME, covariates=["age", "income"]))
    assert list(fit.matches.match) == list(FRAME.index[~t][nearest])
    np.testing.assert_allclose(fit.matches.distance, distances[t].min(axis=1))
    variance = (t.sum() * differences.var() + (uses**2 - uses) @ noise) / t.sum() ** 2
    assert fit.estimate().se == pytest.approx(np.sqrt(variance), rel=0.002)


@pytest.mark.parametrize("method", [Nearest(replace=False), OptimalMatching()])
def test_ties_without_replacement_are_not_broken_by_the_outcome(method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.integers(0, 3, 1500), "t": rng.random(1500) < 0.2, "y": rng.normal(size=1500)})
    assert abs(method.fit(with_x(frame)).estimate().value) < 0.25


def test_the_correction_removes_the_bias_of_distant_matches():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 8))
    t = rng.random(2000) < expit(0.8 * (x[:, 0] + x[:, 1]))
    data = with_x(pd.DataFrame(x).add_prefix("x").assign(t=t, y=t + x.sum(axis=1) + rng.normal(size=2000)))
    plain, corrected = (Nearest(distance="euclidean", bias_correction=on).fit(data).estimate() for on in (False, True))
    assert plain.low > 1.2
    assert corrected.low < 1 < corrected.high


def test_optimal_pairs_are_closer_in_total_than_greedy_ones():
    greedy, optimal = (
        each.clone(distance="euclidean").fit(DATA) for each in (Nearest(replace=False), OptimalMatching())
    )
    assert optimal.matches.distance.sum() < 0.98 * greedy.matches.distance.sum()


def test_the_prognostic_score_ignores_what_only_drives_treatment():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 10))
    t = rng.random(2000) < expit(0.5 * x[:, 0] + x[:, 1:4].sum(axis=1))
    data = with_x(pd.DataFrame(x).add_prefix("x").assign(t=t, y=t + 2 * x[:, 0] + 2 * x[:, 4] + rng.normal(size=2000)))
    for learner in (None, Ridge()):
        estimate = Nearest(distance="prognostic", outcome_model=learner, **PLAIN).fit(data).estimate()
        assert estimate.low < 1 < estimate.high
        assert estimate.se < 0.6 * Nearest(**PLAIN).fit(data).estimate().se


def test_matching_after_a_transformer_uses_its_output():
    frame = classical.draw(classical.traits, 0)
    fit = Nearest(distance="euclidean", transformer=PCA(3, svd_solver="full"), **PLAIN).fit(with_x(frame))
    x = frame.filter(like="x")
    z = PCA(3, svd_solver="full").fit_transform((x - x.mean()) / x.std())
    assert list(fit.matches.match) == list(frame.index[~frame.t][cdist(z[frame.t], z[~frame.t]).argmin(axis=1)])
    assert len(fit.balance()) == 200


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distance": "cosine"}, "distance must be one of"),
        ({"caliper": -1}, "caliper must be a number"),
        ({"caliper": {"region": 1}}, "Put it in exact"),
        ({"exact": ["regoin"]}, "Did you mean 'region'"),
        ({"estimand": "ate", "replace": False}, "Without replacement"),
        ({"transformer": PCA}, "such as PCA"),
        ({"outcome_model": Ridge()}, "prognostic"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises((ew.SettingError, ew.DataError), match=message):
        Nearest(**settings).fit(DATA)


def test_matches_are_saved_only_with_the_rows(tmp_path):
    fit = Nearest(estimand="ate", caliper={None: 0.5}, exact=["region"]).fit(DATA)
    fit.save(tmp_path / "rows.ew", rows=True)
    fit.save(tmp_path / "model.ew")
    pd.testing.assert_frame_equal(ew.load(tmp_path / "rows.ew").matches, fit.matches)
    with pytest.raises(ew.StorageError, match="rows=True"):
        _ = ew.load(tmp_path / "model.ew").matches


def test_a_caliper_answers_where_the_whole_population_is_refused():
    frame = confounded(1500)
    frame = frame[(frame.t == 1) | (frame.age < 0.5)]
    data = as_data(frame)
    with pytest.raises(ew.OverlapError, match="age"):
        Nearest().fit(data).estimate()
    fit = Nearest(distance="euclidean", caliper={"age": 0.02}).fit(data)
    assert fit.estimate().value == pytest.approx(frame.effect[fit.matches.unit].mean(), abs=0.15)


def test_the_kernel_runs_from_one_neighbour_to_the_difference_in_means():
    frame = FRAME.head(400)
    data = as_data(frame)
    narrow, wide = (KernelMatching(bandwidth=h).fit(data).estimate().value for h in (1e-7, 1e6))
    assert narrow == pytest.approx(Nearest(**PLAIN).fit(data).estimate().value)
    assert wide == pytest.approx(frame.groupby("t").y.mean().diff()[1])
    line = KernelMatching(bandwidth=0.3, local_linear=True).fit(data).estimate().value
    level = KernelMatching(bandwidth=0.3).fit(data).estimate().value
    assert abs(line - true_average(frame, "att")) < 0.3 < abs(level - true_average(frame, "att"))


def test_a_compact_kernel_counts_the_rows_out_of_reach():
    fit = KernelMatching(kernel="epanechnikov", bandwidth=0.003).fit(DATA)
    lost = (fit.weights[FRAME.t == 1] == 0).sum()
    assert lost and fit.estimate().notes[0].startswith(f"{lost} of the {FRAME.t.sum()} treated rows")
    signed = fit.weights * (2 * FRAME.t - 1)
    assert fit.estimate().value == pytest.approx(signed @ FRAME.y / (FRAME.t.sum() - lost))


def test_the_median_of_projections_beats_one():
    fits = [RNNM(**PLAIN).fit(with_x(classical.draw(classical.traits, seed))) for seed in range(3)]
    assert [fit.estimate().value for fit in fits] == pytest.approx([np.median(fit.runs) for fit in fits])
    assert rmse([fit.estimate().value for fit in fits], 1) < rmse([fit.runs for fit in fits], 1)


def test_hsic_finds_each_arms_own_direction():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(1000, 20)), 0.3 * rng.normal(size=1000)
    t, outcomes = rng.random(1000) < expit(0.5 * x[:, 0]), np.array([x[:, 0] ** 2, 2 * np.sin(2 * x[:, 1])])
    frame = pd.DataFrame(x).add_prefix("x").assign(t=t * 1, y=np.where(t, outcomes[1], outcomes[0]) + noise)
    fit, plain = (
        each.fit(with_x(frame))
        for each in (HSICMatching(estimand="ate"), Nearest(distance="euclidean", estimand="ate"))
    )
    assert abs(fit.directions()[0, 0].x0) > 0.9 and abs(fit.directions()[1, 0].x1) > 0.9
    errors = [rmse(frame.y[each.matches.match], np.where(t, *outcomes)) for each in (fit, plain)]
    assert errors[0] < errors[1] / 2


def test_the_hsic_gradient_is_its_slope():
    rng = np.random.default_rng(0)
    x, outcome, frequencies, matrix = (rng.normal(size=shape) for shape in [(30, 4), (30, 3), (2, 5), (4, 2)])
    numeric = approx_fprime(matrix.ravel(), lambda flat: hsic(x, outcome, frequencies, flat.reshape(4, 2))[0])
    np.testing.assert_allclose(hsic(x, outcome, frequencies, matrix)[1].ravel(), numeric, rtol=1e-4)


def test_bnr_draws_the_arms_together_and_beats_plain_distance():
    frame = classical.draw(classical.curved, 0)
    x = frame.filter(like="x").to_numpy()
    features, t = np.exp(-cdist(x, x[:100], "sqeuclidean") / 80), frame.t.to_numpy()
    gap = features[t].mean(axis=0) - features[~t].mean(axis=0)
    free, balanced = projections(features[~t], frame.y.to_numpy()[~t], gap, 4, (0, 1e3))
    assert np.sum((gap @ balanced) ** 2) < np.sum((gap @ free) ** 2) / 10
    ours, plain = (each.fit(with_x(frame)) for each in (BNRMatching(**PLAIN), Nearest(distance="euclidean", **PLAIN)))
    assert abs(ours.estimate().value - 1) < 0.7 * abs(plain.estimate().value - 1)
