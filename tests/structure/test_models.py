import io
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import linprog

import elsewise as ew
from elsewise.structure import BOSS, InterventionalSPN, StructuralExplainer, StructuralModel, probabilities_of_causation
from elsewise.structure.scm.circuit import Circuit

HOMEWORK = StructuralModel(equations={"H": lambda X: 0.5 * X, "Y": lambda X, H: 0.7 * X + 0.4 * H})
HEALTH = StructuralModel(
    equations={
        "F": lambda A: 0.5 * A + 10,
        "H": lambda A, F: 0.008 * (100 - A**2) + 0.5 * F + 40,
        "M": lambda H: 0.5 * H + 20,
    },
    noise={"A": stats.uniform(0, 100), "F": 10**0.5, "H": 30**0.5, "M": 10**0.5},
)


def test_a_counterfactual_keeps_the_rows_own_noise():
    row = pd.DataFrame({"X": [0.5], "H": [1.0], "Y": [1.5]}, index=["joe"])
    fitted = pickle.loads(pickle.dumps(StructuralModel("X -> H -> Y; X -> Y").fit(HOMEWORK.sample(50_000))))
    for model, slack in [(HOMEWORK, 1e-12), (fitted, 0.04)]:
        assert model.counterfactual(row, do={"H": 2}).loc["joe"].tolist() == pytest.approx([0.5, 2, 1.9], abs=slack)
        assert model.sample(20_000, do={"H": 2}).Y.mean() == pytest.approx(0.8, abs=0.05)
        pd.testing.assert_frame_equal(model.counterfactual(row, do={"H": row.H}), row, check_exact=True)


def test_partial_evidence_matches_gaussian_conditioning():
    # Y = 0.9 X + 0.4 U_H + U_Y has variance 1.97, and under do(H = 2) it is 0.7 X + 0.8 + U_Y.
    rows = pd.DataFrame({"X": [np.nan, 0.5], "H": [np.nan, 1], "Y": [2, 1.5]})
    found = HOMEWORK.counterfactual(rows, do={"H": 2})
    assert found.Y.tolist() == pytest.approx([0.8 + 2 * 1.63 / 1.97, 1.9], abs=0.01)
    assert found.attrs["effective_sample_size"] > 1000
    drawn = HOMEWORK.counterfactual({"Y": 2}, do={"H": 2}, draws=2000)
    assert drawn.Y.var() == pytest.approx(1.49 - 1.63**2 / 1.97, rel=0.15)
    fitted = StructuralModel("X -> H -> Y; X -> Y").fit(HOMEWORK.sample(5000))
    assert fitted.counterfactual({"Y": 2}, do={"H": 2}).Y[0] == pytest.approx(found.Y[0], abs=0.08)


def test_equations_that_take_their_noise_are_reasoned_about_by_sampling():
    equations = {"shot": lambda order, noise: (order == 1) | (noise < 0.25), "dead": lambda shot, order: shot}
    model = StructuralModel(None, equations, {"order": stats.bernoulli(0.5), "shot": stats.uniform(), "dead": 0})
    assert model.counterfactual({"dead": 1}, do={"order": 0}).dead[0] == pytest.approx(0.4, abs=0.01)
    with pytest.raises(ew.DataError, match="impossible"):
        model.counterfactual({"order": 1, "dead": 0}, do={"order": 0})


def test_curves_are_learned_unless_a_line_is_asked_for():
    truth = StructuralModel(equations={"Y": lambda X: X**2}, noise={"Y": 0.3})
    rows, errors = truth.sample(2000), {}
    for kind in ("auto", "boosted", "linear"):
        found = StructuralModel("X -> Y", mechanisms=kind).fit(rows).counterfactual(rows, do={"X": 1})
        errors[kind] = (found.Y - truth.counterfactual(rows, do={"X": 1}).Y).abs().mean()
    assert max(errors["auto"], errors["boosted"]) < 0.1 < 0.5 < errors["linear"]


