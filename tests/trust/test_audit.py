import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import elsewise as ew
from elsewise.datasets import berkeley_admissions
from elsewise.trust import audit
from elsewise.trust.fairness import decomposition, rates

LABELS = pd.Index(list("abcd"))


def counted(counts):
    rows = [key for key, count in counts.items() for _ in range(count)]
    return pd.DataFrame(rows, columns=["group", "truth", "said"])


@pytest.fixture
def alarms():
    return counted(
        {("a", 1, 1): 40, ("a", 1, 0): 10, ("a", 0, 1): 10, ("a", 0, 0): 40}
        | {("b", 1, 1): 16, ("b", 1, 0): 4, ("b", 0, 1): 16, ("b", 0, 0): 64}
    )


def routes(n, direct=1, mediated=2, confounded=0.4, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.random(n) < 0.5
    x = rng.random(n) < 0.5 + confounded * (z - 0.5)
    w = mediated * x + z + 2 * rng.normal(size=n)
    return pd.DataFrame({"z": z * 1, "x": x * 1, "w": w, "y": direct * x + 0.5 * w + z + rng.normal(size=n) / 2})


def test_parity_fails_where_the_error_rates_agree(alarms):
    found = audit(alarms, sensitive="group", decision="said", outcome="truth")
    assert found.gaps.gap.tolist() == pytest.approx([0.18, 0, 0])
    assert found.gaps.loc["parity", ["low", "high"]].tolist() == pytest.approx(
        confint_proportions_2indep(50, 100, 32, 100, method="newcomb")
    )
    bounds = found.groups.loc["b", ["true_positive_rate_low", "true_positive_rate_high"]]
    assert bounds.tolist() == pytest.approx(proportion_confint(16, 20, method="wilson"))
    assert found.differences.loc[("b", "rate")].tolist() == pytest.approx(
        -found.gaps.loc["parity", ["gap", "high", "low"]]
    )
    assert found.groups.accuracy.tolist() == pytest.approx([0.8, 0.8])


@pytest.mark.parametrize(("shares", "most"), [([0.3, 0.5], 293), ([0.4] * 4, 297)])
def test_the_widest_gap_is_covered_although_the_data_pick_it(shares, most):
    rng, group = np.random.default_rng(0), np.arange(len(shares)).repeat(80)
    covered = 0
    for _ in range(300):
        said = (rng.random(len(group)) < np.array(shares)[group]) * 1.0
        gap = rates.gap_table(rates.group_means(said, None, group, len(shares), True), LABELS).iloc[0]
        covered += gap.low <= np.ptp(shares) <= gap.high
    assert 273 <= covered <= most


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(0, 1)), min_size=1, max_size=30))
def test_a_gap_lies_in_its_interval_or_is_undefined(rows):
    group, truth, said = np.array(rows).T
    gaps = rates.gap_table(rates.group_means(said * 1.0, truth * 1.0, group, 4, True), LABELS)
    assert np.isnan(gaps.gap["equal opportunity"]) == (len(set(group[truth == 1])) < 2)
    gaps = gaps.dropna()
    assert ((gaps.low >= 0) & (gaps.low <= gaps.gap + 1e-9) & (gaps.gap <= gaps.high + 1e-9) & (gaps.high <= 1)).all()


def test_outcomes_seen_only_after_a_yes_give_no_error_rates(alarms):
    found = audit(
        alarms.assign(truth=alarms.truth.where(alarms.said == 1)), sensitive="group", decision="said", outcome="truth"
    )
    assert list(found.gaps.index) == ["parity"] and "only one of the decisions" in found.notes[-1]


def test_words_scores_and_gaps_in_a_file_give_the_same_rates(alarms, tmp_path):
    clean = audit(alarms, sensitive="group", decision="said", outcome="truth").groups
    messy = alarms.assign(word=alarms.said.map({1: "Granted", 0: "refused "}), score=alarms.said * 4 + 1.5)
    messy.loc[200] = [None, 1, 1, "granted", 9]
    messy.to_csv(file := tmp_path / "loans.csv", sep=";", decimal=",", index=False)
    for how in ({"decision": "word", "positive": "granted"}, {"decision": "Score", "threshold": 5.5}):
        found = audit(file, sensitive="group", outcome="truth", features=[], **how)
        pd.testing.assert_frame_equal(found.groups, clean)
        assert found.notes == ("1 rows have no group and were left out.",)


def test_proxies_are_found_alone_and_together_and_noise_is_not():
    rng = np.random.default_rng(0)
    first, second, noise, hint = rng.normal(size=(4, 1500))
    member = first * second > 0
    table = pd.DataFrame({"member": member, "said": noise > 0, "first": first, "second": second, "hint": hint + member})
    table["town"], table["id"] = [f"town {k}" for k in rng.integers(150, size=1500)], range(1500)
    found = audit(table, sensitive="member", decision="said", reference=False)
    auc = found.proxies.xs(True).auc
    assert auc["(all together)"] > 0.9 and "id" not in auc
    assert auc["hint"] == pytest.approx(roc_auc_score(member, table.hint), abs=0.02)
    assert found.in_words()["proxies"][0].endswith(f"Strongest alone: hint ({auc['hint']:.2f}).")
    assert auc[["first", "second", "town"]].between(0.43, 0.57).all()
    shuffled = audit(
        table.sample(frac=1, random_state=0).iloc[:, ::-1], sensitive="member", decision="said", reference=0
    )
    pd.testing.assert_frame_equal(shuffled.proxies, found.proxies)


