import io
import json
import subprocess
import sys
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

import elsewise as ew
from benchmarks.designs import as_data
from benchmarks.suites.time_and_sources import domain, site
from elsewise.estimators import CERL, FACE, CausalForest, TransportedEffect, TrialCorrection
from elsewise.estimators.fusion import transport
from elsewise.estimators.fusion.cerl import herd
from tests.designs import expect_rate, rmse


def expect_saves(fit, tmp_path):
    fit.save(tmp_path / "fit.ew")
    loaded = ew.load(tmp_path / "fit.ew")
    assert loaded.estimate() == fit.estimate()
    fit.plot().savefig(io.BytesIO())
    return loaded


def test_transport_covers_the_targets_effect(tmp_path):
    fits = [TransportedEffect().fit(as_data(site([seed, 0], 500)), site([seed, 1], 400, 0.5)) for seed in range(40)]
    found = [fit.estimate() for fit in fits]
    expect_rate(sum(each.low < 1.5 < each.high for each in found), 40)
    assert np.mean([each.value for each in found]) == pytest.approx(1.5, abs=0.08) and found[0].se < 0.25
    assert fits[0].balance().after.abs().max() < fits[0].balance().before.min() / 2
    shuffled = TransportedEffect().fit(as_data(site([0, 0], 500)[::-1]), site([0, 1], 400, 0.5)[::-1])
    assert shuffled.estimate().value == pytest.approx(found[0].value)
    expect_saves(fits[0], tmp_path)


def test_transport_refuses_a_target_unlike_the_trial():
    with pytest.raises(ew.OverlapError, match="'x0'"):
        TransportedEffect().fit(as_data(site(0, 1000)), site(1, 1000).eval("x0 = x0 + 4"))


def test_the_odds_alone_carry_the_effect_over_if_the_outcome_model_is_useless(monkeypatch):
    monkeypatch.setattr(transport, "Nuisances", partial(transport.Nuisances, outcome_model=DummyRegressor()))
    trial = site(0, 4000).eval("y = y - 2 * x1")
    estimate = TransportedEffect().fit(as_data(trial), site(1, 2000).eval("x0 = x0 + 0.7")).estimate()
    assert estimate.value == pytest.approx(1.7, abs=0.2)


def test_a_source_in_which_some_kind_is_never_treated_gives_that_kind_no_effect():
    rows = site(0, 2000).assign(t=lambda rows: rows.t & (rows.x0 < 0.3))
    assert TransportedEffect().fit(as_data(rows), rows[rows.x0 < 0]).estimate().se < 0.2
    with pytest.raises(ew.OverlapError, match="resembles trial rows"):
        TransportedEffect().fit(as_data(rows), rows).estimate()
    with pytest.raises(ew.OverlapError, match="observational rows"):
        TrialCorrection(method="TLearner").fit(as_data(rows), as_data(site(1, 300))).estimate()
    with pytest.raises(ew.OverlapError, match="Restrict the rows"):
        TrialCorrection(method="TLearner").fit(as_data(site(1, 300)), as_data(rows))


@pytest.mark.parametrize("method", ["AIPW", "DeepIV", CausalForest()])
def test_a_correction_needs_the_name_of_a_method_with_row_effects(method):
    with pytest.raises(ew.SettingError, match="per-row effects"):
        TrialCorrection(method=method)


def kallus(seed, n, randomised):
    rng = np.random.default_rng(seed)
    t, (x, u) = rng.random(n) < 0.5, rng.normal(size=(2, n))
    x, u = (rng.uniform(-1, 1, n), u) if randomised else (x, (t - 0.5) * (0.5 + x) + 0.75**0.5 * u)
    return pd.DataFrame(
        {"x": x, "t": t, "y": 1 + t + (1 + t) * x + (0.5 + 0.25 * t) * x**2 + u + rng.normal(0, 0.5, n)}
    )


def test_a_narrow_trial_corrects_the_whole_range(tmp_path):
    trial, grid = as_data(kallus(1, 1000, True)), pd.DataFrame({"x": np.linspace(-2, 2, 50)})
    fit = TrialCorrection(method="CausalForest").fit(as_data(kallus(0, 10_000, False)), trial)
    np.testing.assert_allclose(fit.correction(), [-0.5, -1], atol=0.3)
    own, uncorrected, alone = (
        rmse(each.effects(grid).effect, 1 + grid.x + grid.x**2 / 4)
        for each in (fit, fit.uncorrected, CausalForest(n_trees=200).fit(trial))
    )
    assert own < uncorrected / 2 and own < alone and fit.estimate().low < 1.25 < fit.estimate().high
    assert expect_saves(fit, tmp_path).effects(grid).equals(fit.effects(grid))


