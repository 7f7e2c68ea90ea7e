"""The graphical routes to an effect that estimators can take: adjustment, the front door and instruments."""

from collections.abc import Iterator
from dataclasses import dataclass

from elsewise.structure.graph.diagram import NONE, Diagram, Nodes


class Adjustment:
    """The complete adjustment criterion (Shpitser, VanderWeele and Robins 2010; Perkovic et al. 2018)."""

    def __init__(self, diagram: Diagram, treatment: Nodes, outcome: Nodes) -> None:
        self.diagram, self.treatment, self.outcome = diagram, treatment, outcome
        self.causal = (diagram.descendants(treatment) & diagram.ancestors(outcome, avoid=treatment)) - treatment
        self.allowed = diagram.nodes - diagram.descendants(self.causal) - treatment - outcome
        self.back_doors = diagram.cut_out_of(treatment, into=self.causal)

    def is_valid(self, covariates: Nodes) -> bool:
        return covariates <= self.allowed and self.back_doors.separated(self.treatment, self.outcome, covariates)

    def nearest_outcome(self) -> Nodes | None:
        """The valid set that leaves least of the outcome unexplained, or None if no set is valid."""
        within = self.diagram.ancestors(self.treatment | self.outcome)
        return self.back_doors.nearest_separator(self.outcome, self.treatment, self.allowed, within)

    def optimal(self) -> Nodes | None:
        """The valid set of least asymptotic variance, where theory names one (Henckel, Perkovic and Maathuis 2022)."""
        found = self.diagram.parents_of(self.causal) & self.allowed
        unconfounded = not any(self.diagram.spouses[node] for node in self.causal)
        return found if unconfounded and self.outcome <= self.causal and self.is_valid(found) else None

    def minimal(self) -> Iterator[Nodes]:
        return self.back_doors.minimal_separators(self.outcome, self.treatment, self.allowed)


@dataclass(frozen=True)
class FrontDoorSet:
    """Mediators that carry the whole effect and are unconfounded once the covariates ``given`` are known."""

    mediators: Nodes
    given: Nodes


@dataclass(frozen=True)
class Instrument:
    """A node that moves the treatment and, ``given`` some covariates, reaches the outcome through nothing else."""

    node: str
    given: Nodes
    assumption = "a constant linear effect, or no defiers (then the effect is that among compliers)"


def find_front_door(diagram: Diagram, treatment: Nodes, outcome: Nodes) -> FrontDoorSet | None:
    if len(treatment) > 1 or outcome.isdisjoint(after := diagram.descendants(treatment)):
        return None
    before = diagram.ancestors(outcome)

    def confounded(mediators: Nodes, given: Nodes) -> Nodes:
        return diagram.cut_out_of(mediators).reach(outcome, treatment | given) & mediators

    for given in dict.fromkeys([NONE, diagram.parents_of(after & before) - after, before - after]):
        if not given.isdisjoint(outcome):
            continue
        mediators = (after & before) - outcome - diagram.cut_out_of(treatment).reach(treatment, given)
        while unusable := confounded(mediators, given):
            mediators -= unusable
        bypassed = diagram.descendants(treatment, avoid=mediators)
        if bypassed.isdisjoint(outcome):
            first = frozenset(node for node in mediators if diagram.parents[node] & bypassed)
            return FrontDoorSet(mediators if confounded(first, given) else first, given)
    return None


def find_instruments(diagram: Diagram, treatment: Nodes, outcome: Nodes) -> list[Instrument]:
    """Instruments for the total effect: direct causes of the treatment first, then those that need least given."""
    if len(treatment) > 1 or not outcome <= (after := diagram.descendants(treatment)):
        return []
    cut, allowed = diagram.cut_out_of(treatment), diagram.nodes - after
    related = cut.reach(treatment, NONE) & allowed
    tainted = cut.reach(outcome, NONE)
    found = [Instrument(node, NONE) for node in related - tainted]
    for node in related & tainted:
        given = next(cut.minimal_separators(outcome, {node}, allowed), None)
        if given is not None and not cut.separated({node}, treatment, given):
            found.append(Instrument(node, given))
    direct = diagram.parents_of(treatment)
    return sorted(found, key=lambda each: (each.node not in direct, len(each.given), each.node))


def meets_tian_pearl(diagram: Diagram, treatment: Nodes, outcome: Nodes) -> bool:
    """Whether, among the outcome's ancestors, no path of hidden causes joins a single treatment to a child of it."""
    relevant = diagram.subgraph(diagram.ancestors(outcome) | treatment)
    return len(treatment) == 1 and treatment.isdisjoint(relevant.parents_of(relevant.district(treatment)))
