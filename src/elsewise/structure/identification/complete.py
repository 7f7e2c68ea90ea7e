"""ID and IDC (Shpitser and Pearl 2006), in the district-by-district form of Tian and Pearl, which needs no recursion.

Q[S] is the distribution of the nodes S when all others are set.
"""

from collections.abc import Callable
from dataclasses import dataclass

from elsewise.core.errors import listing
from elsewise.structure.graph.diagram import Diagram, Nodes
from elsewise.structure.identification.formula import Formula, Probability, product, ratio, total


@dataclass(frozen=True)
class Hedge:
    """Proof that an effect is not identified: nested sets, each joined by hidden causes, with the same sinks.

    ``outer`` holds a treatment. ``inner`` holds none, and its nodes lead to the outcome.
    """

    outer: Nodes
    inner: Nodes

    def __str__(self) -> str:
        return (
            f"hidden common causes tie {listing(sorted(self.inner))} to {listing(sorted(self.outer - self.inner))}, "
            "which also lead there by directed paths (a hedge), so effect and confounding cannot be told apart"
        )


def interventional(
    diagram: Diagram,
    treatment: Nodes,
    outcome: Nodes,
    starred: bool = False,
    borrow: Callable[[Nodes], Formula | None] = lambda district: None,
) -> Formula | Hedge:
    """P(outcome | do(treatment)). ``borrow`` may supply a district's factor that observation cannot."""
    diagram = diagram.subgraph(diagram.ancestors(outcome))
    active = diagram.ancestors(outcome, avoid=treatment)
    factors = []
    for district in diagram.subgraph(active).districts():
        found = _district_factor(diagram, district, starred)
        if isinstance(found, Hedge):
            if (borrowed := borrow(district)) is None:
                return found
            found = borrowed
        factors.append(found)
    formula = total(active - outcome, product(factors))
    # The value is the same wherever these stand, so average over the places that occur with the treatment.
    idle = diagram.ordered(formula.free - treatment - outcome)
    weight = Probability(idle, diagram.ordered(treatment & formula.free), starred=starred)
    return total(idle, product([weight, formula]))


def conditional(diagram: Diagram, treatment: Nodes, outcome: Nodes, given: Nodes) -> Formula | Hedge:
    """P(outcome | do(treatment), given). Conditions that could as well be interventions become interventions first."""
    while True:
        rest = diagram.subgraph(diagram.nodes - treatment)
        movable = (v for v in diagram.ordered(given) if rest.cut_out_of({v}).separated(outcome, {v}, given - {v}))
        if (node := next(movable, None)) is None:
            break
        treatment, given = treatment | {node}, given - {node}
    joint = interventional(diagram, treatment, outcome | given)
    return joint if isinstance(joint, Hedge) or not given else ratio(joint, total(outcome, joint))


def _district_factor(diagram: Diagram, wanted: Nodes, starred: bool) -> Formula | Hedge:
    """Q[wanted], narrowed down from the district that holds it."""
    held = diagram.district(wanted)
    factor = product(
        Probability((node,), diagram.ordered(diagram.pillow(node)), starred=starred) for node in diagram.ordered(held)
    )
    while (ancestral := diagram.subgraph(held).ancestors(wanted)) != wanted:
        if ancestral == held:
            return Hedge(held, wanted)
        margin, order = total(held - ancestral, factor), diagram.ordered(ancestral)
        held = diagram.subgraph(ancestral).district(wanted)
        steps = (
            ratio(total(order[k + 1 :], margin), total(order[k:], margin)) for k, v in enumerate(order) if v in held
        )
        factor = margin if held == ancestral else product(steps)
    return total(held - wanted, factor)
