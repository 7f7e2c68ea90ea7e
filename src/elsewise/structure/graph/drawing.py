"""Draw a graph in layers, with Matplotlib alone."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from elsewise.core.arrays import Array
from elsewise.core.errors import SettingError
from elsewise.core.plots import GREY, ORANGE, new_axes, plain
from elsewise.structure.graph.diagram import Diagram, Nodes
from elsewise.structure.graph.text import Edge

MOST_NODES_DRAWN = 150
FILLS = ("#bcd6f2", "#f6cfa8", "#c5e6c0", "#dfcdf0")
COLUMN_INCHES, ROW_INCHES = 1.6, 0.85
INK = "#39414b"
ARROWS = {"->": "-|>", "<->": "<|-|>", "--": "-", "o->": "-|>", "o-o": "-"}


def draw(diagram: Diagram, edges: Sequence[Edge], latent: Nodes, roles: dict[str, Nodes]) -> Figure:
    if not 0 < len(diagram.nodes) <= MOST_NODES_DRAWN:
        raise SettingError(f"A picture holds 1 to {MOST_NODES_DRAWN} nodes, not {len(diagram.nodes):,}. Use to_dot().")
    places = _layout(diagram, edges)
    corners = np.array(list(places.values()))
    low, high = corners.min(axis=0) - 0.75, corners.max(axis=0) + 0.75
    figure, axes = new_axes(high[1] - low[1] + 0.4 * bool(roles), max(high[0] - low[0], 5))
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set_axis_off()
    fills = {role: FILLS[k % len(FILLS)] for k, role in enumerate(roles) if roles[role]}
    labels = {}
    for node, place in places.items():
        fill = next((fill for role, fill in fills.items() if node in roles[role]), "white")
        box = {"boxstyle": "round,pad=0.45", "fc": fill, "ec": GREY, "ls": "--" if node in latent else "-"}
        words = textwrap.fill(plain(node), 14)
        labels[node] = axes.text(*place, words, ha="center", va="center", fontsize=9, bbox=box, zorder=2)
    for source, target, kind in edges:
        others = np.array([place for node, place in places.items() if node not in (source, target)]).reshape(-1, 2)
        style = {
            "arrowstyle": ARROWS[kind],
            "connectionstyle": f"arc3,rad={_bend(places[source], places[target], others, kind == '<->')}",
            "patchA": labels[source].get_bbox_patch(),
            "patchB": labels[target].get_bbox_patch(),
            "color": INK if kind in ("->", "<->") else ORANGE,
            "linestyle": "--" if kind == "<->" else "-",
        }
        # Arrows come after the labels, whose boxes have no size until they are drawn.
        arrow = axes.annotate("", places[target], places[source], arrowprops=style, zorder=3)
        arrow.circles = kind.count("o")
    if fills:
        handles = [Patch(facecolor=fill, edgecolor=GREY, label=plain(role)) for role, fill in fills.items()]
        figure.legend(handles=handles, loc="outside lower center", ncols=len(fills), frameon=False, fontsize=9)
    if circled := [text for text in axes.texts if getattr(text, "circles", 0)]:
        figure.draw_without_rendering()
        for arrow in circled:
            for end in arrow.arrow_patch.get_path().vertices[[0, 2][: arrow.circles]]:
                axes.plot(*axes.transData.inverted().transform(end), "o", ms=5, mfc="white", mec=ORANGE, zorder=4)
    return figure


def _layout(diagram: Diagram, edges: Sequence[Edge]) -> dict[str, Array]:
    """Each node's place in inches: a column after all its causes, and a row near its neighbours."""
    neighbours = defaultdict(list)
    for source, target, _ in edges:
        neighbours[source].append(target)
        neighbours[target].append(source)
    depth: dict[str, int] = {}
    for node, parents in diagram.parents.items():
        depth[node] = max((depth[parent] + 1 for parent in parents), default=0)
        while any(depth.get(other) == depth[node] for other in neighbours[node]):
            depth[node] += 1
    for node in (node for node, parents in diagram.parents.items() if not parents):
        nearest = min((depth[other] for other in neighbours[node]), default=0)
        depth[node] = max(depth[node], nearest - 1)
    columns = [[node for node in depth if depth[node] == level] for level in sorted(set(depth.values()))]
    row = dict.fromkeys(depth, 0.0)
    for level, column in [*enumerate(columns)] * 8:
        column.sort(key=lambda node: float(np.mean([row[other] for other in neighbours[node]] or [np.inf])))
        # Staggering the columns keeps long edges off the nodes between their ends.
        row |= {node: k - (len(column) - 1) / 2 + 0.5 * (level % 2) for k, node in enumerate(column)}
    return {
        node: np.array([level * COLUMN_INCHES, -row[node] * ROW_INCHES])
        for level, column in enumerate(columns)
        for node in column
    }


def _bend(start: Array, end: Array, others: Array, curved: bool) -> float:
    """The least curvature that clears the other nodes, or else the one that comes nearest to it."""
    steps, span = np.linspace(0, 1, 40)[:, None], end - start

    def clearance(bend: float) -> float:
        curve = start + steps * span + 2 * steps * (1 - steps) * bend * np.array([span[1], -span[0]])
        return float(np.abs((curve[:, None] - others) / [0.55, 0.26]).max(axis=2).min(initial=1))

    bends = [-0.3, 0.3, -0.4, 0.4] if curved else [0, 0.08, -0.08, 0.15, -0.15, 0.22, -0.22]
    return max(bends, key=clearance)
