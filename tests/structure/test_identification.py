import copy
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.structure import CausalGraph, identify, transport
from tests.structure.worlds import BinaryWorld, measured, random_graph, random_question

NAPKIN = "W -> Z -> X -> Y; W <-> X; W <-> Y"


def counted(cells):
    """A row per case, from {(group, arm): (events, cases)}."""
    rows = [(*key, int(k < events)) for key, (events, cases) in cells.items() for k in range(cases)]
    return pd.DataFrame(rows, columns=["C", "T", "Y"])


SEVERITY = counted(
    {("mild", "A"): (210, 1400), ("mild", "B"): (5, 50), ("severe", "A"): (30, 100), ("severe", "B"): (100, 500)}
)


def test_every_formula_equals_enumeration():
    rng, methods = np.random.default_rng(0), Counter()
    for _ in range(250):
        graph = random_graph(rng, rng.integers(4, 7))
        world, (x, y, z) = BinaryWorld(graph, rng), random_question(rng, graph)
        found = identify(graph, x, y, z)
        methods[found.method] += 1
        if found.identified:
            do, given = ({name: rng.integers(2) for name in names} for names in (x, z))
            value = found.evaluate(world.table(), do, given, weights="p")
            np.testing.assert_allclose(value, world.truth(y, do, given), atol=1e-10, rtol=0)
        else:
            assert found.witness.inner < found.witness.outer and found.witness.outer & {*x, *z}
            assert z or not found.tian_pearl
    assert min(methods[name] for name in ("adjustment", "ID", "IDC", None)) > 5


@pytest.mark.parametrize(
    ("text", "method"),
    [
        ("X -> M -> Y; X <- U -> Y", "the front door"),
        ("X -> M -> Y; X <- U -> Y; Z -> {X M Y}", "the front door"),
        ("W -> Z -> X -> Y; W <- U -> X; W <- V -> Y", "ID"),
    ],
)
def test_the_classic_graphs(text, method):
    graph = CausalGraph(text, latent=[name for name in "UV" if name in text])
    world, found = BinaryWorld(graph, np.random.default_rng(1)), identify(graph, "X", "Y")
    assert (found.method, found.adjustment_set, found.tian_pearl) == (method, None, method != "ID")
    np.testing.assert_allclose(found.evaluate(world.table(), {"X": 1}, weights="p"), world.truth("Y", {"X": 1}))


def test_minimal_sets_are_exactly_those_that_brute_force_finds():
    rng = np.random.default_rng(2)
    for _ in range(60):
        graph = random_graph(rng, 8, 0.35, 0.05)
        x, y, _ = random_question(rng, graph)
        found, rest = identify(graph, x, y), set(measured(graph)) - {*x, *y}
        valid = [set(z) for size in range(7) for z in combinations(rest, size) if found.is_adjustment_set(z)]
        assert set(found.minimal_sets()) == {frozenset(z) for z in valid if not any(other < z for other in valid)}
        assert found.adjustment_set in valid if valid else found.adjustment_set is None
        assert found.optimal_set in (None, found.adjustment_set)


def test_the_criterion_is_the_complete_one():
    assert not identify("X <-> M <-> Y; X -> Y", "X", "Y").is_adjustment_set("M")
    assert identify("D <- X -> Y", "X", "Y").is_adjustment_set("D")
    assert not identify("X -> M -> Y; M -> D", "X", "Y").is_adjustment_set("D")
    found = identify("{I C} -> X; {X C P} -> Y", "X", "Y")
    assert found.adjustment_set == found.optimal_set == {"C", "P"}
    assert found.minimal_sets() == [{"C"}]


def test_instruments_are_offered_but_identify_nothing():
    found = identify("Z -> X -> Y; X <-> Y; W -> {Z Y}", "X", "Y")
    assert not found.identified and found.witness.outer == {"X", "Y"}
    assert [(each.node, each.given) for each in found.instruments] == [("Z", {"W"})]
    for flaw in ("Z -> Y", "Z <-> Y"):
        assert not identify(f"Z -> X -> Y; X <-> Y; {flaw}", "X", "Y").instruments
    with pytest.raises(ew.NotIdentifiedError, match="hedge"):
        found.evaluate(SEVERITY, {"X": 1})


def test_undecided_edges_matter_only_upstream():
    assert "undecided" in identify("X -- Y", "X", "Y").reason
    assert identify("X -> Y -> A; A -- B", "X", "Y").identified


@pytest.mark.parametrize(("edge", "effect"), [("C -> T", -0.064634), ("T -> C", 0.030909)])
def test_one_table_gives_opposite_answers_under_two_graphs(edge, effect):
    found = identify(f"{edge}; {{C T}} -> Y", "T", "Y")
    gap = found.evaluate(SEVERITY, do={"T": "B"}) - found.evaluate(SEVERITY, do={"T": "A"})
    assert gap[1] == pytest.approx(effect, abs=1e-6)


def test_evaluation_refuses_what_the_table_cannot_say():
    found = identify("C -> T; {C T} -> Y", "T", "Y")
    with pytest.raises(ew.OverlapError, match="C = 'mild' and T = 'B'"):
        found.evaluate(SEVERITY.query("C != 'mild' or T != 'B'"), do={"T": "B"})
    with pytest.raises(ew.DataError, match="no level 'Z'"):
        found.evaluate(SEVERITY, do={"T": "Z"})
    with pytest.raises(ew.SettingError, match="exactly 'T'"):
        found.evaluate(SEVERITY, do={"C": "mild"})
    with pytest.raises(ew.DataError, match="must be discrete"):
        found.evaluate(SEVERITY.assign(C=np.linspace(0, 1, len(SEVERITY))), do={"T": "B"})
    with pytest.raises(ew.DataError, match="'C' is missing in 1 of"):
        found.evaluate(SEVERITY.assign(C=SEVERITY.C.shift()), do={"T": "B"})


def test_formulas_print_as_text_and_latex():
    assert "X'" in str(identify("X -> M -> Y; X <-> Y", "X", "Y").formula)
    assert identify("a_b -> {X Y}; X -> Y", "X", "Y").formula.latex().startswith(r"\sum_{\mathit{a\_b}} P(")
    assert r"\frac" in identify(NAPKIN, "X", "Y").formula.latex()


def test_transport_equals_enumeration_in_the_target():
    rng, methods = np.random.default_rng(3), Counter()
    for _ in range(150):
        graph = random_graph(rng, 5, 0.55, 0.35)
        (x, y, _), differs = random_question(rng, graph), graph.nodes[rng.integers(len(graph.nodes))]
        found, source = transport(graph, x, y, differs=differs), BinaryWorld(graph, rng)
        methods[found.method] += 1
        if found.identified:
            target, do = copy.copy(source), dict.fromkeys(x, 1)
            target.chances = source.chances | {differs: source.draw(differs, rng)}
            trials = {nodes: source.table(nodes) for nodes in found.experiments}
            value = found.evaluate(target.table(), do, experiments=trials, weights="p")
            np.testing.assert_allclose(value, target.truth(y, do), atol=1e-10, rtol=0)
    assert len(methods) == 5


def test_the_bow_transports_unless_the_outcome_differs():
    assert not transport("X -> Y; X <-> Y; S -> Y", "X", "Y", selection="S").identified
    assert str(transport("X -> Y; X <-> Y", "X", "Y", differs="X").formula) == "P(Y | do(X))"
