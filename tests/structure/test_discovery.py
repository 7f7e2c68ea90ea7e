from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import elsewise as ew
from elsewise.structure import BOSS, FCI, GES, PC, CausalGraph, DirectLiNGAM
from elsewise.structure.discovery.knowledge import Knowledge
from elsewise.structure.discovery.pattern import Pattern
from elsewise.structure.discovery.scoring import Score
from elsewise.structure.discovery.skeleton import Skeleton
from elsewise.structure.variables import read_variables
from tests.structure.worlds import linear_table, measured, random_graph

METHODS = [PC, FCI, GES, BOSS, DirectLiNGAM]


class Oracle:
    """d-separation in the place of a test."""

    batch = 64

    def __init__(self, graph):
        self.diagram, self.names = graph.diagram(), measured(graph)

    def p_values(self, node, others, subsets):
        reached = [self.diagram.reach([self.names[node]], {self.names[k] for k in given}) for given in subsets]
        return np.array([[self.names[other] not in nodes for other in others] for nodes in reached], float)


def by_oracle(method, graph):
    names = measured(graph)
    links = method.orient(Skeleton(Oracle(graph), Knowledge.about(names), 0.5, None))
    return CausalGraph([(names[i], names[j], kind) for i, j, kind in links], nodes=names)


def colliders(edges):
    linked = set(map(frozenset, edges))
    return {(frozenset((a, c)), b) for (a, b), (c, d) in combinations(edges, 2) if b == d and {a, c} not in linked}


def equivalence_class(graph):
    """By brute force: the edges that every DAG with the same links and colliders shares."""
    edges = [edge[:2] for edge in graph.edge_list]
    orders = ({name: k for k, name in enumerate(order)} for order in permutations(graph.nodes))
    dags = {frozenset(tuple(sorted(edge, key=order.get)) for edge in edges) for order in orders}
    shared = frozenset.intersection(*(dag for dag in dags if colliders(dag) == colliders(edges)))
    return CausalGraph([(*edge, "->" if edge in shared else "--") for edge in edges], nodes=graph.nodes)


def links(graph):
    return {frozenset(edge[:2]) for edge in graph.edge_list}


def test_pc_with_a_perfect_test_finds_the_equivalence_class():
    rng = np.random.default_rng(0)
    for _ in range(40):
        graph = random_graph(rng, 6, hidden=0)
        assert by_oracle(PC(), graph) == equivalence_class(graph)


def test_fci_with_a_perfect_test_is_sound_and_without_hidden_causes_finds_each_arrowhead():
    rng = np.random.default_rng(1)
    for hidden in [0, 0.25] * 40:
        graph = random_graph(rng, 6, 0.35, hidden)
        found = by_oracle(FCI(far_depth=6), graph)
        separable = {frozenset(pair) for pair in graph.independences()[["first", "second"]].to_numpy()}
        assert links(found) == set(map(frozenset, combinations(measured(graph), 2))) - separable
        for a, b, kind in found.edge_list:
            assert not kind.endswith(">") or b not in graph.ancestors(a)
            assert kind[0] == "o" or (a in graph.ancestors(b)) == (kind == "->")
        if not hidden:
            heads = {edge[:2] for edge in found.edge_list if edge[2].endswith(">")}
            assert heads == {edge[:2] for edge in equivalence_class(graph).edge_list if edge[2] == "->"}


def test_fci_searches_beyond_the_neighbours_and_follows_discriminating_paths():
    graph = CausalGraph("A <-> B; D <-> E; C -> {B D}; B -> E; D -> A")
    assert {"A", "E"} in links(by_oracle(FCI(far_depth=0), graph))
    assert {"A", "E"} not in links(by_oracle(FCI(), graph))
    assert ("B", "Y", "->") in by_oracle(FCI(), CausalGraph("X -> A -> Y; A <-> B; B -> Y")).edge_list
    assert ("B", "Y", "<->") in by_oracle(FCI(), CausalGraph("X -> A -> Y; A <-> B; B <-> Y")).edge_list


