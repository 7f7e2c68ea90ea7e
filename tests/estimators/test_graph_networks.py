"""What sets each neural method on a network apart."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax

import elsewise as ew
from elsewise.datasets import (
    NetworkDataset,
    evolving_network,
    hypergraph_spillover,
    network_confounding,
    network_spillover,
    random_graph,
)
from elsewise.estimators import DNDC, GNNHSIC, HyperSCI, NetworkDeconfounder
from elsewise.estimators.networks.gnn_hsic import hsic
from tests.designs import rmse

# On one thread, two networks do not both compile the same step.
PAIR = {"n_networks": 2, "n_jobs": 1}
QUICK = PAIR | {"max_steps": 300}
# The docstring's example, whose compilation the tests of DNDC share.
EVOLVING = evolving_network(n=500, n_periods=8, n_topics=2)


def last(fit, loss):
    """A loss in the last 25 steps of training, each of which saw fresh rows."""
    return fit.ensemble.history.groupby("network")[loss].last().mean()


def error(method, simulated):
    return rmse(method.fit(simulated.data()).effects().effect, simulated.truth.effect)


def test_the_graph_halves_the_error_unless_it_is_shuffled_or_normalised():
    simulated, method = network_confounding(), NetworkDeconfounder(**QUICK)
    own = simulated.table.filter(like="x").to_numpy()
    best_without = rmse(own @ np.linalg.lstsq(own, simulated.truth.effect)[0], simulated.truth.effect)
    order = np.random.default_rng(0).permutation(2000)
    found = error(method, simulated)
    assert found < best_without / 2
    assert found < error(method.clone(aggregation="gcn"), simulated) / 2
    assert error(method, replace(simulated, edges=simulated.edges[order][:, order])) > 0.9 * best_without


def test_sparse_features_serve_as_proxies():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(10, 0.3), 2000)
    words = sparse.csr_array(rng.poisson(80 * topics @ rng.dirichlet(np.full(500, 0.05), 10)))
    simulated, method = (
        network_confounding(topics=topics, features=words, kappa_2=0.2),
        NetworkDeconfounder(n_components=10, **QUICK),
    )
    assert error(method, simulated) < simulated.truth.effect.std() / 2.5


def test_a_second_hop_sees_what_one_cannot():
    simulated, rng = network_confounding(random_graph(2000, 3)), np.random.default_rng(0)
    far = simulated.edges @ simulated.edges @ simulated.table.x0
    far = (far - far.mean()) / far.std()
    table = simulated.table.assign(outcome=simulated.table.treatment * far + 0.1 * rng.normal(size=2000))
    simulated = replace(simulated, table=table, truth=pd.DataFrame({"effect": far}))
    assert error(NetworkDeconfounder(n_hops=2, **QUICK), simulated) < 0.7 * error(
        NetworkDeconfounder(**QUICK), simulated
    )


@pytest.mark.parametrize(
    ("method", "simulate", "penalty"),
    [
        (NetworkDeconfounder, network_confounding, "imbalance"),
        (HyperSCI, hypergraph_spillover, "imbalance"),
        (GNNHSIC, network_spillover, "hsic"),
        (GNNHSIC, network_spillover, "neighbour_hsic"),
    ],
)
def test_each_penalty_lowers_what_it_measures(method, simulate, penalty):
    data = simulate().data()
    off, on = (last(method(**PAIR, max_steps=75, **{penalty: size}).fit(data), penalty) for size in (0.0, 30.0))
    assert on < 0.7 * off


@pytest.mark.parametrize(("method", "half"), [(GNNHSIC, 0), (GNNHSIC, 1), (HyperSCI, 0), (HyperSCI, 1)])
def test_both_the_code_and_the_summary_are_penalised(method, half):
    rng, arm = np.random.default_rng(0), np.arange(60) % 2
    network, noise = method(width=4).network((8,), rng), rng.normal(size=(60, 9))
    penalties = jax.jit(lambda rows: network.penalties(rows, {"arm": arm, "w": np.ones(60)}))
    before, after = penalties(noise), penalties(noise + 5 * np.outer(arm, np.arange(9) // 4 == half))
    risen = [name for name in before if after[name] > 1.2 * before[name]]
    assert risen == [["hsic", "neighbour_hsic"][half] if method is GNNHSIC else "imbalance"]


def test_too_many_memberships_are_refused(monkeypatch):
    monkeypatch.setattr("elsewise.estimators.networks.hypersci.MOST_MEMBERSHIPS", 100)
    with pytest.raises(ew.DataError, match=r"at most 100.*GNNHSIC"):
        HyperSCI().fit(hypergraph_spillover().data())


def test_hsic_is_the_trace_formula():
    rng = np.random.default_rng(0)
    arm = rng.integers(2, size=40)
    rows = rng.normal(size=(40, 3)) + arm[:, None]
    scaled = (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).sum())
    kernel, centring = np.exp(-np.sum((scaled[:, None] - scaled) ** 2, axis=2) / 2), np.eye(40) - 1 / 40
    expected = 2 * np.trace(kernel @ centring @ (arm[:, None] == arm) @ centring) / 40**2
    assert float(jax.jit(hsic)(rows, arm)) == pytest.approx(expected, rel=1e-4)


def change_from_flipping(fit, simulated, node):
    """How far a node's predicted effect moves when only its own treatment is changed."""
    table = simulated.table.copy()
    table.loc[node, "treatment"] = 1 - table.treatment[node]
    before, after = (fit.effects(each.data()).effect for each in (simulated, replace(simulated, table=table)))
    assert (before - after).abs().max() > 1e-3
    return abs(before[node] - after[node])


