"""`transport`: carry an experiment in one population over to another (Bareinboim and Pearl 2013)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from elsewise.core.errors import DataError, SettingError, listing
from elsewise.structure.graph.causal_graph import CausalGraph, Names, as_graph, as_names
from elsewise.structure.graph.diagram import NONE, Nodes
from elsewise.structure.identification.complete import Hedge, interventional
from elsewise.structure.identification.effect import Answer, measured_diagram
from elsewise.structure.identification.formula import Formula, Probability, probabilities, product, total

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Transport(Answer):
    """What `transport` found. In its formula, P* is observed in the target and P(... | do) comes from the source."""

    @property
    def query(self) -> Probability:
        return replace(super().query, starred=True)

    @property
    def experiments(self) -> list[Nodes]:
        """The sets of nodes that must be randomised in the source."""
        terms = probabilities(self.formula) if self.formula else ()
        return list(dict.fromkeys(frozenset(term.do) for term in terms if term.do))

    def evaluate(
        self,
        target: Any,
        do: Mapping[str, Any],
        *,
        source: Any = None,
        experiments: Mapping[Any, Any] | None = None,
        weights: str | None = None,
    ) -> "pd.Series":
        """P*(outcome = y | do) by y, from discrete tables.

        ``source`` is a trial that randomised the treatment. ``experiments`` maps other nodes to their trials.
        """
        tables = {NONE: target} | ({} if source is None else {self.treatment: source})
        tables |= {frozenset(as_names(nodes)): table for nodes, table in (experiments or {}).items()}
        return self._evaluate(tables, do, None, weights)


def transport(
    graph: Any, treatment: Names, outcome: Names, *, differs: Names = None, selection: Names = None
) -> Transport:
    """Find a formula for the effect in a target population, from observation there and experiments in a source.

    Parameters
    ----------
    differs : list of str
        The nodes whose mechanism or noise may differ between the populations.
    selection : list of str
        The same, told by selection nodes in the graph that point into them.

    Assumptions
    -----------
    Both populations follow the graph, and every node not named works alike in both.

    Examples
    --------
    >>> from elsewise.structure import transport
    >>> transport("S -> Z; Z -> Y; X -> Y; X <-> Y", "X", "Y", selection="S").formula
    sum_{Z} P*(Z) P(Y | do(X), Z)
    """
    graph = as_graph(graph)
    if differs is None and selection is None:
        raise SettingError("Say where the populations may differ: differs=[nodes], or selection=[selection nodes].")
    x, y, switches = graph.find_apart(treatment=treatment, outcome=outcome, selection=selection)
    for node in (node for node in switches if graph.parents(node)):
        raise DataError(f"Selection node {node!r} has causes. If it is itself what differs, name it under differs.")
    changed = graph.find(differs).union(*map(graph.children, switches))
    switch = "S" * (1 + max(map(len, graph.nodes)))
    edges = [edge for edge in graph.edge_list if switches.isdisjoint(edge[:2])] + [(switch, v) for v in changed]
    joined = CausalGraph(edges, nodes={switch, *graph.nodes} - switches, latent=graph.latent - switches)
    both = measured_diagram(joined, x | y)
    diagram, asked = both.subgraph(both.nodes - {switch}), Transport(graph, x, y)
    if not isinstance(found := interventional(diagram, x, y, starred=True), Hedge):
        return replace(asked, method="the target's data alone", formula=found)
    earlier = diagram.nodes - diagram.descendants(x)
    for z in both.subgraph(both.nodes - x).minimal_separators(y, {switch}, earlier):
        trial = Probability(diagram.ordered(y), diagram.ordered(z), diagram.ordered(x))
        formula = total(z, product([Probability(diagram.ordered(z), starred=True), trial]))
        return replace(asked, method="reweighting the trial" if z else "the trial as it is", formula=formula)

    def borrow(district: Nodes) -> Formula | None:
        causes = diagram.ordered(diagram.parents_of(district) - district)
        return Probability(diagram.ordered(district), do=causes) if district.isdisjoint(both.children[switch]) else None

    if isinstance(found := interventional(diagram, x, y, True, borrow), Hedge):
        differing = listing(sorted(found.inner & both.children[switch]))
        return replace(asked, witness=found, reason=f"{differing} may work differently in the target, where {found}.")
    return replace(asked, method="factors from both populations", formula=found)
