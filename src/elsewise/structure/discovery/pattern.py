"""Partly directed graphs over numbered nodes, which stand for all the DAGs that data cannot tell apart."""

from collections.abc import Collection, Iterable, Sequence, Set
from itertools import combinations

import numpy as np

from elsewise.structure.discovery.knowledge import Knowledge

Link = tuple[int, int, str]
Triple = tuple[int, int, int]


class Pattern:
    """Each node's ``parents``, its ``undecided`` neighbours, and all that are ``adjacent`` to it."""

    def __init__(self, adjacent: Iterable[Iterable[int]]) -> None:
        self.adjacent = [set(others) for others in adjacent]
        self.undecided = [set(others) for others in self.adjacent]
        self.parents: list[set[int]] = [set() for _ in self.adjacent]

    @classmethod
    def of_dag(cls, parents: Sequence[Collection[int]], knowledge: Knowledge) -> "Pattern":
        """The equivalence class of a DAG, narrowed by the knowledge."""
        adjacent = [set(causes) for causes in parents]
        for node, causes in enumerate(parents):
            for cause in causes:
                adjacent[cause].add(node)
        pattern = cls(adjacent)
        for node, causes in enumerate(parents):
            for cause in causes:
                if knowledge.forbidden[node, cause] or len(adjacent[cause].intersection(causes)) < len(causes) - 1:
                    pattern.orient(cause, node)
        return pattern.completed()

    def copy(self) -> "Pattern":
        other = Pattern(self.adjacent)
        other.undecided, other.parents = ([set(nodes) for nodes in each] for each in (self.undecided, self.parents))
        return other

    def orient(self, cause: int, effect: int) -> None:
        """Make the edge ``cause -> effect``, whatever it was."""
        self.remove(cause, effect)
        self.adjacent[cause].add(effect)
        self.adjacent[effect].add(cause)
        self.parents[effect].add(cause)

    def remove(self, first: int, second: int) -> None:
        for relation in (self.adjacent, self.undecided, self.parents):
            relation[first].discard(second)
            relation[second].discard(first)

    def leads_to(self, start: int, end: int, avoid: Set[int] = frozenset(), loosely: bool = False) -> bool:
        """Whether a directed path leads from start to end; ``loosely``, it may use undecided edges too."""
        queue, seen = [end], {end, *avoid}
        for node in queue:
            steps = (self.parents[node] | self.undecided[node] if loosely else self.parents[node]) - seen
            if start in steps:
                return True
            seen |= steps
            queue += steps
        return False

    def settle(self, cause: int, effect: int) -> bool:
        """Direct an undecided edge, unless that would close a cycle."""
        if possible := effect in self.undecided[cause] and not self.leads_to(effect, cause):
            self.orient(cause, effect)
        return possible

    def follow(self, knowledge: Knowledge) -> None:
        for effect, cause in np.argwhere(knowledge.forbidden).tolist():
            self.settle(cause, effect)

    def completed(self, unsure: Collection[Triple] = (), disputed: Collection[tuple[int, int]] = ()) -> "Pattern":
        """Apply Meek's rules until none does. ``unsure`` triples may be colliders; ``disputed`` edges stay open."""
        while any(
            [  # noqa: C419  A whole pass at a time, not one edge.
                (a, b) not in disputed and self._forced(a, b, unsure) and self.settle(a, b)
                for a, others in enumerate(self.undecided)
                for b in sorted(others)
            ]
        ):
            pass
        return self

    def extension(self) -> list[set[int]] | None:
        """Each node's parents in one DAG with the same colliders, if there is one (Dor and Tarsi 1992)."""
        parents, left = [set(causes) for causes in self.parents], set(range(len(self.parents)))
        while left:
            before = len(left)
            for node in sorted(left):
                around, open_ends = self.adjacent[node] & left, self.undecided[node] & left
                is_sink = len(around) == len(open_ends) + len(self.parents[node])
                if is_sink and all(len(around - self.adjacent[other]) == 1 for other in open_ends):
                    parents[node] |= open_ends
                    left.remove(node)
            if len(left) == before:
                return None
        return parents

    def links(self) -> list[Link]:
        directed = [(cause, node, "->") for node, causes in enumerate(self.parents) for cause in causes]
        return directed + [(a, b, "--") for a, others in enumerate(self.undecided) for b in others if a < b]

    def _forced(self, a: int, b: int, unsure: Collection[Triple]) -> bool:
        """Whether b -> a would make a new collider or a cycle."""
        beside = self.undecided[a] & self.parents[b]
        return (
            any((c, a, b) not in unsure for c in self.parents[a] - self.adjacent[b])
            or any(a in self.parents[c] for c in self.parents[b])
            or any(d not in self.adjacent[c] and (c, a, d) not in unsure for c, d in combinations(beside, 2))
            or any(
                (c, a, b) not in unsure
                for d in self.parents[b] & self.adjacent[a]
                for c in (self.parents[d] & self.undecided[a]) - self.adjacent[b]
            )
        )
