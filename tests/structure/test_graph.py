import io
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elsewise as ew
from elsewise.structure import CausalGraph, identify
from tests.structure.worlds import measured, random_graph

GRAPH = CausalGraph([("Z", "X"), ("Z", "Y"), ("X", "Y"), ("X", "Y", "<->")])


@pytest.mark.parametrize(
    "text",
    [
        "Z -> X; Z -> Y; X -> Y; X <-> Y",
        "\ufeff# a comment\r\nX <- Z → Y\r\n\r\nY <-> X, X->Y;",
        "Z -> {X, Y}; X -> Y; X <-> Y",
        'dag {\nbb="0,0,1,1"\nX [exposure,pos="-0.1,2"]\nZ -> { X Y } X -> Y X <-> Y\n}',
        'strict digraph "my graph"\n{ rankdir=LR; node [shape=box]; /* note */ subgraph s { Z -> X -> Y [label="a;b"] }'
        " Y -> Z [dir=back]; X -> Y [dir=both, weight=-1.5] }",
    ],
)
def test_each_spelling_gives_the_same_graph(text, tmp_path):
    (path := tmp_path / "graph.txt").write_text(text, encoding="utf-8")
    assert CausalGraph(text) == CausalGraph(path) == CausalGraph(str(path)) == GRAPH


def test_names_keep_spaces_accents_and_hyphens():
    graph = CausalGraph('âge moyen -> follow-up -> "a; b"; o -> mg/dl')
    assert set(graph.nodes) == {"âge moyen", "follow-up", "a; b", "o", "mg/dl"}
    assert list(graph.edges) == ["source", "target", "kind"]


@given(st.lists(st.text(min_size=1), min_size=6, max_size=6, unique=True))
def test_any_names_and_kinds_survive_every_format(names):
    edges = [(a, b, kind) for a, b, kind in zip(names, names[1:], ["->", "<->", "--", "o->", "o-o"], strict=False)]
    graph = CausalGraph([*edges, (names[0], names[1], "<->")], latent=names[:1])
    for form in (graph.to_dagitty(), graph.to_dot(), graph.to_networkx()):
        assert CausalGraph(form) == graph
    assert CausalGraph(graph.edges).edge_list == graph.edge_list


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A -> B; B -> C; C -> A", "cycle: A -> B -> C -> A"),
        ("A -> A", "cycle: A -> A"),
        ("A -> B\nB => C", "line 2, column 4"),
        ("A -> B; B - C", "line 1, column 11"),
        ("A -> ; B", "column 6: expected a name"),
        ("A -> B B -> C", "semicolon"),
        ("A, B -> C", "braces"),
        ("dag { A -> B", "closing brace"),
        ('A -> "B', "double quotes"),
        ("{" * 5000, "nested"),
        ("missing.dot", "Cannot read the graph file"),
        (3, "Cannot make an edge"),
    ],
)
def test_a_slip_is_shown(text, message):
    with pytest.raises(ew.DataError, match=message):
        CausalGraph(text)


def test_questions_are_checked():
    with pytest.raises(ew.DataError, match="Did you mean 'Z'"):
        GRAPH.d_separated("z", "Y")
    with pytest.raises(ew.DataError, match="both as first and as given"):
        GRAPH.d_separated("Z", "Y", given="Z")
    with pytest.raises(ew.NotIdentifiedError, match="A -- B"):
        CausalGraph("A -- B; B -> C").d_separated("A", "C")


@given(st.integers(0, 10**6))
def test_d_separation_agrees_with_networkx(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, 7, 0.3, 0.1)
    plain, projected = graph.to_networkx(), graph.diagram().hiding(graph.latent)
    for a, b in combinations(names := measured(graph), 2):
        rest = {name for name in names if name not in (a, b) and rng.random() < 0.4}
        expected = nx.is_d_separator(plain, {a}, {b}, rest)
        assert graph.d_separated(a, b, rest) == projected.separated({a}, {b}, rest) == expected
    for a, b, rest in graph.independences().itertuples(index=False):
        assert nx.is_minimal_d_separator(plain, {a}, {b}, set(rest), restricted=set(names))


@pytest.mark.parametrize("levels", ["", "abc", "a"])
def test_data_refute_a_wrong_graph_and_not_the_right_one(levels):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame()
    for name, cause in zip("abc", [None, "a", "b"], strict=True):
        values = rng.normal(size=3000) + (frame[cause] if cause else 0)
        frame[name] = np.digitize(values, [0, 1]) if name in levels else values
    assert not CausalGraph("a -> b -> c").test(frame).violated.any()
    assert CausalGraph("a -> b <- c").test(frame).violated.all()
    assert CausalGraph("b <- a -> c").test(frame).violated.all()


def test_a_chain_of_ten_thousand_needs_no_recursion():
    chain = " -> ".join(f"v{k}" for k in range(10_000))
    assert CausalGraph(chain).d_separated("v0", "v9999", given="v5000")
    assert identify(chain, "v0", "v9999").adjustment_set == set()
    assert identify(f"{chain}; v0 <-> v9999", "v0", "v9999").front_door.mediators == {"v1"}
    assert not identify(f"{chain}; v0 <-> v1", "v0", "v9999").identified
    assert "v9998" in str(identify(f"{chain}; v0 <-> v2", ["v0", "v5"], "v9999", given="v1").formula)


def test_the_picture_has_every_name_as_text():
    figure = CausalGraph('"$a_$" -> b; b <-> c; c o-> d; d o-o e; e -- f', latent="f").plot({"Chosen": ["b"]})
    figure.savefig(io.BytesIO(), format="svg")
    assert {r"\$a_\$", *"bcdef"} <= {text.get_text() for text in figure.axes[0].texts}
    assert len(figure.axes[0].lines) == 3
