"""Exposure to treated neighbours: its levels, and each node's chance of each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from elsewise.core.arrays import Array
from elsewise.core.storage import Stored
from elsewise.core.threads import progress
from elsewise.engines.learners.linear import INTERCEPT_VARIANCE, penalised_fit
from elsewise.engines.scores.overlap import LEAST_PROPENSITY
from elsewise.estimators.networks.nodes import Neighbours

DRAWS_AT_ONCE = 25
# Given a generator: assignments, with a line per node and a column per draw.
Draw = Callable[[np.random.Generator], Array]


@dataclass(frozen=True)
class Exposure(Stored):
    """A node's level is how many ``cuts`` the "count" or "share" of its treated neighbours is above."""

    summary: str
    cuts: tuple[float, ...]

    @classmethod
    def suited_to(cls, neighbours: Neighbours, share_treated: float) -> "Exposure":
        """Any treated neighbour against none, if most nodes could have had none. Else more than usual against not."""
        could = (1 - share_treated) ** neighbours.count[neighbours.count > 0] >= 2 * LEAST_PROPENSITY
        return ANY if could.mean() >= 0.5 else cls("share", (min(float(f"{share_treated:.1g}"), 0.9),))

    @property
    def n_levels(self) -> int:
        return len(self.cuts) + 1

    def levels(self, neighbours: Neighbours, t: Array) -> Array:
        values = neighbours.mean(t) if self.summary == "share" else neighbours.links.sign() @ t
        return np.searchsorted(np.array(self.cuts) + 1e-6, values)

    def in_words(self, level: int) -> str:
        cuts = [f"{cut:.0%}" if self.summary == "share" else f"{cut:g}" for cut in self.cuts]
        if self.cuts[0] == 0 and (level == 0 or self.n_levels == 2):
            return "a treated neighbour" if level else "no treated neighbour"
        bounds = [f"over {cut}" for cut in cuts[:level][-1:]] + [f"at most {cut}" for cut in cuts[level:][:1]]
        return " and ".join(bounds) + (" of neighbours treated" if self.summary == "share" else " treated neighbours")


ANY = Exposure("count", (0,))


def redrawn_chances(exposure: Exposure, neighbours: Neighbours, draw: Draw, n_draws: int, random_state: int) -> Array:
    """How often each node gets each arm and level, along those three axes."""
    rng, n_nodes = np.random.default_rng(random_state), len(neighbours.count)
    counts = np.zeros(n_nodes * 2 * exposure.n_levels)
    for _ in progress(range(-(-n_draws // DRAWS_AT_ONCE)), "Redrawing the assignment"):
        t = draw(rng)
        cells = (2 * np.arange(n_nodes)[:, None] + t.astype(int)) * exposure.n_levels + exposure.levels(neighbours, t)
        counts += np.bincount(cells.ravel(), minlength=len(counts))
    return counts.reshape(n_nodes, 2, -1) / (counts.sum() / n_nodes)


def independent_chances(exposure: Exposure, neighbours: Neighbours, p: Array, n_draws: int, random_state: int) -> Array:
    """Each node's chance of each level, if nodes are treated independently, each with its own chance ``p``."""
    if exposure.cuts == (0,):
        none = np.exp(neighbours.links.sign() @ np.log1p(-p.clip(0, 1 - 1e-12)))
        return np.column_stack([none, 1 - none])

    def draw(rng: np.random.Generator) -> Array:
        return (rng.random((len(p), DRAWS_AT_ONCE), np.float32) < p[:, None]).astype(float)

    return redrawn_chances(exposure, neighbours, draw, n_draws, random_state).sum(axis=1)


def calibrated(chances: Array, levels: Array, t: Array, p: Array) -> Array:
    """Chances of each level given each arm, corrected by the levels that were seen. Impossible ones stay impossible.

    Friends are often treated together for reasons that no covariate shows. A node's own surprise, ``t - p``, then
    tells of its neighbours' treatments, and levels are more extreme than independent draws would make them.
    """
    at_least = np.cumsum(chances[:, ::-1], axis=1)[:, ::-1]
    reached, found = np.ones((len(t), 2)), []
    for level in range(chances.shape[1] - 1):
        onward = at_least[:, level + 1] / np.maximum(at_least[:, level], 1e-300)
        odds, possible = logit(onward.clip(1e-12, 1 - 1e-12)), onward > 0
        rows = possible & (levels >= level)
        design = np.column_stack([np.ones(len(t)), odds, t - p])[rows]
        prior = np.array([INTERCEPT_VARIANCE, 1, 1]), np.array([0.0, 1, 0])
        fitted = (
            penalised_fit(design, levels[rows] > level, np.ones(rows.sum()), True, *prior) if rows.any() else prior[1]
        )
        onward = possible[:, None] * expit((fitted[0] + fitted[1] * odds)[:, None] + fitted[2] * ([0, 1] - p[:, None]))
        found.append(reached * (1 - onward))
        reached = reached * onward
    return np.stack([*found, reached], axis=2)
