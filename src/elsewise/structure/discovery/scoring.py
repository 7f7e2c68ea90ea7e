"""The Bayesian information criterion of each node's parents, for the methods that search by score."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import require_between
from elsewise.engines.compiled import kernel
from elsewise.structure.discovery.base import DiscoveryMethod
from elsewise.structure.discovery.knowledge import Knowledge
from elsewise.structure.independence import LEAST_VARIANCE, Gaussian, evidence_of
from elsewise.structure.variables import Variables

Parents = frozenset[int]
LEAST_GAIN = 1e-6


class Score:
    """The log likelihood, less ``penalty`` times log(n) / 2 per coefficient. Every result is remembered."""

    def __init__(self, variables: Variables, knowledge: Knowledge, penalty: float) -> None:
        self.evidence, self.knowledge = evidence_of(variables), knowledge
        self.price = penalty * np.log(self.evidence.n) / 2
        self.required = [knowledge.causes_required(node) for node in range(len(variables.names))]
        self.local, self.changes, self.shrunk = cache(self._local), cache(self._changes), cache(self._shrunk)

    def _local(self, node: int, parents: Parents) -> float:
        fit, parameters = self.evidence.likelihood(node, parents)
        return fit - self.price * parameters

    def _changes(self, node: int, parents: Parents) -> tuple[float, dict[int, float], dict[int, float]]:
        """The parents' score, then the gain of each allowed addition and removal that helps, the best first."""
        evidence = self.evidence
        if isinstance(evidence, Gaussian) and evidence.scalar:
            members = np.fromiter(parents, np.intp, len(parents))
            score, gains = _toggle_gains(evidence.correlation, node, members, evidence.n, self.price)
        else:
            score, others = self.local(node, parents), range(len(self.required))
            gains = np.array([self.local(node, parents ^ {v}) - score if v != node else 0 for v in others])
        helping = (gains > LEAST_GAIN).nonzero()[0]
        ranked = sorted(zip((-gains[helping]).tolist(), helping.tolist(), strict=True))
        additions = {v: -loss for loss, v in ranked if v not in parents and not self.knowledge.forbidden[v, node]}
        return score, additions, {v: -loss for loss, v in ranked if v in parents and v not in self.required[node]}

    def _shrunk(self, node: int, parents: Parents) -> tuple[float, Parents]:
        """The score and the parents, after removing the least useful for as long as that helps."""
        score, _, removals = self.changes(node, parents)
        while removals:
            parents -= {next(iter(removals))}
            score, _, removals = self.changes(node, parents)
        return score, parents


@kernel()
def _toggle_gains(correlation: Array, node: int, parents: Array, n: int, price: float) -> tuple[float, Array]:
    """The parents' score, and the gain from adding or removing each variable, by Gauss-Jordan elimination."""
    size, count = len(correlation), len(parents)
    rows = np.zeros((count, size + count))
    for k in range(count):
        rows[k, size + k] = 1.0
        for j in range(size):
            rows[k, j] = correlation[parents[k], j]
    variances, covariances = np.ones(size), correlation[node].copy()
    for k in range(count):
        pivot = max(rows[k, parents[k]], LEAST_VARIANCE)
        for j in range(size):
            variances[j] -= rows[k, j] ** 2 / pivot
            covariances[j] -= rows[k, j] * rows[k, node] / pivot
        for i in range(count):
            factor = rows[i, parents[k]] / pivot
            if i != k:
                for j in range(size + count):
                    rows[i, j] -= factor * rows[k, j]
        for j in range(size + count):
            rows[k, j] /= pivot
    left, gains = max(variances[node], LEAST_VARIANCE), np.zeros(size)
    for j in range(size):
        # A fit with nearly as many parents as rows is perfect by chance.
        if j != node and variances[j] > LEAST_VARIANCE and count < n // 2:
            gains[j] = -n / 2 * np.log(max(1 - covariances[j] ** 2 / variances[j] / left, LEAST_VARIANCE)) - price
    for k in range(count):
        gains[parents[k]] = price - n / 2 * np.log(1 + rows[k, node] ** 2 / rows[k, size + k] / left)
    return -n / 2 * np.log(left) - price * count, gains


@dataclass(frozen=True, kw_only=True)
class ScoreMethod(DiscoveryMethod):
    """A method that chooses parents by their score."""

    penalty: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("penalty", self.penalty, 0.01, 1e6)
