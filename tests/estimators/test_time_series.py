import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.statespace.structural import UnobservedComponents

import elsewise as ew
from benchmarks.suites.time_and_sources import as_series, series
from elsewise.cli import main
from elsewise.estimators import StructuralTimeSeries
from elsewise.estimators.time.state_space import kalman_filter
from tests.designs import expect_rate

MODEL = StructuralTimeSeries(n_draws=400)
FRAME = series(0, effect=4.0)


@pytest.mark.parametrize(("trend", "seasons"), [(0, 1), (1, 1), (0, 4), (1, 4)])
def test_the_filter_matches_statsmodels(trend, seasons):
    y = np.random.default_rng(0).normal(size=40).cumsum()
    y[[7, 20]] = np.nan
    steps = [0.3, *[0.02] * trend, *[0.1] * (seasons > 1)]
    model = UnobservedComponents(y, level="lltrend" if trend else "llevel", seasonal=seasons if seasons > 1 else None)
    expected = model.filter([1.0, *steps])
    forecasts, variances = kalman_filter(y[:, None], np.pad(steps, (0, max(seasons - 2, 0))), trend, 1e6)[:2]
    np.testing.assert_allclose(forecasts[8:, 0], expected.forecasts[0, 8:], atol=1e-4)
    np.testing.assert_allclose(variances[8:], expected.forecasts_error_cov[0, 0, 8:], rtol=1e-4)


@pytest.mark.parametrize(("noise", "drift"), [(0.05, 0.0), (5.0, 0.3)])
def test_false_alarms_come_at_the_stated_rate_and_agree_with_the_interval(noise, drift):
    found = [MODEL.fit(as_series(series(seed, noise, drift))).estimate() for seed in range(150)]
    assert all((each.p_value <= 0.05) == (each.low * each.high > 0) for each in found)
    for level in (0.05, 0.5):
        expect_rate(sum(each.p_value <= level for each in found), 150, level)


def test_the_true_control_is_picked_out_and_narrows_the_interval():
    frame = series(1, effect=4.0, n_spare=20)
    fit, alone = MODEL.fit(as_series(frame)), MODEL.fit(as_series(frame, []))
    assert fit.controls.inclusion["x0"] > 0.9 and fit.controls.inclusion.drop("x0").mean() < 0.1
    assert fit.estimate().low < 4 < fit.estimate().high and fit.estimate().se < alone.estimate().se / 3
    assert fit.cumulative.value == pytest.approx(30 * fit.estimate().value)
    assert fit.relative.value == pytest.approx(fit.cumulative.value / fit.series.predicted[70:].sum(), rel=0.01)


def test_trend_and_seasons_are_forecast_through_gaps():
    frame = FRAME.assign(y=FRAME.y + 0.5 * FRAME.week + 6 * (FRAME.week % 7 == 0))
    frame.loc[[5, 30, 80], "y"] = np.nan
    full, plain = (
        MODEL.clone(**settings).fit(as_series(frame, ["x0"])) for settings in ({"trend": True, "seasons": 7}, {})
    )
    assert full.estimate().value == pytest.approx(4, abs=1) and full.estimate().se < plain.estimate().se / 3
    assert full.series.effect[70:].std() < 1.5 and full.placebo.p_value > 0.05


def test_later_outcomes_touch_nothing_fitted_and_units_only_scale(tmp_path):
    fit, moved = MODEL.fit(as_series(FRAME)), MODEL.fit(as_series(FRAME.assign(y=FRAME.y + 50 * (FRAME.week >= 70))))
    np.testing.assert_array_equal(fit.series.predicted, moved.series.predicted)
    scaled = MODEL.fit(as_series(FRAME.assign(y=1e6 * FRAME.y + 5, x0=FRAME.x0 / 1e4).sample(frac=1, random_state=0)))
    assert scaled.estimate().value / 1e6 == pytest.approx(fit.estimate().value, abs=0.02)
    fit.save(tmp_path / "fit.ew")
    assert repr(ew.load(tmp_path / "fit.ew")) == repr(fit) and "y rose" in repr(fit)
    fit.plot().savefig(io.BytesIO())


def dated(spelling, freq="D"):
    return FRAME.assign(week=pd.date_range("2024-01-01", periods=100, freq=freq).strftime(spelling))[::-1]


@pytest.mark.parametrize(
    ("spelling", "freq"),
    [
        ("%Y-%m-%d", "B"),
        ("%d/%m/%Y", "D"),
        ("%m/%d/%Y", "W"),
        ("%d.%m.%Y", "ME"),
        ("%d %b %Y", "D"),
        ("%b %Y", "MS"),
        ("%Y-%m", "MS"),
    ],
)
def test_dates_as_people_write_them(spelling, freq):
    start = pd.date_range("2024-01-01", periods=100, freq=freq)[70]
    data = ew.SeriesData(dated(spelling, freq), time="week", outcome="y", start=start, controls="all")
    assert MODEL.fit(data).estimate() == MODEL.fit(as_series(FRAME)).estimate()


@pytest.mark.parametrize(
    ("frame", "start", "message"),
    [
        (dated("%d/%m/%Y", "MS"), "2029-11-01", "day and month"),
        (dated("%Y-%m-%d"), "03/04/2024", "day and month"),
        (dated("%Y-%m-%d"), "2030-01-01", "run from 2024-01-01 to 2024-04-09"),
        (FRAME.drop(index=20), 70, "goes from 19 to 21"),
        (pd.concat([FRAME, FRAME[3:4]]), 70, "2 rows for 3"),
        (FRAME.assign(x1=FRAME.x1.mask(FRAME.week == 9)), 70, "'x1' has no value at 9"),
        (FRAME.assign(x1=FRAME.y), 70, "copy of the outcome"),
    ],
)
def test_unclear_series_are_refused(frame, start, message):
    with pytest.raises(ew.DataError, match=message):
        MODEL.fit(ew.SeriesData(frame, time="week", outcome="y", start=start, controls="all"))


IMPACT = "impact sales.csv --time week --outcome y --start 2024-03-11 --controls all --report r.html --json"


def test_the_command_writes_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dated("%d %b %Y").rename(columns={"x1": "<i>x"}).to_csv("sales.csv", index=False)
    with pytest.raises(SystemExit):
        main(IMPACT.split())
    assert json.loads(capsys.readouterr().out)["estimates"][0]["value"] == pytest.approx(4, abs=0.7)
    assert "&lt;i&gt;x" in Path("r.html").read_text(encoding="utf-8")
