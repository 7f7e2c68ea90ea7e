"""Fast causal inference: discovery that allows for hidden common causes."""

from dataclasses import dataclass
from itertools import product

import networkx as nx

from elsewise.core.errors import require_count
from elsewise.structure.discovery.pattern import Link
from elsewise.structure.discovery.skeleton import ConstraintMethod, Skeleton

TAIL, HEAD, CIRCLE = "-", ">", "o"
KINDS = {(TAIL, HEAD): "->", (HEAD, HEAD): "<->", (CIRCLE, HEAD): "o->", (CIRCLE, CIRCLE): "o-o"}


@dataclass(frozen=True, kw_only=True)
class FCI(ConstraintMethod):
    """Learn a partial ancestral graph, which allows for hidden common causes.

    ``A -> B``: A is a cause of B, perhaps through others. ``A <-> B``: neither causes the other, so something hidden
    causes both. ``A o-> B``: B does not cause A. ``A o-o B``: nothing is known but the link. A forbidden edge says that
    one variable is no cause of another, and a pair forbidden both ways is not linked at all.

    Parameters
    ----------
    alpha, max_depth
        As for `PC`.
    far_depth : int, default 3
        The most variables to condition on in the second search, which goes beyond each node's neighbours.
    required, forbidden, tiers, discrete, n_bootstrap
        See `DiscoveryMethod`.

    Assumptions
    -----------
    Those of `PC`, except that causes may be hidden. Rows were not selected by the variables' values.

    References
    ----------
    Spirtes, Glymour and Scheines (2000). Zhang (2008), whose rules 1 to 4 and 8 to 10 are used.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from elsewise.structure import FCI
    >>> a, d, hidden, e, f = np.random.default_rng(1).normal(size=(5, 2000))
    >>> FCI().fit(pd.DataFrame({"a": a, "b": a + hidden + e, "c": d + hidden + f, "d": d})).graph
    CausalGraph(4 nodes: a o-> b; b <-> c; d o-> c)
    """

    far_depth: int = 3

    undecided_note = "An end shown as o could be a tail or an arrowhead: these data cannot tell."

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("far_depth", self.far_depth, 0)

    def orient(self, skeleton: Skeleton) -> list[Link]:
        pools = _AncestralGraph(skeleton).possible_separators()
        for size in range(1, 1 + min(self.far_depth, self.far_depth if self.max_depth is None else self.max_depth)):
            skeleton.thin(pools, size)
        return _AncestralGraph(skeleton).completed()


