import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import elsewise as ew
from elsewise.datasets import simple_bn
from elsewise.structure import StructuralModel
from elsewise.trust import CounterfactualExplainer

# Every column has a median absolute deviation of 1, and the rows lie along a = b.
AXIS = np.array([-4.001, -1, -1, 0, 1, 1, 4.001]).repeat(5)
LINE = pd.DataFrame({"a": AXIS, "b": AXIS})
ORIGIN = pd.DataFrame({"a": [0.0], "b": [0.0]})
GRID = pd.DataFrame(itertools.product(range(7), repeat=4), columns=list("abcd"))
SCHOOLS = ["none", "school", "college"]


def plane(rows):
    return expit(rows.a + 2 * rows.b - 3)


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 70, 600),
            "income": rng.normal(50, 12, 600).round(1),
            "school": pd.Categorical(rng.choice(SCHOOLS, 600), SCHOOLS, ordered=True),
            "job": rng.choice(["clerk", "nurse", "pilot"], 600),
            "owner": rng.random(600) < 0.4,
        },
        index=[f"id{i}" for i in range(600)],
    )
    merit = table.age / 10 + table.income / 8 + table.school.cat.codes + 2 * (table.job == "pilot") + table.owner
    encoder = make_column_transformer((OneHotEncoder(), ["school", "job"]), remainder="passthrough")
    model = make_pipeline(encoder, RandomForestClassifier(10, random_state=0))
    return table, model.fit(table, np.where(merit > 13.5, "granted", "refused"))


@pytest.mark.parametrize(("immutable", "nearest"), [([], (0, 1.5)), (["b"], (3, 0))])
def test_the_nearest_point_of_a_plane_is_found(immutable, nearest):
    found = CounterfactualExplainer(plane, LINE, immutable).explain(ORIGIN, n=1)
    assert found.to_numpy()[0] == pytest.approx(nearest, abs=0.002)
    assert (plane(found) > 0.5).all()


def test_plausibility_draws_the_answer_to_the_data():
    dense = pd.DataFrame(dict.fromkeys("ab", np.linspace(-2, 2, 401)))
    near, plausible = (CounterfactualExplainer(plane, dense, plausibility=w).explain(ORIGIN, n=1) for w in (0, 5))
    assert near.a.item() == 0
    assert plausible.to_numpy()[0] == pytest.approx((1, 1), abs=0.05)


def test_diversity_spreads_the_answers():
    def model(x):
        # Three routes, of which a is a little the cheapest.
        return expit(4 * (x.a + 0.9 * x.b + 0.8 * x.c - 1))

    def spread(diversity):
        explainer = CounterfactualExplainer(model, LINE.assign(c=AXIS), diversity=diversity, sparsity=0, plausibility=0)
        scores = explainer.metrics(row := ORIGIN.assign(c=0.0), explainer.explain(row, n=3), n=3)
        assert scores.validity == 1
        return scores.diversity

    assert spread(1) > max(2 * spread(0), 1)


@pytest.mark.parametrize("limits", [{"immutable": ["a", "b"]}, {"ranges": {"a": (0, 1), "b": (0, 0.9)}}])
def test_it_says_when_none_exists_and_the_search_is_bounded(limits):
    sizes = []
    explainer = CounterfactualExplainer(lambda rows: sizes.append(len(rows)) or plane(rows), LINE, **limits)
    with pytest.warns(UserWarning, match="No counterfactual was found for 1 of 1 rows"):
        found = explainer.explain(ORIGIN)
    assert found.empty and list(found) == ["a", "b"] and found.attrs["not_found"] == [0]
    assert len(sizes) < 25 and sum(sizes) < 25_000


def test_a_pipeline_gets_valid_typed_answers_within_every_constraint(loans):
    table, model = loans
    rows = table[model.predict(table) == "refused"].head(12)
    limits = {"income": (30, 75), "job": ["clerk", "pilot"]}
    explainer = CounterfactualExplainer(model, table, ["age"], limits, increasing=["school"], decreasing=["owner"])
    found = explainer.explain(rows, target="granted", n=3)
    own = rows.loc[found.index]
    assert (model.predict(found) == "granted").all() and found.dtypes.equals(table.dtypes)
    assert (found.age == own.age).all() and (found.school >= own.school).all() and (found.owner <= own.owner).all()
    assert found.income.between(30, 75).all() and (found.income == found.income.round(1)).all()
    assert "nurse" in set(rows.job) - set(found.job)
    scores = explainer.metrics(rows, found, n=3)
    assert (scores.validity, scores.feasibility) == (1, 1)