@pytest.mark.parametrize("levels", [[0, 1, 2], ["bus", "car", "walk"]])
def test_discrete_nodes_keep_their_labels_and_their_coupling(levels):
    rng, chances = np.random.default_rng(0), {"dry": [0.2, 0.3, 0.5], "wet": [0.3, 0.5, 0.2]}
    rows = pd.concat([pd.DataFrame({"sky": sky, "way": rng.choice(levels, 8000, p=p)}) for sky, p in chances.items()])
    model, dry = StructuralModel("sky -> way").fit(rows), rows[rows.sky == "dry"]
    found = model.counterfactual(dry, do={"sky": "wet"})
    for frame in (found, model.sample(8000, do={"sky": "wet"})):
        assert frame.way.value_counts(normalize=True)[levels].tolist() == pytest.approx(chances["wet"], abs=0.025)
    moves = pd.crosstab(dry.way, found.way).to_numpy()
    # A kept rank never rises here; under Gumbel-max, nobody leaves the level whose odds rose most.
    assert not np.triu(moves, 1).any() if levels[0] == 0 else moves[1, 1] == moves[1].sum()
    pd.testing.assert_series_equal(model.counterfactual(dry, do={"sky": "dry"}).way, dry.way)


def test_hidden_causes_are_allowed_for_or_refused():
    equations = {"X": lambda U, Z: U + Z, "M": lambda X: 2 * X, "Y": lambda M, U, Z: M + 3 * U + Z}
    truth = StructuralModel(equations=equations)
    rows = truth.sample(200_000)
    model = StructuralModel("Z -> X; Z -> Y; X -> M; M -> Y; X <-> Y", mechanisms="linear").fit(rows.drop(columns="U"))
    for do in ({"X": 1}, {"Z": 1}, {"M": 1}):
        assert model.sample(200_000, do).Y.mean() == pytest.approx(truth.sample(200_000, do).Y.mean(), abs=0.1)
        assert (model.counterfactual(rows, do).Y - truth.counterfactual(rows, do).Y).abs().mean() < 0.05
    with pytest.raises(ew.NotIdentifiedError, match="tie 'X' to its own effect"):
        StructuralModel("X -> Y; X <-> Y").fit(rows).sample(5, do={"X": 1})


def test_mistakes_with_a_model_are_named():
    for call, message in [
        (lambda: StructuralModel("X -> Y").sample(3), "fit"),
        (lambda: StructuralModel("X -> Y").fit(pd.DataFrame({"X": [1.5, 2]})), "no column 'Y'"),
        (lambda: StructuralModel("X -> Y", {"Y": lambda Z: Z}), "no such edge"),
        (lambda: StructuralModel(equations={"Y": lambda X: 1 if X else 0}).sample(3), "np.where"),
        (lambda: HOMEWORK.sample(3, do={"h": 1}), "Did you mean 'H'"),
        (lambda: HOMEWORK.sample(3, do={"H": [1, 2]}), "one for each of the 3 rows"),
        (lambda: HOMEWORK.counterfactual({"other": 1}, do={"H": 1}), "none of the model's nodes"),
    ]:
        with pytest.raises(ew.ElsewiseError, match=message):
            call()


@given(st.integers(0, 10**6))
def test_bounds_on_causation_equal_a_linear_programme(seed):
    untreated, treated, x = np.array(list(product([0, 1], repeat=3))).T
    y, shares = np.where(x, treated, untreated), np.random.default_rng(seed).dirichlet(np.ones(8))
    known = np.array([treated, untreated, *((x == i) & (y == j) for i in (0, 1) for j in (0, 1))], float)
    facts = known @ shares
    found = probabilities_of_causation(facts[:2], facts[2:].reshape(2, 2))
    for bounds, cases in zip(found.to_numpy(), [known[5], known[2], np.ones(8)], strict=True):
        goal = cases * (treated > untreated) / (cases @ shares)
        expected = [sign * linprog(sign * goal, A_eq=known, b_eq=facts).fun for sign in (1, -1)]
        assert bounds == pytest.approx(expected, abs=1e-6)


def test_bounds_from_a_trial_alone_and_from_sources_that_conflict():
    trial = pd.DataFrame({"drug": ["yes"] * 10 + ["no"] * 10, "ill": [1] * 7 + [0] * 3 + [1] * 2 + [0] * 8})
    found = probabilities_of_causation(trial, treatment="drug", outcome="ill")
    assert found.loc["necessity_and_sufficiency"].tolist() == pytest.approx([0.5, 0.7])
    with pytest.raises(ew.DataError, match="conflict"):
        probabilities_of_causation((0.1, 0.1), [[10, 0], [0, 90]])


