"""The neural trainer, and its penalties against plain versions."""

from dataclasses import replace
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance_nd

import elsewise as ew
from elsewise.engines.nn import penalties
from elsewise.engines.nn.arms import factual_loss
from elsewise.engines.nn.feeds import Feed, stratified, stratum_weights
from elsewise.engines.nn.layers import SCALAR_PACE, Heads, LinkedHeads
from elsewise.engines.nn.trainer import Network, Player, Schedule, Stage, apply, train

SCHEDULE = Schedule(learning_rate=0.01, weight_decay=0.0, max_steps=1000, patience=100, strengths={})
TRACES = []
measures = {name: jax.jit(function) for name, function in penalties.DISTANCES.items()}


class Level(Network):
    """One number, which training pulls towards the rows' y."""

    level: np.ndarray

    def losses(self, batch):
        TRACES.append(1)
        return {"error": self.held_out_loss(batch)}

    def held_out_loss(self, batch):
        return penalties.weighted_mean((self.level - batch["y"]) ** 2, batch["w"])

    def shifted(self, y):
        return y + self.level


class Chase(Level):
    follower: np.ndarray
    stages: ClassVar = (
        Stage((Player(("level",), proximal="capped"),), None, averaged=False, max_steps=300),
        Stage((Player(("follower",), "chase", repeats=2),), None, max_steps=300),
    )

    def capped(self, batch, rate):
        return replace(self, level=jnp.minimum(self.level, 1.5))

    def chase(self, batch):
        return {"gap": (self.follower - self.level) ** 2}


def pulled(network, towards, held_out, n=100, schedule=SCHEDULE):
    columns = {"y": np.float32([towards] * n + [held_out] * n), "w": np.ones(2 * n, np.float32)}
    feed = Feed.of_rows(columns, stratified(np.arange(n), np.zeros(n), 8), np.arange(n, 2 * n), {})
    return train(network, feed, schedule, np.random.default_rng(0))


def test_training_stops_early_and_restores_the_best_weights():
    network, curves = pulled(Level(np.float32(0)), towards=10, held_out=1)
    assert network.level == pytest.approx(1, abs=0.15)
    assert curves["held out"].min() == pytest.approx((network.level - 1) ** 2, abs=1e-6)
    assert curves.step.iloc[-1] == curves.step[curves["held out"].idxmin()] + SCHEDULE.patience
    assert curves["held out"].iloc[-1] > 0.5


def test_divergence_is_an_error():
    with pytest.raises(ew.FitError, match=r"diverged by step 25.*learning_rate"):
        pulled(Level(np.float32(0)), 1, 1, schedule=replace(SCHEDULE, learning_rate=1e30))


def test_other_rows_and_settings_do_not_recompile():
    pulled(Level(np.float32(0)), 1, 1)
    before = len(TRACES)
    pulled(Level(np.float32(3)), 2, 2, 3000, Schedule(0.1, 0.5, 50, 25, {}))
    assert len(TRACES) == before > 0


def test_stages_run_in_order_and_players_move_only_their_own_weights():
    network, curves = pulled(Chase(np.float32(0), np.float32(0)), 10, 10)
    assert network.level == pytest.approx(1.5, abs=1e-5)
    assert network.follower == pytest.approx(1.5, abs=0.02)
    assert curves.groupby("stage").step.max().tolist() == [300, 300]


@pytest.mark.parametrize("n", [0, 3, 9000])
def test_apply_gives_one_answer_per_row(n):
    np.testing.assert_array_equal(apply(Level(np.float32(1)), "shifted", np.arange(n, dtype="f")), np.arange(n) + 1)


@given(st.lists(st.integers(1, 500), min_size=1, max_size=5))
def test_stratified_batches_hold_every_stratum_and_stand_for_all_rows(sizes):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    batch = stratified(np.arange(len(strata)), strata, 64)(np.random.default_rng(0), 1)[0]
    assert len(batch) == 64
    assert np.bincount(strata[batch]).min() >= 3
    shares = np.bincount(strata[batch], stratum_weights(strata, 64)[batch]) / 64
    np.testing.assert_allclose(shares, np.divide(sizes, sum(sizes)))


