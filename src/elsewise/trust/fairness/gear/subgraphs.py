"""Each node's most important neighbours, by personalised PageRank."""

import numpy as np
from scipy import sparse

from elsewise.core.arrays import Array
from elsewise.core.links import Matrix
from elsewise.core.threads import parallel_map

DAMPING = 0.85
N_ROUNDS = 10
# A walk goes on from a node only with this much mass per edge, which bounds a row's work whatever the graph's size.
LEAST_MASS = 1e-3
NODES_PER_BLOCK = 512


def subgraphs(adjacency: Matrix, size: int) -> tuple[Array, Array]:
    """For each node, ``size`` members (itself first, and -1 to fill) and the links among them."""
    links = adjacency.sign()
    degrees = np.maximum(np.diff(links.indptr), 1)
    steps = sparse.csr_array(sparse.diags_array(1 / np.maximum(adjacency.sum(axis=1), 1e-300)) @ adjacency)

    def block(first: int) -> tuple[Array, Array]:
        centres = np.arange(first, min(first + NODES_PER_BLOCK, len(degrees)))
        members = _strongest(_visits(steps, degrees, centres), degrees, centres, size)
        # Filling stands in as the centre, and is masked out.
        present, safe = members >= 0, np.where(members >= 0, members, centres[:, None])
        among = links[np.repeat(safe, size, axis=1).ravel(), np.tile(safe, size).ravel()].reshape(-1, size, size)
        return members, (among > 0) & present[:, :, None] & present[:, None, :]

    members, among = zip(
        *parallel_map(block, range(0, len(degrees), NODES_PER_BLOCK), "Finding subgraphs"), strict=True
    )
    return np.vstack(members), np.vstack(among)


def _visits(steps: Matrix, degrees: Array, centres: Array) -> Matrix:
    walk = visits = steps[centres]
    for _ in range(N_ROUNDS - 1):
        walk = walk.copy()
        walk.data *= DAMPING * (walk.data >= LEAST_MASS * degrees[walk.indices])
        walk.eliminate_zeros()
        walk = walk @ steps
        visits = visits + walk
    return visits


def _strongest(visits: Matrix, degrees: Array, centres: Array, size: int) -> Array:
    entries = visits.tocoo()
    others = entries.col != centres[entries.row]
    row, node = entries.row[others], entries.col[others]
    # Rounded, so that nodes that stand alike tie whatever order their sums were made in.
    order = np.lexsort([node, -(entries.data[others] / degrees[node]).round(12), row])
    row, node = row[order], node[order]
    place = 1 + np.arange(len(row)) - np.searchsorted(row, row)
    members = np.full((len(centres), size), -1, np.int32)
    members[:, 0], members[row[place < size], place[place < size]] = centres, node[place < size]
    return members