def test_a_correction_repairs_the_explanation():
    table, row = HEALTH.sample(3000), {"A": 90, "F": 58, "H": 5, "M": 22.5}
    wrong = StructuralExplainer("A -> F -> H -> M", table)
    assert "H is low because F is high" in str(wrong.explain(row, "M"))
    found = wrong.require("A", "H").explain(row, "M", expect="low")
    assert str(found).startswith("M is low because H is low")
    assert "H is low mostly because A is high, although F is high" in str(found)
    assert found.causes["H"].contributions["A"] == pytest.approx(-0.8 * 40, rel=0.1)
    assert wrong.set_sign("F", "H", 1).explain(row, "H").contributions == {"F": 0}
    assert not wrong.forbid("F", "H").explain(row, "H").causes
    found.plot().savefig(io.BytesIO())
    for call, message in [
        (lambda: wrong.explain(row, "M", expect="high"), "not high"),
        (lambda: wrong.require("M", "A"), "cycle"),
        (lambda: wrong.require("A", "H").forbid("A", "H"), "also forbidden"),
        (lambda: StructuralExplainer(BOSS(), table).explain(row, "M"), "undecided"),
    ]:
        with pytest.raises(ew.ElsewiseError, match=message):
            call()
    learned = StructuralExplainer(BOSS(tiers=["A", "F", "H"]), table).explain(row, "M")
    pd.testing.assert_frame_equal(learned.summary(), found.summary())


def test_the_circuit_is_normalised_and_its_gradient_and_sampler_are_right():
    rng = np.random.default_rng(0)
    circuit = Circuit((2, 3, 0, 2, 2), np.array([[0, 1, 2, 3, 0], [3, 2, 2, 1, 0]]), 3)
    parameters, direction = rng.normal(size=(2, 1, circuit.n_parameters))
    states = np.array(list(product(range(2), range(3), [np.nan], range(2), range(2))))
    chances = np.exp(circuit.log_density(parameters, circuit.features(states).T[None]))[0]
    assert chances.sum() == pytest.approx(1)
    drawn = circuit.sample(parameters, np.array([[1, *[np.nan] * 4]]), 40_000, rng)
    shares = np.unique(np.delete(drawn, 2, axis=1), axis=0, return_counts=True)[1] / len(drawn)
    assert shares == pytest.approx(chances[12:] / chances[12:].sum(), abs=0.008)
    features = circuit.features(drawn[:50]).T[None]
    up, down = (circuit.log_density(parameters + step * direction, features).mean() for step in (1e-6, -1e-6))
    assert np.sum(circuit.gradient(parameters, features) * direction) == pytest.approx((up - down) / 2e-6, rel=1e-5)


def test_the_spn_learns_each_regime_better_than_a_circuit_without_the_gate():
    rng = np.random.default_rng(0)

    def tables(n, seed):
        settings = {None: None} | {node: {node: rng.uniform(0, 100, n)} for node in "FH"}
        return {node: HEALTH.sample(n, do, random_state=seed + k) for k, (node, do) in enumerate(settings.items())}

    learner, train = InterventionalSPN(HEALTH.graph, steps=400), tables(4000, 0)
    fitted, pooled = learner.fit(train), learner.fit({None: pd.concat(train.values())})
    for node, held in tables(1000, 10).items():
        assert fitted.log_density(held, do=node).mean() > pooled.log_density(held).mean() + 0.2
    drawn = fitted.sample(10_000, do="H")
    assert abs(drawn.A.corr(drawn.H)) < 0.1 and fitted.sample(10_000).corr().A.H < -0.8
    assert drawn.M.mean() == pytest.approx(45, abs=1.5)
    assert fitted.sample(10_000, do={"H": 80}).M.mean() == pytest.approx(60, abs=2)
    fitted.plot("M").savefig(io.BytesIO())
    for do in ("M", {"H": 500}):
        with pytest.raises(ew.NotIdentifiedError, match="No table came from"):
            fitted.sample(5, do=do)


def test_the_spn_tells_the_values_of_a_root_apart():
    rng = np.random.default_rng(0)
    tables = [("X", pd.DataFrame({"X": x, "Y": rng.random(3000) < p})) for x, p in [("on", 0.8), ("off", 0.1)]]
    fitted = InterventionalSPN("X -> Y", steps=150).fit(tables)
    assert [fitted.probability({"Y": True}, do={"X": x}) for x in ("on", "off")] == pytest.approx([0.8, 0.1], abs=0.03)