@given(st.integers(0, 1000), st.integers(2, 14))
def test_distances_match_plain_versions(seed, n_first):
    first = np.float32(np.arange(16) < n_first)
    rows = np.float32(np.random.default_rng(seed).normal(size=(16, 3)) + 2 * first[:, None])
    a, b = rows[:n_first], rows[n_first:]
    found = {name: measure(rows, first, 1 - first) for name, measure in measures.items()}
    assert found["mmd"] == pytest.approx(np.sum((a.mean(axis=0) - b.mean(axis=0)) ** 2), rel=1e-4)

    def kernel(p, q):
        values = np.exp(-cdist(p, q, "sqeuclidean") / cdist(rows, rows, "sqeuclidean").mean())
        return values[~np.eye(len(p), dtype=bool)].mean() if p is q else values.mean()

    assert found["kernel_mmd"] == pytest.approx(kernel(a, a) + kernel(b, b) - 2 * kernel(a, b), abs=1e-4)
    # Sinkhorn's plan is blurred, so it costs a little more than the exact one.
    assert 0.97 < found["wasserstein"] / wasserstein_distance_nd(a, b) < 1.12


@pytest.mark.parametrize("name", measures)
def test_an_arm_of_one_row_has_no_distance(name):
    first = np.float32(np.arange(16) < 1)
    assert measures[name](np.float32(np.random.default_rng(0).normal(size=(16, 3))), first, 1 - first) == 0


def test_the_wasserstein_barycentre_lies_between_the_arms():
    rows = np.linspace(-2, 2, 41, dtype="f")[:, None]
    masses = np.float32([np.abs(rows[:, 0] - centre) < 0.3 for centre in (-1.5, 0, 1.5)])
    centre = np.asarray(penalties.wasserstein_barycentre(rows, masses))
    # A mixture would have a third of its mass there.
    assert centre[np.abs(rows[:, 0]) < 0.8].sum() / centre.sum() > 0.8


def test_imbalance_averages_over_pairs_or_arms_on_any_scale():
    arm = np.arange(30) % 3
    rows, masses = np.random.default_rng(0).normal(size=(30, 2)) + arm[:, None], np.float32(np.eye(3)[:, arm])
    means = masses @ (rows - rows.mean(axis=0)) / 10 / np.sqrt(rows.var(axis=0).sum())
    imbalance = jax.jit(penalties.imbalance, static_argnums=(2, 3))
    assert imbalance(rows / 100, masses, "mmd", "pairs") == pytest.approx(
        cdist(means, means, "sqeuclidean").sum() / 6, 1e-3
    )
    assert imbalance(rows * 100, masses, "mmd", "barycentre") == pytest.approx(np.sum(means**2) / 3, 1e-3)


def test_the_factual_loss_takes_each_arm_on_its_own_scale_and_from_its_own_head():
    arm, y = np.arange(8) % 2, np.float32([0.1, 3] * 4)
    batch = {"arm": arm, "y": y, "w": np.ones(8), "arm_weight": np.ones(8), "binary": False}
    gradient = np.asarray(jax.jit(jax.grad(factual_loss))(np.zeros((8, 2), "f"), batch))
    assert not gradient[np.arange(8), 1 - arm].any()
    np.testing.assert_allclose(gradient[np.arange(8), arm], -1 / y / 8, rtol=0.02)


@pytest.mark.parametrize("k", [0.0, 0.002, -0.7, 1.0])
def test_the_link_is_a_shifted_exponential(k):
    heads = LinkedHeads([2, 4], 1, rng := np.random.default_rng(0))
    object.__setattr__(heads, "bend", np.float32([k / SCALAR_PACE]))
    rows = np.float32(rng.normal(size=(9, 2)))
    index, linked = (np.float64(jax.jit(kind.__call__)(heads, rows)) for kind in (Heads, LinkedHeads))
    np.testing.assert_allclose(linked, np.expm1(k * index) / k if k else index, rtol=1e-4)
