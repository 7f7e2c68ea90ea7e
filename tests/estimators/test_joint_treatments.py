"""Several columns as one treatment: FactorialEffects and SequentialPaths."""

import io
import pickle
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.datasets import factorial, treatment_paths
from elsewise.estimators import FactorialEffects, SequentialPaths, TARNet
from tests.designs import expect_rate, rmse

PATHS = list(product([0, 1], [0, 1], [0, 1, 2]))


def refit(estimator, simulated, table, **roles):
    return estimator.fit(ew.CausalData(table, **simulated.roles | roles))


@cache
def factors():
    return factorial(), FactorialEffects().fit(factorial().data())


@cache
def paths():
    return treatment_paths(), SequentialPaths(n_networks=2).fit(treatment_paths().data())


def test_main_effects_and_interactions_are_recovered():
    simulated, fit = factors()
    assert simulated.table.groupby("c").outcome.mean().diff()[1] > 1
    for term, truth in {"a": 1.5, "B=1": 2.5, "c": 0, "b:a": 1, ("a", "c"): 0, "a:b:c": 0}.items():
        assert abs(fit.estimate(term).value - truth) < 3 * fit.estimate(term).se < 0.6
    assert len(fit.summary()) == 7 and fit.combinations().supported.all()
    with pytest.raises(ew.SettingError, match="'a', 'b', 'c', 'a:b'"):
        fit.estimate()


def test_intervals_cover_in_a_factorial_trial():
    covered = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"a": rng.integers(2, size=200), "b": rng.choice(["none", "low", "high"], 200)})
        frame["y"] = frame.a * (frame.b == "high") + rng.normal(size=200)
        data = ew.CausalData(frame, treatment=["a", "b"], treatment_type="factorial", outcome="y", covariates=[])
        low, high = FactorialEffects(folds=2).fit(data).estimate("a:b=high").interval
        covered += low < 1 < high
    expect_rate(covered, 100)


@pytest.mark.parametrize("absent", [0, 1])
def test_combinations_without_support_are_named_and_left_out(absent):
    simulated = factorial(1500)
    table = simulated.table[(simulated.table[["a", "b", "c"]] != absent).any(axis=1)]
    fit, name = refit(FactorialEffects(), simulated, table), f"a={absent}, b={absent}, c={absent}"
    assert list(fit.combinations().query("~supported").index) == [name]
    assert "3 of the other factors' 4 settings" in fit.estimate("c").notes[0] and name in repr(fit)
    assert len(fit.summary()) == 6
    with pytest.raises(ew.OverlapError, match=name):
        fit.estimate("a:b:c")


def test_a_combination_that_many_rows_could_not_get_lacks_support():
    simulated = factorial(2000)
    table = simulated.table.assign(a=lambda rows: rows.a * ((rows.b == 0) | (rows.x1 > 0)))
    found = refit(FactorialEffects(), simulated, table, treatment=["a", "b"]).combinations()
    assert list(found.supported) == [True, True, True, False]
    assert "almost no chance" in found.reason.iloc[-1]


def test_factors_that_always_go_together_are_refused():
    simulated = factorial(400)
    with pytest.raises(ew.OverlapError, match="a=1, b=0"):
        refit(FactorialEffects(), simulated, simulated.table.assign(b=simulated.table.a), treatment=["a", "b"])


def test_paths_share_what_separate_heads_cannot():
    simulated, fit = paths()
    table = simulated.table
    truth = np.column_stack([simulated.outcome_at(table, path) for path in PATHS])
    arms = table.assign(arm=6 * table.stage1 + 3 * table.stage2 + table.stage3)
    heads = refit(TARNet(n_networks=2), simulated, arms, treatment="arm", treatment_type="arms").outcomes(table)
    rarest = np.argsort(fit.combinations().n.to_numpy())[:4]
    errors = [rmse(outcomes.to_numpy()[:, rarest], truth[:, rarest]) for outcomes in (fit.outcomes(table), heads)]
    assert errors[0] < 0.8 * errors[1]
    assert fit.estimate((1, 0, 2)).value == pytest.approx(2, abs=0.3)
    chosen = fit.combinations().index.get_indexer(fit.best_path(table, better="higher").path)
    assert np.mean(truth.max(axis=1) - truth[np.arange(len(table)), chosen]) < 0.15


def test_the_self_supervised_tasks_are_learned():
    simulated, fit = paths()
    without = SequentialPaths(n_networks=2, stage=0, path=0, reconstruction=0, max_steps=300).fit(simulated.data())
    last, last_without = (each.ensemble.history.iloc[-1] for each in (fit, without))
    assert all(last[task] < last_without[task] - 0.1 for task in ("stage", "path", "reconstruction"))


def test_a_path_without_data_is_predicted_flagged_and_never_chosen():
    simulated, name = treatment_paths(), "stage1=1, stage2=0, stage3=2"
    table = simulated.table.query("~(stage1 == 1 and stage2 == 0 and stage3 == 2)")
    fit = refit(SequentialPaths(n_networks=2, max_steps=200), simulated, table)
    assert np.isfinite(fit.outcomes(table)[name]).all() and not fit.supported(table)[name].any()
    assert name not in set(fit.best_path(table, better="higher").path)
    assert fit.best_path(table.head(0), better="lower").empty
    with pytest.raises(ew.OverlapError, match="0 rows"):
        fit.estimate((1, 0, 2))


def test_too_many_paths_are_refused():
    frame = pd.DataFrame(np.eye(11, dtype=int)[np.arange(220) % 11]).add_prefix("s").assign(y=np.arange(220))
    data = ew.CausalData(frame, treatment=list(frame)[:10], treatment_type="sequence", outcome="y", covariates=["s10"])
    with pytest.raises(ew.DataError, match="1,024 combinations"):
        SequentialPaths().fit(data)


@pytest.mark.parametrize(("case", "estimator"), [(factors, FactorialEffects()), (paths, SequentialPaths(n_networks=2))])
def test_order_labels_and_saving_change_nothing(case, estimator, tmp_path):
    simulated, fit = case()
    table = simulated.table.sample(frac=1, random_state=0).iloc[:, ::-1]
    first = simulated.roles["treatment"][0]
    again = refit(estimator, simulated, table.assign(**{first: table[first].map({0: "none", 1: "mail"})}))
    fit.save(tmp_path / "fit.ew")
    for other in (again, pickle.loads(pickle.dumps(fit)), loaded := ew.load(tmp_path / "fit.ew")):
        np.testing.assert_allclose(other.summary()[["value", "se"]], fit.summary()[["value", "se"]], atol=1e-8)
    loaded.plot().savefig(io.BytesIO(), format="svg")
    if case is paths:
        pd.testing.assert_frame_equal(loaded.best_path(table, better="lower"), fit.best_path(table, better="lower"))
    with pytest.raises(ew.DataError, match="cannot take"):
        estimator.fit(simulated.data(treatment=first, treatment_type=None))
