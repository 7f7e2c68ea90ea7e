"""SIN, and the message passing that it reads graphs with."""

import io
import pickle
from functools import cache
from itertools import product

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.datasets import small_world
from elsewise.engines.nn.graphs import Edges
from elsewise.estimators import SIN, RLearner
from tests.designs import as_data, confounded, rmse

COLOURS, OFFERS, ENDINGS = ["red", "blue", "green"], {"free": 2, "cheap": 1, "costly": -1}, ["today", "soon", "now"]
TEXTS = {f"ad{k}": " ".join(words) for k, words in enumerate(product(COLOURS, OFFERS, ENDINGS))}
GAINS = pd.Series({key: OFFERS[text.split()[1]] for key, text in TEXTS.items()})


def adverts(n=1500):
    """The last advert is never shown. Older rows get better offers, and would have spent far more anyway."""
    rng, frame = np.random.default_rng(1), confounded(n)
    shown = (np.outer(frame.age / 2, GAINS[:-1]) + rng.gumbel(size=(n, len(GAINS) - 1))).argmax(axis=1)
    y = GAINS.to_numpy()[shown] * (2 + frame.age) + 100 * (frame.age + frame.income) + rng.normal(size=n)
    return frame.assign(t=GAINS.index[shown], y=y)


@cache
def text_fit():
    return SIN(treatments=TEXTS, n_networks=2).fit(as_data(adverts(), treatment_type="structured"))


@pytest.mark.parametrize("n_edges", [0, 70])
def test_sparse_messages_match_a_dense_matrix(n_edges):
    rng = np.random.default_rng(0)
    (senders, receivers), states, dense = (
        rng.integers(9, size=(2, n_edges)),
        rng.normal(size=(12, 3)),
        np.zeros((12, 12)),
    )
    np.add.at(dense, (receivers, senders), 1)
    expected = dense @ states / dense.sum(axis=1, keepdims=True).clip(1)
    np.testing.assert_allclose(Edges.averaging(senders, receivers).send(states, 12), expected, atol=1e-6)


def test_a_small_effect_of_an_unseen_text_is_found():
    frame = adverts()
    truth = -3 * (2 + frame.age)
    assert rmse(text_fit().effects(frame, "ad26", "ad0").effect, truth) < rmse(0, truth) / 4
    assert text_fit().estimate("ad26", "red free today").value == pytest.approx(-6, abs=1)


def test_the_decomposition_beats_plain_regression_beside_a_large_baseline():
    world = small_world(4000, n_graphs=60, most_nodes=30)
    truth = np.column_stack([world.outcome_at(world.table, key) for key in world.treatments])
    fits = [SIN(treatments=world.treatments, n_networks=2, orthogonal=each).fit(world.data()) for each in (True, False)]
    robinson, plain, zero = (
        np.sqrt(np.var(np.asarray(outcomes) - truth, axis=1).mean())
        for outcomes in (*(fit.outcomes(world.table) for fit in fits), 0)
    )
    assert robinson < 0.9 * min(plain, zero)


def test_training_fits_the_residual_by_the_embeddings_departure_from_the_expected_one():
    network, rng = text_fit().ensemble.networks[0], np.random.default_rng(0)
    x, features = (rng.normal(size=(30, len(part.shortcut))) for part in (network.mean, network.embedder))
    batch = {"x": x, "features": features, "y": np.zeros(30), "w": np.ones(30)}
    parts, embedded = jax.jit(lambda: (network.parts(x), network.embed(batch)))()
    mean, gains, expected = np.split(np.asarray(parts), [1, 9], axis=1)
    batch["y"] = mean[:, 0] + np.sum(gains * (embedded - expected), axis=1) + 0.002
    assert jax.jit(lambda: network.held_out_loss(batch))() == pytest.approx(np.log(0.002**2 + 1e-6) / 2, abs=0.01)


def test_outcomes_effects_and_averages_agree():
    fit, frame = text_fit(), adverts().head(50).set_axis(list("ab") * 25)
    outcomes = fit.outcomes(frame, {"new": TEXTS["ad3"], "old": "AD0"})
    np.testing.assert_allclose(outcomes.new - outcomes.old, fit.effects(frame, "ad3", "ad0").effect, atol=1e-3)
    assert fit.effects(None, "ad3", "ad0").effect.mean() == pytest.approx(fit.estimate("ad3", "ad0").value, abs=0.2)
    assert fit.outcomes(frame).shape == (50, 27) and fit.effects(frame.head(0), "ad3").empty
    assert len(fit.summary()) == 27 and fit.estimate("ad3").interval is None
    for wrong in (None, "ad99"):
        with pytest.raises(ew.SettingError, match="one of the keys"):
            fit.estimate(wrong)


