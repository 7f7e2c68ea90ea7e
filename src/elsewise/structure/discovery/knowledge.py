"""What the user already knows about a graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.cells import fold
from elsewise.core.errors import DataError, SettingError, listing, suggestion
from elsewise.structure.graph.causal_graph import CausalGraph, as_names
from elsewise.structure.graph.text import parse


@dataclass(frozen=True)
class Knowledge:
    """``required[i, j]`` and ``forbidden[i, j]`` speak of the edge i -> j. ``order`` puts required causes first."""

    required: Array
    forbidden: Array
    order: list[int]

    @classmethod
    def about(cls, names: Sequence[str], required: Any = (), forbidden: Any = (), tiers: Any = ()) -> "Knowledge":
        places = {fold(name): k for k, name in enumerate(names)} | {name: k for k, name in enumerate(names)}

        def place(name: str) -> int:
            if (found := places.get(name, places.get(fold(name)))) is None:
                raise DataError(
                    f"The background knowledge names {name!r}, which is no variable. {suggestion(name, names)}"
                )
            return found

        needed, barred = np.zeros((2, len(names), len(names)), bool)
        for matrix, edges in [(needed, required), (barred, forbidden)]:
            for cause, effect in edge_pairs(edges):
                matrix[place(cause), place(effect)] = True
        for earlier, later in combinations([[place(name) for name in as_names(tier)] for tier in tiers], 2):
            if shared := set(earlier) & set(later):
                raise SettingError(f"{listing(names[k] for k in shared)} is in two tiers. Put it in one.")
            barred[np.ix_(later, earlier)] = True
        for cause, effect in np.argwhere(needed & barred):
            raise SettingError(
                f"{names[cause]} -> {names[effect]} is required, but also forbidden or against the tiers."
            )
        acyclic = CausalGraph([(names[i], names[j]) for i, j in np.argwhere(needed)], nodes=names)
        return cls(needed, barred | needed.T, [places[name] for name in acyclic.nodes])

    def causes_required(self, node: int) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.required[:, node]).tolist())


def edge_pairs(edges: str | Iterable[Any] | None) -> list[tuple[str, str]]:
    """Directed edges, from text or from a list of texts and pairs."""
    pairs: list[tuple[str, str]] = []
    for item in [edges] if isinstance(edges, str) else edges or ():
        found = sorted(parse(item).edges) if isinstance(item, str) else [(*as_names(item), "->")]
        if not found or any(edge[2:] != ("->",) for edge in found):
            raise SettingError(f"{item!r} is not a directed edge. Write 'A -> B', or a list of pairs: [('A', 'B')].")
        pairs += [(edge[0], edge[1]) for edge in found]
    return pairs