@pytest.mark.parametrize(
    "roles", [{"mediators": "department"}, {"graph": "gender -> department -> admitted; gender -> admitted"}]
)
def test_berkeley_splits_as_the_counts_say(roles):
    parts = audit(berkeley_admissions(), sensitive="gender", decision="admitted", features=[], **roles).decomposition
    assert parts.value.tolist() == pytest.approx([-0.141645, 0.070969, -0.212615, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("edges", "truth"),
    [({}, [1, 1, 0.6]), ({"direct": 0}, [0, 1, 0.6]), ({"mediated": 0}, [1, 0, 0.6]), ({"confounded": 0}, [1, 1, 0])],
)
def test_each_part_follows_its_edge(edges, truth):
    options = {"confounders": "z", "mediators": "w", "reference": 0, "features": []}
    parts = audit(routes(3000, **edges), sensitive="x", decision="y", **options).decomposition
    assert parts.value.iloc[1:].sum() == pytest.approx(parts.value.iloc[0])
    assert (np.abs(parts.value.iloc[1:] - truth) < 3 * parts.se.iloc[1:]).all() and (parts.se < 0.07).all()


def test_the_split_survives_a_useless_model_of_the_decision(monkeypatch):
    cross_fit = decomposition.cross_fit

    def blind(x, encoder, y, w, folds, *, binary, **options):
        return cross_fit(x, encoder, y, w, folds, binary=True, **options) if binary else (None, np.zeros(len(y)))

    monkeypatch.setattr(decomposition, "cross_fit", blind)
    options = {"confounders": "z", "mediators": "w", "reference": 0, "features": []}
    parts = audit(routes(6000), sensitive="x", decision="y", **options).decomposition
    assert (np.abs(parts.value.iloc[1:] - [1, 1, 0.6]) < 3 * parts.se.iloc[1:]).all() and (parts.se < 0.15).all()


def test_a_gap_is_not_split_without_overlap_or_under_hidden_confounding():
    table = routes(600)
    apart = audit(table.assign(w=table.w + 50 * table.x), sensitive="x", decision="y", mediators="w", features=[])
    hidden = audit(table, sensitive="x", decision="y", graph="x -> w -> y; w <-> y", features=[])
    assert apart.decomposition is None and "unlike any of its members" in apart.notes[0]
    assert hidden.decomposition is None and "hidden common cause" in hidden.notes[0]


def test_an_unaware_model_is_counterfactually_unfair_and_one_of_a_non_descendant_is_not():
    rng = np.random.default_rng(0)
    talent, luck, coin = rng.normal(size=(3, 1500))
    table = pd.DataFrame({"sex": np.where(coin > 0, "f", "m"), "score": talent + 2 * (coin > 0), "luck": luck})

    def switched(model):
        return audit(table, sensitive="sex", model=model, graph="sex -> score; luck", features=[]).counterfactual

    unaware = switched(LinearRegression().fit(table[["score"]], table.score))
    assert unaware.loc[("f", "m"), ["mean_change", "unfairness"]].tolist() == pytest.approx([-2, 2], abs=0.15)
    assert (switched(LogisticRegression().fit(table[["luck"]], luck > 0))[["unfairness", "flipped"]] == 0).all(
        axis=None
    )
    direct = switched(lambda rows: expit(rows.luck + (rows.sex == "f")) > 0.5)
    assert direct.flipped.tolist() == pytest.approx([0.34, 0.34], abs=0.05)


def test_the_report_stands_alone_and_keeps_text_as_text(alarms, tmp_path):
    table = alarms.assign(group=alarms.group.map({"a": "<script>$a$", "b": "b"}), desk=np.arange(200) % 2)
    graph = "group -> desk -> said; group -> said"
    ew.audit_report(audit(table, sensitive="group", decision="said", outcome="truth", graph=graph), tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page and "http" not in page.replace("http-equiv", "")
    assert all(part in page for part in ["18.0 points", "Where the gaps come from", "Proxies", "Had it been"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitive": "serial"}, "makes 200 groups"),
        ({"decision": "word"}, "which means yes"),
        ({"decision": "word", "positive": ["granted", "aproved"]}, "positive names 'aproved'"),
        ({"decision": "serial", "outcome": "truth"}, "Set threshold"),
        ({"outcome": "said"}, "both as decision and as outcome"),
        ({"reference": "c"}, "no group 'c'"),
        ({"graph": "group -> truth"}, "no node for 'said'"),
        ({"decision": None}, "either decision"),
    ],
)
def test_bad_input_is_named(alarms, options, message):
    table = alarms.assign(serial=range(200), word=alarms.said.map({1: "granted", 0: "refused"}))
    with pytest.raises(ew.ElsewiseError, match=message):
        audit(table, **{"sensitive": "group", "decision": "said"} | options)
