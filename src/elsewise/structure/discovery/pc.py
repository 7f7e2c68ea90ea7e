"""The PC algorithm."""

from dataclasses import dataclass

from elsewise.structure.discovery.pattern import Link, Pattern
from elsewise.structure.discovery.skeleton import ConstraintMethod, Skeleton


@dataclass(frozen=True, kw_only=True)
class PC(ConstraintMethod):
    """Learn a graph by testing for independence: PC-stable, with colliders decided by a majority of separating sets.

    The test is Fisher's z among numbers and G-squared among levels. In a mixed table, levels enter a linear test as
    indicators. An edge that tests would direct both ways stays undecided.

    Parameters
    ----------
    alpha : float, default 0.05
        The level of each test. Lower gives fewer edges.
    max_depth : int, optional
        The most variables to condition on. Without a limit, a dense graph takes exponential time.
    required, forbidden, tiers, discrete, n_bootstrap
        See `DiscoveryMethod`.

    Assumptions
    -----------
    No cycles and no hidden common causes; independent rows; no effects that cancel exactly; linear relations among
    numbers.

    References
    ----------
    Spirtes, Glymour and Scheines (2000). Colombo and Maathuis (2014). Meek (1995).

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from elsewise.structure import PC
    >>> rain, hose, noise = np.random.default_rng(0).normal(size=(3, 1000))
    >>> PC().fit(pd.DataFrame({"rain": rain, "hose": hose, "wet": rain + hose + noise})).graph
    CausalGraph(3 nodes: hose -> wet; rain -> wet)
    """

    def orient(self, skeleton: Skeleton) -> list[Link]:
        pattern, votes = Pattern(skeleton.adjacent), skeleton.collider_votes()
        pattern.follow(skeleton.knowledge)
        arrows = dict.fromkeys(
            (a, b) for a, b, c in sorted(votes, key=lambda t: (-votes[t], t)) if votes[a, b, c] > 0.5
        )
        disputed = {(a, b) for a, b in arrows if (b, a) in arrows}
        for arrow in arrows:
            if arrow not in disputed:
                pattern.settle(*arrow)
        return pattern.completed({triple for triple, share in votes.items() if share >= 0.5}, disputed).links()
