"""What sets each neural method apart. Tables have at most 8 inputs, to share the contract suite's compilations."""

import io
from dataclasses import replace
from functools import cache
from itertools import combinations

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit, softmax
from scipy.stats import spearmanr
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression

import elsewise as ew
from elsewise import estimators
from elsewise.core.catalogue import cards
from elsewise.datasets import role_blocks
from elsewise.engines.nn import settings, trainer
from elsewise.engines.nn.design import inputs
from elsewise.engines.nn.layers import SCALAR_PACE
from elsewise.estimators.representation import ace, dklite, mimdrcfr, site
from tests.designs import COVARIATES, as_data, confounded, rmse

NAMES = [name for name, card in cards().items() if card.family == "representation"]
FRAME, NEW = confounded(), confounded(1000, seed=1)
DATA = as_data(FRAME)
BLOCKS, NEW_BLOCKS = (
    role_blocks(n_instruments=2, n_confounders=2, n_adjusters=2).take(rows) for rows in (slice(1999), slice(2000, None))
)
BLOCK_DATA = BLOCKS.data()


def make(name, **changes):
    return getattr(estimators, name)(**{"n_networks": 2, "width": 16, "max_steps": 600} | changes)


# Keyed by the settings themselves, so that a default spelled out is not fitted again.
fit_once = cache(lambda method, data: method.fit(data))


def fit(name, data=DATA, **changes):
    return fit_once(make(name, **changes), data)


class FirstTrainedError(Exception):
    """Ends a fit once its first network is trained."""


def first_training(name, data=DATA, **changes):
    """The first network before and after training, and its feed."""

    def watched(network, feed, *rest):
        raise FirstTrainedError(network, trainer.train(network, feed, *rest)[0], feed)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(FirstTrainedError) as stopped:
        patch.setattr(settings, "train", watched)
        make(name, **changes).fit(data)
    return stopped.value.args


def held_out_losses(name, data=DATA):
    """A briefly trained network, a batch of held-out rows, and its losses on them."""
    _, network, feed = first_training(name, data, max_steps=100)
    batch = feed.constants | feed.held_out | {"key": np.zeros(2, np.uint32), "step": np.float32(0)}
    batch = {key: value[:128] if np.size(value) > 128 else value for key, value in batch.items()}
    if name == "DeRCFR":
        network = replace(network, row_weights=np.float32(np.random.default_rng(0).normal(0, 0.3, 4096)))
    return network, batch, jax.device_get(eqx.filter_jit(type(network).losses)(network, batch))


def plain_factual_loss(network, batch, weights):
    errors = trainer.apply(network, "outcomes", batch["x"])[np.arange(128), batch["arm"]] - batch["y"]
    masses = [batch["w"] * batch["arm_weight"] * weights * (batch["arm"] == arm) for arm in (0, 1)]
    logs = [np.log1p(np.average(errors**2, weights=mass) / 1e-4) / 2 for mass in masses]
    return np.average(logs, weights=np.sum(masses, axis=1))


def table_of(x, t, y):
    frame = pd.DataFrame(x.T).add_prefix("x")
    return ew.CausalData(frame.assign(t=t, y=y), treatment="t", outcome="y", covariates=list(frame)), frame


def standardised(rows):
    rows = np.asarray(rows)
    return (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).sum())


def gap(rows, t, w=None):
    """The largest distance between two arms' means."""
    rows, w = standardised(rows), np.ones(len(t)) if w is None else w
    return pdist([np.average(rows, axis=0, weights=w * (t == arm)) for arm in np.unique(t)]).max()


def factors(fitted):
    return np.split(fitted.representation(NEW_BLOCKS.table).to_numpy(), 3, axis=1)


def by_block(fitted):
    return fitted.roles.groupby(fitted.roles.index.str.rstrip("12")).sum()


@pytest.mark.parametrize(
    ("name", "changes"), [*((name, {}) for name in NAMES), ("CFR", {"distance": "mutual_information"})]
)
def test_every_parameter_is_trained(name, changes):
    # Without decay or penalty on the weights, only the data can move them.
    free = {key: 0.0 for key in ("weight_decay", "sparsity", "threshold") if key in make(name).get_params()}
    before, after, _ = first_training(name, max_steps=50, **free, **changes)
    for (path, old), new in zip(trainer.weights_of(before).items(), trainer.weights_of(after).values(), strict=True):
        for old_copy, new_copy in zip(old, new, strict=True) if old.ndim == 3 else [(old, new)]:
            assert np.abs(new_copy - old_copy).max() > 1e-6, path


