"""The methods for interference that need no neural network."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from scipy.stats import binom

import elsewise as ew
from elsewise.datasets import network_contagion, network_spillover, random_graph
from elsewise.engines.scores.solver import Solution
from elsewise.estimators import AutoGComputation, ExposureMapping
from elsewise.estimators.networks.auto_g import ChainGraph
from elsewise.estimators.networks.auto_model import Block, unlinked_subset
from elsewise.estimators.networks.chances import Exposure, independent_chances
from elsewise.estimators.networks.dependence import Dependence
from elsewise.estimators.networks.nodes import GroupNeighbours, Neighbours
from tests.designs import expect_rate


def as_network(t, y, edges, directed=None, **roles):
    frame = pd.DataFrame({"t": t, "y": y} | roles)
    data = ew.CausalData(frame, treatment="t", outcome="y", covariates=[], **{role: role for role in roles})
    return ew.NetworkData(data, edges, directed=directed)


def values(fit):
    return [fit.estimate(effect=name).value for name in ("direct", "spillover", "total")]


def test_weights_remove_the_confounding_by_degree_in_an_experiment_and_isolated_nodes_are_counted():
    rng, links = np.random.default_rng(0), random_graph(8000, 2)
    t, degree = rng.random(8000) < 0.4, links.sum(axis=1)
    exposed = links @ t > 0
    y = 2 * t + exposed + np.minimum(degree, 4) + rng.normal(size=8000)
    assert y[exposed].mean() - y[~exposed].mean() > 2
    for design in (0.4, lambda rng: rng.random(8000) < 0.4, None):
        fit = ExposureMapping(design=design, adjust_outcome=False, n_draws=300).fit(as_network(t, y, links))
        assert values(fit) == pytest.approx([2, 1, 3], abs=0.25)
    direct, spillover = fit.estimate(), fit.estimate(effect="spillover")
    assert (direct.n, direct.estimand, spillover.estimand) == (8000, "ate", "supported")
    assert np.sum(degree == 0) <= 8000 - spillover.n < np.sum((degree == 0) | (degree > 5))
    assert f"{8000 - spillover.n:,} nodes" in spillover.notes[0]
    assert (fit.cells.effective_nodes < fit.cells.nodes).all()


def test_friends_who_are_treated_together_do_not_pass_spillover_off_as_a_direct_effect():
    rng = np.random.default_rng(0)
    t = (rng.random((2000, 1)) < 0.5) ^ (rng.random((2000, 2)) < 0.1)
    y = 2 * t + t[:, ::-1] + rng.normal(size=t.shape)
    assert y[t].mean() - y[~t].mean() > 2.5
    fit = ExposureMapping(adjust_outcome=False).fit(as_network(t.ravel(), y.ravel(), np.arange(4000).reshape(-1, 2)))
    assert values(fit) == pytest.approx([2, 1, 3], abs=0.2)


def test_neighbours_covariates_are_adjusted_for_at_each_kind_of_exposure():
    simulated = network_spillover(random_graph(4000, 30), threshold=0.5)
    exposed, y = simulated.truth.spillover > 0, simulated.table.outcome
    assert y[exposed].mean() - y[~exposed].mean() > 1.15
    fit = ExposureMapping().fit(simulated.data())
    assert fit.exposure == Exposure("share", (0.5,))
    assert values(fit) == pytest.approx([1, 1, 2], abs=0.13)
    assert fit.spillover().effect.corr(simulated.truth.spillover) > 0.9
    assert fit.effects().effect.corr(simulated.truth.effect) > 0.9
    with pytest.raises(ew.OverlapError, match="no treated neighbour"):
        ExposureMapping(exposure="any").fit(simulated.data()).estimate(effect="spillover")


def test_counts_give_a_level_each_and_arrows_point_one_way():
    rng, node = np.random.default_rng(0), np.arange(3000)
    t, arrows = rng.random(3000) < 0.5, np.column_stack([np.append(node - 1, node - 2) % 3000, np.tile(node, 2)])
    y = t + 1.0 * np.roll(t, 1) + np.roll(t, 2) + rng.normal(size=3000)
    fit = ExposureMapping(exposure="count", design=0.5).fit(as_network(t, y, arrows, directed=True))
    assert fit.summary().set_index("effect").value[["spillover at level 1", "spillover"]].tolist() == pytest.approx(
        [1, 2], abs=0.2
    )
    backwards = ExposureMapping(design=0.5).fit(as_network(t, y, arrows[:, ::-1], directed=True))
    assert abs(backwards.estimate(effect="spillover").value) < 0.2


def test_intervals_cover_where_errors_that_ignore_the_network_would_not():
    rng, method = np.random.default_rng(0), ExposureMapping(design=0.5, adjust_outcome=False)
    triangles, found = sparse.block_diag([np.ones((3, 3))] * 300), []
    for _ in range(120):
        t, shock = rng.random(900) < 0.5, np.repeat(rng.normal(size=300), 3)
        y = 2 * t + (np.repeat(t.reshape(-1, 3).sum(axis=1), 3) - t > 0) + 3 * shock + rng.normal(size=900)
        found.append(method.fit(as_network(t, y, triangles)).estimate(effect="total"))
    expect_rate(sum(each.low < 3 < each.high for each in found), 120)
    assert 0.8 < np.std([(each.value - 3) / each.se for each in found]) < 1.2
    independent = np.sqrt(10 / 900 * (8 + 8 / 3))
    assert np.mean([each.se for each in found]) > 1.3 * independent


def test_the_variance_counts_each_pair_within_two_steps_or_a_cluster_once():
    links, cluster = random_graph(60, 2), np.arange(60) // 2
    influence = np.random.default_rng(0).random(60)
    near = links.toarray() + np.eye(60)
    tied = (near @ near > 0) | (cluster[:, None] == cluster)
    (found,) = Dependence(links, cluster).measures([Solution(0.0, influence)])
    assert found.se**2 == pytest.approx(influence @ tied @ influence)


def test_chances_of_exposure_are_binomial_and_group_means_leave_the_node_out():
    neighbours = Neighbours(random_graph(200, 5))
    for cut, error in [(0, 1e-9), (2, 0.04)]:
        chances = independent_chances(Exposure("count", (cut,)), neighbours, np.full(200, 0.3), 5000, 0)
        np.testing.assert_allclose(chances[:, 0], binom.cdf(cut, neighbours.count, 0.3), atol=error)
    groups = GroupNeighbours(sparse.csr_array([[1.0, 1], [1, 0], [1, 1], [0, 0]]))
    assert groups.mean(np.array([1.0, 2, 4, 8])).tolist() == [3.5, 2.5, 1.25, 0]
    assert groups.any(np.array([False, True, False, True])).tolist() == [True, False, True, False]


def pair_model(n, coupling):
    links = sparse.csr_array((np.ones(n), np.arange(n) ^ 1, np.arange(n + 1)))
    block = Block("y", 2, (0,), (), binary=True, coefficients=(-1, 0, 1), coupling=coupling, sweeps=10)
    return links, ChainGraph((block,), (0.0, 1.0))


@pytest.mark.parametrize(
    ("coupling", "exact"), [(1.0, [0.3498, 0.4062, 0.5938, 0.6502]), (0.0, [0.2689, 0.2689, 0.5, 0.5])]
)
def test_gibbs_sampling_matches_the_exact_law_of_a_pair(coupling, exact):
    links, model = pair_model(80_000, coupling)
    table = np.zeros((80_000, 3))
    table[:, 0] = np.resize([0, 0, 0, 1, 1, 0, 1, 1], 80_000)
    assert model.simulate(table, links, 0).reshape(-1, 8).mean(axis=0)[::2] == pytest.approx(exact, abs=0.005)


@pytest.mark.parametrize("estimator", ["pseudo-likelihood", "coding"])
def test_a_binary_outcome_recovers_its_coupling_and_the_spillover_that_it_causes(estimator):
    rng, states = np.random.default_rng(0), np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    t = rng.integers(2, size=(8000, 2))
    y = states[np.argmax((t - 1) @ states.T + states.prod(axis=1) + rng.gumbel(size=(8000, 4)), axis=1)]
    fit = AutoGComputation(estimator=estimator, n_bootstrap=0).fit(
        as_network(t.ravel(), y.ravel(), pair_model(16_000, 0)[0])
    )
    assert fit.coupling.value["y"] == pytest.approx(1, abs=0.12)
    # Three standard errors of the coding estimator.
    assert (np.abs(np.subtract(values(fit), [0.244, 0.0282, 0.2722])) < [0.029, 0.015, 0.038]).all()


def test_the_coding_set_has_no_links_and_no_room_left():
    links = random_graph(300, 5)
    chosen = unlinked_subset(links, np.ones(300, bool), 0)
    np.testing.assert_array_equal(links @ chosen > 0, ~chosen)


def test_effects_travel_past_neighbours_and_bootstrap_errors_match_the_spread():
    simulated = network_contagion(nx.cycle_graph(1000))
    fit = AutoGComputation(n_bootstrap=40, n_draws=1).fit(simulated.data())
    gains = (fit.outcomes(np.arange(1000) == 10) - fit.outcomes(0))[10:13]
    assert gains.tolist() == pytest.approx([2.5, 2.5 / 3, 2.5 / 9], abs=0.2)
    quick = AutoGComputation(n_bootstrap=0)
    repeats = [
        values(quick.fit(network_contagion(nx.cycle_graph(1000), random_state=seed).data())) for seed in range(12)
    ]
    ratios = fit.summary().se / np.std(repeats, axis=0, ddof=1)
    assert ratios.between(0.6, 1.7).all()


def test_resampled_covariates_keep_their_dependence():
    simulated, rng = network_contagion(), np.random.default_rng(1)
    table = simulated.table.assign(
        kind=rng.random(2000) < expit(simulated.table.x0),
        alike=network_contagion(simulated.edges, random_state=5).table.outcome,
    )
    data = replace(simulated, table=table).data(covariates=["x0", "kind", "alike"])
    fit, fixed = (
        AutoGComputation(resample_covariates=each, n_bootstrap=0, n_draws=20).fit(data) for each in (True, False)
    )
    assert values(fit) == pytest.approx(values(fixed), abs=0.03)
    assert fit.coupling.value["alike"] > 0.05 > abs(fit.coupling.value["x0"])
    assert fit.outcomes(0).corr(table.x0) < 0.2 < 0.7 < fixed.outcomes(0).corr(table.x0)


def test_a_mediator_opens_the_front_door_past_a_hidden_confounder():
    simulated, method = network_contagion(n=4000, mediated=True), AutoGComputation(n_bootstrap=0)
    direct, spillover = simulated.truth.mean()
    assert method.fit(simulated.data(mediators=None)).estimate().value > direct + 1.5
    assert values(method.fit(simulated.data()))[:2] == pytest.approx([direct, spillover], abs=0.25)


def test_models_without_one_answer_are_refused():
    simulated = network_contagion()
    with pytest.raises(ew.DataError, match="undirected"):
        AutoGComputation().fit(ew.NetworkData(simulated.data().data, simulated.edges, directed=True))
    runaway = Block("y", 0, (), (), binary=False, coefficients=(0, 0), coupling=0.3, noise=1.0)
    with pytest.raises(ew.FitError, match="never agree"):
        runaway.settled(np.zeros((2000, 1)), simulated.edges)
