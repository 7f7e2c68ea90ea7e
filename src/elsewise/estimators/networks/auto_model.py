"""One block of a chain graph: a variable whose values at linked nodes depend on one another."""

from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.arrays import Array
from elsewise.core.errors import FitError
from elsewise.core.links import Matrix
from elsewise.core.storage import Stored
from elsewise.engines.compiled import kernel
from elsewise.engines.learners.linear import penalised_fit
from elsewise.engines.trees.primitives import uniform

# Wide enough to leave estimates alone, and still to settle terms that repeat one another, as degrees do on a ring.
PRIOR_VARIANCE = 1000.0
MOST_SWEEPS = 1024
SETTLED = 1e-3


@dataclass(frozen=True)
class Block(Stored):
    """Besag's auto-logistic or auto-normal model for column ``target`` of a table with a line per node.

    Its terms are 1, the degree, the node's ``own`` columns, its neighbours' sums of the ``heard`` columns and, if it is
    ``coupled``, their sum of the target itself. Sums, unlike means, are symmetric, so a joint distribution exists.
    """

    name: str
    target: int
    own: tuple[int, ...]
    heard: tuple[int, ...]
    binary: bool
    coupled: bool = True
    coefficients: tuple[float, ...] = ()
    coupling: float = 0.0
    noise: float = 0.0
    sweeps: int = 1

    def fitted(self, table: Array, links: Matrix, rows: Array) -> "Block":
        """By the product of each of ``rows``' likelihoods given all other nodes."""
        summed = [*self.heard, *[self.target] * self.coupled]
        design = np.column_stack([np.ones(len(table)), links.sum(axis=1), table[:, self.own], links @ table[:, summed]])
        design, y, zeros = design[rows], table[rows, self.target], np.zeros(design.shape[1])
        found = penalised_fit(design, y, np.ones(len(y)), self.binary, zeros + PRIOR_VARIANCE, zeros)
        noise = np.sqrt(np.sum((y - design @ found) ** 2) / (len(y) - len(found)))
        coefficients = tuple(found[: len(found) - self.coupled].tolist())
        return replace(self, coefficients=coefficients, coupling=float(found[-1] * self.coupled), noise=float(noise))

    def settled(self, table: Array, links: Matrix) -> "Block":
        """With enough sweeps that two chains, one started at 0 and one at 1, have met."""
        block, field = self, self.field(table, links)
        while block.sweeps <= MOST_SWEEPS:
            low, high = (block.run(field, links, 0, np.full(len(table), start), True)[1] for start in (0.0, 1.0))
            if np.isfinite(low).all() and np.isfinite(high).all() and np.abs(high - low).mean() < SETTLED:
                return block
            block = replace(block, sweeps=block.sweeps + max(block.sweeps // 2, 1))
        raise FitError(
            f"Neighbours' values of {self.name!r} reinforce each other so strongly (coupling {self.coupling:.3g}) that "
            "two Gibbs chains never agree, and the model has no single answer. Add covariates that neighbours share, "
            "or use ExposureMapping."
        )

    def field(self, table: Array, links: Matrix) -> Array:
        """Each node's mean or logit, before what its neighbours' own values add."""
        own, heard = np.zeros((2, table.shape[1]))
        own[list(self.own)], heard[list(self.heard)] = np.split(self.coefficients[2:], [len(self.own)])
        return self.coefficients[0] + table @ own + links @ (self.coefficients[1] + table @ heard)

    def run(self, field: Array, links: Matrix, seed: int, state: Array, noisy: bool) -> tuple[Array, Array]:
        """A draw, and each node's mean given the rest of it. A normal block that is not ``noisy`` gives its mean."""
        settings = self.coupling, self.noise * noisy, self.binary, self.sweeps, seed
        return state, gibbs(links.indptr, links.indices, links.data, field, state, *settings)


@kernel()
def gibbs(
    starts: Array,
    senders: Array,
    weights: Array,
    field: Array,
    state: Array,
    coupling: float,
    noise: float,
    binary: bool,
    sweeps: int,
    seed: int,
) -> Array:
    """Redraw ``state`` in place, one node at a time: updating linked nodes together would sample another law."""
    means = np.empty(len(state))
    for sweep in range(sweeps):
        for node in range(len(state)):
            around = 0.0
            for at in range(starts[node], starts[node + 1]):
                around += weights[at] * state[senders[at]]
            mean, key = field[node] + coupling * around, 2 * (sweep * len(state) + node)
            if binary:
                mean = 1 / (1 + np.exp(-mean))
                state[node] = uniform(seed, key) < mean
            elif noise:
                size = np.sqrt(-2 * np.log(1 - uniform(seed, key)))
                state[node] = mean + noise * size * np.cos(2 * np.pi * uniform(seed, key + 1))
            else:
                state[node] = mean
            means[node] = mean
    return means


def unlinked_subset(links: Matrix, rows: Array, random_state: int) -> Array:
    """A mask for many of the masked ``rows``, no two of them linked."""
    free, chosen = rows.copy(), np.zeros(len(rows), bool)
    # Nodes can be stored in order of their outcomes, so ties in degree must be broken at random.
    for node in np.argsort(np.diff(links.indptr) + np.random.default_rng(random_state).random(len(rows))):
        if free[node]:
            chosen[node] = True
            free[links.indices[links.indptr[node] : links.indptr[node + 1]]] = False
    return chosen
