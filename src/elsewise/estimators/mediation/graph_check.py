"""Whether a graph shows that natural direct and indirect effects are identified."""

from typing import Any

from elsewise.core.errors import NotIdentifiedError, listing
from elsewise.core.sample import Sample


def check_graph(source: Any, sample: Sample) -> str:
    """The graph as text, if it shows that the covariates identify the natural effects."""
    from elsewise.structure.graph.causal_graph import as_graph
    from elsewise.structure.identification.criteria import Adjustment

    graph, schema = as_graph(source), sample.schema
    x, y, m = graph.find_apart(
        treatment=schema.treatment.name, outcome=schema.outcome, mediators=schema.roles["mediators"]
    )
    given = frozenset(schema.encoder.names).intersection(graph.nodes)
    diagram = graph.diagram(x | y | m | given)
    after = diagram.descendants(x) - x
    if witnesses := (after & diagram.ancestors(m) & diagram.ancestors(y, avoid=m)) - m:
        raise NotIdentifiedError(
            f"{listing(sorted(witnesses))} follows from the treatment and affects both the mediators and the outcome, "
            "so natural effects are not identified. Add it to the mediators."
        )
    for causes, effects in [(x, y), (x, m), (x | m, y)]:
        if given & after or not Adjustment(diagram, causes, effects).is_valid(given):
            raise NotIdentifiedError(
                f"In the graph, adjusting for {listing(sorted(given)) or 'nothing'} does not give the effect of "
                f"{listing(sorted(causes))} on {listing(sorted(effects))}. Give covariates that precede treatment and "
                "hold their common causes."
            )
    return graph.to_dagitty()
