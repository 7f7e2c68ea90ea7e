"""``elsewise identify``."""

from typing import Annotated

from typer import Argument, Option

from elsewise.cli import options
from elsewise.cli.output import check_outputs, say, say_json
from elsewise.cli.pictures import Plot, check_picture_path, write_picture


def identify(
    graph: Annotated[str, Argument(help="Edges, as 'Z -> X; X -> Y', or a file of them, dagitty text or DOT.")],
    treatment: Annotated[str, Option(help="The node or nodes whose effect you want.")],
    outcome: Annotated[str, Option(help="The node or nodes that it may affect.")],
    given: Annotated[str | None, Option(help="Nodes to condition the effect on.")] = None,
    latent: Annotated[str | None, Option(help="Nodes that are not measured.")] = None,
    plot: Plot = None,
    as_json: options.AsJson = False,
) -> None:
    """Say whether a causal graph lets data reveal an effect, and how."""
    from elsewise import structure

    check_outputs([options.graph_file(graph)], [plot])
    check_picture_path(plot)
    parsed = structure.CausalGraph(graph, latent=options.names(latent))
    roles = ([text] if text in parsed.nodes else options.names(text) for text in (treatment, outcome, given))
    found = structure.identify(parsed, *roles)
    if as_json:
        say_json(found.to_dict())
    else:
        say(found)
        if (minimal := found.minimal_sets(10)) not in ([], [found.adjustment_set]):
            say("Also enough: " + "; ".join(", ".join(sorted(nodes)) or "nothing" for nodes in minimal))
    if plot:
        write_picture(found.plot(), plot)
