"""Perfect Match: batches that resemble a randomised trial."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import require_count
from elsewise.engines.nn.arms import ArmNetwork, Shape, TwoHeaded
from elsewise.engines.nn.estimator import NeuralFit
from elsewise.engines.nn.feeds import Sampler
from elsewise.estimators.treatments.equal_arms import EqualArmEstimator


def matched_batches(rows: Array, arms: Array, propensity: Array, batch_size: int, n_neighbors: int) -> Sampler:
    """Random ``rows``, each joined from every other arm by one of the rows nearest to it in the chance of that arm."""
    ranked = [rows[arms[rows] == arm] for arm in np.unique(arms[rows])]
    ranked = [own[np.argsort(propensity[own, arms[own]], kind="stable")] for own in ranked]
    chances = [propensity[own, arms[own]] for own in ranked]

    def sampler(rng: np.random.Generator, n_steps: int) -> Array:
        seeds, blocks = rng.choice(rows, (n_steps, max(batch_size // len(ranked), 1))), []
        for own, sorted_chances in zip(ranked, chances, strict=True):
            arm, count = arms[own[0]], min(n_neighbors, len(own))
            # A window of sorted rows gives way to the next where the row that it would gain is nearer than it loses.
            turns = (sorted_chances[: len(own) - count] + sorted_chances[count:]) / 2
            first, last = (np.searchsorted(turns, propensity[seeds, arm], side) for side in ("left", "right"))
            blocks.append(np.where(arms[seeds] == arm, seeds, own[rng.integers(first, last + count)]))
        return np.hstack(blocks)

    return sampler


@dataclass(frozen=True, kw_only=True)
class PerfectMatch(EqualArmEstimator[NeuralFit]):
    """A `TARNet` trained on batches in which every row is joined by its propensity match from each other arm.

    A match brings its own covariates and outcome, and comes from the training rows only.

    Parameters
    ----------
    n_neighbors : int, default 6
        Each match is drawn afresh from this many nearest rows, and from any that tie with them.
    **others
        As for `TARNet`. ``batch_size`` counts the matches too.

    Assumptions
    -----------
    Those of `AIPW`. Per-row effects have no intervals.

    References
    ----------
    Schwab, Linhardt and Karlen (2018), arXiv 1810.00656.

    Examples
    --------
    >>> from elsewise.datasets import many_arms
    >>> from elsewise.estimators import PerfectMatch
    >>> round(PerfectMatch(n_networks=2).fit(many_arms(confounding=0.7).data()).estimate(3).value)
    3
    """

    n_neighbors: int = 6
    sparsity: float = 1.5

    def network(self, shape: Shape, rng: np.random.Generator) -> ArmNetwork:
        return TwoHeaded(shape.encoder(rng), shape.heads(rng))

    def _check_settings(self) -> None:
        super()._check_settings()
        require_count("n_neighbors", self.n_neighbors)

    def _sampler(self, rows: Array, columns: dict[str, Array], batch_size: int) -> Sampler:
        return matched_batches(rows, columns["arm"], columns["propensity"], batch_size, self.n_neighbors)
