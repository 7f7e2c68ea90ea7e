"""The algorithms' view of a graph: acyclic, with directed and bidirected edges. Nothing here recurses."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

Nodes = frozenset[str]
NONE: Nodes = frozenset()


def walk(starts: Iterable[str], steps: Mapping[str, Set[str]], avoid: Collection[str] = NONE) -> set[str]:
    """The starts, and all that ``steps`` lead to from them without entering ``avoid``."""
    found = set(starts)
    queue = list(found)
    for node in queue:
        for other in steps[node]:
            if other not in found and other not in avoid:
                found.add(other)
                queue.append(other)
    return found


@dataclass(frozen=True)
class Diagram:
    """``parents`` lists the nodes in a causal order. Spouses share a hidden cause."""

    parents: dict[str, Nodes]
    spouses: dict[str, Nodes]

    @classmethod
    def of(cls, parents: Mapping[str, Set[str]], spouses: Mapping[str, Set[str]]) -> "Diagram":
        return cls(*({node: frozenset(ends) for node, ends in each.items()} for each in (parents, spouses)))

    @cached_property
    def nodes(self) -> Nodes:
        return frozenset(self.parents)

    @cached_property
    def rank(self) -> dict[str, int]:
        return {node: place for place, node in enumerate(self.parents)}

    @cached_property
    def children(self) -> dict[str, set[str]]:
        children: dict[str, set[str]] = {node: set() for node in self.parents}
        for node, parents in self.parents.items():
            for parent in parents:
                children[parent].add(node)
        return children

    def ordered(self, nodes: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(nodes, key=self.rank.__getitem__))

    def ancestors(self, nodes: Iterable[str], avoid: Collection[str] = NONE) -> Nodes:
        return frozenset(walk(nodes, self.parents, avoid))

    def descendants(self, nodes: Iterable[str], avoid: Collection[str] = NONE) -> Nodes:
        return frozenset(walk(nodes, self.children, avoid))

    def parents_of(self, nodes: Iterable[str]) -> Nodes:
        return NONE.union(*(self.parents[node] for node in nodes))

    def district(self, nodes: Iterable[str]) -> Nodes:
        return frozenset(walk(nodes, self.spouses))

    def districts(self) -> Iterator[Nodes]:
        seen: set[str] = set()
        for node in self.parents:
            if node not in seen:
                seen |= (district := self.district([node]))
                yield district

    def pillow(self, node: str) -> Nodes:
        """The earlier nodes that screen this one off from all other earlier ones."""
        later = {other for other in self.district([node]) if self.rank[other] > self.rank[node]}
        district = walk([node], self.spouses, later)
        return (self.parents_of(district) | district) - {node}

    def subgraph(self, kept: Set[str]) -> "Diagram":
        order = self.ordered(kept)
        return Diagram({v: self.parents[v] & kept for v in order}, {v: self.spouses[v] & kept for v in order})

    def cut_out_of(self, causes: Set[str], into: Set[str] | None = None) -> "Diagram":
        """Without the directed edges that leave ``causes``: all of them, or those that enter ``into``."""
        cut = {node: self.parents[node] - causes for node in (self.parents if into is None else into)}
        return Diagram(self.parents | cut, self.spouses)

    def hiding(self, latent: Set[str]) -> "Diagram":
        """The latent projection: the same causal facts, told of the other nodes alone."""
        if not latent:
            return self
        observed = self.nodes - latent
        shown = {node: {node} for node in observed}
        for node in reversed(self.ordered(latent)):
            shown[node] = set().union(*(shown[child] for child in self.children[node]))
        parents: dict[str, set[str]] = {node: set() for node in self.ordered(observed)}
        spouses: dict[str, set[str]] = {node: set() for node in parents}
        for node in self.parents:
            for effect in NONE.union(*(shown[child] for child in self.children[node] if node in observed)):
                parents[effect].add(node)
            for first, second in permutations(shown[node], 2):
                spouses[first].add(second)
            for spouse in self.spouses[node]:
                for first in shown[node]:
                    spouses[first] |= shown[spouse] - {first}
        return Diagram.of(parents, spouses)

    def reach(self, sources: Iterable[str], given: Set[str], within: Set[str] | None = None) -> Nodes:
        """The nodes that open walks from ``sources`` arrive at, members of ``given`` included.

        Inside an ancestral set ``within`` every collider is open, which makes this a walk in that set's moral graph.
        """
        seen = {(node, False) for node in sources}
        queue = list(seen)
        for node, by_arrowhead in queue:
            free = node not in given
            steps = [(child, True) for child in self.children[node]] if free else []
            if (not free or within is not None) if by_arrowhead else free:
                steps += [(parent, False) for parent in self.parents[node]]
                steps += [(spouse, True) for spouse in self.spouses[node]]
            for step in steps:
                if step not in seen and (within is None or step[0] in within):
                    seen.add(step)
                    queue.append(step)
        return frozenset(node for node, _ in seen)

    def separated(self, first: Set[str], second: Set[str], given: Set[str] = NONE) -> bool:
        return self.reach(first, given).isdisjoint(second)

    def nearest_separator(self, near: Set[str], far: Set[str], allowed: Set[str], within: Set[str]) -> Nodes | None:
        """The allowed nodes that first stop walks from ``near``, or None if a walk gets to ``far`` all the same."""
        allowed = allowed - near - far
        reached = self.reach(near, allowed, within)
        return reached & allowed if reached.isdisjoint(far) else None

    def minimal_separators(self, near: Set[str], far: Set[str], allowed: Set[str]) -> Iterator[Nodes]:
        """Each separating set of allowed nodes from which none can be spared, the nearest to ``near`` first."""
        within, seen, sides = self.ancestors(near | far), set(), [near]
        for side in sides:
            if (border := self.nearest_separator(side, far, allowed, within)) is None:
                continue
            found = self.reach(far, border, within) & border
            if found not in seen:
                seen.add(found)
                yield found
                # Every separator further on has one of these nodes on its near side.
                inside = self.reach(near, found, within) - found
                sides += [inside | {node} for node in self.ordered(found)]
