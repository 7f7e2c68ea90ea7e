import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.dummy import DummyRegressor

import elsewise as ew
from elsewise.estimators import DoubleMLIV, FrontDoor, Mediation, TwoStageLeastSquares
from tests.designs import expect_rate


def mediated(n=3000, seed=0):
    """Total 4, natural direct 1, natural indirect 3, pure indirect 2. The controlled direct effect is 1 + m."""
    rng = np.random.default_rng(seed)
    c, first, second = rng.normal(size=(3, n))
    t = 1 * (rng.random(n) < expit(0.6 * c))
    m = t + 0.5 * c + first
    return pd.DataFrame({"c": c, "t": t, "m": m, "y": t + 2 * m + t * m + 2 * c + second})


def front_door(n=3000, seed=0, dose=False):
    """The effect is 2, and the naive one over 3."""
    c, hidden, urge, first, second = np.random.default_rng(seed).normal(size=(5, n))
    t = 0.5 * c + hidden + urge if dose else 1 * (0.5 * c + hidden + urge > 0)
    m = t + 0.5 * c + first
    return pd.DataFrame({"c": c, "t": t, "m": m, "y": 2 * m + c + 2 * hidden + second})


def encouraged(n=3000, seed=0):
    """Compliers gain 2 and always-takers 5. The offer depends on c, which also drives the outcome."""
    rng = np.random.default_rng(seed)
    c, keen, noise = rng.normal(size=(3, n))
    z = 1 * (rng.random(n) < expit(0.7 * c))
    t = np.where(keen > 1, 1, z * (keen > -1))
    return pd.DataFrame({"c": c, "z": z, "t": t, "y": t * np.where(keen > 1, 5, 2) + 2 * c + 0.5 * keen + 0.5 * noise})


def dosed(n, seed, strength=1.0):
    c, z, other, hidden, first, second = np.random.default_rng(seed).normal(size=(6, n))
    t = strength * z + c + hidden + 0.3 * first
    return pd.DataFrame({"c": c, "z": z, "z2": other, "t": t, "y": 2 * t + c + 2 * hidden + 0.5 * z * second})


CASES = {
    Mediation: (mediated, 4),
    FrontDoor: (front_door, 2),
    TwoStageLeastSquares: (encouraged, 2),
    DoubleMLIV: (encouraged, 2),
}
every = pytest.mark.parametrize("kind", CASES)


def fit(kind, frame, settings=None, **roles):
    own = {"mediators": ["m"]} if "m" in frame else {"instruments": ["z"]}
    data = ew.CausalData(frame, **{"treatment": "t", "outcome": "y", "covariates": ["c"]} | own | roles)
    return kind(**settings or {}).fit(data)


@every
def test_recovers_the_effect_where_the_naive_contrast_is_wrong(kind):
    frame, truth = CASES[kind][0](5000), CASES[kind][1]
    estimate = fit(kind, frame).estimate()
    assert frame.groupby("t").y.mean().diff()[1] > truth + 1
    assert abs(estimate.value - truth) < 3 * estimate.se < 0.5
    assert estimate.estimand == ("ate" if "m" in frame else "late")


@every
def test_order_labels_units_threads_and_saving_change_nothing(kind, tmp_path):
    frame = CASES[kind][0](600)
    fitted = fit(kind, frame)
    other = frame.sample(frac=1, random_state=0).iloc[:, ::-1].assign(t=frame.t.map({0: "none", 1: "a pill"}))
    assert fit(kind, other, {"n_jobs": 2}).estimate().interval == pytest.approx(fitted.estimate().interval, abs=1e-8)
    scaled = fit(kind, frame.assign(**{name: 1e7 * (frame[name] + 100) for name in frame.columns.drop("t")}))
    assert np.divide(scaled.estimate().interval, 1e7) == pytest.approx(fitted.estimate().interval, abs=0.02)
    fitted.save(tmp_path / "fit.ew")
    for again in (ew.load(tmp_path / "fit.ew"), pickle.loads(pickle.dumps(fitted))):
        pd.testing.assert_frame_equal(again.summary(), fitted.summary())
        again.plot().savefig(io.BytesIO(), format="svg")


