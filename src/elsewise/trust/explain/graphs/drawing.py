"""A graph with its counterfactual changes marked."""

from collections.abc import Collection, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from elsewise.core import plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_NODES_NAMED = 40


def changes_plot(
    graph: nx.Graph,
    deleted: Collection[Any],
    added: Collection[Any],
    names: Mapping[Hashable, object],
    title: str,
    centre: Hashable | None = None,
) -> "Figure":
    from matplotlib.collections import LineCollection

    figure, axes = plots.new_axes(4.6)
    joined = nx.Graph([*graph.edges, *added])
    joined.add_nodes_from(graph)
    # Unseen links hold the separate parts side by side.
    nx.add_path(
        joined, [min(part, key=joined.degree) for part in map(joined.subgraph, nx.connected_components(joined))]
    )
    places = nx.kamada_kawai_layout(joined)
    gone = set(map(frozenset, deleted))
    kinds = [
        ("Kept", [edge for edge in graph.edges if frozenset(edge) not in gone], "#b9bfc7", "solid", 1.0),
        ("Deleted", deleted, plots.ORANGE, "dashed", 2.2),
        ("Added", added, plots.BLUE, "solid", 2.2),
    ]
    for label, edges, colour, style, width in kinds:
        if len(edges):
            lines = [(places[first], places[second]) for first, second in edges]
            axes.add_collection(LineCollection(lines, color=colour, linestyle=style, linewidth=width, label=label))
    named = len(places) <= MOST_NODES_NAMED
    colours = ["#f6d5b5" if node == centre else "white" for node in places]
    axes.scatter(*np.transpose(list(places.values())), 300 if named else 30, colours, edgecolors=plots.GREY, zorder=2)
    for node, place in places.items() if named else ():
        axes.text(*place, plots.plain(names.get(node, node), 8), ha="center", va="center", fontsize=7)
    axes.set_axis_off()
    axes.set_title(plots.plain(title, 70), fontsize=10)
    if graph.number_of_edges() or len(added):
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
