"""What every estimator on a network must do."""

import io
import json
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise import datasets, estimators
from elsewise.core.catalogue import cards
from elsewise.engines.nn.trainer import weights_of

NEURAL = {"n_networks": 2, "max_steps": 100}
# These are the docstrings' designs, so that both share their compilations.
CASES = {
    "ExposureMapping": ({}, datasets.network_spillover),
    "AutoGComputation": ({"n_bootstrap": 10, "n_draws": 20}, datasets.network_contagion),
    "GNNHSIC": (NEURAL, datasets.network_spillover),
    "HyperSCI": (NEURAL, datasets.hypergraph_spillover),
    "NetworkDeconfounder": (NEURAL, datasets.network_confounding),
    "DNDC": (NEURAL | {"max_steps": 50}, lambda: datasets.evolving_network(n=500, n_periods=8, n_topics=2)),
}
CARDS = {name: card for name, card in cards().items() if card.family == "networks"}
every = pytest.mark.parametrize("name", CARDS)


def having(test):
    return pytest.mark.parametrize("name", [name for name, card in CARDS.items() if test(card)])


def make(name, **settings):
    return getattr(estimators, name)(**CASES[name][0] | settings)


@cache
def fitted(name):
    simulated = CASES[name][1]()
    return simulated, make(name).fit(simulated.data())


@every
def test_the_true_average_is_found_where_the_naive_one_is_wrong(name):
    simulated, fit = fitted(name)
    truth, means = simulated.truth.effect.mean(), simulated.table.groupby("treatment").outcome.mean()
    assert abs(fit.estimate().value - truth) < min(0.2 * truth, abs(means[1] - means[0] - truth) / 2)
    assert (fit.estimate().interval is not None) == bool(CARDS[name].uncertainty)
    assert fit.effects().index.equals(simulated.truth.index)
    assert fit.effects().effect.mean() == pytest.approx(truth, rel=0.2)


@every
def test_order_labels_and_units_change_nothing(name):
    simulated, fit = fitted(name)
    table = simulated.table.sample(frac=1, random_state=0).iloc[:, ::-1]
    table = table.assign(
        outcome=1e6 * (table.outcome + 100), x0=1e3 * table.x0, treatment=table.treatment.map({0: "no", 1: "yes"})
    )
    if name == "DNDC":
        links = {"edges": simulated.edges[::-1]}
    elif simulated.hyperedges is None:
        links = {"edges": np.column_stack(simulated.edges.nonzero())[::-1]}
    else:
        links = {"hyperedges": simulated.hyperedges.assign(hyperedge=lambda frame: -frame.hyperedge)[::-1]}
    again = make(name, n_jobs=1).fit(replace(simulated, table=table, **links).data())
    assert again.estimate().value / 1e6 == pytest.approx(fit.estimate().value, rel=1e-3)
    assert (again.estimate().se or 0) / 1e6 == pytest.approx(fit.estimate().se or 0, rel=1e-3)
    np.testing.assert_allclose(again.effects().effect.sort_index() / 1e6, fit.effects().effect, atol=0.02)


@every
def test_fits_save_pickle_and_plot(name, tmp_path):
    simulated, fit = fitted(name)
    fit.save(tmp_path / "bare.ew")
    fit.save(tmp_path / "whole.ew", rows=True)
    bare, whole = ew.load(tmp_path / "bare.ew"), ew.load(tmp_path / "whole.ew")
    assert bare.estimate() == fit.estimate()
    assert repr(bare) == repr(fit)
    with pytest.raises(ew.StorageError, match="rows=True"):
        bare.effects()
    for copy in (whole, pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(copy.effects(), fit.effects())
    if "outcomes" in CARDS[name].gives:
        pd.testing.assert_series_equal(whole.outcomes(1), fit.outcomes(1))
    if CARDS[name].extra:
        pd.testing.assert_frame_equal(bare.effects(simulated.data()), fit.effects(simulated.data()))
    whole.plot().savefig(io.BytesIO(), format="svg")


@every
def test_data_without_links_and_bad_settings_are_refused(name):
    with pytest.raises(ew.DataError, match="NetworkData"):
        make(name).fit(fitted(name)[0].data().data)
    with pytest.raises(ew.DataError, match="needs links"):
        make(name).fit(ew.NetworkData(fitted(name)[0].data().data, []))
    with pytest.raises(ew.SettingError):
        make(name, **{"width": 0} if CARDS[name].extra else {"n_draws": 0})


@having(lambda card: card.treatments == ("binary",))
def test_nodes_with_gaps_stay_in_the_network_and_are_counted(name):
    simulated, fit = fitted(name)
    table = simulated.table.astype(float)
    table.loc[:9, "treatment"], table.loc[10:39, "outcome"], table.loc[40:49, "x0"] = np.nan, np.nan, np.nan
    found = make(name).fit(replace(simulated, table=table).data())
    assert found.estimate().value == pytest.approx(fit.estimate().value, rel=0.15)
    notes = " ".join(found.estimate().notes)
    assert "10 rows have no treatment" in notes
    assert "30 rows have no outcome" in notes
    assert ("exposure is unknown" in notes) == ("spillover" in CARDS[name].gives)
    assert not found.effects().supported[:10].any()


@having(lambda card: card.extra)
def test_every_weight_is_trained(name):
    ensemble = make(name, weight_decay=0.0, max_steps=25).fit(fitted(name)[0].data()).ensemble
    first = weights_of(ensemble.method.network(ensemble.shape, np.random.default_rng([0, 0])))
    moved = {path: np.abs(ensemble.parameters[0][path] - start).max() for path, start in first.items()}
    assert 1e-3 < min(moved.values()) <= max(moved.values()) < 0.5, moved


@having(lambda card: "outcomes" in card.gives)
def test_assignments_are_matched_by_label(name):
    simulated, fit = fitted(name)
    t = simulated.table.treatment
    pd.testing.assert_series_equal(fit.outcomes(t[::-1]), fit.outcomes(t.to_numpy(bool)))
    assert fit.outcomes(t).corr(simulated.table.outcome) > 0.6
    for wrong, message in [(t[1:], "each of the 2,000"), (t.rename({0: "zed"}), "'zed'"), (t.replace(1, 7), "holds 7")]:
        with pytest.raises(ew.DataError, match=message):
            fit.outcomes(wrong)


@pytest.mark.parametrize("name", ["AutoGComputation", "GNNHSIC", "DNDC"])
def test_analyze_reports_on_each_kind_of_fit(name, tmp_path):
    simulated, fit = fitted(name)
    study = ew.analyze(simulated.data(), method=make(name))
    study.report(tmp_path / "page.html")
    found = json.loads(json.dumps(study.to_dict(), allow_nan=False))["estimates"]
    assert found[0]["value"] == pytest.approx(fit.estimate().value)
    assert ("spillover effect" in (tmp_path / "page.html").read_text()) == ("spillover" in CARDS[name].gives)