@pytest.mark.parametrize("name", [name for name in NAMES if name != "CEVAE"])
def test_every_penalty_reaches_the_training(name):
    def effects(**changes):
        return make(name, max_steps=25, **changes).fit(DATA).effects().effect

    usual = effects()
    # Adaptivity moves only the propensities.
    for penalty in make(name).search_space().keys() - {"learning_rate", "weight_decay", "width", "adaptivity"}:
        assert rmse(effects(**{penalty: 0.0}), usual) > 1e-6, penalty


@pytest.mark.parametrize("name", NAMES)
def test_the_representation_is_exposed_and_every_default_variant_is_valid(name):
    fitted = fit(name)
    rows = fitted.representation(NEW.iloc[::-2])
    assert rows.index.equals(NEW.index[::-2])
    assert LinearRegression().fit(rows, NEW.age[::-2]).score(rows, NEW.age[::-2]) > 0.5
    assert fitted.representation(NEW.head(0)).columns.equals(rows.columns)
    for setting, values in make(name).search_space().items():
        assert getattr(make(name), setting) in [getattr(make(name, **{setting: value}), setting) for value in values]


def test_a_like_table_under_other_strengths_compiles_nothing(caplog):
    fit("CFR")
    with jax.log_compiles():
        make("CFR", balance=2.0, learning_rate=0.02, random_state=1).fit(as_data(NEW, covariates=["age"]))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
    assert "Compiling" in caplog.text


def test_plots_draw():
    fitted = fit("DRCFR", BLOCK_DATA)
    for figure in (fitted.plot_representation(), fitted.plot_training(), fitted.plot_roles()):
        figure.savefig(io.BytesIO(), format="svg")
        assert figure.axes[0].has_data()


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [("CFR", "distance", "l2"), ("CFR", "across", "all"), ("CFR", "balance", -1), ("TARNet", "sparsity", "high"),
     ("ACE", "distance", "mutual_information"), ("BNN", "head_depth", -1), ("CEVAE", "n_latent", 0),
     ("DAVSPS", "threshold", -2), ("CTAM", "n_neighbors", 0)],
)  # fmt: skip
def test_bad_settings_are_refused_by_name(name, setting, value):
    with pytest.raises(ew.SettingError, match=setting):
        make(name, **{setting: value})


def test_tarnet_follows_an_outcome_whose_causes_multiply():
    x = (rng := np.random.default_rng(0)).normal(size=(8, 1000))
    t, control, treated = rng.logistic(size=1000) < x[0], 20 * np.exp(0.4 * x[:3].sum(axis=0)), x[:3].sum(axis=0)
    data, frame = table_of(x, t, np.where(t, treated, control) + rng.normal(size=1000))
    assert rmse(fit("TARNet", data).effects(frame).effect, treated - control) < 0.05 * control.std()


def test_tarnets_heads_beat_one_network_that_reads_the_treatment_among_many_columns():
    x = (rng := np.random.default_rng(0)).normal(size=(100, 2000))
    t = rng.random(2000) < 0.5
    data, _ = table_of(x, t, x[:10].sum(axis=0) + t * (1 + x[1]) + rng.normal(size=2000))
    two, one = (rmse(each.effects().effect, 1 + x[1]) for each in (fit("TARNet", data), fit("BNN", data, balance=0.0)))
    assert two < one


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("BNN", {}),
        *(("CFR", {"distance": each}) for each in ("mmd", "kernel_mmd", "wasserstein", "mutual_information")),
    ],
)
def test_balancing_brings_the_arms_together_on_new_rows(name, changes):
    loose, tight = (gap(fit(name, balance=each, **changes).representation(NEW), NEW.t) for each in (0.0, 10.0))
    assert tight < loose / 2