@pytest.mark.parametrize("form", ["1-gnn", "gcn"])
def test_messages_separate_direct_effects_from_spillover(form):
    rng, links = (
        np.random.default_rng(0),
        sparse.block_diag([random_graph(100, 6, spread=0, random_state=k) for k in range(20)], "csr"),
    )
    simulated = network_spillover(links)
    x, t = simulated.table, rng.random(2000) < np.repeat([0.2, 0.8] * 10, 100)
    spillover = 2 * links @ (t * (1 + x.x1)) / np.maximum(links.sum(axis=1), 1)
    y = x.x0 + t * (1 + x.x1) + spillover + 0.5 * rng.normal(size=2000)
    assert y[t].mean() - y[~t].mean() > 1.6
    simulated = replace(simulated, table=x.assign(treatment=t.astype(int), outcome=y))
    fit = GNNHSIC(form=form, **QUICK).fit(simulated.data())
    assert fit.estimate().value == pytest.approx(1 + x.x1.mean(), abs=0.2)
    # The share of treated neighbours alone leaves about 0.6.
    assert rmse(fit.spillover().effect, spillover) < 0.3
    assert (fit.spillover().effect[links.sum(axis=1) == 0] == 0).all()
    assert change_from_flipping(fit, simulated, 7) < 1e-5
    np.testing.assert_allclose(fit.outcomes(t)[~t] - fit.outcomes(0)[~t], fit.spillover().effect[~t], atol=1e-5)


def test_hyperedges_show_what_their_projection_hides():
    simulated = hypergraph_spillover(response="together")
    fit, truth = HyperSCI(**QUICK).fit(simulated.data()), simulated.truth.spillover
    # Where both others are treated, the projection can at best say 1.5 for what is 0 or 3.
    both = (
        np.repeat(simulated.table.treatment[:1998].to_numpy().reshape(-1, 3).sum(axis=1), 3)
        - simulated.table.treatment[:1998]
        == 2
    )
    assert rmse(1.5 * both, truth[:1998]) > 0.7
    assert rmse(fit.spillover().effect, truth) < 0.4
    assert change_from_flipping(fit, simulated, 7) < 1e-5
    layer = HyperSCI(published=True, attention=False).network((8,), np.random.default_rng(0)).layer
    assert (layer.published, layer.scores) == (True, None)


def as_panel(x, t, y):
    """Arrays with a line per period, on an evolving graph."""
    time, unit = np.indices(t.shape)
    table = pd.DataFrame({"unit": unit.ravel(), "time": time.ravel(), "x": x.ravel(), "t": t.ravel(), "y": y.ravel()})
    roles = {"unit": "unit", "time": "time", "treatment": "t", "outcome": "y", "covariates": ["x"]}
    return NetworkDataset(table, roles, pd.DataFrame(), EVOLVING.edges)