@every
def test_clusters_weights_gaps_and_refusals(kind):
    frame = CASES[kind][0](600)
    own, plain = "m" if "m" in frame else "z", fit(kind, frame).estimate()
    copies = pd.concat([frame.assign(unit=frame.index)] * 4, ignore_index=True)
    assert 0.7 < fit(kind, copies, cluster="unit").estimate().se / plain.se < 1.5
    mixed = pd.concat([frame.assign(w=1.0), (lambda rows: rows.assign(y=-rows.y, w=1e-6))(CASES[kind][0](600, 1))])
    assert fit(kind, mixed, weights="w").estimate().value == pytest.approx(plain.value, abs=1.5 * plain.se)
    assert f"60 rows have no {own}" in repr(fit(kind, frame.assign(**{own: frame[own].where(frame.index % 10 > 0)})))
    with pytest.raises(ew.DataError, match=r"never varies|hardly vary"):
        fit(kind, frame.assign(**{own: 1}))
    with pytest.raises(ew.DataError, match=f"{kind.__name__} needs"):
        fit(kind, frame, mediators=None, instruments=None)


def test_mediation_allows_for_the_interaction():
    parts = fit(Mediation, mediated(8000), {"controlled_at": 2.0}).decomposition()
    truth = [4, 1, 3, 2, 2, 1.5, 3]
    assert (np.abs(parts.value - truth) < 3 * parts.se).all() and parts.se.max() < 0.15
    assert parts.value.total == pytest.approx(parts.value.natural_direct + parts.value.natural_indirect)


def test_the_mediated_scores_are_robust_to_a_useless_outcome_model():
    useless = {"outcome_model": DummyRegressor()}
    direct, total = fit(Mediation, mediated(6000), useless).direct, fit(FrontDoor, front_door(6000), useless).estimate()
    assert abs(direct.value - 1) < 3 * direct.se < 0.95
    assert abs(total.value - 2) < 3 * total.se < 0.8


def test_mediation_reproduces_the_severity_table():
    cells = {(0, 0): (210, 1400), (0, 1): (5, 50), (1, 0): (30, 100), (1, 1): (100, 500)}
    rows = [(*key, int(k < events)) for key, (events, cases) in cells.items() for k in range(cases)]
    parts = fit(Mediation, pd.DataFrame(rows, columns=["m", "t", "y"]), covariates=[]).decomposition().value
    expected = {"total": 0.030909, "natural_direct": -0.053333, "natural_indirect": 0.084242, "pure_indirect": 0.126364}
    expected |= {"controlled_direct at m = 0": -0.05, "controlled_direct at m = 1": -0.1}
    assert parts[list(expected)].to_dict() == pytest.approx(expected, abs=0.01)


def test_mediators_that_the_graph_or_the_data_rule_out_are_refused(tmp_path):
    frame, graph = mediated(500), "c -> {t m y}; t -> m -> y; t -> y"
    fit(Mediation, frame, {"graph": ew.structure.CausalGraph(graph)}).save(tmp_path / "fit.ew")
    for flaw, message in [("t -> l -> {m y}", "'l' follows from the treatment"), ("m <-> y", "does not give")]:
        with pytest.raises(ew.NotIdentifiedError, match=message):
            fit(Mediation, frame, {"graph": f"{graph}; {flaw}"})
    for kind in (Mediation, FrontDoor):
        with pytest.raises(ew.OverlapError, match="'m'"):
            fit(kind, frame.assign(m=frame.t))


def test_the_front_door_serves_a_dose():
    estimate = fit(FrontDoor, front_door(dose=True)).estimate()
    assert abs(estimate.value - 2) < 3 * estimate.se < 0.25