@pytest.mark.parametrize(("distance", "across"), [("mmd", "pairs"), ("wasserstein", "barycentre")])
def test_several_arms_are_balanced(distance, across):
    frame, new = (confounded(seed=seed, treatment="arms") for seed in (0, 1))
    data = as_data(frame, control=0)
    fits = [fit("CFR", data, balance=each, distance=distance, across=across) for each in (0.0, 10.0)]
    loose, tight = (gap(each.representation(new), new.t) for each in fits)
    assert tight < loose / 2


def test_bnn_with_a_linear_head_has_one_effect():
    assert fit("BNN", head_depth=0).effects(NEW).effect.std() < 1e-4 < 0.8 < fit("BNN").effects(NEW).effect.std()


def test_dragonnet_learns_the_propensity_and_targets_the_mean():
    def learned(**changes):
        _, network, feed = first_training("Dragonnet", BLOCK_DATA, **changes)
        return network, feed.columns, softmax(network.treatment(network.represent(feed.columns["x"])), axis=1)

    (network, rows, chances), blind = learned(), learned(treatment=0.0)[2]
    assert rmse(chances[:, 1], rows["propensity"][:, 1]) < 0.08 < 0.2 < rmse(blind[:, 1], rows["propensity"][:, 1])
    # Where the targeted loss is flat in epsilon, each arm's weighted residuals cancel.
    batch, own = rows | {"binary": False}, rows["arm"][:, None] == np.arange(2)
    slope = eqx.filter_jit(jax.grad(lambda each: each.losses(batch)["targeting"]))(network).epsilon
    residuals = own * (rows["y"][:, None] - trainer.apply(network, "outcomes", rows["x"]))
    expected = np.average(-0.1 * residuals / (chances + 0.05), axis=0, weights=rows["w"])
    np.testing.assert_allclose(slope, expected, atol=1e-5)