def test_an_answer_owes_nothing_to_other_rows_or_to_any_order(loans):
    table, model = loans
    whole = CounterfactualExplainer(model, table).explain(table.head(3))
    alone = CounterfactualExplainer(model, table.iloc[::-1, ::-1].assign(extra=1)).explain(table.iloc[2])
    pd.testing.assert_frame_equal(alone, whole.loc[["id2"]])


def curved_problem(seed):
    """A row, and a model that says yes to a tenth of the grid."""
    rng = np.random.default_rng(seed)
    slopes, bends = rng.normal(size=4), rng.normal(size=(4, 4)) / 4

    def margin(rows):
        z = rows.to_numpy() - 3
        return z @ slopes + np.sum(z @ bends * z, axis=1)

    cut = np.quantile(margin(GRID), 0.9) + 1e-3
    return GRID[margin(GRID) < cut].sample(1, random_state=seed), lambda rows: expit((margin(rows) - cut) / 5)


def test_the_best_answer_is_nearly_always_that_of_an_exhaustive_search():
    hits = 0
    for row, model in map(curved_problem, range(25)):
        # The table is too small to hold the answer.
        found = CounterfactualExplainer(model, GRID[::100], sparsity=0, plausibility=0).explain(row)
        ours, least = ((lines - row.iloc[0]).abs().sum(axis=1).min() for lines in (found, GRID[model(GRID) > 0.5]))
        hits += ours == least
    assert hits >= 24


@pytest.mark.filterwarnings("ignore:No counterfactual")
@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(0, 6), st.integers(0, 3))
def test_answers_are_valid_distinct_and_allowed_and_are_found_if_any_exist(seed, low, width):
    row, model = curved_problem(seed)
    limits = {"immutable": "a", "increasing": "b", "ranges": {"c": (low, min(low + width, 6))}}
    found = CounterfactualExplainer(model, GRID[::100], **limits).explain(row)
    allowed = (GRID.a == row.a.item()) & (GRID.b >= row.b.item()) & GRID.c.between(low, low + width)
    answers = GRID[allowed & (model(GRID) > 0.5)]
    assert len(found.drop_duplicates().merge(answers)) == len(found) == min(len(answers), 4)


def test_metrics_count_only_distinct_valid_lines():
    lines = pd.DataFrame({"a": [0, 0, 4, 1], "b": [2, 2, 1, 0]}, index=[0] * 4)
    scores = CounterfactualExplainer(plane, LINE, ["a"]).metrics(ORIGIN, lines, n=4)
    assert scores.drop("causal_score").to_dict() == pytest.approx(
        {"validity": 0.5, "proximity": 3.5, "sparsity": 1.5, "diversity": 5, "feasibility": 0.5}
    )


def test_causal_constraints_stop_an_effect_from_moving_against_its_causes():
    table = simple_bn(1500).drop(columns="y")

    def model(x):
        return expit(10.5 * x.x1 * x.x2 / 8100 + 10 - x.x3)

    def mechanism(x1, x2):
        return 10 * (x1 + x2) ** 2 / 180**2 + 10

    def violation(found):
        own = table.loc[found.index]
        return ((found.x3 - own.x3) - (mechanism(found.x1, found.x2) - mechanism(own.x1, own.x2))).abs().mean()

    # With much more noise than this, no values of the causes can flip a row.
    rows = table[(table.x3 - mechanism(table.x1, table.x2)).abs() < 0.3].head(10)
    written = StructuralModel(equations={"x3": mechanism})
    bound = CounterfactualExplainer(model, table, causal=written)
    free, obedient = CounterfactualExplainer(model, table).explain(rows, n=1), bound.explain(rows, n=1)
    assert violation(obedient) < 1e-3 and violation(free) > 0.1
    learned = StructuralModel("x1 -> x3; x2 -> x3").fit(table)
    fitted = CounterfactualExplainer(model, table, causal=learned).explain(rows, n=1)
    due = learned.counterfactual(rows, {"x1": fitted.x1, "x2": fitted.x2})
    assert np.abs(fitted.x3 - due.x3).max() < 1e-3 and violation(fitted) < violation(free)
    assert bound.metrics(rows, obedient, n=1)[["validity", "causal_score"]].tolist() == [1, 1]
    assert bound.metrics(rows, free, n=1).causal_score < 0.5


def test_effects_are_free_but_must_keep_within_the_constraints():
    causes = StructuralModel(equations={"b": lambda a: a})
    found = CounterfactualExplainer(plane, LINE, causal=causes).explain(ORIGIN, n=1)
    assert found.to_numpy()[0] == pytest.approx((1, 1), abs=0.002)
    with pytest.warns(UserWarning, match="No counterfactual"):
        CounterfactualExplainer(plane, LINE, ["b"], causal=causes).explain(ORIGIN)
    direct = CounterfactualExplainer(plane, LINE, causal=causes, actionable="b").explain(ORIGIN, n=2)
    assert (direct.a == 0).any()


