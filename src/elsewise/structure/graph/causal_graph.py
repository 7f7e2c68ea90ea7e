"""`CausalGraph`: what is assumed about which variables affect which."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import combinations, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx

from elsewise.core.errors import DataError, NotIdentifiedError, SettingError, listing, require_between, suggestion
from elsewise.core.terminal import Printable
from elsewise.structure.graph import text
from elsewise.structure.graph.diagram import Diagram, Nodes, walk

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Names = str | Iterable[str] | None
MOST_INDEPENDENCES = 100_000
_FILE_NAME = re.compile(r"[^\n;{>]*\.(dot|gv|dag|dagitty|txt)", re.IGNORECASE)


class CausalGraph(Printable):
    """An immutable, acyclic graph. ``A -> B`` is a direct effect and ``A <-> B`` a hidden common cause.

    Discovery also gives undecided edges: ``--`` (either direction), and ``o->`` and ``o-o``, where a circle may be a
    tail or an arrowhead.

    Parameters
    ----------
    source : str, path, NetworkX graph, frame or list
        Edges as text, dagitty text or DOT, or a file of one of these; a frame like `edges`; or (source, target) pairs,
        optionally with a kind.
    latent : list of str, optional
        Nodes that are not measured.
    nodes : list of str, optional
        Further nodes, without edges.

    Examples
    --------
    >>> from elsewise.structure import CausalGraph
    >>> graph = CausalGraph("age -> drug -> blood pressure -> stroke; age -> stroke")
    >>> graph.d_separated("age", "blood pressure", given=["drug"])
    True
    """

    def __init__(self, source: Any = "", *, latent: Names = None, nodes: Names = None) -> None:
        parts = _read(source)
        self._edges = tuple(sorted(parts.edges))
        self._known = frozenset(parts.nodes | set(as_names(nodes)))
        self._latent = frozenset(parts.latent) | self.find(latent)
        arrows = nx.DiGraph([edge[:2] for edge in self._edges if edge[2] == "->"])
        arrows.add_nodes_from(self._known)
        try:
            self._nodes = tuple(nx.lexicographical_topological_sort(arrows))
        except nx.NetworkXUnfeasible:
            tangle = max(nx.strongly_connected_components(arrows), key=len)
            cycle = [cause for cause, _ in nx.find_cycle(arrows.subgraph(tangle), min(tangle))]
            shown = cycle if len(cycle) <= 20 else [*cycle[:10], "...", *cycle[-10:]]
            raise DataError(
                f"The graph has a cycle: {' -> '.join([*shown, cycle[0]])}. Remove or reverse one of those edges, or "
                "give each point in time its own node."
            ) from None

    @property
    def nodes(self) -> tuple[str, ...]:
        """Every node, causes before their effects."""
        return self._nodes

    @property
    def latent(self) -> Nodes:
        return self._latent

    @property
    def edge_list(self) -> tuple[text.Edge, ...]:
        return self._edges

    @property
    def edges(self) -> "pd.DataFrame":
        """A frame of ``source``, ``target`` and ``kind``."""
        import pandas as pd

        return pd.DataFrame(list(self._edges), columns=["source", "target", "kind"], dtype=str)

    def parents(self, node: str) -> Nodes:
        return self._decided.parents_of(self.find(node))

    def children(self, node: str) -> Nodes:
        return frozenset(child for name in self.find(node) for child in self._decided.children[name])

    def ancestors(self, nodes: Names) -> Nodes:
        return self._decided.ancestors(found := self.find(nodes)) - found

    def descendants(self, nodes: Names) -> Nodes:
        return self._decided.descendants(found := self.find(nodes)) - found

    def d_separated(self, first: Names, second: Names, given: Names = None) -> bool:
        """Whether the graph implies that two nodes, or sets of nodes, are independent once ``given`` is known."""
        sets = self.find_apart(first=first, second=second, given=given)
        return self.diagram(frozenset().union(*sets)).separated(*sets)

    def independences(self) -> "pd.DataFrame":
        """Each pair of measured nodes that can be separated (``first``, ``second``), with a minimal set ``given``."""
        import pandas as pd

        found = list(islice(self._independences(), MOST_INDEPENDENCES + 1))
        if len(found) > MOST_INDEPENDENCES:
            raise SettingError(f"The graph implies over {MOST_INDEPENDENCES:,} independences. Use d_separated on some.")
        return pd.DataFrame(found, columns=["first", "second", "given"])

    def test(self, table: Any, *, alpha: float = 0.05, discrete: Names = None) -> "pd.DataFrame":
        """Test `independences` on a table. A row is ``violated`` if its Holm-adjusted p-value is below ``alpha``.

        Tests among numbers see linear dependence only. Passing them does not show that the graph is right.
        """
        from elsewise.structure.independence import check_independences

        require_between("alpha", alpha, 0, 1)
        return check_independences(self.independences(), table, alpha, as_names(discrete))

    def to_dagitty(self) -> str:
        return text.write(self._nodes, self._edges, self._latent, dot=False)

    def to_dot(self) -> str:
        return text.write(self._nodes, self._edges, self._latent, dot=True)

    def to_networkx(self) -> nx.DiGraph:
        """Edges have a ``kind`` and nodes a ``latent`` flag. It is a multigraph if some pair has two edges."""
        graph = nx.DiGraph() if len({edge[:2] for edge in self._edges}) == len(self._edges) else nx.MultiDiGraph()
        graph.add_nodes_from((node, {"latent": node in self._latent}) for node in self._nodes)
        graph.add_edges_from((source, target, {"kind": kind}) for source, target, kind in self._edges)
        return graph

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write DOT if the name ends in .dot or .gv, and dagitty text otherwise."""
        from elsewise.core.storage import atomic_path

        with atomic_path(path) as scratch:
            scratch.write_text(self.to_dot() if scratch.suffix in (".dot", ".gv") else self.to_dagitty(), "utf-8")

    def plot(self, roles: dict[str, Iterable[str]] | None = None) -> "Figure":
        """Causes on the left and effects on the right. ``roles`` maps a legend's entries to nodes to colour."""
        from elsewise.structure.graph.drawing import draw

        return draw(self._decided, self._edges, self._latent, {k: self.find(v) for k, v in (roles or {}).items()})

    def find(self, names: Names) -> Nodes:
        """The named nodes. An unknown name is an error."""
        for name in (found := frozenset(as_names(names))) - self._known:
            hint = suggestion(name, sorted(self._known)) if self._known else "It is empty."
            raise DataError(f"The graph has no node {name!r}. {hint}")
        return found

    def find_apart(self, **roles: Names) -> list[Nodes]:
        """The nodes of each role. The first two need a node each, and no node may have two roles."""
        found = {role: self.find(names) for role, names in roles.items()}
        for role in list(found)[:2]:
            if not found[role]:
                raise SettingError(f"Name at least one node as {role}.")
        for one, other in combinations(found, 2):
            if shared := found[one] & found[other]:
                raise DataError(f"{listing(sorted(shared))} is given both as {one} and as {other}. Choose one role.")
        return list(found.values())

    def diagram(self, about: Collection[str] | None = None) -> Diagram:
        """The decided edges. Raises if an undecided one could point into the nodes ``about`` or their ancestors."""
        undecided = [edge for edge in self._edges if edge[2] not in ("->", "<->")]
        if undecided and about is not None:
            relevant = walk(about, self._decided.parents)
            undecided = [e for e in undecided if e[1] in relevant or (e[0] in relevant and e[2] != "o->")]
        if undecided:
            raise NotIdentifiedError(
                f"The answer may depend on undecided edges: {listing(map(text.edge_text, undecided), 5)}. "
                "Give each a direction in the graph, or list it under required in discovery."
            )
        return self._decided

    @cached_property
    def _decided(self) -> Diagram:
        parents: dict[str, set[str]] = {node: set() for node in self._nodes}
        spouses: dict[str, set[str]] = {node: set() for node in self._nodes}
        for source, target, kind in self._edges:
            if kind == "->":
                parents[target].add(source)
            elif kind == "<->":
                spouses[target].add(source)
                spouses[source].add(target)
        return Diagram.of(parents, spouses)

    def _independences(self) -> Iterator[tuple[str, str, tuple[str, ...]]]:
        diagram = self.diagram().hiding(self._latent)
        for first, second in combinations(diagram.parents, 2):
            for given in islice(diagram.minimal_separators({second}, {first}, diagram.nodes), 1):
                yield first, second, diagram.ordered(given)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CausalGraph) and self.to_dagitty() == other.to_dagitty()

    def __hash__(self) -> int:
        return hash((self._nodes, self._edges, self._latent))

    def __repr__(self) -> str:
        more = [f"and {len(self._edges) - 30:,} more edges"] * (len(self._edges) > 30)
        return f"CausalGraph({len(self._nodes):,} nodes: {'; '.join([*map(text.edge_text, self._edges[:30]), *more])})"