def test_fci_finds_the_tails_that_an_uncovered_path_implies():
    found = by_oracle(FCI(), CausalGraph("A -> {B C}; {B C} -> D"))
    assert found == CausalGraph("A o-o B; A o-o C; B -> D; C -> D")


def test_one_wrong_separating_set_is_outvoted():
    class Mistaken(Oracle):
        def p_values(self, node, others, subsets):
            wrong = [{self.names[node], self.names[other]} == {"A", "C"} for other in others]
            return np.maximum(super().p_values(node, others, subsets), np.outer([not each for each in subsets], wrong))

    graph = CausalGraph("{D E} -> A; A -> B -> C")
    names = measured(graph)
    found = PC().orient(Skeleton(Mistaken(graph), Knowledge.about(names), 0.5, None))
    assert {(names[i], names[j], kind) for i, j, kind in found} == set(graph.edge_list)


@pytest.mark.parametrize("method", [GES(), BOSS()])
def test_an_edge_that_was_best_at_first_is_removed_later(method):
    # Of single causes, a tells most about e, though it acts only through the three others.
    a, *noises = np.random.default_rng(0).normal(size=(5, 5000))
    frame = pd.DataFrame(np.transpose(a + np.array(noises[:3])), columns=list("bcd"))
    found = method.fit(frame.assign(a=a, e=frame.sum(axis=1) + noises[3])).graph
    assert found == CausalGraph("a -- b; a -- c; a -- d; {b c d} -> e")


def test_the_skeleton_does_not_depend_on_the_order_of_testing():
    frame, _ = linear_table(np.random.default_rng(2), 20, 80, degree=4)
    mirror = dict(zip(frame, frame.columns[::-1], strict=True))
    mirrored = {frozenset(map(mirror.get, link)) for link in links(PC().fit(frame.rename(columns=mirror)).graph)}
    assert links(PC().fit(frame).graph) == mirrored


def test_the_fast_score_equals_the_plain_one():
    frame, _ = linear_table(np.random.default_rng(3), 8, 500)
    score = Score(read_variables(frame, list(frame)), Knowledge.about(list(frame)), 1.0)
    for parents in map(frozenset, [(), (3,), (1, 2, 5, 7), range(1, 8)]):
        own, additions, removals = score.changes(0, parents)
        gains = {v: score.local(0, parents ^ {v}) - score.local(0, parents) for v in range(1, 8)}
        assert own == pytest.approx(score.local(0, parents), abs=1e-8)
        assert additions | removals == pytest.approx({v: gain for v, gain in gains.items() if gain > 0})


@pytest.mark.parametrize("method", [GES(), BOSS(penalty=1)])
def test_score_searches_match_the_best_of_all_543_dags(method):
    arrows = [[(), [pair], [pair[::-1]]] for pair in combinations(range(4), 2)]
    graphs = (nx.DiGraph([edge for part in parts for edge in part]) for parts in product(*arrows))
    dags = [[frozenset(g.pred.get(k, ())) for k in range(4)] for g in graphs if nx.is_directed_acyclic_graph(g)]
    assert len(dags) == 543
    for seed in range(8):
        frame, _ = linear_table(np.random.default_rng(seed), 4, 20_000, degree=1.8)
        names = list(frame)
        score = Score(read_variables(frame, names), knowledge := Knowledge.about(names), 1.0)
        best = Pattern.of_dag(max(dags, key=lambda dag: sum(map(score.local, range(4), dag))), knowledge)
        assert method.fit(frame).graph == CausalGraph(
            [(names[i], names[j], k) for i, j, k in best.links()], nodes=names
        )