def test_a_category_follows_its_cause():
    rng = np.random.default_rng(0)
    hours = rng.integers(0, 60, 600)
    table = pd.DataFrame({"hours": hours, "status": np.where(hours + rng.normal(size=600) > 30, "full", "part")})
    explainer = CounterfactualExplainer(lambda x: x.status == "full", table, causal="hours -> status")
    found = explainer.explain({"hours": 10, "status": "part"}, n=1)
    assert found.status.item() == "full" and 27 <= found.hours.item() <= 35


def test_gradients_find_nearer_points_among_many_features():
    jax = pytest.importorskip("jax")
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 40))).add_prefix("x")
    first, second = rng.normal(size=(40, 16)) / 3, rng.normal(size=16)

    def distance(model, **options):
        explainer = CounterfactualExplainer(model, table, ranges=dict.fromkeys(table, (-3, 3)), **options)
        scores = explainer.metrics(rows, explainer.explain(rows, n=1), n=1)
        assert (scores.validity, scores.feasibility) == (1, 1)
        return scores.proximity

    rows = table.iloc[np.argsort(np.tanh(table.to_numpy() @ first) @ second)[:4]]
    guided = distance(lambda x: jax.nn.sigmoid(jax.numpy.tanh(x @ first) @ second - 8), gradients=True)
    assert guided < 0.95 * distance(lambda x: expit(np.tanh(x.to_numpy() @ first) @ second - 8))


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9),
        RidgeClassifier(),
        LGBMClassifier(n_estimators=5, verbosity=-1, n_jobs=1),
    ],
)
@pytest.mark.parametrize("bare", [False, True])
def test_the_models_own_verdict_decides(model, bare):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["net pay", "debt"])
    given = (lambda frame: frame.to_numpy()) if bare else (lambda frame: frame)
    model = clone(model).fit(given(table), table["net pay"] > table.debt)
    explainer = CounterfactualExplainer(model, table)
    found = explainer.explain(table.head(3), n=2)
    assert len(found) == 6
    assert (explainer.predict(found) != explainer.predict(table.head(3))[found.index]).all()


def test_three_classes_missing_cells_and_a_row_that_needs_no_change():
    table = pd.DataFrame({"a": [*range(30), np.nan], "b": [np.nan, *range(30)], "c": ["x", None, "y"] * 10 + ["x"]})
    explainer = CounterfactualExplainer(
        lambda x: np.array(["low", "mid", "top"])[x.a.fillna(0).astype(int) // 10], table
    )
    top = explainer.explain(table.iloc[[0, 1, 25]], target="top", n=1)
    pd.testing.assert_frame_equal(top, table.iloc[[0, 1, 25]].assign(a=[20.0, 20, 25]))
    assert explainer.explain(table.iloc[[12]], n=2).a.tolist() == [9, 20]
    assert explainer.explain(table.iloc[:0]).empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"immutable": ["agee"]}, "Did you mean 'age'"),
        ({"ranges": {"income": (9, 1)}}, "must be .low, high."),
        ({"ranges": {"job": ["judge"]}}, "no level 'judge'"),
        ({"increasing": "job"}, "no order"),
        ({"order": {"job": ["clerk"]}}, "must name each"),
        ({"causal": "age -> income; age <-> income"}, "hidden common cause"),
        ({"causal": "rank -> income"}, "no column 'rank'"),
        ({"actionable": "income"}, "needs causal"),
    ],
)
def test_bad_settings_are_named(loans, options, message):
    with pytest.raises(ew.ElsewiseError, match=message):
        CounterfactualExplainer(loans[1], loans[0], **options)


def test_bad_models_rows_and_targets_are_named(loans):
    table, model = loans
    with pytest.raises(ew.SettingError, match="not probabilities"):
        CounterfactualExplainer(LinearRegression().fit(LINE, LINE.a), LINE)
    with pytest.raises(ew.SettingError, match="NotFittedError"):
        CounterfactualExplainer(LogisticRegression(), LINE)
    explainer = CounterfactualExplainer(model, table)
    with pytest.raises(ew.SettingError, match="'granted', 'refused'"):
        explainer.explain(table.head(1), target="maybe")
    with pytest.raises(ew.DataError, match="'job' has no level 'judge'"):
        explainer.explain(table.head(1).assign(job="judge"))