def as_names(names: Any) -> list[str]:
    if names is None:
        return []
    return list(map(str, names)) if isinstance(names, Iterable) and not isinstance(names, str) else [str(names)]


def as_graph(source: Any) -> CausalGraph:
    return source if isinstance(source, CausalGraph) else CausalGraph(source)


def _read(source: Any) -> text.Parts:
    if isinstance(source, CausalGraph):
        return text.Parts(set(source.nodes), set(source.edge_list), set(source.latent))
    if isinstance(source, str) and not (_FILE_NAME.fullmatch(source) or os.path.isfile(os.path.expanduser(source))):  # noqa: PTH111, PTH113
        # Unlike Path.is_file, isfile does not raise on text too long to be a name.
        return text.parse(source)
    if isinstance(source, str | os.PathLike):
        try:
            return text.parse_file(Path(os.path.expanduser(source)))  # noqa: PTH111
        except (OSError, UnicodeError) as error:
            raise DataError(f"Cannot read the graph file {str(source)!r} ({error}). Give a UTF-8 text file.") from error
    parts = text.Parts()
    if isinstance(source, nx.Graph):
        for node, attributes in source.nodes(data=True):
            parts.add_node(node, attributes)
        source = source.edges(data="kind", default="->" if source.is_directed() else "--")
    elif {"source", "target"} <= set(getattr(source, "columns", ())):
        source = zip(*(source[name] for name in ("source", "target", "kind") if name in source.columns), strict=True)
    for edge in source if isinstance(source, Iterable) else [source]:
        if not isinstance(edge, tuple | list) or len(edge) not in (2, 3):
            raise DataError(
                f"Cannot make an edge from {edge!r}. Give text such as 'A -> B; B -> C', a NetworkX graph, a frame of "
                "source and target, or a list of pairs."
            )
        parts.add_edge(*edge)
    return parts