@cache
def autoregression():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(8, 500)), np.zeros((8, 500))
    for period in range(8):
        z[period] = 0.8 * z[period - 1] + x[period]
    t = rng.random(z.shape) < expit(z)
    return as_panel(x, t, z + t * z + 0.5 * rng.normal(size=z.shape)), x, z


def test_memory_recovers_a_confounder_that_no_one_period_shows():
    simulated, x, z = autoregression()
    effects = DNDC(**PAIR, max_steps=100, lagged_outcomes=False).fit(simulated.data()).effects().effect.unstack(0)
    assert rmse(x[4:], z[4:]) > 1.2
    assert rmse(effects[4:], z[4:]) < 0.7


def test_the_classifier_is_fought_in_one_form_and_helped_in_the_other():
    data, method = autoregression()[0].data(), DNDC(**PAIR, max_steps=50, adversarial=3.0)
    assert last(method.fit(data), "treatment") > last(method.clone(form="cider").fit(data), "treatment") + 0.05


def test_lagged_outcomes_undo_a_policy_that_follows_outbreaks():
    rng, (t, y) = np.random.default_rng(0), np.zeros((2, 8, 500))
    for period in range(8):
        t[period] = rng.random(500) < expit(1.5 * y[period - 1])
        y[period] = 0.9 * y[period - 1] - 0.3 * t[period] + 0.15 + 0.5 * rng.normal(size=500)
    assert y[t == 1].mean() - y[t == 0].mean() > 0.2
    data, method = as_panel(rng.normal(size=t.shape), t, y).data(), DNDC(**PAIR, form="cider", max_steps=150)
    fit = method.fit(data, clusters={unit: unit // 10 for unit in range(500)})
    assert fit.estimate().value == pytest.approx(-0.3, abs=0.1)
    assert fit.periods.effect.between(-0.45, -0.15).all()
    assert method.clone(lagged_outcomes=False).fit(data).estimate().value > 0


def test_nothing_leaks_from_the_future_or_from_absent_nodes():
    simulated = EVOLVING
    table, edges = simulated.table.drop(index=[0, 510]), simulated.edges
    table.loc[table.time == 7, "treatment"] = 1
    fit = DNDC(**PAIR, max_steps=25).fit(replace(simulated, table=table).data())
    assert fit.periods.effect.isna().tolist() == [False] * 7 + [True]
    assert fit.effects().effect.isna().sum() == 2
    changed = table.copy()
    changed.loc[table.time >= 2, ["treatment", "outcome"]] = 1 - table[["treatment", "outcome"]]
    changed.loc[table.time > 2, "x0"] *= 5
    absent = (edges.time == 0) & ((edges.source == 0) | (edges.target == 0))
    rewired = edges.assign(target=edges.target.where(edges.time <= 2, 499 - edges.target))[~absent.to_numpy()]
    before, after = (
        fit.effects(replace(simulated, table=rows, edges=links).data()).effect.unstack()
        for rows, links in [(table, edges), (changed, rewired)]
    )
    np.testing.assert_allclose(after.loc[:, :2], before.loc[:, :2], atol=1e-5)
    assert (after[3] - before[3]).abs().mean() > 0.01
    undated = fit.effects(replace(simulated, table=table, edges=edges[edges.time == 0].drop(columns="time")).data())
    np.testing.assert_allclose(undated.effect.unstack()[0], before[0], atol=1e-5)
    with pytest.raises(ew.DataError, match="8 periods"):
        fit.effects(replace(simulated, table=table[table.time > 0]).data())


def test_attention_recalls_the_earlier_state_most_like_the_latest():
    memory = DNDC(width=4, attention=3).network((1, 8), np.random.default_rng(0)).memory
    latest, *earlier = states = np.random.default_rng(1).uniform(-1, 1, (4, 5, 4))
    heed = softmax(np.sum(earlier * latest, axis=2, keepdims=True) / 2, axis=0)
    expected = np.hstack([latest, np.sum(heed * earlier, axis=0)]) @ memory.reader.weight
    np.testing.assert_allclose(jax.jit(lambda states: memory.recall(states))(list(states)), expected, atol=1e-5)