def test_order_keys_and_saving_change_nothing(tmp_path):
    fit, frame = text_fit(), adverts()
    renamed = frame.assign(t=frame.t.str[::-1]).sample(frac=1, random_state=0).iloc[:, ::-1]
    estimator = SIN(treatments={key[::-1]: text for key, text in TEXTS.items()}, n_networks=2)
    again = estimator.fit(as_data(renamed, treatment_type="structured"))
    fit.save(tmp_path / "fit.ew")
    for other in (again, pickle.loads(pickle.dumps(fit)), loaded := ew.load(tmp_path / "fit.ew")):
        pd.testing.assert_frame_equal(other.effects(frame, "blue free now"), fit.effects(frame, "blue free now"))
    loaded.plot().savefig(io.BytesIO(), format="svg")
    with pytest.raises(ew.StorageError, match="rows=True"):
        loaded.effects(arm="ad0")


def test_on_a_binary_vector_it_agrees_with_the_r_learner():
    frame = confounded()
    fit = SIN(n_networks=2).fit(as_data(frame, treatment=["t"], treatment_type="vector"))
    effects = fit.effects(frame, {"t": 1}, [0])
    assert rmse(effects.effect, RLearner().fit(as_data(frame)).effects(frame).effect) < 0.3
    untreated = 1.5 * frame.age + frame.income + (frame.region == "north")
    assert rmse(fit.outcomes(frame, {"none": [0]}).none, untreated) < 0.3
    assert effects.supported.mean() > 0.8 and not fit.effects(frame, [9], [0]).supported.any()
    assert "extrapolation" in fit.estimate([9]).notes[0]
    assert fit.summary().value[0] == pytest.approx(2, abs=0.2)
    with pytest.raises(ew.DataError, match="needs 1 numbers"):
        fit.estimate([1, 2])


def test_graphs_are_told_apart_by_their_wiring_alone():
    # Rings with as many red nodes as blue. Only which colours are neighbours differs, and that sets the effect.
    rng, frame = np.random.default_rng(0), confounded()
    graphs = {key: nx.cycle_graph(8) for key in range(40)}
    for graph in graphs.values():
        nx.set_node_attributes(graph, dict(enumerate(rng.permutation(["red", "blue"] * 4))), "colour")
    mixed = np.array([sum(g.nodes[a] != g.nodes[b] for a, b in g.edges) for g in graphs.values()])
    frame["t"] = rng.integers(30, size=len(frame))
    frame["y"] = mixed[frame.t] + 3 * frame.age + frame.noise * frame.income / 4
    fit = SIN(treatments=graphs, n_networks=2, max_steps=600).fit(as_data(frame, treatment_type="structured"))
    unseen = [fit.estimate(key, 0).value for key in range(30, 40)]
    assert rmse(unseen, mixed[30:] - mixed[0]) < mixed.std() / 3
    relabelled = nx.relabel_nodes(graphs[35], dict(enumerate("hgfedcba")))
    assert fit.estimate(relabelled, 0).value == pytest.approx(unseen[5], abs=1e-4)


def test_treatments_that_cannot_be_read_are_refused():
    world = small_world(200, n_graphs=3, most_nodes=10, confounding=0)
    named = nx.path_graph(1001)
    nx.set_node_attributes(named, {node: f"n{node}" for node in named}, "name")
    for treatments, fault in [
        (None, "Give treatments"),
        ({0: "a", 1: "b"}, "holds 2, which treatments lacks"),
        (world.treatments | {2: "a text"}, "mix 'graph', 'text'"),
        (world.treatments | {2: nx.Graph()}, "no nodes"),
        (world.treatments | {2: named}, "'name' has 1,00. different values"),
        ({0: [1], 1: [2], 2: [3, 4]}, "as many as"),
        ({0: [1], 1: [2], 2: [np.nan]}, "missing or infinite"),
    ]:
        with pytest.raises(ew.ElsewiseError, match=fault):
            SIN(treatments=treatments).fit(world.data())
    with pytest.raises(ew.DataError, match="cannot honour modifiers"):
        SIN(treatments=world.treatments).fit(world.data(modifiers=["x1"]))
