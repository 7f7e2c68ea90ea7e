"""Greedy equivalence search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from elsewise.core.threads import progress
from elsewise.structure.discovery.knowledge import Knowledge
from elsewise.structure.discovery.pattern import Link, Pattern
from elsewise.structure.discovery.scoring import Parents, Score, ScoreMethod
from elsewise.structure.variables import Variables

# A move's gain, the edge x -> y that it adds or removes, and the undecided neighbours of y that end up its parents.
Move = tuple[float, int, int, Parents]


@dataclass(frozen=True, kw_only=True)
class GES(ScoreMethod):
    """Learn a graph by adding the best edge until none helps, then removing likewise, over equivalence classes.

    Parameters
    ----------
    penalty : float, default 1
        A multiple of the usual BIC penalty. Higher gives fewer edges.
    required, forbidden, tiers, discrete, n_bootstrap
        See `DiscoveryMethod`.

    Assumptions
    -----------
    Those of `PC`.

    References
    ----------
    Chickering (2002).

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from elsewise.structure import GES
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 1000)).cumsum(axis=0)
    >>> GES().fit(pd.DataFrame({"a": a, "b": b, "c": c})).graph
    CausalGraph(3 nodes: a -- b; b -- c)
    """

    def _search(self, variables: Variables, knowledge: Knowledge) -> list[Link]:
        score = Score(variables, knowledge, self.penalty)
        pattern = Pattern.of_dag(score.required, knowledge)
        for label, moves in [("Adding edges", _insertions), ("Removing edges", _deletions)]:
            for _ in progress(count(), label):
                if (better := _best_step(pattern, score, moves)) is None:
                    break
                pattern = better
        return pattern.links()


def _best_step(pattern: Pattern, score: Score, moves: Callable[..., Iterator[Move]]) -> Pattern | None:
    found = [
        move
        for y in range(len(pattern.parents))
        for kept in _cliques(pattern, y)
        for move in moves(pattern, score, y, kept)
    ]
    # Rounding lets the nodes' numbers, not the last bits of a float, choose between equivalent moves.
    for _, x, y, kept in sorted(found, key=lambda move: (-round(move[0], 6), *move[1:3])):
        inserting = x not in pattern.adjacent[y]
        if inserting and pattern.leads_to(y, x, avoid=kept, loosely=True):
            continue
        changed = pattern.copy()
        if inserting:
            for cause in {x} | (kept - pattern.adjacent[x]):
                changed.orient(cause, y)
        else:
            changed.remove(x, y)
            for other in (pattern.undecided[y] & pattern.adjacent[x]) - kept:
                changed.settle(y, other)
                changed.settle(x, other)
        if (dag := changed.extension()) is not None:
            return Pattern.of_dag(dag, score.knowledge)
    return None


def _cliques(pattern: Pattern, node: int) -> list[Parents]:
    cliques: list[Parents] = [frozenset()]
    for other in sorted(pattern.undecided[node]):
        cliques += [clique | {other} for clique in cliques if clique <= pattern.adjacent[other]]
    return cliques


def _insertions(pattern: Pattern, score: Score, y: int, kept: Parents) -> Iterator[Move]:
    rest = pattern.undecided[y] - kept
    for x, gain in score.changes(y, kept | pattern.parents[y])[1].items():
        if x not in pattern.adjacent[y] and rest.isdisjoint(pattern.adjacent[x]):
            yield gain, x, y, kept


def _deletions(pattern: Pattern, score: Score, y: int, kept: Parents) -> Iterator[Move]:
    for x in (pattern.parents[y] | pattern.undecided[y]) - kept:
        if kept <= pattern.adjacent[x] and (gain := score.changes(y, kept | pattern.parents[y] | {x})[2].get(x)):
            yield gain, x, y, kept
