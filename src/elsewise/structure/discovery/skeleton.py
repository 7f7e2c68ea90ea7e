"""The search for separating sets that PC and FCI share."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, count, islice
from typing import Protocol

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import require_between, require_count
from elsewise.core.threads import progress
from elsewise.structure.discovery.base import DiscoveryMethod
from elsewise.structure.discovery.knowledge import Knowledge
from elsewise.structure.discovery.pattern import Link, Triple
from elsewise.structure.independence import evidence_of
from elsewise.structure.variables import Variables

LARGEST_VOTING_SET = 3


class IndependenceTest(Protocol):
    @property
    def batch(self) -> int: ...

    def p_values(self, node: int, others: Sequence[int], subsets: Sequence[Sequence[int]]) -> Array: ...


class Skeleton:
    """Which nodes are ``adjacent``, once every pair that some set of neighbours separates has been parted."""

    def __init__(self, test: IndependenceTest, knowledge: Knowledge, alpha: float, max_depth: int | None) -> None:
        self.test, self.alpha, self.knowledge = test, alpha, knowledge
        possible = ~(knowledge.forbidden & knowledge.forbidden.T | np.eye(len(knowledge.order), dtype=bool))
        self.adjacent = [set(np.flatnonzero(row).tolist()) for row in possible]
        self.separators: dict[frozenset[int], tuple[int, ...]] = {}
        self.voting_depth = min(LARGEST_VOTING_SET, LARGEST_VOTING_SET if max_depth is None else max_depth)
        for size in count() if max_depth is None else range(max_depth + 1):
            if max(map(len, self.adjacent)) <= size:
                break
            # Fixing the pools for a whole round is what makes the result the same in any order of the columns.
            self.thin([sorted(others) for others in self.adjacent], size)

    def thin(self, pools: Sequence[Sequence[int]], size: int) -> None:
        """Remove each edge whose ends are independent given ``size`` members of either end's pool."""
        required = self.knowledge.required | self.knowledge.required.T
        for node in progress(range(len(pools)), f"Testing with {size} given"):
            others = [other for other in sorted(self.adjacent[node]) if not required[node, other]]
            for subsets in self._batches(pools[node], size):
                if not others:
                    break
                p_values = self._p_values(node, others, subsets)
                for column in np.flatnonzero(p_values.max(axis=0) > self.alpha):
                    other = others[column]
                    self.separators[frozenset((node, other))] = subsets[p_values[:, column].argmax()]
                    self.adjacent[node].remove(other)
                    self.adjacent[other].remove(node)
                others = [other for other in others if other in self.adjacent[node]]

    def collider_votes(self) -> dict[Triple, float]:
        """For each a - b - c with a and c apart, the share of their separating sets that lack b."""
        sets: Counter[frozenset[int]] = Counter(self.separators.keys())
        holding = Counter((pair, middle) for pair, subset in self.separators.items() for middle in subset)
        triples = [
            (a, b, c) for b, around in enumerate(self.adjacent) for a in around for c in around - self.adjacent[a] - {a}
        ]
        for node, around in enumerate(self.adjacent):
            others = sorted(set().union(*(self.adjacent[middle] for middle in around)) - around - {node})
            for size in range(self.voting_depth + 1 if others else 0):
                for subsets in self._batches(sorted(around), size):
                    for row, column in np.argwhere(self._p_values(node, others, subsets) > self.alpha).tolist():
                        sets[pair := frozenset((node, others[column]))] += 1
                        holding.update((pair, middle) for middle in subsets[row])
        pairs = {(a, b, c): frozenset((a, c)) for a, b, c in triples}
        return {t: 1 - holding[pair, t[1]] / sets[pair] if sets[pair] else 0.5 for t, pair in pairs.items()}

    def _batches(self, pool: Collection[int], size: int) -> Iterator[list[tuple[int, ...]]]:
        subsets = combinations(pool, size)
        while batch := list(islice(subsets, self.test.batch)):
            yield batch

    def _p_values(self, node: int, others: list[int], subsets: list[tuple[int, ...]]) -> Array:
        inside = (np.array(subsets, int)[:, :, None] == others).any(axis=1)
        return np.where(inside, 0.0, self.test.p_values(node, others, subsets))


@dataclass(frozen=True, kw_only=True)
class ConstraintMethod(DiscoveryMethod):
    """A method that rests on tests of independence."""

    alpha: float = 0.05
    max_depth: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("alpha", self.alpha, 1e-300, 0.999)
        if self.max_depth is not None:
            require_count("max_depth", self.max_depth, 0)

    def _search(self, variables: Variables, knowledge: Knowledge) -> list[Link]:
        return self.orient(Skeleton(evidence_of(variables), knowledge, self.alpha, self.max_depth))

    @abstractmethod
    def orient(self, skeleton: Skeleton) -> list[Link]:
        """The edges that follow from a skeleton and its separating sets."""
