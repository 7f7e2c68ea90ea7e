"""Whatever text the graph parser is given, it returns a graph or says what is wrong."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise as ew
from elsewise.structure import CausalGraph
from elsewise.structure.graph import text

PIECES = [
    *'{}[];,="\\\n #\0→ABo',
    "->",
    "<-",
    "<->",
    "--",
    " o-> ",
    "/*",
    "*/",
    "dag ",
    "subgraph ",
    "node",
    "dir=back",
]
WHOLE = 'digraph g { node [a="b"]; A -> {B "C d"} [dir=both]; /* x */ subgraph s { E [latent] } E -> A }'


def expect_graph_or_error(words):
    try:
        graph = CausalGraph(words)
    except ew.DataError as error:
        assert "graph" in str(error)
    else:
        assert CausalGraph(graph.to_dot()) == CausalGraph(graph.to_dagitty()) == graph


@settings(max_examples=200)
@given(st.sampled_from(["", "dag {"]), st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_run_of_tokens(opening, pieces):
    expect_graph_or_error(opening + "".join(pieces))


def test_a_graph_cut_or_with_a_hole_anywhere():
    for at in range(len(WHOLE)):
        expect_graph_or_error(WHOLE[:at])
        expect_graph_or_error(WHOLE[:at] + WHOLE[at + 1 :])


def test_text_past_a_limit_is_refused(tmp_path):
    names = " ".join(f"n{i}" for i in range(1000))
    with pytest.raises(ew.DataError, match="200,000 edges"):
        CausalGraph(f"{{{names}}} -> {{{names.upper()}}}")
    with pytest.raises(ew.DataError, match="nested"):
        CausalGraph("{" * 5000)
    (tmp_path / "long.dot").write_text("A -> B\n" * (text.MOST_CHARACTERS // 7 + 1))
    with pytest.raises(ew.DataError, match="2,000,000 characters"):
        CausalGraph(tmp_path / "long.dot")