def test_two_stages_equal_the_textbook_sandwich():
    frame = dosed(400, 0).assign(unit=np.arange(400) // 5)
    frame["t"] += 0.5 * frame.z2
    x, z = (sm.add_constant(frame[names]).to_numpy() for names in (["t", "c"], ["z", "z2", "c"]))
    projected = z @ np.linalg.lstsq(z, x)[0]
    bread = np.linalg.inv(projected.T @ x)
    slopes = bread @ projected.T @ frame.y
    totals = pd.DataFrame(projected * (frame.y.to_numpy() - x @ slopes)[:, None]).groupby(frame.unit).sum().to_numpy()
    se = np.sqrt((bread @ totals.T @ totals @ bread.T)[1, 1] * 80 / 79 * 399 / 397)
    estimate = fit(TwoStageLeastSquares, frame, instruments=["z", "z2"], cluster="unit").estimate()
    assert (estimate.value, estimate.se) == pytest.approx((slopes[1], se))
    single, design = fit(TwoStageLeastSquares, frame), z[:, [0, 1, 3]]
    assert single.first_stage_f == pytest.approx(sm.OLS(x[:, 1], design).fit(cov_type="HC1").tvalues[1] ** 2)
    for end in single.anderson_rubin[0]:
        assert sm.OLS(frame.y - end * frame.t, design).fit(cov_type="HC1", use_t=True).pvalues.iloc[1] == pytest.approx(
            0.05, abs=1e-4
        )


def test_weak_instruments_get_an_interval_that_covers():
    fits = [fit(TwoStageLeastSquares, dosed(200, seed, strength=0.05)) for seed in range(200)]
    expect_rate(sum(any(low <= 2 <= high for low, high in each.anderson_rubin) for each in fits), 200)
    assert sum(each.estimate().low <= 2 <= each.estimate().high for each in fits) > 185
    assert sum(each.wald.low <= 2 <= each.wald.high for each in fits) < 175
    weakest = min(fits, key=lambda each: each.first_stage_f)
    assert "cannot bound" in repr(weakest) and weakest.estimate().interval == (-np.inf, np.inf)
    weakest.plot().savefig(io.BytesIO())


def test_an_invalid_or_redundant_instrument_is_called_out():
    frame = dosed(2000, 0)
    assert "disagree" in repr(fit(TwoStageLeastSquares, frame.assign(y=frame.y + frame.z2), instruments=["z", "z2"]))
    for kind in (TwoStageLeastSquares, DoubleMLIV):
        with pytest.raises(ew.DataError, match="instrument 'z'"):
            fit(kind, frame.assign(z=3 * frame.c))


@pytest.mark.parametrize("binary", [True, False])
def test_learned_models_remove_the_bias_that_a_line_leaves(binary):
    rng = np.random.default_rng(0)
    c, hidden, luck, noise = rng.normal(size=(4, 6000))
    z = 1 * (np.abs(c) + luck > 0.8) if binary else np.abs(c) + luck
    t = z * (hidden > -0.5) if binary else z + hidden
    frame = pd.DataFrame({"c": c, "z": z, "t": t, "y": 2 * t + 4 * np.abs(c) + hidden + noise})
    assert fit(TwoStageLeastSquares, frame).estimate().value > 3
    assert fit(TwoStageLeastSquares, frame, {"terms": "I(np.abs(c))"}).estimate().value == pytest.approx(2, abs=0.2)
    assert fit(DoubleMLIV, frame).estimate().value == pytest.approx(2, abs=0.2)


def test_compliers_count_alike_however_rare_the_offer_is_among_their_kind():
    rng = np.random.default_rng(0)
    c, keen = rng.random((2, 4000)) < [[0.5], [0.7]]
    z = 1 * (rng.random(4000) < np.where(c, 0.5, 0.08))
    frame = pd.DataFrame({"c": c, "z": z, "t": z * keen, "y": z * keen * (2 + 4 * c) + rng.normal(size=4000)})
    assert fit(TwoStageLeastSquares, frame).estimate().value > 4.8
    assert fit(DoubleMLIV, frame).estimate().value == pytest.approx(4, abs=0.3)