class _AncestralGraph:
    """``mark[a, b]`` is the mark at b's end of the edge between a and b. It starts with the colliders."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.adjacent, self.separators, self.votes = skeleton.adjacent, skeleton.separators, skeleton.collider_votes()
        self.mark = {(a, b): CIRCLE for a, around in enumerate(self.adjacent) for b in sorted(around)}
        self.arrows = nx.empty_graph(len(self.adjacent), nx.DiGraph)
        for a, b in self.mark:
            if skeleton.knowledge.required[a, b]:
                self._direct(a, b)
            elif skeleton.knowledge.forbidden[b, a]:
                self._point(a, b)
        for (a, b, _), share in self.votes.items():
            if share > 0.5:
                self._point(a, b)

    def possible_separators(self) -> list[list[int]]:
        """For each node, those reached by paths on which every inner node is a collider or the tip of a triangle."""
        pools = []
        for start, around in enumerate(self.adjacent):
            steps = [(start, node) for node in around]
            seen = set(steps)
            for a, b in steps:
                for c in self.adjacent[b] - {a, start}:
                    if (b, c) not in seen and (c in self.adjacent[a] or self.mark[a, b] == self.mark[c, b] == HEAD):
                        seen.add((b, c))
                        steps.append((b, c))
            pools.append(sorted({node for _, node in seen}))
        return pools

    def completed(self) -> list[Link]:
        # Tails are looked for only once every arrowhead is in, as the paths behind them are the costly ones.
        for rule in (self._find_arrowhead, self._find_tail):
            before = None
            while before != self.mark:
                before = dict(self.mark)
                for a, b in self.mark:
                    if self.mark[b, a] == CIRCLE:
                        rule(a, b)
        ends = {(a, b): (self.mark[b, a], self.mark[a, b]) for a, b in self.mark}
        return [(a, b, KINDS[marks]) for (a, b), marks in ends.items() if marks in KINDS]

    def _point(self, a: int, b: int) -> None:
        if self.mark[a, b] == CIRCLE:
            self.mark[a, b] = HEAD

    def _direct(self, a: int, b: int) -> None:
        """Make a -> b, unless errors in the tests would have that close a cycle."""
        if not nx.has_path(self.arrows, b, a):
            self.mark[b, a], self.mark[a, b] = TAIL, HEAD
            self.arrows.add_edge(a, b)

    def _passes(self, a: int, b: int, c: int) -> bool:
        """Whether a and c are apart, and b is known to be no collider between them."""
        return self.votes.get((a, b, c), 1) < 0.5

    def _find_arrowhead(self, a: int, b: int) -> None:
        """Rules 1 to 4, for the circle at a on its edge with b."""
        mark, causes, common = self.mark, self.arrows.has_edge, sorted(self.adjacent[a] & self.adjacent[b])
        into = [c for c in common if mark[c, a] == HEAD]
        beside = [c for c in common if mark[c, b] == CIRCLE and c in into]
        if any(mark[c, a] == HEAD and self._passes(c, a, b) for c in self.adjacent[a]):
            self._direct(a, b)
        elif any(mark[b, c] == HEAD and (causes(b, c) or causes(c, a)) for c in into) or any(
            self._passes(c, b, d) for c, d in product(beside, beside)
        ):
            self._point(b, a)
        elif found := self._discriminating_path(a, b):
            far, near = found
            if a in self.separators[frozenset((far, b))]:
                self._direct(a, b)
            else:
                for ends in [(near, a), (b, a), (a, b)]:
                    self._point(*ends)

    def _discriminating_path(self, a: int, b: int) -> tuple[int, int] | None:
        """The far end of a path into a through colliders that all cause b, and the collider next to a."""
        queue = [(c, c) for c in sorted(self.adjacent[a]) if self.mark[a, c] == HEAD and self.arrows.has_edge(c, b)]
        seen = {a, b, *(node for node, _ in queue)}
        for node, near in queue:
            for other in (other for other in sorted(self.adjacent[node] - seen) if self.mark[other, node] == HEAD):
                if frozenset((other, b)) in self.separators:
                    return other, near
                if self.mark[node, other] == HEAD and self.arrows.has_edge(other, b):
                    seen.add(other)
                    queue.append((other, near))
        return None

    def _find_tail(self, a: int, b: int) -> None:
        """Rules 8 to 10, for a o-> b."""
        if self.mark[a, b] != HEAD:
            return
        reached = {c: self._uncovered_reach(a, c) for c in self.adjacent[a] - {b} if self.mark[c, a] != HEAD}
        routes = [(first, cause) for first in reached for cause in self.arrows.pred[b] if cause in reached[first]]
        if (
            any(self.arrows.has_edge(a, c) for c in self.arrows.pred[b])
            or any(b in nodes and self._passes(first, a, b) for first, nodes in reached.items())
            or any(c != d and self._passes(one, a, other) for (one, c), (other, d) in product(routes, routes))
        ):
            self._direct(a, b)

    def _uncovered_reach(self, start: int, first: int) -> set[int]:
        """The ends of paths from ``start`` by ``first`` that could be directed and have no shortcut past one node."""
        steps = [(start, first)]
        seen = set(steps)
        for a, b in steps:
            for c in self.adjacent[b] - {start}:
                if (b, c) not in seen and self._passes(a, b, c) and self.mark[c, b] != HEAD:
                    seen.add((b, c))
                    steps.append((b, c))
        return {node for _, node in seen}
