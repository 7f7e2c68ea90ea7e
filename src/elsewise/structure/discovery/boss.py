"""Best order score search."""

from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from elsewise.core.errors import require_count
from elsewise.core.threads import progress
from elsewise.structure.discovery.knowledge import Knowledge
from elsewise.structure.discovery.pattern import Link, Pattern
from elsewise.structure.discovery.scoring import LEAST_GAIN, Parents, Score, ScoreMethod
from elsewise.structure.variables import Variables


@dataclass(frozen=True, kw_only=True)
class BOSS(ScoreMethod):
    """Learn a graph by searching over causal orders. It stays accurate on graphs too dense for `PC` and `GES`.

    Each variable in turn moves to its best place in the order, where every variable picks its parents from the
    earlier ones by adding and then removing them.

    Parameters
    ----------
    penalty : float, default 2
        A multiple of the usual BIC penalty. Higher gives fewer edges.
    n_starts : int, default 1
        How many starting orders to search from. The search can stop short of the best graph, and more starts help.
    required, forbidden, tiers, discrete, n_bootstrap
        See `DiscoveryMethod`.

    Assumptions
    -----------
    Those of `PC`.

    References
    ----------
    Andrews et al. (2023), NeurIPS.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from elsewise.structure import BOSS
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 1000)).cumsum(axis=0)
    >>> BOSS(required="a -> b").fit(pd.DataFrame({"a": a, "b": b, "c": c})).graph
    CausalGraph(3 nodes: a -> b; b -> c)
    """

    penalty: float = 2.0
    n_starts: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("n_starts", self.n_starts)

    def _search(self, variables: Variables, knowledge: Knowledge) -> list[Link]:
        score, rng = Score(variables, knowledge, self.penalty), np.random.default_rng(self.random_state)
        order, found = np.array(knowledge.order), []
        free = np.isin(order, np.argwhere(knowledge.required), invert=True)
        for _ in range(self.n_starts):
            search = _OrderSearch(score, order.tolist())
            while sum(map(search.move, progress(rng.permutation(search.order).tolist(), "Reordering"))):
                pass
            found.append(search.chosen)
            order[free] = rng.permutation(order[free])
        best = max(found, key=lambda chosen: sum(value for value, _ in chosen))
        return Pattern.of_dag([parents for _, parents in best], knowledge).links()


class _OrderSearch:
    """An ``order``, and the score and parents that each node has ``chosen`` under it."""

    def __init__(self, score: Score, order: list[int]) -> None:
        self.score, self.order = score, order
        self.chosen = [self.choose(node, set(order[: order.index(node)])) for node in range(len(order))]

    def choose(self, node: int, earlier: Set[int]) -> tuple[float, Parents]:
        """Grow the node's parents among the earlier nodes, then shrink them."""
        parents = self.score.required[node]
        if not parents <= earlier:
            return -np.inf, parents
        while True:
            for other in self.score.changes(node, parents)[1]:
                if other in earlier:
                    parents |= {other}
                    break
            else:
                return self.score.shrunk(node, parents)

    def move(self, node: int) -> bool:
        """Put the node in its best place, and say whether that is a new one."""
        start, best = self.order.index(node), (LEAST_GAIN, 0, dict[int, tuple[float, Parents]]())
        for step in (-1, 1):
            earlier, passed, gained = set(self.order[:start]), {}, 0.0
            for place in range(start + step, len(self.order) if step > 0 else -1, step):
                other = self.order[place]
                earlier.discard(other)
                passed[other] = self.choose(other, earlier if step > 0 else earlier | {node})
                if step > 0:
                    earlier.add(other)
                gained += passed[other][0] - self.chosen[other][0]
                own = self.choose(node, earlier)
                if (gain := gained + own[0] - self.chosen[node][0]) > best[0] + LEAST_GAIN:
                    best = gain, place, passed | {node: own}
        _, place, changed = best
        for other, choice in changed.items():
            self.chosen[other] = choice
        if changed:
            self.order.insert(place, self.order.pop(start))
        return bool(changed)