def test_face_drops_a_biased_site_and_borrows_from_the_rest(tmp_path):
    target = as_data(site(0, 300))
    summaries = {
        str(k): FACE().summarize(as_data(site(k, 1000, 0.3, 2 * (k == 3))), FACE().invite(target)) for k in (1, 2, 3)
    }
    fit, trusting = FACE().fit(target, summaries), FACE(penalty=0).fit(target, summaries)
    assert fit.sites.weight["3"] < 0.01 and fit.estimate().se < 0.7 * fit.sites.se["(target)"]
    assert fit.estimate().low < 1 < fit.estimate().high and trusting.estimate().value > 1.35
    expect_saves(fit, tmp_path)
    with pytest.raises(ew.DataError, match="another invitation"):
        FACE().fit(as_data(site(9, 300)), summaries)
    with pytest.raises(ew.OverlapError, match="resemble"):
        FACE().summarize(as_data(site(1, 300, 6)), FACE().invite(target))


def test_a_damaged_message_is_named():
    target = as_data(site(0, 300))
    invitation = FACE().invite(target)
    summary = FACE().summarize(target, invitation)
    for damage in [{"variance": -1}, {"effect": None}, {"effect": "high"}, {"slopes": [1.0]}, {"n": 0}]:
        with pytest.raises(ew.DataError, match="site 'north' is damaged"):
            FACE().fit(target, {"north": summary | damage})
    for damage in [{"columns": [{}]}, {"columns": 3}, {"means": []}]:
        with pytest.raises(ew.DataError, match="invitation is damaged"):
            FACE().summarize(target, invitation | damage)
    with pytest.raises(ew.SettingError, match="must be a dict"):
        FACE().fit(target, [summary])


def test_sites_in_separate_processes_exchange_only_small_files(tmp_path):
    target = as_data(site(0, 300))
    FACE().invite(target, tmp_path / "invitation.json")
    site(1, 2000).to_csv(tmp_path / "private.csv", index=False)
    at_the_site = """
import elsewise as ew
data = ew.CausalData("private.csv", treatment="t", outcome="y", covariates="all")
ew.estimators.FACE().summarize(data, "invitation.json", "summary.json")"""
    subprocess.run([sys.executable, "-c", at_the_site], cwd=tmp_path, check=True)
    (tmp_path / "private.csv").unlink()
    assert len(json.loads((tmp_path / "summary.json").read_text())["slopes"]) == 3
    assert max(file.stat().st_size for file in tmp_path.iterdir()) < 1000
    assert FACE().fit(target, {"north": tmp_path / "summary.json"}).sites.weight["north"] > 0.5


def test_herding_keeps_the_mean_better_than_chance():
    points = np.random.default_rng(0).normal(size=(2000, 8))
    chosen = herd(points, np.ones(2000), 50)
    assert len(set(chosen)) == 50 and rmse(points[chosen].mean(axis=0), points.mean(axis=0)) < 0.25 / np.sqrt(50)


def test_cerl_learns_the_new_domain_without_forgetting_or_keeping_rows(tmp_path):
    old, new = domain(0, 2000, -1.5), domain(1, 2000, 1.5)
    first = CERL().fit(as_data(old))
    updated, forgetful = (
        first.update(as_data(new)),
        CERL(memory=0, distillation=0).fit(as_data(old)).update(as_data(new)),
    )

    def error(fit, rows):
        return rmse(fit.effects(rows).effect, rows.effect)

    assert error(updated, new) < error(first, new) / 2 and error(updated, old) < error(forgetful, old) / 2
    assert updated.effects(old).supported.mean() > 0.9
    updated.save(tmp_path / "rows.ew", rows=True)
    with zipfile.ZipFile(tmp_path / "rows.ew") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(value.tobytes() in content for rows in (old, new) for value in rows.x0.to_numpy()[:200])
    assert expect_saves(first, tmp_path).update(as_data(new)).effects(old).equals(updated.effects(old))