@pytest.mark.parametrize("method", [PC(alpha=0.01), GES(), BOSS()])
@pytest.mark.parametrize("levels", ["", "abcde", "ac"])
def test_a_collider_is_directed_and_a_chain_is_not(method, levels):
    rng, frame = np.random.default_rng(4), pd.DataFrame()
    for name, causes in {"a": [], "b": [], "c": ["a", "b"], "d": ["c"], "e": ["a"]}.items():
        values = rng.normal(size=4000) + (frame[causes].sum(axis=1) if causes else 0)
        frame[name] = np.digitize(values, [0, 1]) if name in levels else values
    frame["a"] = frame.a.map({0: "low", 1: "mid", 2: "high"}) if "a" in levels else frame.a
    assert method.fit(frame).graph == CausalGraph("{a b} -> c -> d; a -- e")


def test_more_starts_get_boss_out_of_a_local_optimum():
    tables = [linear_table(np.random.default_rng(seed), 15, 2000, degree=5) for seed in range(10)]
    one, several = (
        sum(len(links(BOSS(n_starts=count).fit(frame).graph) ^ links(truth)) for frame, truth in tables)
        for count in (1, 5)
    )
    assert several < one


def test_lingam_finds_directions_unless_the_noise_is_gaussian():
    frame, truth = linear_table(np.random.default_rng(5), 8, 3000, uniform=True)
    assert DirectLiNGAM().fit(frame).graph == truth
    for seed in range(10):
        for uniform in (True, False):
            frame, truth = linear_table(np.random.default_rng(seed), 2, 2000, uniform=uniform)
            found = DirectLiNGAM().fit(frame)
            assert found.graph == (truth if uniform else CausalGraph("x000 -- x001"))
            assert uniform or "Gaussian" in repr(found)


@pytest.mark.parametrize("kind", METHODS)
def test_knowledge_holds_even_against_the_data(kind):
    for seed in range(5):
        frame, truth = linear_table(np.random.default_rng(seed), 8, 500, uniform=True)
        tiers, (first, *_, last) = [truth.nodes[4:], truth.nodes[:4]], truth.nodes
        barred = next(edge[:2] for edge in truth.edge_list if edge[0] != first)
        graph = kind(required=[(last, first)], forbidden=[barred, barred[::-1]], tiers=tiers).fit(frame).graph
        assert (last, first, "->") in graph.edge_list and set(barred) not in links(graph)
        assert all(mark == "<->" for a, b, mark in graph.edge_list if a in tiers[1] and b in tiers[0])


@pytest.mark.parametrize("kind", METHODS)
def test_order_units_and_identifiers_change_nothing(kind):
    frame, _ = linear_table(np.random.default_rng(6), 6, 400, uniform=True)
    other = (1e6 * frame + 5).sample(frac=1, random_state=0).iloc[:, ::-1].assign(id=range(400), flat=1)
    found = kind().fit(other)
    assert found.graph == kind().fit(frame).graph
    assert "Column id was left out" in repr(found)


def test_the_bootstrap_tells_firm_edges_from_frail_ones():
    a, b, c = np.random.default_rng(7).normal(size=(3, 400))
    found = PC(n_bootstrap=40).fit(pd.DataFrame({"a": a, "b": a + b, "c": c + 0.12 * (a + b)}))
    shares = found.stability.groupby(["source", "target"]).link.max()
    assert shares["a", "b"] == 1 and 0.05 < shares["b", "c"] < 0.95
    assert len(found.summary()) == len(found.graph.edges)


def test_bad_input_is_named():
    frame, _ = linear_table(np.random.default_rng(8), 3, 100)
    for method, table, message in [
        (PC(), frame.assign(copy=2 * frame.x000), "'copy', 'x000' determine each other"),
        (GES(), frame.assign(x001=frame.x001.shift()), "'x001' is missing in 1 of"),
        (PC(), frame.head(5), "at least 20"),
        (DirectLiNGAM(), frame.assign(sex=frame.x000 > 0), "continuous columns, unlike 'sex'"),
        (BOSS(required="x000 -> x01"), frame, "Did you mean"),
        (PC(required="x000 -> x001 -> x000"), frame, "cycle"),
        (PC(required="x000 -> x001", tiers=["x001", "x000"]), frame, "against the tiers"),
    ]:
        with pytest.raises(ew.ElsewiseError, match=message):
            method.fit(table)
