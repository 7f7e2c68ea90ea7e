"""`identify`: whether a graph lets observation reveal an effect, and how."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from elsewise.core.errors import DataError, NotIdentifiedError, listing, require_count
from elsewise.core.terminal import Printable
from elsewise.structure.graph.causal_graph import CausalGraph, Names, as_graph
from elsewise.structure.graph.diagram import NONE, Diagram, Nodes
from elsewise.structure.identification import criteria
from elsewise.structure.identification.complete import Hedge, conditional
from elsewise.structure.identification.formula import Formula, Probability, product, total

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Answer(Printable):
    """A question about P(outcome | do(treatment), given), with a ``formula`` or else the ``reason`` for having none."""

    graph: CausalGraph
    treatment: Nodes
    outcome: Nodes
    given: Nodes = NONE
    method: str | None = None
    formula: Formula | None = None
    witness: Hedge | None = None
    reason: str | None = None

    @property
    def identified(self) -> bool:
        return self.formula is not None

    @property
    def query(self) -> Probability:
        return Probability(tuple(sorted(self.outcome)), tuple(sorted(self.given)), tuple(sorted(self.treatment)))

    def __repr__(self) -> str:
        if self.formula is None:
            return f"{self.query} is not identified: {self.reason}"
        return f"Identified by {self.method}.\n{self.query} = {self.formula}"

    def _evaluate(self, tables: Mapping[Nodes, Any], do: Any, given: Any, weights: str | None) -> "pd.Series":
        from elsewise.structure.identification.evaluation import check_settings, evaluate

        if self.formula is None:
            raise NotIdentifiedError(repr(self))
        settings = check_settings("do", do, self.treatment) | check_settings("given", given, self.given)
        return evaluate(self.formula, tables, self.outcome, settings, weights)


@dataclass(frozen=True, repr=False)
class Identification(Answer):
    """What `identify` found.

    ``adjustment_set`` is the valid set to use: `optimal_set` where there is one, and otherwise the one nearest the
    outcome. It is empty if no adjustment is needed, and None if none will do. ``witness`` proves a failure.
    """

    adjustment_set: Nodes | None = None

    @property
    def optimal_set(self) -> Nodes | None:
        """The valid set of least variance. None if no set is valid, or hidden causes leave the best one open."""
        return None if self.adjustment_set is None else self._adjustment.optimal()

    def minimal_sets(self, limit: int = 100) -> list[Nodes]:
        """Up to ``limit`` valid sets from which no node can be spared, the smallest first."""
        require_count("limit", limit)
        found = () if self.adjustment_set is None else islice(self._adjustment.minimal(), limit)
        return sorted(found, key=lambda nodes: (len(nodes), sorted(nodes)))

    def is_adjustment_set(self, covariates: Names) -> bool:
        """Whether adjusting for exactly these nodes gives the effect."""
        found = self.graph.find(covariates)
        diagram = self.graph.diagram(self.treatment | self.outcome | found)
        return found.isdisjoint(self.graph.latent) and criteria.Adjustment(diagram, *self._pair).is_valid(found)

    @cached_property
    def front_door(self) -> criteria.FrontDoorSet | None:
        return criteria.find_front_door(self._diagram, *self._pair) if self._decided else None

    @cached_property
    def instruments(self) -> list[criteria.Instrument]:
        """An instrument does not identify the distribution: each needs its further ``assumption``."""
        return criteria.find_instruments(self._diagram, *self._pair) if self._decided else []

    @property
    def tian_pearl(self) -> bool:
        """Whether the Tian-Pearl condition holds. It suffices for identification, but is not needed for it."""
        return self._decided and criteria.meets_tian_pearl(self._diagram, *self._pair)

    def evaluate(
        self, table: Any, do: Mapping[str, Any], given: Mapping[str, Any] | None = None, *, weights: str | None = None
    ) -> "pd.Series":
        """P(outcome = y | do, given) by y, from the frequencies of a discrete table. ``weights`` names a column."""
        return self._evaluate({NONE: table}, do, given, weights)

    def to_dict(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, frozenset):
                return sorted(value)
            return {key: plain(item) for key, item in vars(value).items()} if hasattr(value, "__dict__") else value

        names = ["treatment", "outcome", "given", "identified", "method", "adjustment_set", "optimal_set", "front_door"]
        return {name: plain(getattr(self, name)) for name in [*names, "witness", "reason"]} | {
            "formula": self.formula and str(self.formula),
            "latex": self.formula and self.formula.latex(),
            "minimal_sets": list(map(plain, self.minimal_sets())),
            "instruments": list(map(plain, self.instruments if self.adjustment_set is None else [])),
        }

    def plot(self) -> "Figure":
        """The graph, with the nodes that the answer uses in colour."""
        roles: dict[str, Any] = {"Treatment": self.treatment, "Outcome": self.outcome}
        if self.adjustment_set is not None:
            roles["Adjust for"] = self.adjustment_set
        elif self.front_door:
            roles |= {"Adjust for": self.front_door.given, "Front door": self.front_door.mediators}
        elif not self.identified:
            roles["Instrument"] = [instrument.node for instrument in self.instruments]
        return self.graph.plot(roles)

    def __repr__(self) -> str:
        lines = [super().__repr__()]
        if self.adjustment_set is not None:
            best = " (the optimal set)" * bool(self.optimal_set)
            lines.append(f"Adjust for: {', '.join(sorted(self.adjustment_set)) or 'nothing'}{best}")
        elif not self.identified and self.instruments:
            first = self.instruments[0]
            given = f" given {', '.join(sorted(first.given))}" * bool(first.given)
            lines.append(f"{first.node} is an instrument{given}. It needs a further assumption: {first.assumption}.")
        return "\n".join(lines)

    @property
    def _pair(self) -> tuple[Nodes, Nodes]:
        return self.treatment, self.outcome

    @property
    def _decided(self) -> bool:
        return self.identified or self.witness is not None

    @cached_property
    def _diagram(self) -> Diagram:
        return measured_diagram(self.graph, self.treatment | self.outcome | self.given)

    @cached_property
    def _adjustment(self) -> criteria.Adjustment:
        return criteria.Adjustment(self._diagram, *self._pair)


def identify(graph: Any, treatment: Names, outcome: Names, given: Names = None) -> Identification:
    """Find a formula for P(outcome | do(treatment), given) in the measured variables, or prove that there is none.

    Adjustment is tried first, then the front door, then the complete ID and IDC algorithms. Each role takes a node or
    a list of nodes.

    Assumptions
    -----------
    The graph is right: it is the missing edges that carry the assumptions. Every combination that the formula
    conditions on has some chance of occurring.

    Examples
    --------
    >>> from elsewise.structure import identify
    >>> identify("Z -> X; Z -> Y; X -> Y", "X", "Y")
    Identified by adjustment.
    P(Y | do(X)) = sum_{Z} P(Z) P(Y | Z, X)
    Adjust for: Z (the optimal set)
    >>> identify("X -> M -> Y; X <-> Y", "X", "Y").formula
    sum_{M} P(M | X) sum_{X'} P(X') P(Y | X', M)
    """
    graph = as_graph(graph)
    x, y, given = graph.find_apart(treatment=treatment, outcome=outcome, given=given)
    asked = Identification(graph, x, y, given)
    try:
        diagram = asked._diagram
    except NotIdentifiedError as undecided:
        return replace(asked, reason=str(undecided))

    def p(of: Nodes, condition: Nodes = NONE) -> Probability:
        return Probability(diagram.ordered(of), diagram.ordered(condition))

    if not given and (z := asked._adjustment.nearest_outcome()) is not None:
        return replace(asked, method="adjustment", formula=total(z, product([p(z), p(y, x | z)])), adjustment_set=z)
    if not given and (door := criteria.find_front_door(diagram, x, y)):
        m, z = door.mediators, door.given
        inner = total(x, product([p(x, z), p(y, x | m | z)]))
        return replace(asked, method="the front door", formula=total(m | z, product([p(z), p(m, x | z), inner])))
    found = conditional(diagram, x, y, given)
    if isinstance(found, Hedge):
        return replace(asked, witness=found, reason=f"{found}.")
    return replace(asked, method="IDC" if given else "ID", formula=found)


def measured_diagram(graph: CausalGraph, asked: Nodes) -> Diagram:
    if hidden := asked & graph.latent:
        raise DataError(f"{listing(sorted(hidden))} is latent in the graph. Ask about measured nodes only.")
    return graph.diagram(asked).hiding(graph.latent)