def test_site_picks_the_hard_rows():
    propensity = np.float32([0.1, 0.2, 0.45, 0.7, 0.3, 0.52, 0.8, 0.95])
    assert jax.jit(site.hard_rows)(propensity, np.arange(8) // 4).tolist() == [5, 2, 0, 1, 7, 6]


def test_site_learns_the_similarity_and_joins_the_midpoints():
    def held_out(**changes):
        _, network, feed = first_training("SITE", **changes)
        picks = np.random.default_rng(0).choice(np.flatnonzero(feed.held_out["w"]), (40, 128))
        batches = {name: values[picks] for name, values in feed.held_out.items()}
        return {name: values.mean() for name, values in penalties(network, batches).items()}

    penalties = eqx.filter_jit(lambda net, all: jax.vmap(lambda one: net.penalties(net.represent(one["x"]), one))(all))
    neither, both = held_out(similarity=0.0, balance=0.0), held_out(balance=1.0)
    assert both["similarity"] < min(neither["similarity"] / 2, 5 * 0.1**2)
    assert both["balance"] < neither["balance"] / 2


def test_ace_preserves_similarity_and_without_it_is_cfr():
    e = np.float32(NEW.propensity[:200])
    target = site.propensity_similarity(e[:, None], e)[np.triu_indices(200, 1)]
    off, on = (np.float32(fit("ACE", similarity=each).representation(NEW[:200])) for each in (0.0, 30.0))
    divergences = []
    for rows in (off, on):
        p, q = softmax(np.float64(target)), softmax(-pdist(rows, "sqeuclidean"))
        divergences.append(p @ np.log(p / q))
        assert jax.jit(ace.similarity_divergence)(rows, e) == pytest.approx(divergences[-1], rel=0.01, abs=1e-5)
    assert divergences[1] < divergences[0] / 2
    assert spearmanr(target, -pdist(on))[0] > spearmanr(target, -pdist(off))[0]
    np.testing.assert_allclose(fit("ACE", similarity=0.0).effects().effect, fit("CFR").effects().effect, atol=1e-3)


def test_drcfr_keeps_instruments_and_the_arm_out_of_the_adjusters():
    fitted, loose = fit("DRCFR", BLOCK_DATA), fit("DRCFR", BLOCK_DATA, balance=0.0)
    assert by_block(fitted).adjuster["adjuster"] > 2 * by_block(fitted).adjuster["instrument"]
    t = NEW_BLOCKS.table.treatment
    assert gap(factors(fitted)[2], t) < gap(factors(loose)[2], t) / 2


def test_drcfr_weights_rows_by_what_the_confounders_say_of_their_arm():
    network, batch, losses = held_out_losses("DRCFR", BLOCK_DATA)
    confounders = np.split(trainer.apply(network, "represent", batch["x"]), 3, axis=1)[1]
    chances = softmax(confounders @ network.weighting.weight + network.weighting.bias, axis=1)
    weights = 1 / chances[np.arange(128), batch["arm"]].clip(0.05, 0.95)
    assert losses["factual"] == pytest.approx(plain_factual_loss(network, batch, weights), abs=1e-4)
    assert losses["factual"] != pytest.approx(plain_factual_loss(network, batch, 1), abs=1e-3)


def test_dercfr_uses_its_weights_and_keeps_the_outcome_out_of_the_instruments():
    network, batch, losses = held_out_losses("DeRCFR", BLOCK_DATA)
    weights = np.logaddexp2(0, SCALAR_PACE * network.row_weights[batch["row"]] / np.log(2))
    assert losses["factual"] == pytest.approx(plain_factual_loss(network, batch, weights), abs=1e-4)
    instruments = np.split(trainer.apply(network, "represent", batch["x"]), 3, axis=1)[0]
    gaps = [gap(instruments, batch["y"] > 0, batch["w"] * weights * (batch["arm"] == arm)) for arm in (0, 1)]
    assert losses["exclusion"] == pytest.approx(np.sum(np.square(gaps)), rel=1e-3)


def test_dercfr_gives_each_block_its_own_factor():
    sharp, blurred = (by_block(fit("DeRCFR", BLOCK_DATA, orthogonality=each)) for each in (0.1, 0.0))
    assert sharp.idxmax().tolist() == list(sharp.columns)
    assert sum(sharp[role][role] for role in sharp) > sum(blurred[role][role] for role in sharp) + 0.1


def test_dercfrs_weights_balance_the_confounders_and_are_not_saved():
    _, network, feed = first_training("DeRCFR", BLOCK_DATA)
    rows = np.setdiff1d(np.arange(2000), feed.held_out["row"])
    confounders = np.split(trainer.apply(network, "represent", feed.columns["x"][rows]), 3, axis=1)[1]
    t, weights = feed.columns["arm"][rows], np.asarray(network.weights({"row": rows}))
    assert gap(confounders, t, weights) < gap(confounders, t) / 2
    assert max(values.size for values in fit("DeRCFR", BLOCK_DATA).parameters[0].values()) < 1000


def test_club_of_a_normal_pair():
    a, noise = np.float32(np.random.default_rng(0).normal(size=(2, 50_000, 1)))
    assert jax.jit(mimdrcfr.club)(0.6 * a + 0.8 * noise, 0.6 * a, np.log(0.64)) == pytest.approx(0.36 / 0.64, abs=0.02)


def test_mimdrcfr_makes_its_factors_independent():
    def dependence(strength):
        fitted = fit("MIMDRCFR", BLOCK_DATA, independence=strength, orthogonality=0.0)
        kernels = [np.exp(-cdist(*[standardised(each[:400])] * 2, "sqeuclidean") / 2) for each in factors(fitted)]
        centred = [each - each.mean(axis=0) - each.mean(axis=1)[:, None] + each.mean() for each in kernels]
        return sum(np.mean(a * b) for a, b in combinations(centred, 2))

    assert dependence(1.0) < dependence(0.0) / 2


def test_dklites_posterior_is_a_ridge_regression():
    z, y = (rng := np.random.default_rng(0)).normal(size=(20, 3)), rng.normal(size=20)
    mean, _ = dklite.posterior(z, y, np.repeat(np.eye(2), 10, axis=1), np.array([1.0, 2]), np.array([1.0, 4]))
    np.testing.assert_allclose(mean[1], np.linalg.solve(z[10:].T @ z[10:] + np.eye(3) / 2, z[10:].T @ y[10:]))


def test_dklite_penalises_each_arms_variance_at_the_other_arms_rows():
    network, batch, losses = held_out_losses("DKLITE")
    z, expected = trainer.apply(network, "represent", batch["x"]), 0
    for arm, (noise, prior) in enumerate(np.exp(SCALAR_PACE * network.log_variances.T - 1) + 1e-4):
        own, other = (batch["w"] * (batch["arm"] == each) for each in (arm, 1 - arm))
        covariance = np.linalg.inv(z.T * own @ z / noise + np.eye(z.shape[1]) / prior)
        expected += np.average(np.diag(z @ covariance @ z.T), weights=other)
    assert losses["variance"] == pytest.approx(expected, rel=1e-3)


def test_dklite_is_unsure_where_an_arm_is_absent():
    x = (rng := np.random.default_rng(0)).normal(size=(4, 1500))
    t, effect = (rng.random(1500) < 0.5) & (x[0] < 1), np.abs(x[0])
    data, frame = table_of(x, t, x[1] + t * effect + 0.5 * rng.normal(size=1500))
    fitted = fit("DKLITE", data)
    spread, errors = fitted.uncertainty(frame), fitted.effects(frame).effect - effect
    assert spread[x[0] > 1.5].mean() ** 2 > 2 * spread[x[0] < 1].mean() ** 2
    at_random = [rmse(rng.choice(errors, 1350, replace=False), 0) for _ in range(100)]
    assert rmse(errors[spread < spread.quantile(0.9)], 0) < min(at_random)
    free, held = (fit("DKLITE", data, variance=each).uncertainty(frame).pow(2).mean() for each in (0.0, 30.0))
    assert held < 0.8 * free


@cache
def proxied(n=6000):
    hidden, noise, *errors = (rng := np.random.default_rng(0)).normal(size=(7, n))
    t = rng.random(n) < expit(1.5 * hidden)
    data, frame = table_of(hidden + 1.5 * np.array(errors), t, y := t + 2 * hidden + noise)
    return data, frame.assign(t=t, y=y), hidden


def test_cevae_removes_the_bias_that_noisy_proxies_leave():
    data = proxied()[0]
    estimate = make("CEVAE", n_latent=1, max_steps=2000).fit(data).estimate()
    assert abs(estimate.value - 1) < (fit("TARNet", data).estimate().value - 1) / 2
    assert estimate.interval is estimate.se is None


def test_cevae_takes_a_binary_outcome():
    _, frame, hidden = proxied()
    y = np.random.default_rng(1).logistic(size=len(frame)) < hidden + frame.t
    fitted = make("CEVAE", n_latent=1).fit(table_of(frame.to_numpy(float).T[:5], frame.t, y)[0])
    summary = fitted.summary().iloc[0]
    assert summary.value == pytest.approx(np.mean(expit(hidden + 1) - expit(hidden)), abs=0.05)
    assert summary.risk_treated - summary.risk_control == pytest.approx(summary.value)


def test_cevae_is_invariant_and_saves(tmp_path):
    fitted = fit("CEVAE")
    moved = FRAME.assign(y=1000 * FRAME.y + 5, t=FRAME.t.map({0: "untreated", 1: "a pill"})).sample(
        frac=1, random_state=0
    )
    again = make("CEVAE", n_jobs=2).fit(as_data(moved, covariates=COVARIATES[::-1]))
    assert rmse(again.effects().effect.sort_index() / 1000, fitted.effects().effect) < 0.01
    fitted.save(tmp_path / "model.ew")
    loaded = ew.load(tmp_path / "model.ew")
    assert loaded.estimate() == fitted.estimate()
    pd.testing.assert_frame_equal(loaded.effects(NEW.iloc[[7]]), fitted.effects(NEW).iloc[[7]], atol=1e-5)
    assert not hasattr(loaded, "balance")
    with pytest.raises(ew.OverlapError, match="age"):
        make("CEVAE").fit(as_data(FRAME.assign(t=FRAME.age > 0)))


def test_ganites_imputer_hides_the_factual_slot():
    data = as_data(confounded(3000, randomised=True).assign(y=lambda rows: rows.y - 2 * rows.t * (2 * rows.age + 1)))

    def detected(strength):
        _, network, feed = first_training("GANITE", data, deception=strength)
        rows = feed.columns | {"binary": np.False_, "key": np.zeros(2, np.uint32)}
        seen = np.hstack([rows["x"], eqx.filter_jit(type(network).completed)(network, rows)[1]])
        critic = ExtraTreesClassifier(30, random_state=0).fit(seen[::2], rows["arm"][::2])
        return critic.score(seen[1::2], rows["arm"][1::2])

    assert detected(1.0) < 0.65 < 0.8 < detected(0.0)


def test_ganites_generator_gains_by_passing_for_real():
    network, batch, _ = held_out_losses("GANITE")

    def realism(logit):
        sure = eqx.tree_at(lambda each: each.vector_critic.layers[-1].bias, network, np.float32([[logit]]))
        return eqx.filter_jit(type(network).losses)(sure, batch)["realism"]

    assert realism(20) < 0.01 and realism(-20) > 10


def test_davsps_drops_instruments_only_when_adaptive():
    x = (rng := np.random.default_rng(0)).normal(size=(8, 2000))
    t = rng.logistic(size=2000) < x[[0, 1, 4, 5]].sum(axis=0)
    data, _ = table_of(x, t, t + 0.6 * x[:4].sum(axis=0) + rng.normal(size=2000))
    adaptive, plain = (fit("DAVSPS", data, adaptivity=each) for each in (2.0, 0.0))
    assert adaptive.selection.kept[["x0", "x1"]].all()
    assert (adaptive.selection.treatment[["x4", "x5"]] == 0).all()
    assert plain.selection.kept[["x4", "x5"]].all()
    assert adaptive.estimate().se < 0.8 * plain.estimate().se
    assert adaptive.estimate().value == pytest.approx(1, abs=0.15)


def test_ctam_shrinks_the_words_that_predict_only_the_treatment():
    confounder, instrument, _ = counts = (rng := np.random.default_rng(0)).integers(6, size=(3, 2000))
    topics = [("sick ", "well "), ("urban ", "rural "), ("blue ", "green ")]
    notes = ["".join(a * k + b * (5 - k) for (a, b), k in zip(topics, row, strict=True)) for row in counts.T.tolist()]
    t = rng.logistic(size=2000) < 0.3 * confounder + 0.8 * instrument - 2.75
    frame = pd.DataFrame({"note": notes, "t": t, "y": t + confounder + rng.normal(size=2000)})
    data = ew.CausalData(frame, treatment="t", outcome="y", covariates=["note"], text=["note"])

    def spans(**changes):
        """How far each topic moves the representation. An adversarial game is erratic, so over several seeds."""
        spaces = [fit("CTAM", data, random_state=seed, **changes).representation(frame) for seed in range(4)]
        return np.mean([[gap(rows, topic > 2) for topic in (confounder, instrument)] for rows in spaces], axis=0)

    (kept, after), (whole, before) = spans(), spans(deception=0.0)
    assert after < before / 2
    assert kept > 0.9 * whole
    assert fit("CTAM", data, random_state=0).effects().effect.mean() == pytest.approx(1, abs=0.15)


def test_ctam_predicts_by_matching_in_its_representation():
    fitted, expected = fit("CTAM"), 0
    x = fitted.design.inputs(fitted.schema.encoder.encode(NEW[:20]).x)
    for network, donors in zip(fitted.networks, fitted.readouts, strict=True):
        distances = cdist(trainer.apply(network, "represent", x), donors.points)
        nearest = [np.argsort(np.where(donors.arm == arm, distances, np.inf))[:, :10] for arm in (0, 1)]
        expected += fitted.scale.restore(donors.y[nearest].mean(axis=2).T) / 2
    np.testing.assert_allclose(fitted.outcomes(NEW[:20]), expected, atol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_the_smallest_table_with_tied_rows_and_a_constant_arm_gets_finite_effects(name):
    frame = FRAME.groupby("t").head(10).assign(y=lambda rows: rows.y * rows.t)
    assert np.isfinite(make(name, max_steps=100).fit(as_data(frame, covariates=["region"])).effects().effect).all()


def test_inputs_are_bounded_and_padded():
    design = inputs(DATA.sample.schema.encoder, np.array([[1e30, 0, 0, 1.0]]))
    assert design.shape == (1, 8)
    assert (design[0, 0], *design[0, 6:]) == (6, 0, 0)
