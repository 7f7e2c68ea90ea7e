"""Intervals for sums of influence values that are correlated between nodes near one another."""

import numpy as np
from scipy import sparse

from elsewise.core.arrays import Array
from elsewise.core.errors import DataError
from elsewise.core.links import Matrix, tidy
from elsewise.core.results import Measure
from elsewise.engines.compiled import kernel
from elsewise.engines.scores.solver import Solution, spread, student_measure

MOST_PATHS = 20_000_000_000


class Dependence:
    """Nodes may be correlated if they are linked, share a neighbour or share a cluster. ``cluster`` counts from 0."""

    def __init__(self, adjacency: Matrix, cluster: Array) -> None:
        self.cluster, self.linked = cluster, tidy(adjacency + adjacency.T).sign()
        parts = [self.linked + sparse.eye_array(len(cluster))]
        if cluster.max() + 1 < len(cluster):
            parts.append(sparse.csr_array((np.ones(len(cluster)), (np.arange(len(cluster)), cluster))))
        self.ties = sparse.hstack(parts, format="csr")
        sizes = self.ties.sum(axis=0)
        if sizes @ sizes > MOST_PATHS:
            raise DataError(
                f"The network has more than {MOST_PATHS:,} paths of two steps (one node or cluster joins "
                f"{sizes.max():,.0f} nodes), too many for intervals. Remove the largest hubs."
            )

    def measures(self, solutions: list[Solution]) -> list[Measure]:
        """Sums over many pairs are noisy, and can even be negative. So the largest within 0, 1 or 2 steps counts."""
        influence, members = np.column_stack([each.influence for each in solutions]), self.ties.T.tocsr()
        pointers = (
            each.astype(np.int64) for matrix in (self.ties, members) for each in (matrix.indptr, matrix.indices)
        )
        near = np.sum(influence * (influence + self.linked @ influence), axis=0)
        far = np.sum(influence * sums_over_tied(*pointers, np.ascontiguousarray(influence)), axis=0)
        found = []
        for solution, variance in zip(solutions, np.maximum(near, far).clip(0), strict=True):
            se, freedom = spread(solution.influence, self.cluster)
            found.append(student_measure(solution.value, max(se, np.sqrt(variance)), freedom))
        return found


@kernel()
def sums_over_tied(starts: Array, ties: Array, member_starts: Array, members: Array, values: Array) -> Array:
    """For each node, the sum of ``values`` over the nodes that share any tie with it, each counted once."""
    sums, last_seen_by = np.zeros_like(values), np.full(len(values), -1)
    for node in range(len(values)):
        for tie in ties[starts[node] : starts[node + 1]]:
            for other in members[member_starts[tie] : member_starts[tie + 1]]:
                if last_seen_by[other] != node:
                    last_seen_by[other] = node
                    for column in range(values.shape[1]):
                        sums[node, column] += values[other, column]
    return sums
